// What a backend implements.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/error.h"
#include "passes/target.h"
#include "plan/step.h"
#include "platform/os.h"

namespace keel::core {

// Buffers and workspaces start at multiples of this.
constexpr int64_t kAlignment = 256;

// A step with its sizes and its memory. Its output window overlaps no input, and is not empty with
// each held count at its capacity. Pointers are to the start of each buffer. The step and bindings
// outlive what is made from it.
struct Launch {
  const Step* step = nullptr;
  const Bindings* bindings = nullptr;
  std::vector<std::byte*> inputs;
  std::byte* output = nullptr;
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;
  std::vector<size_t> after;  // The earlier launches that must have ended.
  // The program's count table, if it has one. The bindings have each held count at its capacity,
  // except in `HostBackend::kernel_for`, where they have its value.
  const int64_t* counts = nullptr;

  // Where the device holds a size of the step. Null unless a held count decides it.
  const int64_t* count_entry(const Dim& size) const {
    return counts && step->counts->held().are_in(size) ? counts + step->counts->entry_of(size)
                                                       : nullptr;
  }
  bool has_addresses_of(const Launch& other) const {
    return inputs == other.inputs && output == other.output && workspace == other.workspace;
  }
};

struct KernelTime {
  std::string kernel;
  double milliseconds = 0;
};

class Stream;

// Launches that are ready to run, on any stream of their backend but one at a time.
class Runner {
 public:
  virtual ~Runner() = default;
  // Queues them, and takes nothing from the budget. It compiles nothing, except CPU kernels that
  // depend on a held count.
  virtual void launch(Stream& stream) = 0;
  // Does what the first launches would, on whatever the memory holds, and reports no Fault.
  virtual void warm_up(Stream&) {}
  // Takes the same launches with other addresses, and remakes only the kernels that they change.
  virtual void rebind(const std::vector<Launch>& launches, Stream& stream) = 0;
  // Runs them one by one. There is an entry for each launch.
  virtual std::vector<KernelTime> profile(Stream& stream) = 0;
};

// `count` runs of `bytes` each, whose starts are a pitch apart. Either end may be on the host or on
// the device.
struct Transfer {
  std::byte* to = nullptr;
  const std::byte* from = nullptr;
  int64_t bytes = 0;
  int64_t count = 1;
  int64_t to_pitch = 0;
  int64_t from_pitch = 0;
};

enum class Direction : uint8_t { ToDevice, ToHost };

// The end of work that was queued on a stream of the caller's. Any thread may call it.
class Fence {
 public:
  virtual ~Fence() = default;
  virtual bool has_passed() const noexcept = 0;
  virtual void wait() const noexcept = 0;
};

// A session's queue of work, which is done in order. The host's does each job as it is given.
class Stream {
 public:
  virtual ~Stream() = default;
  // The inputs are in place, so a backend may run the launches to choose between kernels.
  // `fault_word` is kAlignment bytes of the device's memory for the runner's own use.
  virtual std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches,
                                          std::byte* fault_word) = 0;

  virtual void copy(const Transfer& transfer) = 0;
  // Returns when all that was queued has ended. Throws the first Fault of any kernel among it.
  virtual void wait() {}
  // After a failure, so that nothing still touches memory that is freed next.
  virtual void abandon() noexcept {}
  // Waits for what `work` queues, and returns the milliseconds that it took the device.
  virtual double time(const std::function<void()>& work) = 0;
  // Waits for what `work` queues even if it fails, so the memory that it names may then be freed.
  template <typename Work>
  void complete(const Work& work) {
    try {
      work();
      wait();
    } catch (...) {
      abandon();
      throw;
    }
  }
  void copy_and_wait(std::byte* to, const std::byte* from, int64_t bytes) {
    complete([&] { copy({to, from, bytes}); });
  }

  // Each direction has a queue of its own, whose copies run beside the other's and the kernels.
  virtual void begin_copy(const Transfer& transfer, Direction) { copy(transfer); }
  virtual void end_copies() {}

  // For a discrete device. What `work` queues goes to a stream of the caller's instead, after this
  // one's earlier work and after any fence. Returns its fence, or null if it was only captured.
  virtual std::shared_ptr<Fence> enqueue_on(void* /*callers*/, const Fence* /*after*/,
                                            const std::function<void()>& /*work*/) {
    fail(Code::Internal, "the device has no streams");
  }
};

// Roughly how fast a device is, for weighing plans. The defaults are those of a few CPU cores.
struct DeviceRates {
  double operations = 1e11;  // A second, as are the next two.
  double bytes = 2e10;
  double copied_bytes = 1e10;  // To or from the host.
  double launch_seconds = 1e-5;
  double copy_seconds = 1e-6;
  // What a run can count on of the last cache, if that is worth planning for, and the bytes a
  // second by which traffic that misses it is slower.
  double cache_bytes = 0;
  double uncached_bytes = 3e9;
};

// The most that a device was measured to do in a second.
struct Peaks {
  double operations = 0;
  double bytes = 0;  // Read and written.
};

// What a GPU backend compiles for, and the vendor libraries whose kernels it also tries.
struct GpuSetup {
  std::string card;  // Such as "sm_86".
  std::vector<std::string> libraries;
};

// One device at one precision. Any thread may call it.
class Backend : public Target {
 public:
  virtual std::string name() const = 0;
  // What using the device takes outside the budget, and how long it took to start.
  virtual int64_t context_bytes() const { return 0; }
  virtual double context_seconds() const { return 0; }
  // What it lacks to run at full speed, each as a sentence.
  virtual std::vector<std::string> warnings() const { return {}; }
  virtual std::optional<GpuSetup> gpu_setup() const { return std::nullopt; }
  // Whether the host's memory is other than the device's, and so outside the budget.
  virtual bool is_discrete() const { return false; }
  // What can be allocated now, with enough left for all else that the process needs of the device.
  virtual int64_t free_bytes() const { return os::free_memory() / 8 * 7; }
  virtual DeviceRates rates() const { return {}; }
  virtual std::optional<Peaks> measure_peaks() { return std::nullopt; }
  // Depends on nothing but its arguments and the backend's options, so plans are exact.
  virtual int64_t workspace_bytes(const Step&, const Bindings&) const { return 0; }

  // The kernels that were compiled and chosen so far, for a backend in another process to start
  // from. One that they were not made for ignores them.
  virtual std::string export_cache() { return {}; }
  virtual void import_cache(std::string_view) {}

  // For the budgeted allocator alone. Null if the device has no room. The host's memory is zeroed.
  virtual std::byte* allocate(int64_t bytes) = 0;
  virtual void release(std::byte* memory, int64_t bytes) noexcept = 0;

  // Zeroed host memory that the device copies at full speed. It may outlive the backend.
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) {
    return os::allocate_zeroed(bytes);
  }
  // Whether kernels can read a tensor of the caller's where it lies. They can read pinned memory.
  virtual bool can_read(const Tensor& tensor) const {
    return reinterpret_cast<uintptr_t>(tensor.data()) % size_of(tensor.dtype()) == 0;
  }
  // The rest are for a discrete device. This memory is outside the budget, and may outlive it.
  virtual std::shared_ptr<std::byte> allocate_for_caller(int64_t /*bytes*/) { return nullptr; }
  // These two throw `invalid_input` for what it cannot use.
  virtual void check_callers_memory(const std::byte*, int64_t /*bytes*/) const {}
  virtual void await_callers_stream(void*) const {}

  virtual std::unique_ptr<Stream> open_stream() = 0;
};

}  // namespace keel::core
