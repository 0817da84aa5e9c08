#include "graph/primitives/matmul.h"

namespace keel::core {
namespace {

// The part of an output index or box that applies to b.
template <typename T>
std::vector<T> trailing(const std::vector<T>& out, size_t rank) {
  return {out.end() - static_cast<ptrdiff_t>(rank), out.end()};
}

}  // namespace

TensorType MatMul::infer(Inference& given) const {
  const Shape& a = given.in[0].shape;
  const Shape& b = given.in[1].shape;
  ensure(a.size() >= 2 && (b.size() == 2 || b.size() == a.size()), "MatMul has matrices");
  const Complaint misfit{"cannot multiply shapes {} and {}", a, b};
  given.requirements.equal(a.back(), b[b.size() - 2], misfit);
  Shape shape = a;
  for (size_t axis = 0; axis + 2 < b.size(); ++axis)
    shape[axis] = given.requirements.equal(a[axis], b[axis], misfit);
  shape.back() = b.back();
  return epilogue.infer(given, std::move(shape), a.size() - 1);
}

Box MatMul::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  if (which >= 2) return epilogue.footprint(which, out, out.size() - 1);
  Box box = trailing(out, sizes.in[which].size());
  box[box.size() - 1 - which] = {0, sizes.in[0].back()};
  return box;
}

void MatMul::reference(const Operands& io) const {
  const TensorView& a = io.in[0];
  const TensorView& b = io.in[1];
  const size_t a_depth = a.shape.size() - 1;
  const size_t b_depth = b.shape.size() - 2;
  for_each_point(io.out.window, [&](const Point& at) {
    Point in_a = at;
    Point in_b = trailing(at, b.shape.size());
    in_a[a_depth] = in_b[b_depth] = 0;
    const double sum = inner_product(a, in_a, a_depth, b, in_b, b_depth, a.shape.back());
    epilogue.finish(sum, io, at, a_depth);
  });
}

Expr MatMul::element(Scope& scope, const Index& at) const {
  const Shape& b = scope.input(1).shape;
  const Expr sum = scope.fold(Op::Add, {b[b.size() - 2]}, [&](const Index& k) {
    Index in_a = at;
    Index in_b = trailing(at, b.size());
    in_a.back() = in_b[b.size() - 2] = k[0];
    return epilogue.term(scope.read(0, in_a), scope.read(1, in_b));
  });
  return epilogue.finish(sum, scope, at, at.size() - 1);
}

}  // namespace keel::core
