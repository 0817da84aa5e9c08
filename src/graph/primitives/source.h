// The values that a graph starts from.
#pragma once

#include <utility>

#include "graph/primitive.h"

namespace keel::core {

class Source : public Primitive {
 public:
  Role role() const final { return Role::Source; }
  TensorType infer(Inference&) const final { not_computed(); }
  Box footprint(size_t, const Box&, const Sizes&) const final { not_computed(); }
  void reference(const Operands&) const final { not_computed(); }
  Expr element(Scope&, const Index&) const final { not_computed(); }

 private:
  [[noreturn]] void not_computed() const { fail(Code::Internal, "{} is not computed", name()); }
};

struct Input final : Source {
  const char* name() const override { return "Input"; }
};

// Holds whatever value a Pause last gave it.
struct Variable final : Source {
  const char* name() const override { return "Variable"; }
};

struct Constant final : Source {
  explicit Constant(Tensor value) : tensor(std::move(value)) {}
  const char* name() const override { return "Constant"; }

  Tensor tensor;
};

}  // namespace keel::core
