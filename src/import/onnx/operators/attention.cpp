// Attention, as ONNX and ONNX Runtime define it, and rotary position embeddings.
#include "graph/primitives/attention.h"

#include <array>
#include <cmath>

#include "graph/primitives/gather.h"
#include "graph/primitives/row.h"
#include "import/onnx/operators/matrix.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

// From [batch, length, heads * size] to [batch, heads, length, size].
Value split_heads(Value x, int64_t heads) {
  expect_rank(x, 3, 3);
  if (heads < 1) fail(Code::InvalidModel, "the number of heads must be positive");
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 1, 2);
}

Value merge_heads(Value x) {
  return reshape(swap_axes(x, 1, 2), {x.size(0), x.size(2), x.size(1) * x.size(3)});
}

// Takes `x` as it is if it has its heads on an axis of their own.
Value with_heads(const Call& call, Value x, const char* count) {
  return x.rank() == 4 ? x : split_heads(x, call.integer(count));
}

// Several query heads may share a head of keys and values.
Value repeat_heads(Value x, const Dim& heads) {
  x.builder().require().equal(mod(heads, x.size(1)), 0,
                              {"{} heads cannot share {}", heads, x.size(1)});
  const Dim copies = floor_div(heads, x.size(1));
  return view(x, {x.size(0), heads, x.size(2), x.size(3)}, [&](Index at) {
    at[1] = floor_div(at[1], copies);
    return at;
  });
}

// softmax(scale * q k^T + bias) v, whose bias is put together from masks.
class Heads {
 public:
  Heads(const Call& call, Value q, Value k, Value v) : call_(call), q_(q), k_(k), v_(v) {
    for (const Value& x : {q, k, v}) {
      expect_rank(x, 4, 4);
      if (!is_float(x.dtype())) fail(Code::InvalidModel, "expected floats, got {}", x.dtype());
    }
    k_ = repeat_heads(cast(k, q.dtype()), q.size(1));
    v_ = repeat_heads(cast(v, q.dtype()), q.size(1));
    scale_ = call.real("scale", 0);
    if (scale_ == 0) scale_ = 1 / std::sqrt(static_cast<double>(call.number(q.size(3))));
  }

  void add_bias(Value bias) {
    if (bias) bias_ = bias_ ? bias_ + cast(bias, q_.dtype()) : cast(bias, q_.dtype());
  }

  void mask(Value allowed, double penalty) {
    Builder& builder = call_.builder();
    add_bias(where(allowed, scalar(builder, 0, q_.dtype()), scalar(builder, penalty, q_.dtype())));
  }

  // Query i stands at key i + `past`, which may be one for each item of the batch. It sees the keys
  // from `left` before that to `right` after it. A negative reach has no limit.
  void mask_outside_window(Value past, int64_t left, int64_t right) {
    const Value ahead = generate(call_.builder(), {DType::I64, {q_.size(2), k_.size(2)}},
                                 [](const Index& at) { return index_value(at[1] - at[0]); });
    const auto is_seen = [&](In offset, In before) {
      return (truth(left < 0) | (before - offset <= index_value(left))) &
             (truth(right < 0) | (offset - before <= index_value(right)));
    };
    mask(map(is_seen, ahead, past), -HUGE_VAL);
  }

  // Each item of the batch has only its first `lengths` keys.
  void mask_beyond(Value lengths, double penalty) {
    expect_shape(lengths, {q_.size(0)});
    mask(apply(Op::Less, indices_along(call_.builder(), {k_.size(2)}, 0),
               along_axis(cast(lengths, DType::I64), 0, 4)),
         penalty);
  }

  Value attend() const {
    // The primitive's scale is a float32.
    if (q_.dtype() == DType::F64) return weigh(stages(0).back());
    Values inputs{q_, k_, v_};
    if (bias_) inputs.push_back(fitted_bias());
    return call_.builder().add(Attention(static_cast<float>(scale_)), inputs);
  }

  // The scores; capped, if `cap` is positive; with the bias; and as weights.
  std::array<Value, 4> stages(double cap) const {
    const Value scores = times(matmul(widened(q_), swap_axes(widened(k_), 2, 3)), scale_);
    const Value capped =
        cap > 0 ? map([&](In x) { return apply(Op::Tanh, x / cap) * cap; }, scores) : scores;
    const Value biased = bias_ ? capped + fitted_bias() : capped;
    return {scores, capped, biased, call_.builder().add(Softmax({3}), {biased})};
  }

  // Zeros in place of the rows whose keys are all hidden.
  Value where_any_key(Value rows) const {
    if (is_never_all_hidden()) return rows;
    const Value best = reduce(fitted_bias(), Op::Max, {3});
    return map([](In x, In top) { return select(equal(top, -HUGE_VAL), number(0, x->type), x); },
               rows, best);
  }

  void expect_square() const {
    call_.require().equal(q_.size(2), k_.size(2),
                          {"{} queries and {} keys have no one direction", q_.size(2), k_.size(2)});
  }

  Value weigh(Value weights) const { return cast(matmul(weights, widened(v_)), q_.dtype()); }

 private:
  bool is_never_all_hidden() const {
    if (!bias_.constant() || bias_.rank() == 0) return false;
    const Tensor* best = reduce(bias_, Op::Max, {bias_.rank() - 1}).constant();
    for (int64_t row = 0; best && row < best->count(); ++row)
      if (best->real(row) == -HUGE_VAL) return false;
    return best != nullptr;
  }

  Value fitted_bias() const {
    expect_rank(bias_, 0, 4);
    const Shape own = Shape(4 - bias_.rank(), 1) + bias_.shape();
    return broadcast_to(bias_, {own[0].is(1) ? 1 : q_.size(0), own[1].is(1) ? 1 : q_.size(1),
                                q_.size(2), k_.size(2)});
  }

  const Call& call_;
  Value q_;
  Value k_;
  Value v_;
  Value bias_;
  double scale_;
};

Value after(Value past, Value x) {
  if (!past) return x;
  expect_rank(past, 4, 4);
  return concat({past, x}, 2);
}

// In a cache that is kept outside the operator, the queries are the last of the keys that count.
Value keys_before_queries(const Call& call, const Dim& queries) {
  if (call.optional(4) || !call.optional(6))
    return vector_of(call.builder(), {call.optional(4) ? call[4].size(2) : 0});
  return along_axis(cast(call[6], DType::I64), 0, 4) - vector_of(call.builder(), {queries});
}

Results attention(const Call& call) {
  const Value q = with_heads(call, call[0], "q_num_heads");
  const Value k = after(call.optional(4), with_heads(call, call[1], "kv_num_heads"));
  const Value v = after(call.optional(5), with_heads(call, call[2], "kv_num_heads"));
  Heads heads(call, q, k, v);
  if (const Value given = call.optional(3)) {
    // From opset 24, the keys beyond a short mask are hidden.
    const bool short_mask = call.opset() >= 24 && given.size(-1) != k.size(2);
    if (short_mask)
      call.require().nonnegative(k.size(2) - given.size(-1),
                                 {"a mask of shape {} is too long", given.shape()});
    const Value mask = short_mask ? pad_to(given, given.rank() - 1, k.size(2)) : given;
    mask.dtype() == DType::Bool ? heads.mask(mask, -HUGE_VAL) : heads.add_bias(mask);
    if (short_mask)
      heads.mask_beyond(broadcast_to(vector_of(call.builder(), {given.size(-1)}), {q.size(0)}),
                        -HUGE_VAL);
  }
  if (call.optional(6)) heads.mask_beyond(call[6], -HUGE_VAL);
  const int64_t left = call.integer("left_window_size", -1);
  const int64_t right = call.flag("is_causal") ? 0 : call.integer("right_window_size", -1);
  if (left >= 0 || right >= 0)
    heads.mask_outside_window(keys_before_queries(call, q.size(2)), left, right);

  const auto guarded = [&](Value rows) {
    return call.optional(3) || call.optional(6) || left >= 0 ? heads.where_any_key(rows) : rows;
  };
  Values results{{}, k, v, {}};
  if (const double cap = call.real("softcap", 0); cap > 0 || call.wants(3)) {
    std::array<Value, 4> stages = heads.stages(cap);
    stages.back() = guarded(stages.back());
    const auto shown = static_cast<size_t>(call.integer("qk_matmul_output_mode", 0));
    if (shown >= stages.size()) fail(Code::InvalidModel, "qk_matmul_output_mode must be 0 to 3");
    results[0] = heads.weigh(stages.back());
    results[3] = cast(stages[shown], q.dtype());
  } else {
    results[0] = guarded(heads.attend());
  }
  if (call[0].rank() == 3) results[0] = merge_heads(results[0]);
  return results;
}

// What ONNX Runtime's two operators share. `caches` are the inputs that only language models use,
// as are all outputs but the first.
Value runtime_attention(const Call& call, Heads heads, Value mask, const Dim& batch,
                        std::initializer_list<size_t> caches) {
  const bool cached = std::ranges::any_of(caches, [&](size_t i) { return bool(call.optional(i)); });
  if (cached || call.wants(1) || call.wants(2) || call.wants(3) || call.flag("do_rotary"))
    fail(Code::Unsupported, "cached keys and values, or built-in rotary embeddings");
  heads.add_bias(call.optional(5));
  const double penalty = call.real("mask_filter_value", -10000);
  if (mask && mask.rank() == 1) {
    if (call.number(mask.size(0)) != call.number(batch))
      fail(Code::Unsupported, "a mask that lists where sequences start");
    heads.mask_beyond(mask, penalty);
  } else if (mask) {
    if (mask.rank() > 3) fail(Code::Unsupported, "a mask with more than three axes");
    const Value allowed = insert_axis(map([](In x) { return x > 0; }, mask), 1);
    heads.mask(mask.rank() == 2 ? insert_axis(allowed, 1) : allowed, penalty);
  }
  if (call.flag("unidirectional")) {
    heads.expect_square();
    heads.mask_outside_window(scalar(call.builder(), 0, DType::I64), -1, 0);
  }
  return merge_heads(heads.attend());
}

Results projecting_attention(const Call& call) {
  expect_rank(call[0], 3, 3);
  expect_rank(call[1], 2, 2);
  const Dim width = call[1].size(1);
  const Shape sizes = call.has("qkv_hidden_sizes")
                          ? to_shape(call.integers("qkv_hidden_sizes", 3, 0))
                          : Shape(3, floor_div(width, 3));
  const Complaint misfit{"{} columns of weights do not split into {}", width, sizes};
  call.require().equal(sizes[0] + sizes[1] + sizes[2], width, misfit);
  call.require().nonnegative(min(sizes[0], min(sizes[1], sizes[2])), misfit);
  Value projected = matmul(call[0], call[1]);
  if (call.optional(2)) projected = projected + reshape(call[2], {width});
  const auto part = [&](const Dim& start, const Dim& size) {
    return split_heads(slice(projected, 2, start, size), call.integer("num_heads"));
  };
  const Heads heads(call, part(0, sizes[0]), part(sizes[0], sizes[1]),
                    part(width - sizes[2], sizes[2]));
  return runtime_attention(call, heads, call.optional(3), call[0].size(0), {4, 6});
}

Results multi_head_attention(const Call& call) {
  // The three may be packed into the first input, or the last two into the second.
  const auto operand = [&](size_t which) {
    const size_t holder = call[0].rank() == 5   ? 0
                          : call[1].rank() == 5 ? std::min<size_t>(which, 1)
                                                : which;
    const Value x = call[holder];
    if (x.rank() != 5) return with_heads(call, x, "num_heads");
    call.require().equal(x.size(3), static_cast<int64_t>(3 - holder),
                         {"shape {} is not packed heads", x.shape()});
    return swap_axes(pick(x, 3, static_cast<int64_t>(which - holder)), 1, 2);
  };
  Values parts{operand(0), operand(1), operand(2)};
  if (const Value bias = call.optional(3)) {
    const auto width = [&](size_t i) { return parts[i].size(1) * parts[i].size(3); };
    expect_shape(bias, {width(0) + width(1) + width(2)});
    // Keys and values that come with their heads split have had their bias added.
    const size_t biased = call.optional(1) && call[1].rank() == 4 ? 1 : 3;
    Dim start = 0;
    for (size_t i = 0; i < biased; start = start + width(i++))
      parts[i] = parts[i] +
                 reshape(slice(bias, 0, start, width(i)), {parts[i].size(1), 1, parts[i].size(3)});
  }
  return runtime_attention(call, Heads(call, parts[0], parts[1], parts[2]), call.optional(4),
                           parts[0].size(0), {6, 7, 8, 9});
}

Results rotary_embedding(const Call& call) {
  const Value x = with_heads(call, call[0], "num_heads");
  const int64_t asked = call.integer("rotary_embedding_dim", 0);
  const Dim pairs = floor_div(asked == 0 ? x.size(3) : asked, 2);
  call.require().nonnegative(min(pairs, x.size(3) - pairs * 2),
                             {"cannot rotate {} elements of heads of size {}", asked, x.size(3)});
  const auto table = [&](Value cache) {
    if (const Value positions = call.optional(3)) {
      expect_rank(cache, 2, 2);
      expect_rank(positions, 2, 2);
      cache = call.builder().add(
          Gather(positions.shape() + Shape{cache.size(1)}, {{true, 1}, {false, 2}}),
          {cache, insert_axis(positions, 2)});
    }
    return insert_axis(broadcast_to(cache, {x.size(0), x.size(2), pairs}), 1);
  };
  const bool interleaved = call.flag("interleaved");
  const Value first = slice(x, 3, 0, pairs, interleaved ? 2 : 1);
  const Value second = slice(x, 3, interleaved ? 1 : pairs, pairs, interleaved ? 2 : 1);
  const Value cosine = table(call[1]);
  const Value sine = table(call[2]);
  const size_t pair_axis = interleaved ? 4 : 3;
  const auto rotated = [&](auto formula) {
    return insert_axis(map(formula, first, second, cosine, sine), pair_axis);
  };
  const Value turned = concat({rotated([](In a, In b, In c, In s) { return a * c - b * s; }),
                               rotated([](In a, In b, In c, In s) { return a * s + b * c; })},
                              pair_axis);
  Value y = reshape(turned, part_of(x.shape(), 0, 3) + Shape{pairs * 2});
  if (y.shape() != x.shape()) y = concat({y, slice(x, 3, pairs * 2, x.size(3) - pairs * 2)}, 3);
  return call[0].rank() == 3 ? merge_heads(y) : y;
}

constexpr Operator kAttentionOperators[] = {
    {"Attention", attention, 7},
    {"RotaryEmbedding", rotary_embedding, 4},
    {"com.microsoft.Attention", projecting_attention, 7},
    {"com.microsoft.MultiHeadAttention", multi_head_attention, 10},
};

}  // namespace

std::span<const Operator> attention_operators() { return kAttentionOperators; }

}  // namespace keel::core::onnx
