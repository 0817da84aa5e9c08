#include <algorithm>

#include "base/checked.h"
#include "graph/movement.h"
#include "graph/primitives/view.h"
#include "passes/float_weights.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace keel::core {
namespace {

constexpr int64_t kEnoughChannels = 32;

// Runs of `length` along a spatial axis, which start `step` apart from `-before` on.
struct Runs {
  Dim count;
  int64_t length = 1;
  int64_t step = 1;
  Dim before;
};

// Moves the position within each run into the channels. Beyond the edges are zeros.
Value space_to_depth(Value x, const std::vector<Runs>& axes) {
  const Shape from = x.shape();
  Shape shape{from[0], from[1]};
  for (const Runs& runs : axes) {
    shape[1] = shape[1] * runs.length;
    shape.push_back(runs.count);
  }
  View view(shape, axis_variables(shape));
  for (size_t i = axes.size(); i-- > 0;) {
    Dim& index = view.source[i + 2];
    index = index * axes[i].step + mod(view.source[1], axes[i].length) - axes[i].before;
    view.source[1] = floor_div(view.source[1], axes[i].length);
    view.conditions.push_back(index);
    view.conditions.push_back(from[i + 2] - 1 - index);
  }
  return x.builder().add(view, {x});
}

// Moves runs of this many taps along each axis into the channels. A length of 0 leaves its axis.
// Any other is the window's size or a multiple of its stride, and zero weights fill the last run.
void absorb_taps(MatrixNode& matrix, const Shape& result, const Extents& lengths) {
  std::vector<Runs> of_image;
  std::vector<Runs> of_weights;
  for (size_t i = 0; i < lengths.size(); ++i) {
    Window& window = matrix.conv->windows[i];
    const int64_t length = lengths[i];
    if (length == 0) {
      of_image.push_back({matrix.x.shape()[i + 2]});
      of_weights.push_back({window.size});
      continue;
    }
    const int64_t taps = ceil_div(window.size, length);
    const int64_t dilation = taps > 1 ? length / window.stride : 1;
    of_image.push_back(
        {result[i + 2] + (taps - 1) * dilation, length, window.stride, window.before});
    of_weights.push_back({taps, length, length});
    window = {.size = taps, .dilation = dilation};
  }
  matrix.x = space_to_depth(matrix.x, of_image);
  matrix.weights = matrix.x.builder().materialized(space_to_depth(matrix.weights, of_weights));
}

bool suits_absorbing(const Windows& windows) {
  const auto is_strided = [](const Window& window) { return window.stride > 1; };
  const auto is_dense = [](const Window& window) {
    return window.dilation == 1 && window.stride <= window.size;
  };
  return std::ranges::any_of(windows, is_strided) && std::ranges::all_of(windows, is_dense);
}

// A strided convolution of few channels, as a network's first is, would mostly multiply padding.
// With taps moved into the channels it has none to speak of, and a patch embedding becomes a plain
// matrix product. No tap may be added: a weight of zero would spread a NaN beyond its windows.
void absorb_strides(MatrixNode& matrix, const Shape& result) {
  const Windows& windows = matrix.conv->windows;
  if (!suits_absorbing(windows)) return;
  Extents lengths(windows.size());
  int64_t channels = matrix.x.shape()[1].constant();
  for (size_t i = windows.size(); i-- > 0;) {
    const Window& window = windows[i];
    // Runs of a whole window overlap, and so make the image larger.
    const int64_t length = window.size % window.stride == 0 ? window.stride : window.size;
    if (length != window.stride && i + 1 < windows.size() && channels * length > kEnoughChannels)
      continue;
    lengths[i] = length;
    channels *= length;
  }
  absorb_taps(matrix, result, lengths);
}

// Integers have no NaN, so their taps may be padded to whole strides. The image then grows only as
// far as is needed to fill a tensor core's operand.
void absorb_padded_strides(MatrixNode& matrix, const Shape& result) {
  const Windows& windows = matrix.conv->windows;
  const int64_t channels = matrix.x.shape()[1].constant();
  Extents lengths;
  for (const Window& window : windows) lengths.push_back(window.stride);
  const auto absorbed = [&] { return channels * element_count(lengths); };
  if (!suits_absorbing(windows) || absorbed() > kEnoughChannels ||
      channels * product(tap_counts(windows)).constant() <= kEnoughChannels)
    return;
  while (2 * absorbed() <= kEnoughChannels && lengths.back() < windows.back().size)
    lengths.back() *= 2;
  absorb_taps(matrix, result, lengths);
}

// An unstrided convolution moves the taps of its last axis, if that halves its padded sums.
void absorb_row_of_taps(MatrixNode& matrix, const Shape& result, int64_t multiple) {
  const Windows& windows = matrix.conv->windows;
  if (windows.empty()) return;
  const Window& last = windows.back();
  const int64_t channels = matrix.x.shape()[1].constant();
  if (std::ranges::any_of(windows, [](const Window& each) { return each.stride > 1; }) ||
      last.dilation > 1 || 2 * round_up(channels * last.size, multiple) > last.size * multiple)
    return;
  Extents lengths(windows.size());
  lengths.back() = last.size;
  absorb_taps(matrix, result, lengths);
}

class Aligner {
 public:
  explicit Aligner(const Target& target) : target_(target) {}

  Value operator()(Rewrite&, const Node& node, const Values& inputs) {
    std::optional<MatrixNode> matrix = MatrixNode::of(node, inputs);
    if (!matrix || !matrix->weights.constant()) return {};
    const bool is_depthwise = matrix->conv && matrix->conv->is_depthwise(matrix->weights.shape());
    if (matrix->conv && matrix->conv->groups != 1 &&
        !(is_depthwise && can_regroup(*matrix) && target_.favours_wide_layers()))
      return {};
    const int64_t multiple = multiple_for(matrix->x.dtype());
    const int64_t out_multiple =
        std::max({multiple, multiple_for(node.type.dtype),
                  matrix->residual ? multiple_for(matrix->residual.dtype()) : 1});
    const auto channels = [&](size_t axis) { return matrix->weights.shape()[axis].constant(); };
    const size_t in_axis = matrix->weights_in_axis();
    const size_t out_axis = matrix->weights_out_axis();
    const size_t axis = matrix->channel_axis();
    const int64_t results = channels(out_axis);
    if ((is_depthwise || channels(in_axis) % multiple == 0) && results % out_multiple == 0)
      return {};
    if (!matrix->x.shape()[axis].value()) return {};
    // Padding a pixel's bytes to one word costs less than moving its taps.
    const bool pads_to_a_word = is_eight_bit(matrix->x.dtype()) && multiple <= 4;
    if (matrix->conv && !is_depthwise && channels(in_axis) < multiple && !pads_to_a_word) {
      if (target_.favours_wide_layers()) absorb_row_of_taps(*matrix, node.type.shape, multiple);
      if (target_.favours_wide_layers() && !is_float(matrix->x.dtype()))
        absorb_padded_strides(*matrix, node.type.shape);
      absorb_strides(*matrix, node.type.shape);
    }

    const int64_t in = is_depthwise ? 1 : round_up(channels(in_axis), multiple);
    const int64_t out = round_up(results, out_multiple);
    if (is_depthwise) matrix->conv->groups = out;
    matrix->x = widened(matrix->x, axis, is_depthwise ? out : in);
    matrix->weights = widened(widened(matrix->weights, in_axis, in), out_axis, out);
    if (matrix->bias) matrix->bias = widened(matrix->bias, 0, out);
    if (matrix->scale) matrix->scale = widened(matrix->scale, 0, out);
    if (matrix->residual) matrix->residual = widened(matrix->residual, axis, out);
    const Value wide = matrix->build();
    const Value result = slice(wide, axis, 0, results);
    // The extra channels must be finite wherever the others are. An infinity is a NaN in them,
    // which a clamp would hide from the others, and any other activation may be infinite at 0.
    const std::optional<Ramp> ramp = Ramp::from(matrix->activation);
    if (!is_float(node.type.dtype) || (ramp && ramp->high == Ramp().high))
      wide_[{result.id(), axis}] = wide;
    return result;
  }

 private:
  int64_t multiple_for(DType dtype) const {
    return target_.channel_multiple(is_eight_bit(dtype) ? dtype : target_.matrix_type(dtype));
  }

  // The extra channels meet only zero weights, so those of an earlier result serve as well as
  // zeros.
  Value widened(Value x, size_t axis, int64_t size) {
    const auto found = wide_.find({x.id(), axis});
    if (found != wide_.end() && found->second.shape()[axis].is(size)) return found->second;
    return wide_[{x.id(), axis}] = x.builder().materialized(pad_to(x, axis, size));
  }

  const Target& target_;
  std::map<std::pair<ValueId, size_t>, Value> wide_;
};

}  // namespace

Graph align_channels(const Graph& graph, const Target& target) {
  return Rewrite::run(graph, Aligner(target));
}

}  // namespace keel::core
