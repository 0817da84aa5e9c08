// Elementwise operations on values, with NumPy's broadcasting.
#pragma once

#include <functional>
#include <span>

#include "graph/builder.h"

namespace keel::core {

using Formula = std::function<Expr(std::span<const Expr>)>;

// A float result is stored as the first float input is, unless `dtype` says otherwise.
Value map_all(const Values& inputs, const Formula& formula,
              std::optional<DType> dtype = std::nullopt);

// map([](Expr a, Expr b) { return a * b + 1; }, x, y)
template <typename F, std::same_as<Value>... Inputs>
Value map(F formula, Inputs... inputs) {
  return map_all({inputs...}, [&](std::span<const Expr> operands) {
    return [&]<size_t... kSlots>(std::index_sequence<kSlots...>) {
      return formula(operands[kSlots]...);
    }(std::index_sequence_for<Inputs...>());
  });
}

Value apply(Op op, Value x);
Value apply(Op op, Value a, Value b);
inline Value operator+(Value a, Value b) { return apply(Op::Add, a, b); }
inline Value operator-(Value a, Value b) { return apply(Op::Sub, a, b); }
inline Value operator*(Value a, Value b) { return apply(Op::Mul, a, b); }
inline Value operator/(Value a, Value b) { return apply(Op::Div, a, b); }
Value cast(Value x, DType to);
Value where(Value condition, Value yes, Value no);
// A value of its own, which can have its own layout.
Value copy_of(Value x);

// A tensor whose elements are a formula of their index.
Value generate(Builder& builder, const TensorType& type,
               const std::function<Expr(const Index&)>& element);
Value scalar(Builder& builder, double value, DType dtype);
// The int64 vector of these sizes.
Value vector_of(Builder& builder, const Shape& sizes);

}  // namespace keel::core
