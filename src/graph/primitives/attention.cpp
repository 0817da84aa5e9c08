#include "graph/primitives/attention.h"

#include <cmath>
#include <limits>

namespace keel::core {

TensorType Attention::infer(Inference& given) const {
  for (const TensorType& input : given.in)
    ensure(input.rank() == 4 && input.dtype == given.in[0].dtype, "Attention's operands match");
  const Shape& q = given.in[0].shape;
  const Shape& k = given.in[1].shape;
  const Shape& v = given.in[2].shape;
  const Complaint misfit{"queries {}, keys {} and values {} do not fit", q, k, v};
  for (const size_t axis : {0, 1, 3}) given.requirements.equal(q[axis], k[axis], misfit);
  for (const size_t axis : {0, 1, 2}) given.requirements.equal(k[axis], v[axis], misfit);
  return {given.in[0].dtype, {q[0], q[1], q[2], v[3]}};
}

Box Attention::footprint(size_t which, const Box& out, const Sizes& sizes) const {
  const Box all = whole(sizes.in[which]);
  const bool by_query = which == 0 || which == 3;
  const Box box{out[0], out[1], by_query ? out[2] : all[2], which == 2 ? out[3] : all[3]};
  return broadcast_footprint(box, sizes.in[which]);
}

void Attention::reference(const Operands& io) const {
  const TensorView& q = io.in[0];
  const TensorView& k = io.in[1];
  const TensorView& v = io.in[2];
  const Box& window = io.out.window;
  const int64_t keys = live_keys ? io.bindings(*live_keys) : k.shape[2];
  std::vector<double> weights(keys);
  for_each_point({window[0], window[1], window[2]}, [&](const Point& at) {
    double top = -std::numeric_limits<double>::infinity();
    for (int64_t key = 0; key < keys; ++key) {
      weights[key] = scale * inner_product(q, {at[0], at[1], at[2], 0}, 3, k,
                                           {at[0], at[1], key, 0}, 3, q.shape[3]);
      if (io.in.size() > 3)
        weights[key] +=
            io.in[3].real(broadcast_index(Point{at[0], at[1], at[2], key}, io.in[3].shape));
      top = std::max(top, weights[key]);
    }
    double total = 0;
    for (double& weight : weights) total += weight = std::exp(weight - top);
    for (double& weight : weights)
      weight = zeroes_nan_weights && std::isnan(total) ? 0 : weight / total;
    for (int64_t column = window[3].begin; column < window[3].end; ++column) {
      double sum = 0;
      for (int64_t key = 0; key < keys; ++key)
        sum += weights[key] * v.real({at[0], at[1], key, column});
      io.out.set_real({at[0], at[1], at[2], column}, sum);
    }
  });
}

Expr Attention::element(Scope& scope, const Index& at) const {
  const Shape& keys = scope.input(1).shape;
  const auto over_keys = [&](Op combine, const auto& term) {
    return scope.fold(combine, {live_keys.value_or(keys[2])}, [&](const Index& key) {
      Expr score = scale * scope.fold(Op::Add, {keys[3]}, [&](const Index& d) {
        return scope.read(0, {at[0], at[1], at[2], d[0]}) *
               scope.read(1, {at[0], at[1], key[0], d[0]});
      });
      if (scope.input_count() > 3)
        score = score + scope.read(3, broadcast_index(Index{at[0], at[1], at[2], key[0]},
                                                      scope.input(3).shape));
      return term(score, key[0]);
    });
  };
  const Expr top = over_keys(Op::Max, [](const Expr& score, const Dim&) { return score; });
  const auto weight = [&](const Expr& score, const Dim&) { return apply(Op::Exp, score - top); };
  const Expr total = over_keys(Op::Add, weight);
  return over_keys(Op::Add, [&](const Expr& score, const Dim& key) {
    Expr share = weight(score, key) / total;
    if (zeroes_nan_weights) share = select(equal(total, total), share, number(0, share->type));
    return share * scope.read(2, {at[0], at[1], key, at[3]});
  });
}

}  // namespace keel::core
