// Finds the parts of a formula that one kernel computes.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "backend/cpu/simd/block_kernels.h"
#include "graph/expr.h"

namespace keel::core::cpu {

// How many times each node of a formula is an argument.
using UseCounts = std::map<Fingerprint, int>;

struct CompoundMatch {
  Compound kind;
  std::vector<Expr> operands;
};

// A Compound that gives `x` and takes the place of two operations or more, none of whose results
// is needed elsewhere.
std::optional<CompoundMatch> match_compound(const Expr& x, const UseCounts& uses);

// The factor that has the same effect as this divisor, if there is one.
std::optional<double> exact_inverse(const Expr& divisor);

}  // namespace keel::core::cpu
