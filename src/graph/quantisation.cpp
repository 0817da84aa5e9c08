#include "graph/quantisation.h"

namespace keel::core {

double largest_of(DType eight_bit) {
  return eight_bit == DType::F8 ? kLargestF8 : eight_bit == DType::U8 ? 255 : 127;
}

Expr quantised(const Expr& steps, DType eight_bit) {
  if (eight_bit == DType::F8) return steps;
  const double largest = largest_of(eight_bit);
  return cast(clamp(apply(Op::Round, steps), largest - 255, largest), eight_bit);
}

Expr steps_of(const Expr& x) {
  if (!is_eight_bit(x->type)) return {};
  Expr steps = x;
  for (const Op op : {Op::Cast, Op::Min, Op::Max, Op::Round}) {
    if (steps->op != op) return {};
    steps = Expr(steps[0]);
  }
  return steps->type == DType::F32 && quantised(steps, x->type) == x ? steps : Expr();
}

}  // namespace keel::core
