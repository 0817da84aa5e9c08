#include "graph/primitives/gather.h"

namespace keel::core {
namespace {

std::string out_of_range(size_t axis) { return format("an index is outside axis {}", axis); }

}  // namespace

TensorType Gather::infer(Inference& given) const {
  const TensorType& data = given.in[0];
  for (size_t axis = 0; axis < picks.size(); ++axis) {
    const auto [from_input, which] = picks[axis];
    if (!from_input)
      given.requirements.nonnegative(data.shape[axis] - shape[which],
                                     {"indices of shape {} exceed data {}", shape, data.shape});
    else if (!is_signed_integer(given.in[which].dtype))
      fail(Code::InvalidModel, "indices must be int32 or int64, not {}", given.in[which].dtype);
  }
  return {data.dtype, shape};
}

Box Gather::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  if (which > 0) return broadcast_footprint(out, sizes.in[which]);
  Box box = whole(sizes.in[0]);
  for (size_t axis = 0; axis < picks.size(); ++axis)
    if (!picks[axis].from_input) box[axis] = out[picks[axis].which];
  return box;
}

void Gather::reference(const Operands& io) const {
  const TensorView& data = io.in[0];
  Point from(picks.size());
  for_each_point(io.out.window, [&](const Point& at) {
    for (size_t axis = 0; axis < picks.size(); ++axis) {
      const auto [from_input, which] = picks[axis];
      const int64_t size = data.shape[axis];
      const int64_t index =
          from_input ? io.in[which].get(broadcast_index(at, io.in[which].shape)).integer()
                     : at[which];
      if (index < -size || index >= size) throw Error(Code::InvalidInput, out_of_range(axis));
      from[axis] = index < 0 ? index + size : index;
    }
    io.out.set(at, data.get(from));
  });
}

Expr Gather::element(Scope& scope, const Index& at) const {
  Index from;
  Expr valid = truth(true);
  for (size_t axis = 0; axis < picks.size(); ++axis) {
    const auto [from_input, which] = picks[axis];
    if (!from_input) {
      from.push_back(at[which]);
      continue;
    }
    const Dim& extent = scope.input(0).shape[axis];
    const Expr size = index_value(extent);
    const Expr index =
        cast(scope.read(which, broadcast_index(at, scope.input(which).shape)), DType::I64);
    const Expr inside = (index >= -size) & (index < size);
    valid = valid & scope.checked(inside, inside, out_of_range(axis));
    const Expr position = select(index < 0, index + size, index);
    from.push_back(scope.index(select(inside, position, index_value(0)), extent));
  }
  return scope.read_or_zero(valid, 0, from);
}

}  // namespace keel::core
