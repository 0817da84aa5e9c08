// The ways to run a Conv, a MatMul or an Attention, and the providers that offer them. A new family
// of matrix kernels is a new Provider, listed in providers.cpp.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backend/cuda/driver/kernel_source.h"
#include "backend/cuda/driver/launcher.h"
#include "plan/backend.h"
#include "plan/problem.h"

namespace keel::core::cuda {

// A matrix step at one size.
struct Request {
  const Launch& launch;
  Problem problem;
  Precision precision = Precision::Fp32;
  bool has_static_shape =
      false;  // The step has no other size, so a kernel may be specialised for it.
  // Keel has a kernel of its own for it. Library candidates that need compiling at run time, or a
  // separate epilogue pass, are then left out.
  bool has_own_kernel = false;
  size_t most_suggestions = 1;  // How many candidates a library should return.
  // Data-dependent sizes in device memory, at most the problem's, or null: see
  // kernels/live_count.h. `bind` passes these pointers to the kernel. What Keel's kernels write
  // beyond the live rows is unspecified. Libraries cannot use either size, so they are not asked if
  // there are `live_keys`, nor if there are `live_rows` and Keel has a kernel.
  const int64_t* live_rows = nullptr;  // A Conv's images, each matrix's rows, or the queries.
  // K and V must be zero beyond this many keys. With 0 keys the output is zeros.
  const int64_t* live_keys = nullptr;
  std::span<const std::byte> next_weights;  // Those of a layer soon after, worth prefetching.
  bool is_reversed = false;  // See `block_index` in kernels/prelude.cuh. Never with `live_rows`.

  const Step& step() const { return *launch.step; }
  const Node& node() const { return *launch.step->node; }
  // The first element that the step uses of an input or of its output, at the current addresses.
  std::byte* input(size_t which) const {
    return launch.inputs[which] +
           problem.in[which].offset * size_of(step().inputs[which].type.dtype);
  }
  std::byte* output() const {
    return launch.output + problem.out.offset * size_of(step().output.type.dtype);
  }
};

// How much of a step's epilogue a kernel applies. A separate pass does the rest, in place.
enum class Fusion : uint8_t { None, AllButActivation, All };

class Provider;

// One way to run a matrix step. It holds no address, so it serves any request for the same problem.
struct Candidate {
  // Unique within its provider, and the same in every process. Winners are saved by this name, and
  // profiles show it. A kernel of Keel's own also keeps its name at every size of the step.
  std::string name;
  // Of Keel's own: candidates with the same `kernel` differ only in their arguments, and so cost
  // one compilation between them.
  std::string kernel;
  Fusion fusion = Fusion::All;
  int64_t workspace_bytes = 0;  // The candidate is dropped if the launch has less workspace.
  // `estimate` and `source` are set for Keel's own kernels, and empty for a library's. The estimate
  // is in clock cycles, on a card with that many SMs. It chooses the candidates to compile and
  // time, and chooses among compiled ones at sizes that are not timed.
  std::function<double(int sm_count)> estimate;
  std::function<KernelSource(const Request&)> source;
  // Makes the launch for the request's current addresses. `function` is `source`, compiled and
  // loaded, or null for a library's candidate. A library's Enqueue throws `internal` if the library
  // turns out to be unable to run it.
  std::function<Enqueue(const Request&, const std::shared_ptr<Function>& function)> bind;
  const Provider* provider = nullptr;  // The autotuner sets this.
};
using Candidates = std::vector<Candidate>;

struct LibraryInUse {
  std::string name;
  std::string version;
};

// One thread at a time may ask for candidates, with the device's context current. Any thread may
// call the rest.
class Provider {
 public:
  virtual ~Provider() = default;

  // Saved with each winner, so it must not change.
  virtual std::string name() const = 0;
  // A library is slow to ask and ranks its own candidates, so it is asked only when they are
  // needed.
  virtual bool is_library() const { return false; }
  // If it depends on a library that is loaded and works: its name and version.
  virtual std::optional<LibraryInUse> library() const { return std::nullopt; }
  // Whether its candidates, if it has any, are sure to beat those of Keel's own providers that come
  // after it in the list. Those are then neither compiled nor timed.
  virtual bool outclasses_later_providers(const Request&) const { return false; }

  // A quick test, at no particular size. If it passes there may still be no candidate.
  virtual bool supports(const Step& step) const = 0;
  virtual Candidates candidates(const Request& request) = 0;
};
using Providers = std::vector<std::unique_ptr<Provider>>;

}  // namespace keel::core::cuda
