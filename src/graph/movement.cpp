#include "graph/movement.h"

#include <numeric>

#include "graph/dim_bounds.h"
#include "graph/primitives/view.h"

namespace keel::core {
namespace {

// A longer Concat becomes a tree, so that no kernel has more inputs than it can take.
constexpr ptrdiff_t kMostParts = 16;

Value add_view(Value x, const View& op) {
  const bool unchanged =
      op.shape == x.shape() && op.source == axis_variables(op.shape) && op.conditions.empty();
  return unchanged ? x : x.builder().add(op, {x});
}

// Does `reshaped_index` through one flat index.
Index regroup(std::span<const Dim> at, std::span<const Dim> to, std::span<const Dim> from) {
  Dim flat = 0;
  for (size_t axis = 0; axis < to.size(); ++axis) flat = flat * to[axis] + at[axis];
  Index index(from.size(), 0);
  for (size_t axis = from.size(); axis-- > 0;) {
    const Dim outer = product(from.first(axis)).is(1) ? 0 : floor_div(flat, from[axis]);
    index[axis] = flat - outer * from[axis];
    flat = outer;
  }
  return index;
}

}  // namespace

// Cuts both shapes wherever their leading or trailing sizes have the same product, so that axes
// that a reshape leaves alone keep their own index.
Index reshaped_index(std::span<const Dim> at, std::span<const Dim> to, std::span<const Dim> from) {
  for (size_t i = 1; i < to.size(); ++i) {
    for (size_t j = 1; j < from.size(); ++j) {
      if (product(to.first(i)) != product(from.first(j)) &&
          product(to.subspan(i)) != product(from.subspan(j)))
        continue;
      Index index = reshaped_index(at.first(i), to.first(i), from.first(j));
      const Index rest = reshaped_index(at.subspan(i), to.subspan(i), from.subspan(j));
      index.insert(index.end(), rest.begin(), rest.end());
      return index;
    }
  }
  return regroup(at, to, from);
}

Value view(Value x, const Shape& shape, const std::function<Index(const Index&)>& source) {
  return add_view(x, {shape, source(axis_variables(shape))});
}

Value broadcastable_view(Value x, Shape shape, Index source) {
  if (const auto* inner = x.as<View>(); inner && inner->conditions.empty()) {
    source = Substitution::of_axes(source)(inner->source);
    x = x.input(0);
  }
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (std::ranges::none_of(source, [&](const Dim& at) { return varies_along(at, axis); }))
      shape[axis] = 1;
  return add_view(x, {shape, source});
}

Value reshape(Value x, const Shape& shape) {
  const Shape from = x.shape();
  if (shape.size() > kMaxRank) fail(Code::Unsupported, "more than {} axes", kMaxRank);
  x.builder().require().equal(product(from), product(shape),
                              {"cannot reshape {} to {}", from, shape});
  return view(x, shape, [&](const Index& at) { return reshaped_index(at, shape, from); });
}

Value transpose(Value x, const Axes& order) {
  Shape shape;
  for (const size_t axis : order) shape.push_back(x.shape()[axis]);
  return view(x, shape, [&](const Index& at) {
    Index from(at.size());
    for (size_t i = 0; i < at.size(); ++i) from[order[i]] = at[i];
    return from;
  });
}

Value swap_axes(Value x, size_t a, size_t b) {
  Axes order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order.at(a), order.at(b));
  return transpose(x, order);
}

Value slice(Value x, size_t axis, const Dim& start, const Dim& count, const Dim& step) {
  Shape shape = x.shape();
  shape.at(axis) = count;
  return view(x, shape, [&](Index at) {
    at[axis] = start + at[axis] * step;
    return at;
  });
}

Value pick(Value x, size_t axis, const Dim& index) {
  Shape shape = x.shape();
  shape.erase(shape.begin() + static_cast<ptrdiff_t>(axis));
  return view(x, shape, [&](Index at) {
    at.insert(at.begin() + static_cast<ptrdiff_t>(axis), index);
    return at;
  });
}

Value insert_axis(Value x, size_t axis) {
  Shape shape = x.shape();
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), 1);
  return view(x, shape, [&](Index at) {
    at.erase(at.begin() + static_cast<ptrdiff_t>(axis));
    return at;
  });
}

Value along_axis(Value vector, size_t axis, size_t rank) {
  if (axis >= rank) fail(Code::InvalidModel, "a tensor of rank {} has no axis {}", rank, axis);
  Shape shape(rank - axis, 1);
  shape[0] = product(vector.shape());
  return reshape(vector, shape);
}

Value pad(Value x, const Shape& before, const Shape& after) {
  const Shape from = x.shape();
  View op({}, {});
  for (size_t axis = 0; axis < from.size(); ++axis) {
    op.shape.push_back(from[axis] + before[axis] + after[axis]);
    op.source.push_back(axis_variable(axis, op.shape[axis]) - before[axis]);
    if (!provably_less(before[axis], 1)) op.conditions.push_back(op.source[axis]);
    if (!provably_less(after[axis], 1)) op.conditions.push_back(from[axis] - 1 - op.source[axis]);
  }
  return add_view(x, op);
}

Value pad_to(Value x, size_t axis, const Dim& size) {
  Shape after(x.rank(), 0);
  after[axis] = size - x.shape()[axis];
  return pad(x, Shape(x.rank(), 0), after);
}

Value concat(const Values& parts, size_t axis) {
  Builder& builder = parts.front().builder();
  if (parts.size() == 1) return parts.front();
  if (std::ssize(parts) <= kMostParts) return builder.add(Concat(axis), parts);
  Values joined;
  for (auto first = parts.begin(); first != parts.end();) {
    const auto last = first + std::min(kMostParts, parts.end() - first);
    joined.push_back(concat({first, last}, axis));
    first = last;
  }
  return concat(joined, axis);
}

Shape broadcast_shapes(Builder& builder, const Shape& a, const Shape& b) {
  const Shape& shorter = a.size() < b.size() ? a : b;
  Shape shape = a.size() < b.size() ? b : a;
  auto size = shape.end() - std::ssize(shorter);
  for (const Dim& other : shorter) {
    const Dim misfit = min(abs(*size - other), min(abs(*size - 1), abs(other - 1)));
    builder.require().equal(misfit, 0, {"shapes {} and {} cannot be broadcast together", a, b});
    *size = broadcast(*size, other);
    ++size;
  }
  return shape;
}

Value broadcast_to(Value x, const Shape& shape) {
  const Shape from = x.shape();
  const Complaint misfit{"shape {} cannot be broadcast to {}", from, shape};
  x.builder().require().nonnegative(std::ssize(shape) - std::ssize(from), misfit);
  return view(x, shape, [&](const Index& at) {
    Index index = broadcast_index(at, from);
    for (size_t axis = 0; axis < from.size(); ++axis) {
      const Dim& size = shape[shape.size() - from.size() + axis];
      if (from[axis] == size) continue;
      x.builder().require().equal(min(abs(from[axis] - size), abs(from[axis] - 1)), 0, misfit);
      // Whether the size is 1 may only be known at run time.
      index[axis] = index[axis] * clamp(from[axis] - 1, 0, 1);
    }
    return index;
  });
}

}  // namespace keel::core
