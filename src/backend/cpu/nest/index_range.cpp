#include "backend/cpu/nest/index_range.h"

#include <algorithm>
#include <cmath>
#include <set>

namespace keel::core::cpu {
namespace {

constexpr double kInt32Limit = 0x1p31;

bool is_small_number(const Expr& x) { return x.number() && std::abs(*x.number()) < kInt32Limit; }

// `seen` has the atoms that were checked before.
bool all_parts_fit(const Dim& x, std::set<Fingerprint>& seen) {
  const auto magnitude = [](int64_t n) { return std::abs(static_cast<double>(n)); };
  double total = magnitude(x.constant());
  for (const Term& term : x.terms()) {
    double largest = magnitude(term.coefficient);
    for (const AtomPtr& atom : term.factors) {
      largest *= std::max({magnitude(atom->range.low), magnitude(atom->range.high), 1.0});
      if (!atom->is_leaf() && seen.insert(atom->fingerprint).second &&
          !(all_parts_fit(atom->a, seen) && all_parts_fit(atom->b, seen)))
        return false;
    }
    total += largest;
  }
  return total < kInt32Limit;
}

}  // namespace

DType index_type_of(const LoopNest& nest) {
  std::set<Fingerprint> seen;
  bool fits = all_parts_fit(nest.address, seen);
  nest.for_each_node([&](const Expr& x) { fits = fits && all_parts_fit(x->dim, seen); });
  return fits ? DType::I32 : DType::I64;
}

bool fits_int32(const Expr& x) {
  if (x->op == Op::Min || x->op == Op::Max) return (is_small_number(x[1]) && fits_int32(x[0]));
  if (x->op != Op::Cast) return x->op == Op::Index || is_small_number(x);
  const Expr& from = x[0];
  const bool is_clamped = from->op == Op::Min && is_small_number(from[1]) &&
                          from[0]->op == Op::Max && is_small_number(from[0][1]);
  return from->type == DType::I32 || is_clamped;
}

}  // namespace keel::core::cpu
