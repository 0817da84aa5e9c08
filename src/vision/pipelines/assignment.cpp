// The Hungarian method: each row is added along the cheapest path of reassignments.
#include "vision/pipelines/assignment.h"

#include <algorithm>
#include <map>
#include <queue>
#include <tuple>
#include <utility>

namespace keel::vision {

std::vector<Pairing> best_assignment(const std::vector<Pairing>& pairings) {
  size_t columns = 0;
  std::map<size_t, std::vector<Pairing>> rows;
  for (const Pairing& pairing : pairings) {
    rows[pairing.row].push_back(pairing);
    columns = std::max(columns, pairing.column + 1);
  }
  // A row that stays alone takes a column of its own, which gains nothing.
  for (auto& [row, options] : rows) options.push_back({row, columns++, 0});

  // Each row has the column that gains it most after these prices.
  std::vector<double> prices(columns);
  std::vector<const Pairing*> owners(columns);
  std::map<size_t, size_t> column_of;
  for (const auto& [added, own_options] : rows) {
    using Step = std::pair<double, const Pairing*>;  // The gain of a path, and its last pairing.
    // A tie goes to a free column and then by number, never by address, so that a result repeats.
    const auto rank = [&](const Step& step) {
      const Pairing& last = *step.second;
      return std::tuple(-step.first, owners[last.column] != nullptr, last.column, last.row);
    };
    const auto is_worse = [&](const Step& a, const Step& b) { return rank(a) > rank(b); };
    std::priority_queue<Step, std::vector<Step>, decltype(is_worse)> open(is_worse);
    std::map<size_t, Step> reached;
    const auto extend = [&](const std::vector<Pairing>& options, double gain) {
      for (const Pairing& option : options)
        open.emplace(gain + option.gain - prices[option.column], &option);
    };
    extend(own_options, 0);
    Step last;
    while (true) {
      last = open.top();
      open.pop();
      const size_t column = last.second->column;
      if (!reached.emplace(column, last).second) continue;
      const Pairing* owner = owners[column];
      if (!owner) break;
      extend(rows.at(owner->row), last.first - (owner->gain - prices[column]));
    }
    for (const auto& [column, step] : reached) prices[column] += step.first - last.first;
    for (const Pairing* taken = last.second; taken;) {
      owners[taken->column] = taken;
      const size_t freed = std::exchange(column_of[taken->row], taken->column);
      taken = taken->row == added ? nullptr : reached.at(freed).second;
    }
  }

  std::vector<Pairing> chosen;
  for (const Pairing* owner : owners)
    if (owner && owner->gain > 0) chosen.push_back(*owner);
  return chosen;
}

}  // namespace keel::vision
