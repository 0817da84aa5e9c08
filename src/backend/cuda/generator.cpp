#include "backend/cuda/generator.h"

namespace keel::core::cuda {

Generated Generator::generate(const Job& job) {
  const Launch& launch = *job.launch;
  Signature signature{{}, launch.step->output.type.dtype, job.is_in_place};
  for (const Access& input : launch.step->inputs) signature.inputs.push_back(input.type.dtype);
  if (job.is_in_place) signature.inputs.push_back(signature.output);
  const Fingerprint key = fingerprint_of(*job.nest, signature);
  const KernelSource* source = sources_.find(key);
  if (!source) source = &sources_.insert(key, {*job.nest, signature});

  const Bindings& bindings = *launch.bindings;
  Invocation sized{at_most_a_grid(bindings(source->blocks)),
                   source->threads,
                   {address_of(job.fault_word), job.first_fault}};
  for (const int64_t parameter : bindings(source->parameters)) sized.words.push_back(parameter);
  const auto invocation = [&launch, sized, outputs = job.is_in_place ? 2 : 1] {
    Invocation call{sized.blocks, sized.threads};
    for (const std::byte* input : launch.inputs) call.words.push_back(address_of(input));
    call.words.insert(call.words.end(), outputs, address_of(launch.output));
    call.words.insert(call.words.end(), sized.words.begin(), sized.words.end());
    return call;
  };
  return {with_prelude(source->function, source->is_narrow(bindings)), invocation};
}

}  // namespace keel::core::cuda
