// What a backend implements.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "base/os.h"
#include "passes/target.h"
#include "plan/step.h"

namespace keel::core {

// Buffers and workspaces start at multiples of this.
constexpr int64_t kAlignment = 256;

// A step with its sizes and its memory. Its output window is not empty, and overlaps no input.
// Pointers are to the start of each buffer. The step and bindings outlive what is made from it.
struct Launch {
  const Step* step = nullptr;
  const Bindings* bindings = nullptr;
  std::vector<std::byte*> inputs;
  std::byte* output = nullptr;
  std::byte* workspace = nullptr;
  int64_t workspace_bytes = 0;
  std::vector<size_t> after;  // The earlier launches that must have ended.
};

struct KernelTime {
  std::string kernel;
  double milliseconds = 0;
};

// Launches that are ready to run. Running compiles nothing, and takes nothing from the budget.
class Runner {
 public:
  virtual ~Runner() = default;
  // Returns when all have ended, with the milliseconds they took. Throws a kernel's Fault.
  virtual double run() = 0;
  // One entry for each launch.
  virtual std::vector<KernelTime> profile() = 0;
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

// A session's queue of work.
class Stream {
 public:
  virtual ~Stream() = default;
  // Copies are made in order, beside any runner, and have ended once `end_copies` returns.
  virtual void begin_copy(const Transfer& transfer) = 0;
  virtual void end_copies() = 0;
  // These have ended when they return.
  void upload(std::byte* to, const std::byte* from, int64_t bytes) {
    begin_copy({to, from, bytes});
    end_copies();
  }
  void download(std::byte* to, const std::byte* from, int64_t bytes) { upload(to, from, bytes); }
  // The inputs are in place, so a backend may run the launches to choose between kernels.
  // `fault_word` is kAlignment bytes of the device's memory for the runner's own use.
  virtual std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches,
                                          std::byte* fault_word) = 0;
};

// Roughly how fast a device is, for weighing plans. The defaults are those of a few CPU cores.
struct Pace {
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

// One device at one precision. Any thread may call it.
class Backend : public Target {
 public:
  virtual std::string name() const = 0;
  // What using the device takes outside the budget, and how long it took to start.
  virtual int64_t context_bytes() const { return 0; }
  virtual double context_seconds() const { return 0; }
  // What it lacks to run at full speed, each as a sentence.
  virtual std::vector<std::string> warnings() const { return {}; }
  // Whether the host's memory is other than the device's, and so outside the budget.
  virtual bool is_discrete() const { return false; }
  // What can be allocated now, with enough left for all else that the process needs of the device.
  virtual int64_t free_bytes() const { return os::free_memory() / 8 * 7; }
  virtual Pace pace() const { return {}; }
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
  // The rest are for a discrete device. This memory is outside the budget, and may outlive it.
  virtual std::shared_ptr<std::byte> allocate_for_caller(int64_t /*bytes*/) { return nullptr; }
  // These two throw `invalid_input` for what it cannot use.
  virtual void check_callers_memory(const std::byte*, int64_t /*bytes*/) const {}
  virtual void await_callers_stream(void*) const {}

  virtual std::unique_ptr<Stream> open_stream() = 0;
};

}  // namespace keel::core
