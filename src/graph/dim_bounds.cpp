#include "graph/dim_bounds.h"

#include <algorithm>
#include <limits>
#include <map>

#include "base/checked.h"

namespace keel::core {
namespace {

constexpr int64_t kLowest = std::numeric_limits<int64_t>::min();
constexpr int64_t kHighest = std::numeric_limits<int64_t>::max();

bool unbounded(int64_t bound) { return bound == kLowest || bound == kHighest; }

int64_t multiply(int64_t a, int64_t b) {
  int64_t result = 0;
  if (a == 0 || b == 0) return 0;
  if (!unbounded(a) && !unbounded(b) && !__builtin_mul_overflow(a, b, &result)) return result;
  return (a < 0) != (b < 0) ? kLowest : kHighest;
}

// `open` is the extreme that is safe for this end of the range.
int64_t add(int64_t a, int64_t b, int64_t open) {
  int64_t result = 0;
  if (a == open || b == open) return open;
  if (__builtin_add_overflow(a, b, &result)) return a < 0 ? kLowest : kHighest;
  return result;
}

Range operator*(Range a, Range b) {
  const auto [low, high] = std::minmax({multiply(a.low, b.low), multiply(a.low, b.high),
                                        multiply(a.high, b.low), multiply(a.high, b.high)});
  return {low, high};
}

template <typename AtomRange>
Range polynomial_range(const Dim& x, AtomRange&& range_of_atom) {
  Range sum{x.constant(), x.constant()};
  for (const Term& term : x.terms()) {
    Range part{term.coefficient, term.coefficient};
    for (const AtomPtr& factor : term.factors) part = part * range_of_atom(*factor);
    sum = {add(sum.low, part.low, kLowest), add(sum.high, part.high, kHighest)};
  }
  return sum;
}

class RangeFinder {
 public:
  explicit RangeFinder(const std::function<Range(const Atom&)>& leaf) : leaf_(leaf) {}

  Range of(const Dim& x) {
    return polynomial_range(x, [&](const Atom& atom) {
      if (atom.is_leaf()) return leaf_(atom);
      if (const auto seen = seen_.find(&atom); seen != seen_.end()) return seen->second;
      const Range range = range_of(atom.kind, of(atom.a), of(atom.b));
      return seen_[&atom] = range;
    });
  }

 private:
  const std::function<Range(const Atom&)>& leaf_;
  std::map<const Atom*, Range> seen_;
};

// A lower bound of a term in which a variable stands at an end of its symbolic range.
Dim at_least(const Term& term) {
  Dim bound = term.coefficient;
  for (const AtomPtr& factor : term.factors) {
    if (factor->range.low < 0) return {0, {term}};
    if (factor->kind != Atom::Kind::Variable)
      bound = bound * Dim(factor);
    else
      bound = term.coefficient > 0 ? Dim(0) : bound * (factor->a - 1);
  }
  return bound;
}

}  // namespace

Range range_of(const Dim& x) {
  return polynomial_range(x, [](const Atom& atom) { return atom.range; });
}

Range range_of(const Dim& x, const std::function<Range(const Atom&)>& leaf) {
  return RangeFinder(leaf).of(x);
}

Range range_of(Atom::Kind kind, Range a, Range b) {
  using Kind = Atom::Kind;
  if (kind == Kind::Min) return {std::min(a.low, b.low), std::min(a.high, b.high)};
  if (kind == Kind::Max) return {std::max(a.low, b.low), std::max(a.high, b.high)};
  if (kind == Kind::Broadcast) {
    if (a.low > 1 || a.high < 1) return a;
    return a.low == a.high ? b : Range{std::min(a.low, b.low), std::max(a.high, b.high)};
  }
  if (b.low < 0) return {kLowest, kHighest};
  const int64_t least = std::max<int64_t>(b.low, 1);
  const auto quotient = [](int64_t n, int64_t d) { return unbounded(n) ? n : floor_div(n, d); };
  Range range{quotient(a.low, a.low < 0 ? least : b.high),
              quotient(a.high, a.high < 0 ? b.high : least)};
  if (b.low == 0) range = {std::min<int64_t>(range.low, 0), std::max<int64_t>(range.high, 0)};
  return range;
}

bool provably_nonnegative(const Dim& x) {
  if (range_of(x).low >= 0) return true;
  if (!x.has_variables()) return false;
  Dim bound = x.constant();
  for (const Term& term : x.terms()) bound = bound + at_least(term);
  return range_of(bound).low >= 0;
}

}  // namespace keel::core
