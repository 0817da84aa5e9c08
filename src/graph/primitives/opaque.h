// The primitives whose elements depend on one another. Each has one plain form, which Views and
// Maps adapt to an operator's.
#pragma once

#include <optional>

#include "graph/primitive.h"

namespace keel::core {

struct OpaquePrimitive : Primitive {
  Role role() const final { return Role::Opaque; }
  Box footprint(size_t which, const Box&, const Sizes& sizes) const final {
    return whole(sizes.in[which]);
  }
  Expr element(Scope&, const Index&) const final {
    fail(Code::Internal, "{} has no formula", name());
  }
};

#define KEEL_OPAQUE_PRIMITIVE(Name)                   \
  const char* name() const override { return #Name; } \
  TensorType infer(Inference& given) const override;  \
  void reference(const Operands& io) const override

// Each element of x [rows, n] combined with those before it in its row.
struct Scan final : OpaquePrimitive {
  Op combine;

  explicit Scan(Op op) : combine(op) {}
  KEEL_OPAQUE_PRIMITIVE(Scan);
};

// data [n, width] with its row positions[i] replaced by, or combined with, row i of updates
// [m, width], in the order of i. An int64 position outside [0, n) is skipped.
struct Scatter final : OpaquePrimitive {
  std::optional<Op> combine;

  explicit Scatter(std::optional<Op> op = std::nullopt) : combine(op) {}
  KEEL_OPAQUE_PRIMITIVE(Scatter);
};

// The int64 positions [rows, count] of the first elements of each row of x [rows, n] once it is
// sorted. Of equal elements the earlier comes first, and NaN is the largest.
struct Sort final : OpaquePrimitive {
  Dim count;
  bool descending;

  Sort(Dim first, bool largest_first) : count(std::move(first)), descending(largest_first) {}
  KEEL_OPAQUE_PRIMITIVE(Sort);
};

// Stream compaction of a bool vector that is true at most `most` times. Gives int64 [1 + most]: how
// many elements are true, and then their positions in order. What follows those is unspecified.
struct Compact final : OpaquePrimitive {
  Dim most;

  explicit Compact(Dim most_true) : most(std::move(most_true)) {}
  KEEL_OPAQUE_PRIMITIVE(Compact);
};

// Greedy non-maximum suppression. Takes float32 boxes [b, n, 4], each as its two least and then its
// two greatest coordinates; int64 candidates [b, classes, m], the boxes to try in order, where one
// outside [0, n) is none; a float32 scalar, the overlap that is too much if exceeded; and an int64
// scalar, the most to keep of a class. Gives whether each candidate is kept.
struct Suppress final : OpaquePrimitive {
  KEEL_OPAQUE_PRIMITIVE(Suppress);
};

// A recurrent layer, in several directions at once. Takes floats of one type: initial states
// [directions, batch, states, size], weights [directions, size, gates, size], and terms
// [directions, steps, batch, terms, size]. A step multiplies the first state by the weights, which
// gives the gates, and then makes each state anew. Gives the states before each step and after the
// last: [directions, steps + 1, batch, states, size].
struct Recurrence final : OpaquePrimitive {
  static constexpr int64_t kMostOperands = 16;

  // For each state. The operands are an element of each state, then of each gate, then of each
  // term.
  std::vector<Expr> formulas;

  explicit Recurrence(std::vector<Expr> next_states) : formulas(std::move(next_states)) {}
  KEEL_OPAQUE_PRIMITIVE(Recurrence);
};

}  // namespace keel::core
