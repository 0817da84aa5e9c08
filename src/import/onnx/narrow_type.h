// ONNX's element types of eight bits or fewer that are no DType. Keel holds each value of one,
// exactly, in a wider type: int8, uint8 or float32.
#pragma once

#include "graph/expr.h"
#include "graph/tensor.h"

namespace keel::core::onnx {

struct NarrowType {
  // What a float has beside its finite values.
  enum class Specials : uint8_t { None, Nan, NanForNegativeZero, NanAndInfinity };

  int64_t number;  // As TensorProto.DataType has it.
  DType holder;
  int bits;
  double largest;
  // Of a float. One with no mantissa has no sign either.
  int mantissa_bits = 0;
  int exponent_bias = 0;
  Specials specials = Specials::None;

  double lowest() const { return holder == DType::U8 ? 0 : -largest - (holder == DType::I8); }
};

struct ElementType {
  DType dtype;
  const NarrowType* narrow = nullptr;  // If `dtype` only holds the values of this.
};

// Of a TensorProto.DataType, unless Keel lacks it.
std::optional<ElementType> find_element_type(int64_t number);
// "element type string", for one that it lacks.
std::string describe_foreign_type(int64_t number);

// The first `count` fields of each row of a uint8 matrix, each in a byte of its own. A row is
// packed from its lowest bit on.
Tensor unpacked(const Tensor& rows, int bits, int64_t count);
// The values that such fields encode.
Tensor decoded(const Tensor& fields, const NarrowType& type);

// How a float becomes a power of two, in the order of Cast's `round_mode`.
enum class PowerRounding : uint8_t { Up, Down, Nearest };

// `x` as Cast converts it, in the holder's type. Integers wrap, and floats round to even.
Expr narrowed(const Expr& x, const NarrowType& type, bool saturates,
              PowerRounding rounding = PowerRounding::Up);

}  // namespace keel::core::onnx
