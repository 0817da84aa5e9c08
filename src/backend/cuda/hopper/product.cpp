#include "backend/cuda/hopper/product.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cuda/routine.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cuda::hopper {
namespace {

// The axes of a piece that are its images, lines and pixels. A MatMul's rows are pixels.
using Spatial = std::array<Axes, 3>;

Spatial spatial_axes(const Node& node, size_t rank) {
  if (node.as<Conv>())
    return {Axes{0}, rank > 3 ? Axes{2} : Axes{}, rank > 2 ? Axes{rank - 1} : Axes{}};
  Axes outer(rank - 2);
  std::iota(outer.begin(), outer.end(), 0);
  return {Axes{}, outer, Axes{rank - 2}};
}

std::optional<Product::Pitches> pitches_of(const Piece& piece, const Spatial& axes) {
  const auto image = merged(piece, axes[0]);
  const auto line = merged(piece, axes[1]);
  const auto pixel = merged(piece, axes[2]);
  if (!image || !line || !pixel) return std::nullopt;
  return Product::Pitches{image->stride, line->stride, pixel->stride};
}

// The weights' axis of columns, if each column is dense.
std::optional<size_t> column_axis(const Node& node, const Piece& weights) {
  if (!node.as<Conv>()) return weights.shape.size() == 2 ? std::optional<size_t>(1) : std::nullopt;
  Axes depth = Layout::channels_last(weights.shape.size()).order;
  depth.erase(depth.begin());
  return merged(weights, depth) ? std::optional<size_t>(0) : std::nullopt;
}

int64_t cost_of(const Epilogue& epilogue) {
  int64_t cost = 2 + epilogue.bias + epilogue.scale + 2 * epilogue.residual;
  if (epilogue.activation)
    for_each_node({epilogue.activation}, [&](const Expr& x) {
      if (!x->args.empty()) cost += x->op >= Op::Sqrt && x->op < Op::Add ? 10 : 1;
    });
  return cost;
}

}  // namespace

std::optional<int64_t> Product::row_pitch(const Pitches& tensor) const {
  const Piece piece{{images, down.out, across.out}, {tensor.image, tensor.line, tensor.pixel}};
  const std::optional<Run> all = merged(piece, {0, 1, 2});
  return all ? std::optional(all->stride) : std::nullopt;
}

std::optional<Product> Product::of(const Step& step, const Problem& problem, Precision precision) {
  const Node& node = *step.node;
  const auto* conv = node.as<Conv>();
  const DType dtype = step.inputs[0].type.dtype;
  const bool has_tensor_cores =
      dtype == DType::F32 ? precision != Precision::Fp32 : is_half(dtype) || !is_plain(node);
  if (!has_tensor_cores ||
      (conv ? conv->groups != 1 || conv->windows.size() > 2 : !node.as<MatMul>()))
    return std::nullopt;

  const Piece& x = problem.in[0];
  const Piece& weights = problem.in[1];
  const size_t channel = conv ? 1 : x.shape.size() - 1;
  const Spatial axes = spatial_axes(node, x.shape.size());
  const Epilogue epilogue = epilogue_of(node);
  const auto columns = column_axis(node, weights);
  const auto in = pitches_of(x, axes);
  const auto out = pitches_of(problem.out, axes);
  const auto residual = epilogue.residual ? pitches_of(problem.in.back(), axes) : out;
  if (!columns || !in || !out || !residual || !is_aligned(x, channel, dtype) ||
      !is_aligned(weights, 1 - *columns, dtype))
    return std::nullopt;

  Product product{.dtype = dtype,
                  .images = merged(x, axes[0])->size,
                  .down = {merged(x, axes[1])->size, merged(problem.out, axes[1])->size},
                  .across = {merged(x, axes[2])->size, merged(problem.out, axes[2])->size},
                  .channels = x.shape[channel],
                  .columns = weights.shape[*columns],
                  .column_pitch = weights.strides[*columns],
                  .in = *in,
                  .out = *out,
                  .residual = *residual,
                  .out_bytes = size_of(step.output.type.dtype),
                  .residual_bytes = epilogue.residual ? size_of(step.inputs.back().type.dtype) : 0,
                  .finishing_cost = cost_of(epilogue)};
  for (size_t i = 0; conv && i < conv->windows.size(); ++i) {
    const Window& window = conv->windows[i];
    Axis& axis = i + 1 == conv->windows.size() ? product.across : product.down;
    axis = {axis.in, axis.out, window.size, window.stride, window.dilation, problem.before[i]};
  }

  // All that `finish` reads and writes must lie in aligned runs.
  product.most_lanes = std::gcd<int64_t>(product.columns, 16);
  std::vector<Piece> finished(problem.in.begin() + Epilogue::kBiasInput, problem.in.end());
  finished.push_back(problem.out);
  for (const Piece& piece : finished) {
    product.most_lanes = std::gcd(product.most_lanes, piece.offset);
    for (size_t axis = 0; axis < piece.shape.size(); ++axis) {
      if (axis == channel || piece.shape.size() == 1) {
        if (piece.strides[axis] != 1) return std::nullopt;
      } else if (piece.shape[axis] > 1) {
        product.most_lanes = std::gcd(product.most_lanes, piece.strides[axis]);
      }
    }
  }
  const int64_t largest = std::max(
      {product.rows(), element_count(x.shape) / product.channels, element_count(weights.shape)});
  if (product.most_lanes < 2 || largest > kMostRows) return std::nullopt;
  return product;
}

}  // namespace keel::core::cuda::hopper
