// The operations that expressions are made of, and what each means.
#pragma once

#include <cstdint>

#include "base/scalar.h"

namespace keel::core {

enum class Op : uint8_t {
  Constant,
  Operand,      // Of a Map.
  Index,        // The symbolic integer `dim`, as an int64.
  NonNegative,  // dim >= 0
  Cast,         // Converts to `stored`.
  Select,       // (condition, yes, no)

  // Only in kernels.
  Load,    // (valid): element `dim` of input `slot`; 0, and no access, where not valid.
  Check,   // (ok, value): the value. Reports fault `slot` where not ok.
  Fold,    // (body): the body combined over all values of `variables`.
  Across,  // (body): the body combined over the kernel's row.

  // One argument of any type. Not is logical on bools and bitwise on integers.
  Neg,
  Abs,
  Not,
  Reinterpret,  // The bits of a float32 or float64 as a signed integer, or the reverse.

  // One float argument. Round takes ties to even. Gelu is the exact, erf form.
  Floor,
  Ceil,
  Round,
  Sqrt,
  Exp,
  Log,
  Sigmoid,
  Softplus,
  Tanh,
  Erf,
  Gelu,
  Sin,
  Cos,
  Tan,
  Asin,
  Acos,
  Atan,
  Sinh,
  Cosh,
  Asinh,
  Acosh,
  Atanh,

  // Two arguments of one type. Integers wrap. Div and Rem truncate, and give 0 for an integer
  // divisor of 0. Min and Max return NaN if either argument is. Shifts are of unsigned integers,
  // and give 0 from 64 bits on.
  Add,
  Sub,
  Mul,
  Div,
  Rem,
  Pow,
  Min,
  Max,
  And,
  Or,
  Xor,
  ShiftLeft,
  ShiftRight,

  // Two arguments of one type; a bool results.
  Equal,
  Less,
  LessEqual,
};

constexpr bool is_unary(Op op) { return op >= Op::Neg && op < Op::Add; }
constexpr bool is_binary(Op op) { return op >= Op::Add; }
constexpr bool is_comparison(Op op) { return op >= Op::Equal; }

constexpr DType reinterpretation_of(DType type) {
  if (type == DType::F32 || type == DType::I32) return type == DType::F32 ? DType::I32 : DType::F32;
  return type == DType::F64 ? DType::I64 : DType::F64;
}

constexpr DType result_of(Op op, DType type) {
  if (op == Op::Reinterpret) return reinterpretation_of(type);
  return is_comparison(op) ? DType::Bool : type;
}

// Lower case. Functions of floats are named as in C's math library.
const char* name_of(Op op);
bool is_defined_for(Op op, DType type);

// `type` is that of the arguments. A unary operation ignores `b`.
Scalar compute(Op op, DType type, Scalar a, Scalar b = {});

// The result of combining nothing with Add, Mul, Min or Max.
Scalar identity_of(Op combine, DType type);

}  // namespace keel::core
