#include "import/onnx/operators/reshape.h"

#include <algorithm>

#include "graph/dim_bounds.h"

namespace keel::core::onnx {
namespace {

bool divides(const Dim& factor, const Dim& count) {
  return !provably_nonnegative(-factor) && floor_div(count, factor) * factor == count;
}

// Whether it is made of the `given` symbols by steps that keep a large size large, such as sums,
// products, quotients and roots.
bool grows_with(const Dim& size, const std::set<int>& given, const Graph& graph) {
  const auto grows = [&](const AtomPtr& atom) {
    if (atom->kind == Atom::Kind::FloorDiv)
      return grows_with(atom->a - atom->a.constant(), given, graph);
    if (atom->kind != Atom::Kind::Symbol)
      return grows_with(atom->a, given, graph) && grows_with(atom->b, given, graph);
    const Expr& formula = graph.symbols[atom->id].formula;
    if (given.contains(atom->id) || !formula) return given.contains(atom->id);
    constexpr Op kSteps[] = {Op::Constant, Op::Index, Op::Cast,  Op::Add,  Op::Mul, Op::Div,
                             Op::Floor,    Op::Ceil,  Op::Round, Op::Sqrt, Op::Pow};
    bool all = true;
    for_each_node({formula}, [&](const Expr& part) {
      all = all && std::ranges::count(kSteps, part->op) > 0 && part.number().value_or(1) > 0 &&
            (part->op != Op::Index || !provably_nonnegative(-part->dim));
    });
    return all;
  };
  return size.constant() >= 0 && std::ranges::all_of(size.terms(), [&](const Term& term) {
           return term.coefficient > 0 && std::ranges::all_of(term.factors, grows);
         });
}

// Whether the target may fit the input with the input's own size along that axis.
bool fits_with_copy(const Shape& target, size_t copied, const Shape& from) {
  if (copied >= from.size()) return false;
  // Where all else is a number, each may be what the open size in its place turns out to be.
  const auto is_positive = [](const Dim& size) { return size.value() > 0; };
  const bool has_only_numbers =
      target.size() == from.size() &&
      std::ranges::count_if(target, is_positive) + 1 == std::ssize(target);
  Dim given = 1;
  for (size_t axis = 0; axis < target.size(); ++axis) {
    if (axis == copied || (target[axis].is(0) && axis < from.size()) ||
        (has_only_numbers && !from[axis].value()))
      given = given * from[axis];
    else if (!target[axis].is(-1))
      given = given * target[axis];
  }
  return std::ranges::count(target, Dim(-1)) > 0 ? divides(given, product(from))
                                                 : given == product(from);
}

// Whether a computed size may be meant as 0 or -1. The others stay as they are, so that the
// reshapes of a model with open sizes cancel, and a run in which one is not positive is refused.
bool may_be_wildcard(const Shape& target, size_t axis, const Shape& from, const Graph& graph) {
  const Dim& size = target[axis];
  if (size.value() || std::ranges::count(from, size) > 0) return false;
  if (depends_on_data(graph, size)) return range_of(size).low < -Dim::kMaxExtent;
  const Dim count = product(from);
  if (provably_less(0, size) || divides(size, count)) return false;
  return !grows_with(size, symbols_in(count), graph) || fits_with_copy(target, axis, from);
}

// Gives the sizes along `open` the values that they stand for in each run.
void resolve_wildcards(const Call& call, const Axes& open, Shape& shape, const Complaint& misfit) {
  const Shape from = call[0].shape();
  Builder& builder = call.builder();
  Dim inferred = 0;
  Expr given = index_value(1);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (contains(open, axis) && !call.flag("allowzero")) {
      const Expr size = index_value(shape[axis]);
      const Expr copied = index_value(axis < from.size() ? from[axis] : -2);
      shape[axis] = builder.size_from(select(equal(size, 0), copied, size));
    }
    call.require().nonnegative(shape[axis] + 1, misfit);
    inferred = inferred - min(shape[axis], 0);
    given = given * index_value(abs(shape[axis]));
  }
  call.require().nonnegative(min(builder.size_from(given), 1) - inferred, misfit);
  for (const size_t axis : open)
    shape[axis] = builder.size_from(select(nonnegative(shape[axis]), index_value(shape[axis]),
                                           index_value(product(from)) / given));
}

}  // namespace

Results reshape_operator(const Call& call) {
  const Shape from = call[0].shape();
  const Shape target = call.sizes_of(call[1]);
  if (target.size() > kMaxRank) fail(Code::Unsupported, "more than {} axes", kMaxRank);
  const Complaint misfit{"cannot reshape {} to {}", from, target};
  const bool zero_copies = !call.flag("allowzero");
  Shape shape = target;
  Axes open;
  Dim* inferred = nullptr;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    Dim& size = shape[axis];
    if (may_be_wildcard(target, axis, from, call.builder().graph())) {
      open.push_back(axis);
      continue;
    }
    if (size.is(-1) && !inferred) {
      inferred = &size;
      continue;
    }
    if (zero_copies && size.is(0))
      size = axis < from.size() ? from[axis] : -1;
    else if (zero_copies && axis < from.size() && size != from[axis])
      call.require().nonnegative(size - min(from[axis], 1), misfit);
    call.require().nonnegative(size, misfit);
  }
  if (!open.empty()) resolve_wildcards(call, open, shape, misfit);
  if (inferred) {
    *inferred = 1;
    if (product(shape).is(0)) call.require().nonnegative(-1, misfit);
    *inferred = floor_div(product(from), product(shape));
  }
  call.require().equal(product(from), product(shape), misfit);
  return reshape(call[0], shape);
}

}  // namespace keel::core::onnx
