#include "passes/parallel_convolutions.h"

#include "graph/elementwise.h"
#include "graph/primitives/map.h"
#include "passes/float_weights.h"

namespace keel::core {
namespace {

// A quantised model's layers each have weights of whole steps, and a sum of two would not.
bool is_dequantised(Value x) {
  bool found = false;
  if (const auto* map = x.as<Map>())
    for_each_node({map->formula}, [&](const Expr& part) { found |= is_eight_bit(part->type); });
  return found;
}

// For each tap of `inner` in row-major order, the tap of `outer` that reads the same pixel.
std::optional<std::vector<int64_t>> taps_among(const Windows& inner, const Windows& outer) {
  std::vector<int64_t> taps{0};
  for (size_t axis = 0; axis < inner.size(); ++axis) {
    const Window& small = inner[axis];
    const Window& large = outer[axis];
    const std::optional<int64_t> lead = (large.before - small.before).value();
    if (!lead || *lead < 0 || small.stride != large.stride) return std::nullopt;
    std::vector<int64_t> longer;
    for (const int64_t earlier : taps)
      for (int64_t tap = 0; tap < small.size; ++tap) {
        const int64_t distance = *lead + tap * small.dilation;
        if (distance % large.dilation != 0 || distance / large.dilation >= large.size)
          return std::nullopt;
        longer.push_back(earlier * large.size + distance / large.dilation);
      }
    taps = std::move(longer);
  }
  return taps;
}

}  // namespace

std::optional<MatrixNode> sum_of_convolutions(const MatrixNode& a, const MatrixNode& b) {
  for (const MatrixNode* each : {&a, &b})
    if (!each->conv || !can_regroup(*each) || each->activation) return std::nullopt;
  if (a.x != b.x || a.conv->groups != b.conv->groups || is_dequantised(a.x)) return std::nullopt;
  const bool is_first = a.weights.constant()->count() >= b.weights.constant()->count();
  MatrixNode large = is_first ? a : b;
  const MatrixNode& small = is_first ? b : a;
  const auto taps = taps_among(small.conv->windows, large.conv->windows);
  if (!taps) return std::nullopt;

  const Tensor sums = large.weights.constant()->converted(DType::F32);
  const Tensor terms = small.weights.constant()->converted(DType::F32);
  const int64_t filters = sums.shape()[0] * sums.shape()[1];
  const float* term = singles_of(terms).data();
  for (int64_t filter = 0; filter < filters; ++filter) {
    float* first = singles_of(sums).data() + filter * (sums.count() / filters);
    for (const int64_t tap : *taps) first[tap] += *term++;
  }
  large.residual = {};
  large.weights = weights_like(large.weights, sums);
  if (small.bias) large.bias = large.bias ? large.bias + small.bias : small.bias;
  return large.weights ? std::optional(large) : std::nullopt;
}

MatrixNode scaling_convolution(const MatrixNode& like, Value scale, Value shift) {
  Extents shape(like.weights.rank(), 1);
  shape[0] = like.weights.size(0).constant();
  shape[1] = like.weights.size(1).constant();
  const Tensor diagonal(scale.dtype(), shape);
  for (int64_t channel = 0; channel < shape[0]; ++channel)
    diagonal.set(channel * shape[1] + channel % shape[1], scale.constant()->get(channel));
  return {.conv = Conv(Windows(shape.size() - 2), like.conv->groups, {}),
          .x = like.x,
          .weights = like.x.builder().add_constant(diagonal),
          .bias = shift};
}

}  // namespace keel::core
