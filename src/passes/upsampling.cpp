// A convolution of an enlarged image is done on the small one.
#include <algorithm>

#include "base/checked.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/resize.h"
#include "graph/primitives/view.h"
#include "passes/concat_parts.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

struct Costs {
  // In multiplications: to store an element and load it again, and to start a kernel.
  double element;
  double kernel;
  // A CPU saves more by Winograd's method on the large image.
  bool has_sub_pixel_layers;
};
constexpr Costs kGpuCosts{400, 1e9, true};
constexpr Costs kCpuCosts{32, 1e6, false};

double pixels_of(Shape shape) {
  shape[1] = 1;
  return typical(product(shape));
}

// How often a View repeats each pixel along each spatial axis. Empty if it does anything else.
Extents repetitions_of(Value x) {
  const auto* view = x.as<View>();
  if (!view || !view->conditions.empty() || x.input(0).rank() != x.rank()) return {};
  const Shape from = x.input(0).shape();
  const Index at = axis_variables(view->shape);
  Extents factors;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    const int64_t factor =
        common_coefficient(from[axis]) != 0
            ? common_coefficient(view->shape[axis]) / common_coefficient(from[axis])
            : view->shape[axis].constant() / std::max<int64_t>(from[axis].constant(), 1);
    if (factor < 1 || (axis < 2 && factor > 1) || view->shape[axis] != from[axis] * factor ||
        view->source[axis] != floor_div(at[axis], factor))
      return {};
    if (axis >= 2) factors.push_back(factor);
  }
  return factors;
}

// Whether it only mixes or repeats pixels, with weights that add up to 1, and makes more of them.
bool is_enlargement(Value x) {
  const auto* resize = x.as<Resize>();
  const auto is_spatial = [](const Resize::Axis& each) { return each.axis >= 2; };
  return (resize ? std::ranges::all_of(resize->axes, is_spatial) : !repetitions_of(x).empty()) &&
         pixels_of(x.shape()) > pixels_of(x.input(0).shape());
}

// Along one axis, the outputs that are `factor` apart are a phase: they read the small image
// through the same sums of taps.
struct SubPixelAxis {
  Window window;
  int64_t factor = 1;

  // Only then has each phase as many taps, so that none needs one of weight zero.
  bool is_even() const {
    return window.stride == 1 && window.dilation == 1 && window.before.value() &&
           window.after.value() && (window.size - 1) % factor == 0 &&
           window.before.constant() >= 0 && small().after.constant() >= 0;
  }
  Window small() const {
    const int64_t taps = (window.size - 1) / factor + 1;
    return {.size = taps,
            .before = ceil_div(window.before, factor),
            .after = floor_div(window.after - window.size, factor) + taps};
  }
  Dim phase(const Dim& at) const { return mod(at - window.before, factor); }
  Dim place(const Dim& at) const { return floor_div(at - window.before, factor) + small().before; }
};

// Empty unless the layer is worth doing as a sub-pixel convolution.
std::vector<SubPixelAxis> sub_pixel_axes(const MatrixNode& layer) {
  // The weights grow, and a smaller image spends its time on reading those.
  constexpr double kFewestPixels = 1024;
  constexpr int64_t kMostPhases = 16;
  const Extents factors = repetitions_of(layer.x);
  std::vector<SubPixelAxis> axes;
  axes.reserve(factors.size());
  for (size_t i = 0; i < factors.size(); ++i) axes.push_back({layer.conv->windows[i], factors[i]});
  const auto has_taps = [](const SubPixelAxis& each) { return each.window.size >= each.factor; };
  if (axes.empty() || !std::ranges::all_of(axes, &SubPixelAxis::is_even) ||
      !std::ranges::all_of(axes, has_taps) || element_count(factors) > kMostPhases ||
      pixels_of(layer.x.input(0).shape()) < kFewestPixels)
    return {};
  return axes;
}

// [phase and filter, channel, small taps...]
Tensor sub_pixel_weights(const Tensor& given, const std::vector<SubPixelAxis>& axes) {
  const Tensor weights = given.converted(DType::F32);
  const Extents taps(given.shape().begin() + 2, given.shape().end());
  Extents factors;
  Extents shape{given.shape()[0], given.shape()[1]};
  for (const SubPixelAxis& axis : axes) {
    factors.push_back(axis.factor);
    shape[0] *= axis.factor;
    shape.push_back(axis.small().size);
  }
  const Extents strides = row_major_strides(shape);
  Tensor sums(DType::F32, shape);
  float* filter = singles_of(sums).data();
  for_each_point(whole(factors), [&](const Point& phase) {
    std::vector<int64_t> targets;
    for_each_point(whole(taps), [&](const Point& tap) {
      int64_t& target = targets.emplace_back(0);
      for (size_t i = 0; i < tap.size(); ++i)
        target += (phase[i] + tap[i]) / factors[i] * strides[i + 2];
    });
    const std::span<const float> terms = singles_of(weights);
    for (auto term = terms.begin(); term != terms.end(); filter += strides[1])
      for (const int64_t target : targets) filter[target] += *term++;
  });
  return sums;
}

// All phases are the channels of one convolution, and a View interleaves them.
Value sub_pixel_convolution(MatrixNode layer, const Shape& result) {
  const std::vector<SubPixelAxis> axes = sub_pixel_axes(layer);
  layer.weights = weights_like(layer.weights, sub_pixel_weights(*layer.weights.constant(), axes));
  if (!layer.weights) return {};
  layer.x = layer.x.input(0);
  for (size_t i = 0; i < axes.size(); ++i) layer.conv->windows[i] = axes[i].small();
  if (layer.bias)
    layer.bias = layer.x.builder().materialized(
        view(layer.bias, {layer.weights.size(0)},
             [&](const Index& at) { return Index{mod(at[0], result[1])}; }));
  return view(layer.build(), result, [&](Index at) {
    Dim phase = 0;
    for (size_t i = 0; i < axes.size(); ++i) {
      phase = phase * axes[i].factor + axes[i].phase(at[i + 2]);
      at[i + 2] = axes[i].place(at[i + 2]);
    }
    at[1] = phase * result[1] + at[1];
    return at;
  });
}

Value pointwise_before_enlargement(MatrixNode layer, const Shape& result) {
  const Value large = std::exchange(layer.x, layer.x.input(0));
  if (const Extents factors = repetitions_of(large); !factors.empty())
    return view(layer.build(), result, [&](Index at) {
      for (size_t i = 0; i < factors.size(); ++i) at[i + 2] = floor_div(at[i + 2], factors[i]);
      return at;
    });
  const Expr activation = std::exchange(layer.activation, {});
  const Value sums = large.builder().add(large.node().op, {layer.build()});
  return activation ? large.builder().add(Map(sums.type(), activation), {sums}) : sums;
}

// The share of its multiplications that a convolution of `layer.x` saves on the small image.
double saved_share(const Rewrite& rewrite, const MatrixNode& layer, const Costs& costs) {
  if (!rewrite.is_sole(layer.x) || !is_enlargement(layer.x)) return 0;
  if (is_pointwise(layer))
    return 1 - pixels_of(layer.x.input(0).shape()) / pixels_of(layer.x.shape());
  if (!costs.has_sub_pixel_layers) return 0;
  double kept = 1;
  for (const SubPixelAxis& axis : sub_pixel_axes(layer))
    kept *= static_cast<double>(axis.small().size) / static_cast<double>(axis.window.size);
  return 1 - kept;
}

Value on_small_image(const MatrixNode& layer, const Shape& result) {
  return is_pointwise(layer) ? pointwise_before_enlargement(layer, result)
                             : sub_pixel_convolution(layer, result);
}

// The enlarged parts of a Concat are convolved apart, and their sum is the residual of the rest.
Value split_off_enlarged_parts(const Rewrite& rewrite, MatrixNode layer, const Shape& result,
                               const Costs& costs) {
  if (!rewrite.is_sole(layer.x)) return {};
  const double pixels = pixels_of(result);
  const double per_channel = typical(product(layer.weights.shape())) / typical(layer.x.size(1));
  double saved = -pixels * typical(result[1]) * costs.element;
  std::vector<ConcatPart> enlarged;
  std::vector<ConcatPart> others;
  for (const ConcatPart& part : input_parts(layer)) {
    const double share = saved_share(rewrite, {.conv = layer.conv, .x = part.value}, costs);
    (share > 0 ? enlarged : others).push_back(part);
    if (share > 0)
      saved += pixels * static_cast<double>(part.channels.size()) *
                   (share * per_channel + costs.element) -
               costs.kernel;
  }
  if (enlarged.empty() || others.empty() || saved <= 0) return {};
  for (const ConcatPart& part : enlarged) {
    const Value sums = on_small_image(sum_over(layer, part), result);
    if (!sums || sums.shape() != result) return {};
    layer.residual = layer.residual ? layer.residual + sums : sums;
  }
  return restricted_to(layer, others, weights_for(layer, others)).build();
}

}  // namespace

Graph convolve_before_upsampling(const Graph& graph, const Target& target) {
  const auto may_enlarge = [&](const Node& node) {
    return node.as<Resize>() ||
           (node.as<View>() && node.as<View>()->conditions.empty() &&
            product(node.type.shape) != product(graph[node.inputs[0]].type.shape));
  };
  const auto convolves = [](const Node& node) { return node.as<Conv>() != nullptr; };
  if (std::ranges::none_of(graph.nodes, convolves) ||
      std::ranges::none_of(graph.nodes, may_enlarge))
    return graph;
  const Costs& costs = target.favours_wide_layers() ? kGpuCosts : kCpuCosts;
  return Rewrite::run(
      graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
        const std::optional<MatrixNode> layer = MatrixNode::of(node, inputs);
        if (!layer || !layer->conv || layer->conv->groups != 1 || !can_reweigh(rewrite, *layer))
          return {};
        const Shape& result = node.type.shape;
        if (layer->x.as<Concat>()) return split_off_enlarged_parts(rewrite, *layer, result, costs);
        // It is then the result that is enlarged, which takes longer if that has more channels.
        const double growth = typical(result[1]) - typical(layer->x.size(1));
        const double saved =
            saved_share(rewrite, *layer, costs) * typical(product(layer->weights.shape()));
        return !layer->residual && saved > std::max(growth, 0.0) * costs.element
                   ? on_small_image(*layer, result)
                   : Value();
      });
}

}  // namespace keel::core
