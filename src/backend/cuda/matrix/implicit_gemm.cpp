#include "backend/cuda/matrix/implicit_gemm.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "backend/cuda/matrix/operands.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cuda {
namespace {

// The axes of an operand that are its images, lines and pixels. A MatMul's rows are pixels.
using Spatial = std::array<Axes, 3>;

Spatial spatial_axes(const Node& node, size_t rank) {
  if (node.as<Conv>())
    return {Axes{0}, rank > 3 ? Axes{2} : Axes{}, rank > 2 ? Axes{rank - 1} : Axes{}};
  Axes outer(rank - 2);
  std::iota(outer.begin(), outer.end(), 0);
  return {Axes{}, outer, Axes{rank - 2}};
}

std::optional<ImplicitGemm::Pitches> pitches_of(const OperandLayout& operand, const Spatial& axes) {
  const auto image = merged(operand, axes[0]);
  const auto line = merged(operand, axes[1]);
  const auto pixel = merged(operand, axes[2]);
  if (!image || !line || !pixel) return std::nullopt;
  return ImplicitGemm::Pitches{image->stride, line->stride, pixel->stride};
}

// The weights' axis of output channels, if the K weights of each channel are dense.
std::optional<size_t> n_axis_of(const Node& node, const OperandLayout& weights) {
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

std::optional<int64_t> ImplicitGemm::row_pitch(const Pitches& tensor) const {
  const OperandLayout operand{{images, down.out, across.out},
                              {tensor.image, tensor.line, tensor.pixel}};
  const std::optional<MergedAxis> all = merged(operand, {0, 1, 2});
  return all ? std::optional(all->stride) : std::nullopt;
}

std::optional<ImplicitGemm> ImplicitGemm::of(const Step& step, const Problem& problem) {
  const Node& node = *step.node;
  const auto* conv = node.as<Conv>();
  const DType dtype = step.inputs[0].type.dtype;
  if (conv ? conv->groups != 1 || conv->windows.size() > 2 : !node.as<MatMul>())
    return std::nullopt;

  const OperandLayout& x = problem.in[0];
  const OperandLayout& weights = problem.in[1];
  const size_t channel = conv ? 1 : x.shape.size() - 1;
  const Spatial axes = spatial_axes(node, x.shape.size());
  const Epilogue epilogue = epilogue_of(node);
  const auto n_axis = n_axis_of(node, weights);
  const auto in = pitches_of(x, axes);
  const auto out = pitches_of(problem.out, axes);
  const auto residual = epilogue.residual ? pitches_of(problem.in.back(), axes) : out;
  if (!n_axis || !in || !out || !residual || !has_aligned_rows(x, channel, dtype) ||
      !has_aligned_rows(weights, 1 - *n_axis, dtype))
    return std::nullopt;

  ImplicitGemm gemm{
      .dtype = dtype,
      .images = merged(x, axes[0])->size,
      .down = {merged(x, axes[1])->size, merged(problem.out, axes[1])->size},
      .across = {merged(x, axes[2])->size, merged(problem.out, axes[2])->size},
      .channels = x.shape[channel],
      .n = weights.shape[*n_axis],
      .weight_pitch = weights.strides[*n_axis],
      .in = *in,
      .out = *out,
      .residual = *residual,
      .out_bytes = size_of(step.output.type.dtype),
      .residual_bytes = epilogue.residual ? size_of(step.inputs.back().type.dtype) : 0,
      .epilogue_cost = cost_of(epilogue)};
  for (size_t i = 0; conv && i < conv->windows.size(); ++i) {
    const Window& window = conv->windows[i];
    Axis& axis = i + 1 == conv->windows.size() ? gemm.across : gemm.down;
    axis = {axis.in, axis.out, window.size, window.stride, window.dilation, problem.before[i]};
  }

  // Everything that the epilogue loads and stores must lie in aligned vectors.
  gemm.widest_vector = std::gcd<int64_t>(gemm.n, 16);
  std::vector<OperandLayout> epilogue_operands(problem.in.begin() + Epilogue::kBiasInput,
                                               problem.in.end());
  epilogue_operands.push_back(problem.out);
  for (const OperandLayout& operand : epilogue_operands) {
    gemm.widest_vector = std::gcd(gemm.widest_vector, operand.offset);
    for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if (axis == channel || operand.shape.size() == 1) {
        if (operand.strides[axis] != 1) return std::nullopt;
      } else if (operand.shape[axis] > 1) {
        gemm.widest_vector = std::gcd(gemm.widest_vector, operand.strides[axis]);
      }
    }
  }
  const int64_t largest =
      std::max({gemm.m(), element_count(x.shape) / gemm.channels, element_count(weights.shape)});
  if (gemm.widest_vector < 2 || largest > kMostRows) return std::nullopt;
  return gemm;
}

}  // namespace keel::core::cuda
