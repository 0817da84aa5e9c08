#include "backend/cuda/generator.h"

#include <algorithm>

namespace keel::core::cuda {

Invocation Generator::invocation_of(const Job& job) {
  constexpr size_t kMostCached = 4096;
  if (sources_.size() > kMostCached) sources_.clear();
  const KernelSource& source =
      sources_.try_emplace(fingerprint_of(*job.nest, job.signature), *job.nest, job.signature)
          .first->second;
  const Bindings& bindings = *job.bindings;
  std::vector<uint64_t> words(job.inputs.size());
  std::ranges::transform(job.inputs, words.begin(), address_of);
  words.insert(words.end(), {address_of(job.output), address_of(job.fault_word), job.first_fault});
  for (const int64_t parameter : bindings(source.parameters)) words.push_back(parameter);
  return {with_prelude(source.function, source.is_narrow(bindings)),
          at_most_a_grid(bindings(source.blocks)), source.threads, std::move(words)};
}

}  // namespace keel::core::cuda
