#include "graph/primitives/count.h"

#include <algorithm>

namespace keel::core {

TensorType Count::infer(Inference& given) const {
  ensure(given.in[0].dtype == DType::I64 && product(given.in[0].shape).is(1),
         "a count is one int64");
  return {DType::I64, {kFirstSize + std::ssize(sizes)}};
}

Box Count::footprint(size_t which, const Box&, const Sizes& given) const {
  return whole(given.in[which]);
}

void Count::reference(const Operands& io) const {
  Bindings bindings = io.bindings;
  const int64_t element = io.in[0].get(Point(io.in[0].shape.size())).integer();
  bindings.symbols[symbol] = std::clamp<int64_t>(element, 0, io.bindings(capacity));
  requirements.check(bindings);
  for_each_point(io.out.window, [&](const Point& at) {
    io.out.set(at, Scalar::of_integer(at[0] == kStatus ? 0 : bindings(sizes[at[0] - kFirstSize])));
  });
}

Expr Count::element(Scope& scope, const Index& at) const {
  const Expr earlier_counts_ok =
      scope.input_count() > 1 ? equal(scope.read(1, {kStatus}), 0) : truth(true);
  const Expr read = scope.read_or_zero(earlier_counts_ok, 0, Index(scope.input(0).rank()));
  const Dim count = scope.index(clamp(read, index_value(0), index_value(capacity)), capacity + 1);
  Substitution with_count = Substitution::of_symbols({{symbol, count}});

  Expr fits = truth(true);
  for (const auto& [size, complaint, origin] : requirements.pending()) {
    const Expr holds = nonnegative(with_count(size));
    const std::string why = complaint.say(nullptr);
    fits = fits & scope.checked(holds | ~earlier_counts_ok, holds,
                                origin ? format("{}: {}", *origin, why) : why);
  }
  const Expr zero = index_value(0);
  Expr size = zero;
  for (int64_t i = 0; i < std::ssize(sizes); ++i)
    size = select(nonnegative(at[0] - kFirstSize - i), index_value(with_count(sizes[i])), size);
  const Expr failure = select(earlier_counts_ok, index_value(count + 1), index_value(-1));
  return select(earlier_counts_ok & fits, size,
                select(nonnegative(kStatus - at[0]), failure, zero));
}

}  // namespace keel::core
