#include "passes/eight_bit_weights.h"

#include <algorithm>
#include <cmath>

#include "base/cancellation.h"
#include "graph/elementwise.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/source.h"
#include "graph/quantisation.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rounding.h"

namespace keel::core {
namespace {

// A float32 copy of a layer's weights.
class Filters {
 public:
  explicit Filters(const MatrixNode& layer)
      : tensor_(layer.weights.constant()->converted(DType::F32)),
        inputs_(tensor_.shape()[layer.weights_in_axis()]),
        outputs_(tensor_.shape()[layer.weights_out_axis()]),
        taps_(tensor_.count() / inputs_ / outputs_),
        is_output_first_(layer.weights_out_axis() == 0) {
    check_cancelled();
  }

  const Tensor& tensor() const { return tensor_; }
  int64_t taps() const { return taps_; }

  // Calls visit(weight, output channel, input channel), in the order of memory.
  template <typename Visit>
  void for_each(const Visit& visit) const {
    auto* weight = reinterpret_cast<float*>(tensor_.data());
    for (int64_t i = 0; i < (is_output_first_ ? outputs_ : inputs_); ++i)
      for (int64_t j = 0; j < (is_output_first_ ? inputs_ : outputs_); ++j)
        for (int64_t tap = 0; tap < taps_; ++tap)
          visit(*weight++, is_output_first_ ? i : j, is_output_first_ ? j : i);
  }

  std::vector<double> zeros() const { return std::vector<double>(outputs_); }

  // Of each output channel. 1 for one that is all zeros.
  std::vector<double> largest() const {
    std::vector<double> found = zeros();
    for_each([&](float weight, int64_t out, int64_t) {
      found[out] = std::max<double>(found[out], std::fabs(weight));
    });
    std::ranges::replace(found, 0.0, 1.0);
    return found;
  }

 private:
  Tensor tensor_;
  int64_t inputs_;
  int64_t outputs_;
  int64_t taps_;
  bool is_output_first_;
};

Value vector_of(Builder& builder, const std::vector<double>& numbers, double factor = 1) {
  const Tensor tensor(DType::F32, {std::ssize(numbers)});
  for (int64_t i = 0; i < tensor.count(); ++i)
    tensor.set(i, from_real(numbers[i] * factor, DType::F32));
  return builder.add_constant(tensor);
}

constexpr int kMostSteps = 128;

// Writes each weight times `per_unit` as a byte, and says whether all were whole numbers that fit.
bool count_steps(std::span<const float> weights, double per_unit, int8_t* out) {
  constexpr double kSlack = 1e-6;  // A few roundings of float32.
  constexpr double kRounder = 0x1.8p52;
  for (const float weight : weights) {
    const double steps = weight * per_unit;
    const double whole = steps + kRounder - kRounder;
    if (!(whole < kMostSteps && std::fabs(steps - whole) <= kSlack * std::fabs(whole)))
      return false;
    *out++ = static_cast<int8_t>(whole);
  }
  return true;
}

// The largest step of which these weights are whole numbers that I8 holds, and those numbers. A
// finer one would not be a power of two where the model's is, and sums that tie would round
// otherwise.
std::optional<double> find_steps(const Tensor& channels, int64_t which, int8_t* out) {
  const int64_t depth = channels.count() / channels.shape()[0];
  const Tensor channel(DType::F32, {depth});
  const std::span weights(reinterpret_cast<float*>(channel.data()), depth);
  convert_elements(channels.data() + which * depth * size_of(channels.dtype()), channels.dtype(),
                   weights.data(), DType::F32, depth);
  const double found = largest_magnitude(channel);
  const double largest = found == 0 ? 1 : found;
  for (int count = 1; count <= kMostSteps; ++count)
    if (count_steps(weights, count / largest, out + which * depth)) return largest / count;
  return std::nullopt;
}

}  // namespace

EightBitWeights EightBitWeights::nearest(const MatrixNode& layer, DType dtype) {
  const Filters filters(layer);
  std::vector<double> scales = filters.largest();
  for (double& scale : scales) scale /= largest_of(dtype);
  filters.for_each([&](float& weight, int64_t out, int64_t) {
    weight = static_cast<float>(weight / scales[out]);
  });
  return {rounded_for_tensor_cores(filters.tensor(), dtype, filters.taps()).converted(dtype),
          std::move(scales)};
}

std::optional<EightBitWeights> EightBitWeights::exact(const MatrixNode& layer) {
  const auto channels_first = [&](const Tensor& x) {
    return layer.conv ? x : transposed_matrix(x, x.dtype());
  };
  const Tensor channels = channels_first(*layer.weights.constant());
  const Tensor steps(DType::I8, channels.shape());
  std::vector<double> scales;
  for (int64_t out = 0; out < channels.shape()[0]; ++out) {
    check_cancelled();
    const std::optional<double> step =
        find_steps(channels, out, reinterpret_cast<int8_t*>(steps.data()));
    if (!step) return std::nullopt;
    scales.push_back(*step);
  }
  return EightBitWeights{channels_first(steps), std::move(scales)};
}

void EightBitWeights::install(MatrixNode& layer, double input_step) const {
  Builder& builder = layer.x.builder();
  layer.result = layer.weights.dtype();
  layer.weights = builder.add_constant(steps);
  layer.scale = vector_of(builder, scales, input_step);
}

bool has_fixed_weights(const Graph& graph, const Node& node) {
  if ((!node.as<Conv>() && !node.as<MatMul>()) || !is_plain(node)) return false;
  const Node& weights = graph[node.inputs[1]];
  const Shape& shape = weights.type.shape;
  if (!weights.as<Constant>() || product(shape).is(0) ||
      compute_type(weights.type.dtype) != DType::F32 || (!node.as<Conv>() && shape.size() != 2))
    return false;
  // So that no sum can overflow int32.
  constexpr int64_t kMostTerms = (int64_t{1} << 31) / (255 * 128);
  return product(shape).constant() / shape[node.as<Conv>() ? 0 : 1].constant() <= kMostTerms;
}

std::vector<double> response_to(const MatrixNode& layer, std::span<const float> input) {
  const Filters filters(layer);
  std::vector<double> sums = filters.zeros();
  filters.for_each(
      [&](double weight, int64_t out, int64_t in) { sums[out] += weight * input[in]; });
  for (int64_t out = 0; layer.scale && out < std::ssize(sums); ++out)
    sums[out] *= layer.scale.constant()->real(out);
  return sums;
}

void add_to_bias(MatrixNode& layer, const std::vector<double>& amounts) {
  const Value extra = vector_of(layer.x.builder(), amounts);
  layer.bias = layer.bias ? cast(layer.bias, DType::F32) + extra : extra;
}

}  // namespace keel::core
