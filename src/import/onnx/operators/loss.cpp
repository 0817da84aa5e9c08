// The losses of a classifier, which models that also report their own loss keep.
#include "graph/primitives/row.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

Value likelihood_loss(const Call& call, Value logarithms) {
  const Shape shape = logarithms.shape();
  expect_shape(call[1], Shape{shape[0]} + part_of(shape, 2, shape.size()));
  const Value labels = cast(call[1], DType::I64);
  const Value counts = map(
      [&](In label) {
        return call.has("ignore_index") ? ~equal(label, index_value(call.integer("ignore_index")))
                                        : truth(true);
      },
      labels);
  const auto where_counted = [&](Value x) {
    return where(counts, x, scalar(call.builder(), 0, x.dtype()));
  };
  const Value indices = insert_axis(where_counted(labels), 1);
  if (call.optional(2)) expect_shape(call[2], {shape[1]});
  const Value weights = call.optional(2) ? pick(take(widened(call[2]), 0, indices), 1, 0)
                                         : scalar(call.builder(), 1, logarithms.dtype());
  const Value chosen = pick(gather_along(logarithms, 1, indices.shape(), indices), 1, 0);
  const Value losses = where_counted(apply(Op::Neg, chosen * weights));

  const auto total = [](Value x) { return Call::as_scalar(reduce(flattened(x), Op::Add, {0})); };
  const size_t reduction = call.choice("reduction", {"mean", "sum", "none"});
  return cast(reduction == 0   ? total(losses) / total(where_counted(weights))
              : reduction == 1 ? total(losses)
                               : losses,
              call[0].dtype());
}

Results negative_log_likelihood(const Call& call) {
  expect_rank(call[0], 2);
  return likelihood_loss(call, widened(call[0]));
}

Results softmax_cross_entropy(const Call& call) {
  expect_rank(call[0], 2);
  const Value logarithms = call.builder().add(Softmax({1}, true), {widened(call[0])});
  return Values{likelihood_loss(call, logarithms), cast(logarithms, call[0].dtype())};
}

constexpr Operator kLossOperators[] = {
    {"NegativeLogLikelihoodLoss", negative_log_likelihood, 3},
    {"SoftmaxCrossEntropyLoss", softmax_cross_entropy, 3},
};

}  // namespace

std::span<const Operator> loss_operators() { return kLossOperators; }

}  // namespace keel::core::onnx
