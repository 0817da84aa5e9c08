#include "backend/cuda/matrix/autotuner.h"

#include <algorithm>
#include <bit>
#include <limits>
#include <map>

#include "backend/cuda/matrix/epilogue_pass.h"
#include "backend/cuda/matrix/operands.h"
#include "base/cancellation.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostProblems = 2048;
constexpr size_t kSuggestionsToTime = 8;  // Of each library.

// Identifies a step, whatever values its symbolic sizes take.
Fingerprint layer_key_of(const Step& step, Precision precision) {
  const Epilogue epilogue = epilogue_of(*step.node);
  Fingerprint key = epilogue.activation ? epilogue.activation->fingerprint : Fingerprint();
  key = key.with(epilogue.bias).with(epilogue.residual).with(epilogue.scale);
  key = key.with(static_cast<uint64_t>(step.output.type.dtype));
  if (const auto* attention = step.node->as<Attention>())
    key = key.with(std::bit_cast<uint32_t>(attention->scale) |
                   uint64_t{attention->zeroes_nan_weights} << 32);
  if (const auto* conv = step.node->as<Conv>()) {
    for (const Window& window : conv->windows) key = key.with(window.stride).with(window.dilation);
    if (conv->is_pooled) key = key.with(2);
  }
  for (const Access& input : step.inputs) {
    key = key.with(input.type.rank()).with(static_cast<uint64_t>(input.type.dtype));
    for (const Dim& size : input.type.shape) key = key.with(size.fingerprint());
  }
  return key.with(static_cast<uint64_t>(precision));
}

// Identifies a layer at one size: it adds the concrete shapes, strides, alignments, padding and
// workspace.
Fingerprint problem_key_of(Fingerprint layer_key, const Request& request) {
  const Problem& problem = request.problem;
  Fingerprint key = layer_key.with(request.launch.workspace_bytes);
  std::vector<OperandLayout> operands = problem.in;
  operands.push_back(problem.out);
  for (const OperandLayout& operand : operands) {
    key = key.with(alignment_of(operand, problem.dtype));
    for (size_t axis = 0; axis < operand.shape.size(); ++axis)
      key = key.with(operand.shape[axis]).with(operand.strides[axis]);
  }
  for (size_t i = 0; i < problem.before.size(); ++i)
    key = key.with(problem.before[i]).with(problem.after[i]);
  return key;
}

// Where Keel has a kernel of its own, this skips candidates that need a separate epilogue pass.
Candidates candidates_of(Provider& provider, Request request, size_t most_suggestions = 1) {
  // A library cannot mask the keys beyond `live_keys`, and would waste time on the rows beyond
  // `live_rows`.
  const bool needs_own = request.live_keys || (request.live_rows && request.has_own_kernel);
  if (!provider.supports(request.step()) || (provider.is_library() && needs_own)) return {};
  request.most_suggestions = most_suggestions;
  Candidates all = provider.candidates(request);
  std::erase_if(all, [&](const Candidate& candidate) {
    return (request.has_own_kernel && candidate.fusion != Fusion::All) ||
           candidate.workspace_bytes > request.launch.workspace_bytes;
  });
  for (Candidate& candidate : all) candidate.provider = &provider;
  return all;
}

// The `count` candidates with the lowest estimates, in that order. `winner` was the fastest when
// they were timed at another size, so another must look clearly faster to come before it.
Candidates lowest_estimates(const Candidates& all, int sm_count, size_t count,
                            std::string_view winner = {}) {
  constexpr double kUntimedPenalty = 1.2;
  std::vector<std::pair<double, size_t>> ranked;
  ranked.reserve(all.size());
  for (const Candidate& each : all)
    ranked.emplace_back(each.estimate(sm_count) * (each.name == winner ? 1 : kUntimedPenalty),
                        ranked.size());
  std::ranges::sort(ranked);
  Candidates best(std::min(all.size(), count));
  for (size_t i = 0; i < best.size(); ++i) best[i] = all[ranked[i].second];
  return best;
}

// The candidates with the lowest estimates, from about `most_kernels` distinct kernels. Each
// provider's best is kept even beyond that limit, because the estimates can be far off: a GTX 16
// card has mma.sync, for example, but no tensor cores.
Candidates worth_timing(const Candidates& all, int sm_count, size_t most_kernels) {
  constexpr int kMostOfAKernel = 3;
  constexpr double kHopeless = 2;  // Times the lowest estimate.
  const Candidates ranked = lowest_estimates(all, sm_count, all.size());
  const double lowest = ranked.front().estimate(sm_count);
  std::map<std::string, int> kernels;
  std::set<const Provider*> providers;
  Candidates chosen;
  for (const Candidate& each : ranked) {
    const auto known = kernels.find(each.kernel);
    const bool has_room =
        known != kernels.end() ? known->second < kMostOfAKernel : kernels.size() < most_kernels;
    if (!providers.insert(each.provider).second &&
        (!has_room || each.estimate(sm_count) > kHopeless * lowest))
      continue;
    ++kernels[each.kernel];
    chosen.push_back(each);
  }
  return chosen;
}

// Calls `launching`, and returns false if it throws `internal`. A library's kernel needs such a
// trial launch, because the library may find only then that it cannot run it. The first launch also
// loads the kernel, which is not allowed later, while a graph is being captured.
bool succeeds(const Queue& queue, const std::function<void()>& launching) {
  try {
    launching();
    return true;
  } catch (const Error& error) {
    if (error.code() != Code::Internal) throw;
    queue.wait();
    return false;
  }
}

}  // namespace

Autotuner::Autotuner(const Device& device, const Providers& providers, Modules& modules,
                     Generator& generator, FileCache& cache)
    : providers_(providers),
      modules_(modules),
      generator_(generator),
      cache_(cache),
      machine_(format("Keel {} on {}, {} SMs, driver {}, {}", KEEL_VERSION, device.name(),
                      modules.compiler().card().sm_count, device.driver_version,
                      modules.compiler().identity())),
      library_winners_(kMostProblems) {
  for (const auto& provider : providers)
    machine_ +=
        format(", {} {}", provider->name(), provider->library().value_or(LibraryInUse()).version);
}

void Autotuner::add_results(TuningResults results) {
  results_.by_problem.merge(results.by_problem);
  results_.by_layer.merge(results.by_layer);
}

const Tuning* Autotuner::tuning_for(const Shortlist& shortlist) const {
  const auto exact = results_.by_problem.find(shortlist.problem_key);
  if (exact != results_.by_problem.end()) return &exact->second;
  const auto of_layer = results_.by_layer.find(shortlist.layer_key);
  return of_layer != results_.by_layer.end() ? &of_layer->second : nullptr;
}

Provider* Autotuner::winning_library(const Tuning& tuning) const {
  for (const auto& provider : providers_)
    if (provider->is_library() && provider->name() == tuning.provider) return provider.get();
  return nullptr;
}

// Results are saved by problem, not by layer. Otherwise the first size that any process timed would
// stand for the layer for good, and no later process would time the size that it uses.
std::string Autotuner::disk_key_of(const Shortlist& shortlist) const {
  return format("tuning\n{}\n{} {}", machine_, shortlist.problem_key.high,
                shortlist.problem_key.low);
}

void Autotuner::read_from_disk(const Shortlist& shortlist) {
  if (const auto tuning = parse_tuning(cache_.read(disk_key_of(shortlist)).value_or("")))
    record(shortlist, *tuning);
}

void Autotuner::record(const Shortlist& shortlist, const Tuning& tuning) {
  if (results_.by_problem.size() > kMostProblems) results_.by_problem.clear();
  results_.by_problem[shortlist.problem_key] = tuning;
  results_.by_layer[shortlist.layer_key] = tuning;
}

std::optional<Shortlist> Autotuner::shortlist(const Launch& launch, Precision precision) {
  const Step& step = *launch.step;
  const auto problem =
      step.node->role() == Role::Matrix ? localise(step, *launch.bindings) : std::nullopt;
  if (!problem) return std::nullopt;
  Shortlist list{{launch, *problem, precision, fixed(step.output.extent).has_value()}};
  if (step.counts) {
    const auto* attention = step.node->as<Attention>();
    list.request.live_rows =
        launch.count_entry(live_rows(*step.node, step.counts->held()).value_or(0));
    list.request.live_keys =
        attention ? launch.count_entry(attention->live_keys.value_or(0)) : nullptr;
  }
  Candidates own;
  bool has_library = false;
  bool is_outclassed = false;
  for (const auto& provider : providers_) {
    if (provider->is_library()) {
      has_library |= provider->supports(step);
    } else if (!is_outclassed) {
      Candidates more = candidates_of(*provider, list.request);
      is_outclassed = !more.empty() && provider->outclasses_later_providers(list.request);
      std::ranges::move(more, std::back_inserter(own));
    }
  }
  if (own.empty() && !has_library) return std::nullopt;

  list.request.has_own_kernel = !own.empty();
  list.layer_key = layer_key_of(step, precision).with(list.request.live_keys != nullptr);
  list.problem_key = problem_key_of(list.layer_key, list.request);
  if (!is_tuned(list)) read_from_disk(list);
  if (!own.empty()) choose_candidates(list, own);
  return list;
}

void Autotuner::choose_candidates(Shortlist& shortlist, const Candidates& own) const {
  const int sm_count = modules_.compiler().card().sm_count;
  if (const Tuning* tuning = tuning_for(shortlist)) {
    // Already timed, so one candidate is enough: the winner, or at another size the best estimate
    // among the kernels that were compiled with it. If a library won, this is only a fallback.
    const bool is_exact = results_.by_problem.contains(shortlist.problem_key);
    const bool own_won = !winning_library(*tuning);
    Candidates compiled;
    std::ranges::copy_if(own, std::back_inserter(compiled), [&](const Candidate& each) {
      return each.name == tuning->winner ||
             (own_won && !is_exact && std::ranges::count(tuning->for_other_sizes, each.kernel) > 0);
    });
    shortlist.likeliest =
        lowest_estimates(compiled.empty() ? own : compiled, sm_count, 1, tuning->winner);
    return;
  }
  // A kernel takes about a second to compile on one core, so with more cores, more are tried.
  shortlist.likeliest = worth_timing(own, sm_count, std::clamp(os::available_cores() / 3, 2, 5));
  // For a problem so small that the launch dominates, all candidates take the same time.
  constexpr double kLaunchBoundClocks = 2500;
  if (shortlist.likeliest.front().estimate(sm_count) < kLaunchBoundClocks)
    shortlist.likeliest.resize(1);
  if (shortlist.request.has_static_shape) return;
  // Also compile kernels for the layer's other sizes. A tiny size leaves SMs idle, like this size
  // on unlimited SMs. A huge size keeps them all busy, like this size on one SM.
  constexpr int kUnlimitedSms = 1 << 20;
  for (const int sms : {kUnlimitedSms, 1})
    shortlist.for_other_sizes.push_back(lowest_estimates(own, sms, 1).front());
}

std::set<KernelSource> Autotuner::likely_sources(const Shortlist& shortlist) {
  const Request& request = shortlist.request;
  const Tuning* tuning = tuning_for(shortlist);
  if (tuning && winning_library(*tuning)) return {};
  std::set<KernelSource> sources;
  for (const Candidate& candidate : shortlist.likeliest) sources.insert(candidate.source(request));
  // With no kernel of Keel's own, cuDNN's unfused convolutions will be timed, and those need the
  // separate epilogue pass.
  if (!tuning && !request.has_own_kernel && request.node().as<Conv>())
    if (const std::optional<LoopNest> nest = epilogue_pass(request.step(), Fusion::None))
      sources.insert(generator_.source_of({*nest, request.launch, /*is_in_place=*/true}));
  return sources;
}

Kernel Autotuner::load(const Candidate& candidate, const Request& request) {
  Binder bind_matrix = [request, bind = candidate.bind,
                        function = candidate.source ? modules_.load(candidate.source(request))
                                                    : nullptr] { return bind(request, function); };
  const std::optional<LoopNest> nest = epilogue_pass(request.step(), candidate.fusion);
  if (!nest) return {candidate.name, std::move(bind_matrix)};
  const Binder bind_epilogue = generator_.load({*nest, request.launch, /*is_in_place=*/true});
  return {candidate.name + " + epilogue", [bind_matrix, bind_epilogue] {
            return [matrix = bind_matrix(), epilogue = bind_epilogue()](CUstream stream) {
              matrix(stream);
              epilogue(stream);
            };
          }};
}

std::optional<Kernel> Autotuner::select(const Shortlist& shortlist, const Queue& queue) {
  std::optional<Kernel> known = reuse(shortlist, queue);
  return known ? known : tune(shortlist, queue);
}

std::optional<Kernel> Autotuner::reuse(const Shortlist& shortlist, const Queue& queue) {
  const Request& request = shortlist.request;
  if (const Candidate* known = library_winners_.find(shortlist.problem_key))
    return load(*known, request);
  const Tuning* tuning = tuning_for(shortlist);
  if (!tuning) return std::nullopt;
  Provider* library = winning_library(*tuning);
  if (!library) {
    const Candidates& own = shortlist.likeliest;
    if (own.empty()) return std::nullopt;
    const auto winner = std::ranges::find(own, tuning->winner, &Candidate::name);
    return load(winner != own.end() ? *winner : own.front(), request);
  }
  // At a size that was not timed, take the library's first suggestion.
  const bool is_exact = results_.by_problem.contains(shortlist.problem_key);
  const Candidates all = candidates_of(*library, request, is_exact ? kSuggestionsToTime : 1);
  const auto chosen =
      is_exact ? std::ranges::find(all, tuning->winner, &Candidate::name) : all.begin();
  if (chosen == all.end()) return std::nullopt;
  Kernel kernel = load(*chosen, request);
  if (!succeeds(queue, [&] { kernel.enqueue(queue.stream()); })) return std::nullopt;
  library_winners_.insert(shortlist.problem_key, *chosen);
  return kernel;
}

std::optional<Kernel> Autotuner::tune(const Shortlist& shortlist, const Queue& queue) {
  // Timing a kernel alone hides two costs of a library's kernel: it is slow to load, and the next
  // kernel cannot overlap it by dependent launch.
  constexpr double kLibraryPenalty = 1.04;
  // Time at full capacity, because this run's live counts say nothing about later runs'.
  Request at_capacity = shortlist.request;
  at_capacity.live_rows = at_capacity.live_keys = nullptr;
  at_capacity.next_weights = {};
  Candidate winner;
  double best_time = std::numeric_limits<double>::infinity();
  const auto time = [&](const Candidate& candidate) {
    check_cancelled();
    succeeds(queue, [&] {
      const Kernel kernel = load(candidate, at_capacity);
      kernel.enqueue(queue.stream());
      const double milliseconds =
          queue.measure(kernel.enqueue) * (candidate.provider->is_library() ? kLibraryPenalty : 1);
      if (milliseconds >= best_time) return;
      best_time = milliseconds;
      winner = candidate;
    });
  };
  std::ranges::for_each(shortlist.likeliest, time);
  for (const auto& provider : providers_)
    if (provider->is_library())
      std::ranges::for_each(candidates_of(*provider, shortlist.request, kSuggestionsToTime), time);
  if (!winner.provider) return std::nullopt;
  Kernel best = load(winner, shortlist.request);

  Tuning tuning{winner.provider->name(), winner.name};
  if (!winner.provider->is_library()) tuning.for_other_sizes.push_back(winner.kernel);
  for (const Candidate& other : shortlist.for_other_sizes)
    tuning.for_other_sizes.push_back(other.kernel);
  record(shortlist, tuning);
  cache_.write(disk_key_of(shortlist), serialise(tuning));
  if (winner.provider->is_library())
    library_winners_.insert(shortlist.problem_key, std::move(winner));
  return best;
}

}  // namespace keel::core::cuda
