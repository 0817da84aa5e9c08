// Operators of text whose tokens are integers.
#include <algorithm>

#include "graph/primitives/opaque.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

// Each way to skip is written out.
constexpr int64_t kMostSkipped = 64;

// How often each of `grams` [count, length] is in each row of `tokens`, as [count, rows].
Value occurrences(Value tokens, Value grams, int64_t step) {
  const Dim length = grams.size(1);
  const Dim starts = max(tokens.size(1) - (length - 1) * step, 0);
  const Value windows = view(tokens, {tokens.size(0), starts, length},
                             [&](const Index& at) { return Index{at[0], at[1] + at[2] * step}; });
  const Value same = apply(Op::Equal, reshape(grams, {grams.size(0), 1, 1, length}), windows);
  return without_axes(reduce(cast(reduce(same, Op::Min, {3}), DType::F32), Op::Add, {2}), {2, 3});
}

// Of every n-gram of the pool, in its order.
Value gram_counts(const Call& call, Value tokens) {
  Builder& builder = call.builder();
  const Value pool = builder.add_constant(Tensor::of_integers(call.integers("pool_int64s")));
  Extents bounds = call.integers("ngram_counts");
  bounds.push_back(pool.size(0).constant());
  if (bounds.size() < 2 || bounds.front() != 0 || !std::ranges::is_sorted(bounds))
    fail(Code::InvalidModel, "ngram_counts must divide the pool");
  const int64_t skips = call.integer("max_skip_count");
  if (skips > kMostSkipped) fail(Code::Unsupported, "skipping more than {} tokens", kMostSkipped);

  Values parts;
  for (int64_t length = 1; length < std::ssize(bounds); ++length) {
    const int64_t size = bounds[length] - bounds[length - 1];
    const Value grams = reshape(slice(pool, 0, bounds[length - 1], size), {size / length, length});
    Value total = filled(builder, {DType::F32, {grams.size(0), tokens.size(0)}}, 0);
    if (length >= call.integer("min_gram_length") && length <= call.integer("max_gram_length"))
      for (int64_t skip = 0; skip <= (length == 1 ? 0 : skips); ++skip)
        total = total + occurrences(tokens, grams, skip + 1);
    parts.push_back(total);
  }
  return concat(parts, 0);
}

Results tf_idf_vectorizer(const Call& call) {
  if (call.has("pool_strings")) fail(Code::Unsupported, "strings");
  Builder& builder = call.builder();
  expect_rank(call[0], 1, 2);
  const bool is_batch = call[0].rank() == 2;
  const Value counts =
      gram_counts(call, cast(is_batch ? call[0] : insert_axis(call[0], 0), DType::I64));
  const Extents places = call.integers("ngram_indexes");
  expect_count("ngram_indexes", places.size(), counts.size(0).constant());
  if (places.empty() || std::ranges::min(places) < 0)
    fail(Code::InvalidModel, "ngram_indexes must be positions");
  const Value zeros =
      filled(builder, {DType::F32, {Dim(std::ranges::max(places)) + 1, counts.size(1)}}, 0);
  Value y =
      swap_axes(builder.add(Scatter(Op::Add),
                            {zeros, builder.add_constant(Tensor::of_integers(places)), counts}),
                0, 1);

  const size_t mode = call.choice("mode", {"TF", "IDF", "TFIDF"});
  if (mode == 1) y = map([](const Expr& count) { return minimum(count, 1); }, y);
  // ONNX Runtime and ONNX's reference both weigh by the position in the output.
  if (mode > 0 && !call.reals("weights").empty())
    y = y * pad_to(call.as("Constant", {}, {{"value_floats", call.attribute("weights")}}).first(),
                   0, y.size(1));
  return is_batch ? y : pick(y, 0, 0);
}

constexpr Operator kTextOperators[] = {
    {"TfIdfVectorizer", tf_idf_vectorizer},
};

}  // namespace

std::span<const Operator> text_operators() { return kTextOperators; }

}  // namespace keel::core::onnx
