#include "backend/cuda/matrix/implicit_gemm.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "backend/cuda/matrix/operands.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cuda {
namespace {

// The axes of an operand that each of the Pitches steps along. A MatMul's rows count as pixels. Its
// leading axes count as lines if all its matrices share the weights, and otherwise as the batch.
struct AxisRoles {
  Axes batch, image, plane, line, pixel;
};

AxisRoles roles_of(const Node& node, size_t rank, size_t weight_rank) {
  if (node.as<Conv>()) {
    const auto from_end = [&](size_t i) { return rank >= i + 2 ? Axes{rank - i} : Axes{}; };
    return {.image = {0}, .plane = from_end(3), .line = from_end(2), .pixel = from_end(1)};
  }
  AxisRoles roles{.pixel = {rank - 2}};
  Axes& leading = weight_rank > 2 ? roles.batch : roles.line;
  leading.resize(rank - 2);
  std::iota(leading.begin(), leading.end(), 0);
  return roles;
}

std::optional<ImplicitGemm::Pitches> pitches_of(const OperandLayout& operand,
                                                const AxisRoles& roles) {
  const auto batch = merged(operand, roles.batch);
  const auto line = merged(operand, roles.line);
  if (!batch || !line) return std::nullopt;
  const auto pitch = [&](const Axes& one) { return merged(operand, one)->stride; };
  return ImplicitGemm::Pitches{batch->stride, pitch(roles.image), pitch(roles.plane), line->stride,
                               pitch(roles.pixel)};
}

// How to read an operand along K. `along` is the axis that is read, in runs of `length` elements. A
// vector load must divide a run, and stay aligned under the offset and all of `other_pitches`.
ImplicitGemm::KAccess k_access_of(const OperandLayout& operand, DType dtype,
                                  const MergedAxis& along, int64_t length,
                                  std::initializer_list<int64_t> other_pitches) {
  if (along.size > 1 && along.stride != 1) return {along.stride, 1};
  int64_t vector = std::gcd(std::gcd(16 / size_of(dtype), length), operand.offset);
  for (const int64_t pitch : other_pitches) vector = std::gcd(vector, pitch);
  return {1, vector};
}

// The most channels, up to 16, that the epilogue can take as one aligned vector of the output and
// of each of its inputs. 0 if the channels of one of those are not contiguous.
int64_t widest_vector_of(const Problem& problem, size_t channel_axis, int64_t n) {
  int64_t widest = std::gcd<int64_t>(n, 16);
  std::vector<OperandLayout> operands(problem.in.begin() + Epilogue::kBiasInput, problem.in.end());
  operands.push_back(problem.out);
  for (const OperandLayout& operand : operands) {
    widest = std::gcd(widest, operand.offset);
    for (size_t axis = 0; axis < operand.shape.size(); ++axis) {
      if (operand.shape[axis] == 1) continue;
      if (axis != channel_axis && operand.shape.size() > 1)
        widest = std::gcd(widest, operand.strides[axis]);
      else if (operand.strides[axis] != 1)
        return 0;
    }
  }
  return widest;
}

// Turns a 3-D convolution into a 2-D one where the strides allow. If it is pointwise in depth, the
// depth merges into the images. If it is pointwise in height and width, those merge into one axis.
void drop_depth(ImplicitGemm& gemm) {
  using Pitches = ImplicitGemm::Pitches;
  const auto input_and_outputs = [&](const auto& can_merge) {
    return can_merge(gemm.in) && can_merge(gemm.out) && can_merge(gemm.residual);
  };
  const std::array tensors{&gemm.in, &gemm.out, &gemm.residual};
  if (!gemm.has_depth()) return;
  if (gemm.depth.is_pointwise() && input_and_outputs([&](const Pitches& each) {
        return gemm.images == 1 || each.image == gemm.depth.in * each.plane;
      })) {
    gemm.images *= gemm.depth.in;
    for (Pitches* each : tensors) each->image = std::exchange(each->plane, 0);
    gemm.depth = {};
  } else if (gemm.height.is_pointwise() && gemm.width.is_pointwise() &&
             input_and_outputs([&](const Pitches& each) {
               return each.line == gemm.width.in * each.pixel && each.line > 0;
             })) {
    gemm.width.in = gemm.width.out = gemm.width.in * gemm.height.in;
    for (Pitches* each : tensors) each->line = std::exchange(each->plane, 0);
    gemm.height = std::exchange(gemm.depth, {});
  }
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

kernels::FilterAxis ImplicitGemm::Axis::for_kernel() const {
  return {static_cast<int>(in), static_cast<int>(stride), static_cast<int>(pad_begin),
          divisor_of(dilation), divisor_of(out),          divisor_of(taps)};
}

std::optional<int64_t> ImplicitGemm::row_pitch(const Pitches& tensor) const {
  const OperandLayout operand{{images, depth.out, height.out, width.out},
                              {tensor.image, tensor.plane, tensor.line, tensor.pixel}};
  const std::optional<MergedAxis> all = merged(operand, {0, 1, 2, 3});
  return all ? std::optional(all->stride) : std::nullopt;
}

kernels::LiveCount ImplicitGemm::live_rows(const int64_t* count) const {
  // A stack of matrices that share their weights is one GEMM, in which each matrix has its own live
  // rows. Those are not a prefix of M, so all rows are computed.
  return is_conv ? live_count(count, m() / samples) : live_count(height.out == 1 ? count : nullptr);
}

bool ImplicitGemm::input_is_matrix() const {
  return depth.is_pointwise() && height.is_pointwise() && width.is_pointwise() && row_pitch(in);
}

std::optional<ImplicitGemm> ImplicitGemm::of(const Step& step, const Problem& problem) {
  const Node& node = *step.node;
  const auto* conv = node.as<Conv>();
  if (conv ? conv->windows.size() > 3 : !node.as<MatMul>()) return std::nullopt;

  const OperandLayout& x = problem.in[0];
  const OperandLayout& weights = problem.in[1];
  const size_t weight_rank = weights.shape.size();
  const size_t channel_axis = conv ? 1 : x.shape.size() - 1;
  const size_t n_axis = conv ? 0 : weight_rank - 1;
  Axes k_axes{weight_rank - 2};
  if (conv) {
    k_axes = Layout::channels_last(weight_rank).order;
    k_axes.erase(k_axes.begin());
  }
  const AxisRoles roles = roles_of(node, x.shape.size(), weight_rank);
  const Epilogue epilogue = epilogue_of(node);
  const auto weight_k = merged(weights, k_axes);
  const auto weight_batch = merged(weights, roles.batch);
  const auto in = pitches_of(x, roles);
  const auto out = pitches_of(problem.out, roles);
  const auto residual = epilogue.residual ? pitches_of(problem.in.back(), roles) : out;
  if (!weight_k || !weight_batch || !in || !out || !residual) return std::nullopt;

  const int64_t groups = conv ? conv->groups : 1;
  const auto axis_of = [&](const Axes& axes) {
    return Axis{merged(x, axes)->size, merged(problem.out, axes)->size};
  };
  ImplicitGemm gemm{
      .dtype = step.inputs[0].type.dtype,
      .is_conv = conv != nullptr,
      .is_pooled = conv && conv->is_pooled,
      .batches = groups * weight_batch->size,
      .samples = merged(x, roles.image)->size,
      .images = merged(x, roles.image)->size,
      .depth = axis_of(roles.plane),
      .height = axis_of(roles.line),
      .width = axis_of(roles.pixel),
      .channels = x.shape[channel_axis] / groups,
      .n = weights.shape[n_axis] / groups,
      .weight_pitch = merged(weights, {n_axis})->stride,
      .weight_batch_pitch = weight_batch->stride,
      .in = *in,
      .out = *out,
      .residual = *residual,
      .out_bytes = size_of(step.output.type.dtype),
      .residual_bytes = epilogue.residual ? size_of(step.inputs.back().type.dtype) : 0,
      .epilogue_cost = cost_of(epilogue)};
  if (groups > 1) {
    gemm.in.batch = gemm.channels * x.strides[channel_axis];
    gemm.weight_batch_pitch = gemm.n * gemm.weight_pitch;
  }
  const std::array innermost_first{&gemm.width, &gemm.height, &gemm.depth};
  for (size_t i = 0; conv && i < conv->windows.size(); ++i) {
    const Window& window = conv->windows[i];
    Axis& axis = *innermost_first[conv->windows.size() - 1 - i];
    axis = {axis.in,       axis.out * (gemm.is_pooled ? 2 : 1),   window.size,
            window.stride, window.size > 1 ? window.dilation : 1, problem.before[i]};
  }
  gemm.in_access = k_access_of(x, gemm.dtype, *merged(x, {channel_axis}), gemm.channels,
                               {gemm.in.batch, in->image, in->plane, in->line, in->pixel});
  gemm.weight_access = k_access_of(weights, gemm.dtype, *weight_k, gemm.k(),
                                   {gemm.weight_batch_pitch, gemm.weight_pitch});
  drop_depth(gemm);
  gemm.widest_vector =
      widest_vector_of(problem, channel_axis, gemm.is_depthwise() ? groups : gemm.n);
  const int64_t largest = std::max(
      {gemm.m(), element_count(x.shape) / gemm.channels, element_count(weights.shape), gemm.k()});
  const auto is_too_long = [](const Axis& axis) { return axis.in + axis.overhang() > kIndexLimit; };
  if (gemm.widest_vector == 0 || largest > kIndexLimit ||
      std::ranges::any_of(std::array{gemm.depth, gemm.height, gemm.width}, is_too_long))
    return std::nullopt;
  return gemm;
}

}  // namespace keel::core::cuda
