#include "backend/cpu/nest/nest_kernel.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/nest/blocking_search.h"
#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/cost.h"
#include "backend/cpu/nest/counted_loops.h"
#include "backend/cpu/nest/interpreter.h"
#include "backend/cpu/nest/splitting.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// The code of the nests that a step is split into.
class Parts {
 public:
  Parts(const std::vector<LoopNest>& nests, const Launch& launch, const Machine& machine)
      : vector_lanes_(machine.kernels.map.vector_lanes) {
    codes.reserve(nests.size());
    for (const LoopNest& nest : nests)
      codes.push_back(fastest_code(nest, launch.step->output.type.dtype, machine));
  }

  double cycles() const {
    double total = 0;
    for (const Code& code : codes) total += cycles_of(code, vector_lanes_);
    return total;
  }

  std::vector<Code> codes;

 private:
  int64_t vector_lanes_;
};

Parts fastest_parts(const Launch& launch, const Machine& machine) {
  // A second try repays its time only for a long kernel that is slower than a gather.
  constexpr double kFewestCycles = 3e5;
  constexpr double kFewestCyclesPerElement = 1.5;
  const LoopNest nest = launch.step->nest.specialised(*launch.bindings);
  const SplitNest split = split_loops(nest);
  Parts parts(split.parts, launch, machine);
  const auto elements =
      static_cast<double>(element_count((*launch.bindings)(launch.step->output.extent)));
  if (!split.has_divided_innermost ||
      parts.cycles() < std::max(kFewestCycles, kFewestCyclesPerElement * elements))
    return parts;
  Parts gathering(split_loops(nest, {.divides_innermost = false}).parts, launch, machine);
  return gathering.cycles() < parts.cycles() ? std::move(gathering) : std::move(parts);
}

class NestKernel {
 public:
  NestKernel(Parts parts, const Launch& launch, Machine& machine)
      : machine_(machine),
        parts_(std::move(parts)),
        faults_(launch.step->nest.faults),
        inputs_(launch.inputs),
        output_(launch.output) {
    const int64_t bytes =
        std::ranges::max_element(parts_.codes, {}, &Code::scratch_bytes)->scratch_bytes;
    if (bytes > kStackScratchBytes) own_scratch_.resize(bytes);
    count_tasks();
  }

  void shorten(const Dim& variable, int64_t extent) {
    for (Code& code : parts_.codes) code.shorten(id_of(variable), extent);
    count_tasks();
  }

  void run() {
    if (!own_scratch_.empty()) return run(0, own_scratch_.data());
    machine_.pool.run(tasks_, [this](int64_t task, int) {
      alignas(64) std::byte scratch[kStackScratchBytes];
      run(task, scratch);
    });
  }

 private:
  void count_tasks() {
    int64_t iterations = 0;
    for (const Code& code : parts_.codes) iterations = checked_add(iterations, code.iterations());
    tasks_ = own_scratch_.empty() ? std::min(iterations, machine_.tasks_for(parts_.cycles())) : 1;
  }

  // A task takes the same share of every part, as the parts of a concatenation often interleave.
  // Each part rounds the shares differently, so that small ones go to different tasks.
  void run(int64_t task, std::byte* scratch) const {
    const int64_t count = std::ssize(parts_.codes);
    for (int64_t part = 0; part < count; ++part) {
      const Code& code = parts_.codes[part];
      const auto start_of = [&, iterations = code.iterations()](int64_t share) {
        return iterations / tasks_ * share +
               (iterations % tasks_ * share + part * tasks_ / count) / tasks_;
      };
      if (const int64_t begin = start_of(task), end = start_of(task + 1); begin < end)
        Interpreter(code, machine_.kernels, faults_, {inputs_.data(), output_, scratch})
            .run(begin, end);
    }
  }

  Machine& machine_;
  Parts parts_;
  std::vector<Fault> faults_;
  std::vector<std::byte*> inputs_;
  std::byte* output_;
  int64_t tasks_ = 1;
  // For a formula with hundreds of live values. It is about as large as the code, whatever the
  // sizes of the tensors.
  std::vector<std::byte> own_scratch_;
};

}  // namespace

HostBackend::Kernel nest_kernel(const Launch& launch, Machine& machine) {
  const Bindings& bindings = *launch.bindings;
  const std::optional<CountedNest> counted = CountedNest::of(*launch.step, bindings);
  const auto nest = std::make_shared<NestKernel>(
      counted ? Parts(counted->parts, launch, machine) : fastest_parts(launch, machine), launch,
      machine);
  HostBackend::Kernel kernel{launch.step->nest.row.empty() ? "map" : "reduce",
                             [nest] { nest->run(); }};
  if (!counted) return kernel;
  kernel.resize = [nest, &bindings, loops = counted->loops] {
    for (const auto& [variable, length] : loops) {
      const int64_t extent = bindings(length);
      if (extent > length_of(variable)) return false;
      nest->shorten(variable, extent);
    }
    return true;
  };
  kernel.resize();
  return kernel;
}

}  // namespace keel::core::cpu
