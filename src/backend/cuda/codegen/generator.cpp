#include "backend/cuda/codegen/generator.h"

#include "backend/cuda/codegen/grid.h"

namespace keel::core::cuda {

const NestKernel& Generator::kernel_of(const NestLaunch& work) {
  const Step& step = *work.launch.step;
  Signature signature{{}, step.output.type.dtype, work.is_in_place};
  for (const Access& input : step.inputs) {
    signature.inputs.push_back(input.type.dtype);
    signature.is_weight.push_back(input.is_weight);
  }
  if (work.is_in_place) signature.inputs.push_back(signature.output);
  for (const int symbol : step.count_symbols)
    signature.count_entries[symbol] = static_cast<int64_t>(step.counts->entry_of(symbol));
  signature.status_entry = step.status_entry;
  const Fingerprint key = fingerprint_of(work.nest, signature);
  const NestKernel* known = kernels_.find(key);
  return known ? *known : kernels_.insert(key, {work.nest, signature});
}

KernelSource Generator::source_of(const NestLaunch& work) {
  return kernel_of(work).source_for(*work.launch.bindings);
}

Binder Generator::load(const NestLaunch& work) {
  const NestKernel& kernel = kernel_of(work);
  const Bindings& bindings = *work.launch.bindings;
  return [&launch = work.launch, function = modules_.load(kernel.source_for(bindings)),
          blocks = grid_for(*work.launch.step, bindings(kernel.blocks), kernel.threads),
          threads = kernel.threads, loads = kernel.loads, parameters = bindings(kernel.parameters),
          is_in_place = work.is_in_place, fault_word = work.fault_word,
          first_fault = work.first_fault, is_reversed = work.is_reversed] {
    Arguments arguments;
    for (const std::byte* input : launch.inputs) arguments.add(input);
    if (is_in_place) arguments.add(launch.output);
    arguments.add(launch.output);
    arguments.add(fault_word);
    arguments.add(first_fault);
    arguments.add(is_reversed);
    if (launch.step->reads_counts()) arguments.add(launch.counts);
    for (const int64_t parameter : parameters) arguments.add(parameter);
    // Kernels with many loads mostly gather, and come back to the same lines.
    constexpr int64_t kFewThreads = 1 << 17;
    constexpr int64_t kFewLoads = 8;
    constexpr int64_t kLongKernelLoads = 1 << 22;
    Invocation call{blocks, threads, std::move(arguments)};
    call.may_start_early = blocks * threads * loads < kLongKernelLoads;
    call.needs_l1_cache = blocks * threads > kFewThreads || loads > kFewLoads;
    return launcher_of(function, std::move(call));
  };
}

}  // namespace keel::core::cuda
