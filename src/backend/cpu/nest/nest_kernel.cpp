#include "backend/cpu/nest/nest_kernel.h"

#include <algorithm>
#include <utility>

#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/counted_loops.h"
#include "backend/cpu/nest/interpreter.h"
#include "backend/cpu/nest/splitting.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

// Of one pass through the code, in vector instructions.
double cost_of(const Code& code, int64_t vector_lanes) {
  constexpr double kDecoding = 16;
  double cost = 0;
  double repeats = 1;
  for (const Instruction& instruction : code.instructions) {
    cost += repeats * (kDecoding + 2.0 * code.elements(instruction.span) / vector_lanes);
    const bool enters = instruction.kind == Instruction::Kind::Enter;
    if (!enters && instruction.kind != Instruction::Kind::Repeat) continue;
    const Loop& loop = code.inner_loops[instruction.slot];
    const auto iterations = static_cast<double>(ceil_div(loop.extent, loop.step));
    repeats = enters ? repeats * iterations : repeats / iterations;
  }
  return cost;
}

class NestKernel {
 public:
  NestKernel(const LoopNest& nest, const Launch& launch, Machine& machine)
      : machine_(machine),
        code_(compile(nest, launch.step->output.type.dtype, machine.kernels.map)),
        faults_(nest.faults),
        inputs_(launch.inputs),
        output_(launch.output) {
    divide_into_tasks();
    if (code_.scratch_bytes > kStackScratchBytes) own_scratch_.resize(code_.scratch_bytes);
  }

  void shorten(const Dim& variable, int64_t extent) {
    code_.shorten(id_of(variable), extent);
    divide_into_tasks();
  }

  void run() {
    if (!own_scratch_.empty()) return run(0, iterations_, own_scratch_.data());
    machine_.pool.run(ceil_div(iterations_, per_task_), [this](int64_t task, int) {
      alignas(64) std::byte scratch[kStackScratchBytes];
      run(task * per_task_, std::min(iterations_, (task + 1) * per_task_), scratch);
    });
  }

 private:
  void divide_into_tasks() {
    iterations_ = 1;
    for (const Loop& loop : code_.outer_loops)
      iterations_ = checked_mul(iterations_, ceil_div(loop.extent, loop.step));
    const double cost = cost_of(code_, machine_.kernels.matrix.vector_lanes) * iterations_;
    per_task_ = ceil_div(iterations_, machine_.tasks_for(cost));
  }

  void run(int64_t begin, int64_t end, std::byte* scratch) const {
    Interpreter(code_, machine_.kernels, faults_, {inputs_.data(), output_, scratch})
        .run(begin, end);
  }

  Machine& machine_;
  Code code_;
  std::vector<Fault> faults_;
  std::vector<std::byte*> inputs_;
  std::byte* output_;
  int64_t iterations_ = 1;
  int64_t per_task_ = 1;
  // For a formula with hundreds of live values. It is about as large as the code, whatever the
  // sizes of the tensors.
  std::vector<std::byte> own_scratch_;
};

}  // namespace

HostBackend::Kernel nest_kernel(const Launch& launch, Machine& machine) {
  const Bindings& bindings = *launch.bindings;
  const std::optional<CountedNest> counted = CountedNest::of(*launch.step, bindings);
  const std::vector<LoopNest> nests =
      counted ? counted->parts : split_loops(launch.step->nest.specialised(bindings));
  const auto parts = std::make_shared<std::vector<NestKernel>>();
  for (const LoopNest& nest : nests) parts->emplace_back(nest, launch, machine);
  HostBackend::Kernel kernel{nests.front().row.empty() ? "map" : "reduce", [parts] {
                               for (NestKernel& part : *parts) part.run();
                             }};
  if (!counted) return kernel;
  kernel.resize = [parts, &bindings, loops = counted->loops] {
    for (const auto& [variable, length] : loops) {
      const int64_t extent = bindings(length);
      if (extent > length_of(variable)) return false;
      for (NestKernel& part : *parts) part.shorten(variable, extent);
    }
    return true;
  };
  kernel.resize();
  return kernel;
}

}  // namespace keel::core::cpu
