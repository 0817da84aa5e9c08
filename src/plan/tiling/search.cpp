#include "plan/tiling/search.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <ranges>
#include <set>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// A run that would be slower than this is refused: halos grow without limit as bands thin.
constexpr double kMostSlowdown = 12;
// A prepared kernel takes about 2 KiB outside the budget, so a sweep has only so many.
constexpr double kFreeLaunches = 2048;
constexpr double kBudgetBytesALaunch = 32 << 10;
// These bound the time that planning takes.
constexpr double kLaunchesForCache = 12 << 10;  // Of a whole run.
constexpr size_t kMostEndsSpanned = 24;
constexpr size_t kMostThresholds = 5;
constexpr double kGoodEnough = 1.05;  // The search stops at a tiling with this slowdown.
constexpr double kWorthParking = 1.25;
constexpr double kKeptShare = 0.85;     // Of the arena, which leaves the rest for bands.
constexpr double kWorthCaching = 1.15;  // The least speed-up for which to tile for the cache.
constexpr Policy kKeepsAll{.largest_kept = std::numeric_limits<int64_t>::max(),
                           .keeps_expansions = true};

// Where a sweep may end: where least is live in each stretch of steps, and after a tensor that can
// be made in bands but is read whole.
std::vector<size_t> find_ends(const Dataflow& flow, const std::vector<Locality>& localities,
                              size_t count) {
  const size_t end = flow.producers.size();
  std::set<size_t> ends{flow.first_step, end};
  std::vector<double> live(end + 1);
  for (size_t position = flow.first_step; position < end; ++position) {
    const Producer& producer = flow.producers[position];
    const Locality& locality = localities[producer.buffer];
    if (locality.is_read_across || (locality.is_read_anywhere && !locality.axes.empty()))
      ends.insert(position + 1);
    if (producer.readers.empty()) continue;
    const double bytes = producer.bytes;
    live[position + 1] += bytes;
    live[producer.readers.back() + 1] -= bytes;
  }
  std::partial_sum(live.begin(), live.end(), live.begin());
  const size_t stretch = (end - flow.first_step) / count + 1;
  for (size_t first = flow.first_step + 1; first < end; first += stretch)
    ends.insert(std::min_element(&live[first], &live[std::min(first + stretch, end)]) -
                live.data());
  return {ends.begin(), ends.end()};
}

}  // namespace

Search::Search(Dataflow& flow, const std::vector<Locality>& localities, size_t ends)
    : flow_(flow),
      localities_(localities),
      ends_(find_ends(flow, localities, ends)),
      seconds_before_{0} {
  for (const Producer& producer : flow.producers)
    seconds_before_.push_back(seconds_before_.back() + producer.cost.seconds +
                              producer.cost.launch_seconds);
  Table& whole = table_of(kKeepsAll);
  untiled_seconds_ = whole.input_seconds +
                     cuts_of(whole, {flow.first_step, flow.producers.size()}).option({}).seconds;
}

// Those that move less to and from the host come first.
std::vector<Policy> Search::policies_for(double bytes) const {
  std::set<int64_t, std::greater<>> sizes{0};
  int64_t largest_sampled = 0;
  for (BufferId id = 0; id < flow_.buffers.size(); ++id) {
    const FlowBuffer& buffer = flow_.buffers[id];
    if (!buffer.input && static_cast<double>(buffer.bytes) < bytes) sizes.insert(buffer.bytes);
    if (localities_[id].is_read_anywhere && localities_[id].is_only_sampled)
      largest_sampled = std::max(largest_sampled, buffer.bytes);
  }
  std::vector<Policy> policies;
  for (const int64_t size : sizes)
    if (policies.empty() || size <= policies.back().largest_kept / 3 * 2)
      policies.push_back({size, false});
  policies.resize(std::min(policies.size(), kMostThresholds));
  // Keeping some of the tensors that have one size, and not others.
  const auto add_partial = [&](bool parks) {
    const auto capacity = static_cast<int64_t>(kKeptShare * bytes);
    if (std::ranges::any_of(localities_, &Locality::is_read_across))
      policies.push_back({.largest_kept = capacity, .parks = parks, .capacity = capacity});
  };
  const size_t thresholds = policies.size();
  add_partial(false);
  if (!flow_.backend.is_discrete()) {
    for (Policy& policy : policies) policy.largest_sampled_kept = largest_sampled / 8;
    return policies;
  }
  add_partial(true);
  for (size_t i = 0; i < thresholds; i += 2) policies.push_back({policies[i].largest_kept, true});
  for (size_t i = 0, count = largest_sampled > 0 ? policies.size() : 0; i < count; ++i)
    policies.push_back({policies[i].largest_kept, policies[i].parks, largest_sampled / 8});
  return policies;
}

CutSearch Search::cuts_of(Table& table, Span sweep) {
  const auto bands = [this, &table, sweep] {
    return Bands(flow_, localities_, table.residency, sweep);
  };
  return {flow_, bands, table.estimates[{sweep.begin, sweep.end}]};
}

Search::Table& Search::table_of(const Policy& policy) {
  if (const auto known = tables_.find(policy); known != tables_.end()) return known->second;
  Table& table =
      tables_.emplace(policy, Table{{flow_, localities_, policy}, {ends_.front()}}).first->second;
  // To end a sweep before anything new can be left to the next would change nothing.
  for (const size_t end : std::span(ends_).subspan(1))
    if (end == ends_.back() ||
        std::ranges::any_of(std::views::iota(table.ends.back(), end), [&](size_t producer) {
          return table.residency.outlasts_sweep(producer);
        }))
      table.ends.push_back(end);
  for (BufferId id = 0; flow_.ports == Ports::Inside && id < flow_.buffers.size(); ++id)
    if (flow_.buffers[id].input && table.residency.is_kept(id, {0, flow_.producers.size()}))
      table.input_seconds +=
          flow_.rates.copy_seconds +
          static_cast<double>(flow_.buffers[id].bytes) / flow_.rates.copied_bytes;
  return table;
}

std::optional<Tiling> Search::within(double bytes, const Policy& policy, double most_seconds) {
  Table& table = table_of(policy);
  const std::vector<size_t>& ends = table.ends;
  const double launches = std::max(kFreeLaunches, bytes / kBudgetBytesALaunch);

  // The fastest way to each end.
  struct Way {
    double seconds = HUGE_VAL;
    double bytes = 0;
    size_t from = 0;
    Cut cut;
  };
  std::vector<Way> ways(ends.size());
  ways.front().seconds = table.input_seconds;
  for (size_t to = 1; to < ends.size(); ++to) {
    // The steps that are left take at least as long as they would untiled.
    const double most = most_seconds - (seconds_before_.back() - seconds_before_[ends[to]]);
    for (size_t spanned = 1; spanned <= std::min(to, kMostEndsSpanned); ++spanned) {
      const size_t from = to - spanned;
      if (ways[from].seconds >= std::min(most, ways[to].seconds)) continue;
      check_cancelled();
      const Span sweep{ends[from], ends[to]};
      const auto kept = static_cast<double>(table.residency.kept_bytes(sweep) + kAlignment);
      if (kept > bytes) continue;
      const double share =
          (seconds_before_[sweep.end] - seconds_before_[sweep.begin]) / seconds_before_.back();
      const CutOption option =
          cuts_of(table, sweep).fastest(bytes - kept, {launches, share * kLaunchesForCache});
      // Halos only grow as a sweep starts earlier.
      if (option.bytes > bytes) break;
      const double seconds = ways[from].seconds + option.seconds;
      if (kept + option.bytes <= bytes && seconds < std::min(most, ways[to].seconds))
        ways[to] = {seconds, std::max(ways[from].bytes, kept + option.bytes), from, option.cut};
    }
  }
  if (ways.back().seconds >= most_seconds) return std::nullopt;

  Tiling choice{policy, {}, ways.back().bytes, ways.back().seconds / untiled_seconds_};
  for (size_t to = ends.size() - 1; to > 0; to = ways[to].from)
    choice.sweeps.push_back({{ends[ways[to].from], ends[to]}, ways[to].cut});
  std::ranges::reverse(choice.sweeps);
  return choice;
}

std::optional<Tiling> Search::within(double bytes) {
  std::optional<Tiling> best;
  for (const Policy& policy : policies_for(bytes)) {
    const bool uses_host =
        flow_.backend.is_discrete() &&
        (policy.parks || policy.largest_sampled_kept < Policy().largest_sampled_kept);
    if (best && best->slowdown < (uses_host ? kWorthParking : kGoodEnough)) break;
    const double most_seconds = (best ? best->slowdown : kMostSlowdown) * untiled_seconds_;
    if (std::optional<Tiling> choice = within(bytes, policy, most_seconds))
      best = std::move(choice);
  }
  return best;
}

std::optional<Tiling> Search::for_cache(double bytes) {
  std::optional<Tiling> choice = within(bytes, kKeepsAll, untiled_seconds_ / kWorthCaching);
  if (choice) choice->slowdown = 1;
  return choice;
}

}  // namespace keel::core::tiling
