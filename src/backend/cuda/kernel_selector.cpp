#include "backend/cuda/kernel_selector.h"

#include "backend/cuda/codegen/opaque.h"
#include "backend/cuda/matrix/compile_budget.h"
#include "backend/cuda/providers.h"
#include "base/cancellation.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

// Each launch runs in the opposite direction to the latest one that wrote an input of it.
std::vector<bool> alternate_directions(const std::vector<Launch>& launches) {
  std::vector<bool> is_reversed;
  std::map<BufferId, size_t> writers;
  for (const Launch& launch : launches) {
    const Step& step = *launch.step;
    std::optional<size_t> latest;
    for (const Access& input : step.inputs)
      if (const auto writer = writers.find(input.buffer);
          !input.is_weight && writer != writers.end())
        latest = std::max(latest.value_or(0), writer->second);
    writers[step.output.buffer] = is_reversed.size();
    is_reversed.push_back(latest && !is_reversed[*latest] && step.count_symbols.empty());
  }
  return is_reversed;
}

// The weights of the first layer after launch `current`, or as much of them as should stay cached.
std::span<const std::byte> next_weights(const std::vector<Launch>& launches, size_t current,
                                        const Card& card) {
  for (const Launch& launch : std::span(launches).subspan(current + 1)) {
    const Step& step = *launch.step;
    if (step.node->role() != Role::Matrix || !step.inputs[1].is_weight) continue;
    const TensorType& type = step.inputs[1].type;
    const int64_t bytes = product(type.shape).constant() * size_of(type.dtype);
    return {launch.inputs[1], static_cast<size_t>(std::min(bytes, card.l2_bytes / 4))};
  }
  return {};
}

// About five seconds of compiling on 16 cores. Any other kernel takes a quarter as long as these.
size_t most_matrix_sources(size_t other_sources) {
  const size_t most = 64 + 2 * static_cast<size_t>(os::available_cores());
  return most - std::min(other_sources / 4, most / 4);
}

}  // namespace

void with_node_in_errors(const Launch& launch, const Queue& queue,
                         const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    // A library reports a broken context like any other failure. Waiting makes it `device_lost`.
    if (error.code() != Code::DeviceLost) queue.wait();
    throw error.at(launch.step->node->blame());
  }
}

KernelSelector::KernelSelector(const Device& device, Precision precision)
    : device_(device),
      modules_(
          device.with_install_advice([&] { return Modules(device, Card::of(device), cache_); })),
      precision_(precision == Precision::Tf32 && !card().has_tf32 ? Precision::Fp32 : precision),
      generator_(modules_),
      providers_(make_providers(device, card())),
      autotuner_(device, providers_, modules_, generator_, cache_) {}

std::vector<std::string> KernelSelector::libraries() const {
  std::set<std::string> distinct;  // Providers may share a library.
  for (const auto& provider : providers_)
    if (const std::optional<LibraryInUse> library = provider->library())
      distinct.insert(library->name);
  return {distinct.begin(), distinct.end()};
}

std::vector<Kernel> KernelSelector::select(const std::vector<Launch>& launches,
                                           std::byte* fault_word, const Queue& queue) {
  std::vector<std::optional<Shortlist>> shortlists;
  shortlists.reserve(launches.size());
  std::vector<Shortlist*> of_matrix_steps;
  std::set<KernelSource> sources;
  const std::vector<bool> is_reversed = alternate_directions(launches);
  for (const Launch& launch : launches) {
    check_cancelled();
    if (auto& shortlist = shortlists.emplace_back(autotuner_.shortlist(launch, precision_))) {
      shortlist->request.is_reversed =
          is_reversed[shortlists.size() - 1] && !shortlist->request.live_rows;
      shortlist->request.next_weights = next_weights(launches, shortlists.size() - 1, card());
      of_matrix_steps.push_back(&*shortlist);
    } else if (launch.step->node->role() == Role::Opaque) {
      sources.insert(OpaqueKernel::of(launch).source);
    } else {
      sources.insert(generator_.source_of({launch.step->nest, launch}));
    }
  }
  fit_compile_budget(of_matrix_steps, most_matrix_sources(sources.size()), card().sm_count);
  std::set<KernelSource> for_other_sizes;
  for (const Shortlist* shortlist : of_matrix_steps) {
    sources.merge(autotuner_.likely_sources(*shortlist));
    for (const Candidate& candidate : shortlist->for_other_sizes)
      for_other_sizes.insert(candidate.source(shortlist->request));
  }
  sources.insert(for_other_sizes.begin(), for_other_sizes.end());
  modules_.precompile(sources);

  std::vector<Kernel> kernels;
  uint32_t faults = 0;
  size_t started = 0;
  for (const Launch& launch : launches) {
    check_cancelled();
    const Step& step = *launch.step;
    const std::optional<Shortlist>& shortlist = shortlists[kernels.size()];
    if (shortlist && !autotuner_.is_tuned(*shortlist))
      for (; started < kernels.size(); ++started)
        with_node_in_errors(launches[started], queue,
                            [&] { kernels[started].enqueue(queue.stream()); });
    with_node_in_errors(launch, queue, [&] {
      std::optional<Kernel> kernel;
      if (step.node->role() == Role::Opaque) kernel = opaque_kernel(launch);
      if (shortlist) kernel = autotuner_.select(*shortlist, queue);
      if (!kernel)
        kernel.emplace(format("generated {}", step.node->op->name()),
                       generator_.load({step.nest, launch, false, fault_word, faults,
                                        is_reversed[kernels.size()]}));
      kernels.push_back(std::move(*kernel));
    });
    faults += step.nest.faults.size();
  }
  queue.wait();
  modules_.mark_for_export(for_other_sizes);
  return kernels;
}

Kernel KernelSelector::opaque_kernel(const Launch& launch) {
  const auto bind = [&launch, function = modules_.load(OpaqueKernel::of(launch).source)] {
    const OpaqueKernel kernel = OpaqueKernel::of(launch);
    std::vector<Enqueue> passes;
    passes.reserve(kernel.passes.size());
    for (const Invocation& pass : kernel.passes) passes.push_back(launcher_of(function, pass));
    return [passes](CUstream stream) {
      for (const Enqueue& pass : passes) pass(stream);
    };
  };
  return {launch.step->node->op->name(), bind};
}

std::string KernelSelector::export_cache() const {
  return serialise({autotuner_.results(), modules_.export_cubins()}, card(),
                   device_.driver_version);
}

void KernelSelector::import_cache(std::string_view bytes) {
  EngineCache cache = parse_engine_cache(bytes, card(), device_.driver_version);
  autotuner_.add_results(std::move(cache.tunings));
  modules_.import_cubins(std::move(cache.cubins));
}

}  // namespace keel::core::cuda
