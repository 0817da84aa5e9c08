// Primitives that combine a row: all the elements that differ only along some axes.
#pragma once

#include "graph/primitive.h"

namespace keel::core {

struct RowPrimitive : Primitive {
  Axes axes;  // Ascending.

  explicit RowPrimitive(Axes along) : axes(std::move(along)) {}
  Role role() const final { return Role::Row; }
  // The input's type, which must be a float.
  TensorType infer(Inference& given) const override;
  Box footprint(size_t which, const Box& out, const Sizes& sizes) const final;

 protected:
  // Visits each row that the output's window meets, as a box of the input.
  void for_each_row(const Operands& io, const std::function<void(const Box&)>& visit) const;
  // Sets the part of `row` that is in the output's window to `f` of the input.
  void map_row(const Operands& io, Box row, const std::function<double(double)>& f) const;
  Expr row_length(const Scope& scope) const;
};

// The row's axes stay, with size 1. An empty row gives the identity.
struct Reduce final : RowPrimitive {
  Op combine;
  bool mean;  // Divides a sum by the row's length.

  Reduce(Op op, Axes along, bool average = false)
      : RowPrimitive(std::move(along)), combine(op), mean(average) {}
  const char* name() const override { return "Reduce"; }
  TensorType infer(Inference& given) const override;
  void reference(const Operands& io) const override;
  Expr element(Scope& scope, const Index& at) const override;
};

// (x - mean) / sqrt(variance + epsilon)
struct Norm final : RowPrimitive {
  double epsilon;
  bool centred;  // Otherwise the mean is taken as zero, as in RMS norm.
  // If set, the result is this formula instead, such as x / max(|x|, epsilon). Operand 0 is
  // x - mean, and operand 1 the sum of its squares over the row, which has one axis.
  Expr formula;

  Norm(Axes along, double floor, bool subtract_mean = true)
      : RowPrimitive(std::move(along)), epsilon(floor), centred(subtract_mean) {}
  const char* name() const override { return "Norm"; }
  void reference(const Operands& io) const override;
  Expr element(Scope& scope, const Index& at) const override;
};

struct Softmax final : RowPrimitive {
  bool logarithm;

  explicit Softmax(Axes along, bool log = false) : RowPrimitive(std::move(along)), logarithm(log) {}
  const char* name() const override { return "Softmax"; }
  void reference(const Operands& io) const override;
  Expr element(Scope& scope, const Index& at) const override;
};

}  // namespace keel::core
