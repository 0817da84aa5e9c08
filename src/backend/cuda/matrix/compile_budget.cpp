#include "backend/cuda/matrix/compile_budget.h"

#include <algorithm>
#include <cmath>
#include <map>

namespace keel::core::cuda {
namespace {

// In clocks. The chance that a candidate wins falls steeply as its estimate rises above the lowest.
double promise_of(double estimate, double lowest) {
  return lowest * std::pow(lowest / estimate, 8);
}

}  // namespace

void fit_compile_budget(std::span<Shortlist* const> shortlists, size_t most_sources, int sm_count) {
  const auto has_choice = [](const Shortlist* list) { return list->likeliest.size() > 1; };
  if (std::ranges::none_of(shortlists, has_choice)) return;
  std::map<Fingerprint, double> promises;  // By source. Infinite for one that must be compiled.
  std::vector<Fingerprint> sources;        // Of each list's likeliest candidates in turn.
  for (const Shortlist* list : shortlists) {
    std::set<const Provider*> providers;
    for (const Candidate& each : list->likeliest) {
      sources.push_back(each.source(list->request).fingerprint());
      promises[sources.back()] +=
          providers.insert(each.provider).second
              ? HUGE_VAL
              : promise_of(each.estimate(sm_count), list->likeliest.front().estimate(sm_count));
    }
    for (const Candidate& each : list->for_other_sizes)
      promises[each.source(list->request).fingerprint()] = HUGE_VAL;
  }
  if (promises.size() <= most_sources) return;

  std::vector<double> ranked;
  ranked.reserve(promises.size());
  for (const auto& [source, promise] : promises) ranked.push_back(promise);
  std::ranges::sort(ranked, std::greater());
  const double too_little = ranked[most_sources];
  auto source = sources.begin();
  for (Shortlist* list : shortlists) {
    Candidates kept;
    for (Candidate& each : list->likeliest)
      if (const double promise = promises[*source++]; promise > too_little || std::isinf(promise))
        kept.push_back(std::move(each));
    list->likeliest = std::move(kept);
  }
}

}  // namespace keel::core::cuda
