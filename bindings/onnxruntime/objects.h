// What is behind the handles that clients hold.
#pragma once

#include <mutex>

#include "onnxruntime/inference.h"
#include "onnxruntime/table.h"
#include "onnxruntime/work_queue.h"
#include "platform/fork.h"

namespace keel::ort {

// For a mutex that is held briefly. No other thread forks meanwhile, so no child finds it locked.
class BriefLock {
 public:
  explicit BriefLock(std::mutex& mutex) : lock_(mutex) {}

 private:
  core::os::ForkScope forks_{core::os::Forks::Forbidden};
  std::scoped_lock<std::mutex> lock_;
};

struct Logger {
  void warn(const std::string& message) const;

  int level = kWarningLevel;
  LoggingFunction function = nullptr;  // Otherwise standard error.
  void* param = nullptr;
};

struct Env {
  Logger logger;
  int threads = 0;
};

struct SessionOptions {
  std::vector<Provider> providers;
  Entries config;
  SizeOverrides sizes;
  GivenWeights weights;
  std::vector<std::shared_ptr<void>> weight_owners;
  std::string optimised_path;
  bool wants_profile = false;
  bool prefers_gpu = false;  // If no provider is named.
  int threads = 0;
  bool uses_env_threads = false;
  std::optional<int> log_level;
  Logger logger;
};

// Throws if the provider is not available, or an option is wrong.
void append(SessionOptions& options, const std::string& provider, Entries entries);
// Adds to `entries`, or replaces.
void update(Entries& entries, const char* const* keys, const char* const* values, size_t count);
// For the exported functions that take only a device.
Status* append_provider(SessionOptions* options, const char* provider, int device);

struct MemoryInfo {
  bool is_on_device() const { return name == "Cuda" && memory_type == kDefaultMemory; }
  bool is_pinned() const { return name == "CudaPinned"; }
  // Its elements are not set.
  Tensor make(keel_dtype dtype, const Shape& shape) const;
  bool operator==(const MemoryInfo&) const = default;

  std::string name = "Cpu";
  int allocator_type = kDeviceAllocator;
  int id = 0;
  int memory_type = kDefaultMemory;
};

// Negative for the host.
MemoryInfo memory_of_gpu(int gpu);
// These throw if the allocator has no room.
void* allocate(Allocator& allocator, size_t bytes);
char* copy_text(Allocator& allocator, std::string_view text);

template <typename T>
T* allocate_array(Allocator& allocator, size_t count) {
  // NOLINTNEXTLINE(bugprone-sizeof-expression): some are arrays of pointers.
  return count == 0 ? nullptr : static_cast<T*>(allocate(allocator, count * sizeof(T)));
}

// Copies share the elements.
struct Value {
  Value(Tensor its_tensor, MemoryInfo its_memory, std::shared_ptr<void> its_owner = nullptr)
      : tensor(std::move(its_tensor)),
        shape(tensor.shape()),
        memory(std::move(its_memory)),
        owner(std::move(its_owner)) {}

  Tensor tensor;
  Shape shape;
  MemoryInfo memory;
  std::shared_ptr<void> owner;  // Of a client's allocator's memory.
};

// Only tensors occur, so one struct is both OrtTypeInfo and OrtTensorTypeAndShapeInfo.
using TypeInfo = TensorInfo;

struct LoadedSession {
  LoadedSession(const Env& env, ModelLocation source, const SessionOptions& options);

  // What it gives for that kind. With no GPU, nothing can be pinned or needs to be.
  MemoryInfo memory_for(const MemoryInfo& asked) const {
    return asked.is_pinned() && inference.gpu() < 0 ? MemoryInfo() : asked;
  }

  Inference inference;
  MemoryInfo memory;                           // Of its device.
  core::os::PerProcess<WorkQueue> async_runs;  // Last, as it waits for them to end.
};

template <typename T>
std::span<T> list_of(T* first, size_t count) {
  return {count > 0 ? &Argument<T&>::from(first) : nullptr, count};
}

inline std::string text_of(const char* text) {
  return std::string(Argument<std::string_view>::from(text));
}

}  // namespace keel::ort
