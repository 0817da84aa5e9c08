#include "backend/cpu/matrix/product.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/parts.h"
#include "base/checked.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cpu {
namespace {

using Axis = Product::Axis;

// Panels of about equal width, in whole vectors. They fill a group exactly, if any can.
int64_t panel_width_for(int64_t columns, int64_t groups, bool is_depthwise, bool is_integer,
                        const MatrixKernels& kernels) {
  const int64_t lanes = kernels.vector_lanes;
  const auto width_up_to = [&](int64_t most) { return round_up(even_part(columns, most), lanes); };
  // A panel of one vector loads more than it multiplies.
  const auto leaves_one_vector = [&](int64_t width) {
    return round_up(columns, lanes) % width == lanes;
  };
  int64_t width = width_up_to(is_depthwise ? columns : kernels.panel_columns);
  if (const int64_t wider = width_up_to(kernels.widest_panel_columns);
      !is_integer && leaves_one_vector(width) && !leaves_one_vector(wider))
    width = wider;
  if (groups > 1 && columns % lanes == 0)
    while (columns % width != 0) width -= lanes;
  return width;
}

bool is_contiguous(const OperandLayout& piece, size_t axis) {
  return piece.shape[axis] == 1 || piece.strides[axis] == 1;
}

// Along a tensor axis that is neither the channels nor slid over.
Axis plain_axis(const Product& product, size_t axis) {
  const Problem& problem = product.problem;
  return {.size = problem.out.shape[axis],
          .input_size = problem.in[0].shape[axis],
          .a_stride = problem.in[0].strides[axis],
          .out_stride = problem.out.strides[axis],
          .residual_stride = product.epilogue.residual ? problem.in.back().strides[axis] : 0};
}

void describe(const Windows& windows, Product& product) {
  product.axes.push_back(plain_axis(product, 0));
  for (size_t i = 0; i < windows.size(); ++i) {
    Axis& axis = product.axes.emplace_back(plain_axis(product, i + 2));
    axis.taps = windows[i].size;
    axis.step = windows[i].stride;
    axis.dilation = windows[i].dilation;
    axis.before = product.problem.before[i];
    if (!product.pool) axis.b_tap_stride = product.problem.in[1].strides[i + 2];
    product.taps = checked_mul(product.taps, axis.taps);
  }
}

void describe(const Pool& pool, Product& product) {
  product.pool = &pool;
  product.is_depthwise = true;
  product.columns = product.problem.out.shape[1];
  describe(pool.windows, product);
  // Weights of 1 / taps would round each term.
  if (pool.kind >= Pool::Kind::Mean)
    product.epilogue.activation = operand(0, DType::F32) / static_cast<double>(product.taps);
}

void describe(const Conv& conv, Product& product) {
  const OperandLayout& w = product.problem.in[1];
  product.is_depthwise = conv.is_depthwise(to_shape(w.shape));
  product.groups = product.is_depthwise ? 1 : conv.groups;
  product.channels = w.shape[1];
  product.columns = w.shape[0] / product.groups;
  product.b_channel_stride = w.strides[1];
  product.b_column_stride = w.strides[0];
  describe(conv.windows, product);
}

void describe_matmul(Product& product) {
  const OperandLayout& a = product.problem.in[0];
  const OperandLayout& b = product.problem.in[1];
  product.channels = a.shape.back();
  product.columns = b.shape.back();
  product.a_channel_stride = a.strides.back();
  product.b_channel_stride = b.strides[b.shape.size() - 2];
  product.b_column_stride = b.strides.back();
  for (size_t i = 0; i + 1 < a.shape.size(); ++i) {
    Axis& axis = product.axes.emplace_back(plain_axis(product, i));
    if (i + 2 < b.shape.size() && axis.size > 1) axis.b_stride = b.strides[i];
  }
}

// Long axes make rows cheap to locate.
std::vector<Axis> merged(const std::vector<Axis>& axes) {
  const auto is_plain = [](const Axis& axis) {
    return axis.taps == 1 && axis.step == 1 && axis.b_stride == 0 && !axis.is_padded();
  };
  std::vector<Axis> result;
  for (Axis inner : axes) {
    if (!result.empty() && is_plain(result.back())) {
      const Axis& outer = result.back();
      const bool continues = is_plain(inner) && outer.a_stride == inner.size * inner.a_stride &&
                             outer.out_stride == inner.size * inner.out_stride &&
                             outer.residual_stride == inner.size * inner.residual_stride;
      if (continues) inner.input_size = inner.size *= outer.size;
      if (continues || outer.size == 1) result.pop_back();
    }
    result.push_back(inner);
  }
  return result;
}

// Counts the channels of `a` in fours, if they lie so.
bool group_bytes(Product& product) {
  const auto divide = [](int64_t& count) { return std::exchange(count, count / 4) % 4 == 0; };
  return product.is_packed && product.a_channel_stride == 1 && divide(product.channels) &&
         product.problem.in[0].offset % 4 == 0 &&
         std::ranges::all_of(product.axes, [&](Axis& axis) {
           return axis.b_stride == 0 && (divide(axis.a_stride) || axis.input_size == 1);
         });
}

// Whether a sample of packed weights has both subnormal numbers and ordinary ones. Too few to be
// found would cost little time.
bool has_dead_channels(const Product& product, const float* weights) {
  constexpr int64_t kSamples = 128;
  constexpr int64_t kPrime = 2654435761;
  const int64_t count = product.groups * product.columns * product.taps * product.channels;
  bool has_subnormal = false;
  bool has_ordinary = false;
  for (int64_t i = 0; i < kSamples && count > 0; ++i) {
    const float weight = weights[i * kPrime % count];
    has_subnormal |= std::fpclassify(weight) == FP_SUBNORMAL;
    has_ordinary |= std::fabs(weight) > 1e-6F;
  }
  return has_subnormal && has_ordinary;
}

}  // namespace

RampSteps steps_of(const Ramp& ramp) {
  return {ramp.slope != 1,
          ramp != Ramp{.slope = ramp.slope},
          ramp.high != Ramp().high,
          ramp.slope,
          ramp.low,
          ramp.high};
}

ProductOperands::ProductOperands(const Product& product, const Launch& launch) {
  const auto input = [&](size_t which) {
    return launch.inputs[which] +
           product.problem.in[which].offset * size_of(product.input_types[which]);
  };
  const Epilogue& epilogue = product.epilogue;
  a = reinterpret_cast<const float*>(input(0));
  if (!product.pool) b = reinterpret_cast<const float*>(input(1));
  if (epilogue.scale) scale = input(epilogue.scale_input());
  if (epilogue.bias) bias = input(Epilogue::kBiasInput);
  if (epilogue.residual) residual = input(epilogue.residual_input());
  out = launch.output + product.problem.out.offset * size_of(product.problem.dtype);
  if (product.is_packed && !product.is_integer && !epilogue.is_strict &&
      has_dead_channels(product, b))
    subnormals = Subnormals::Flushed;
}

std::string name_of(const Product& product) {
  return format("{}{}", product.is_matmul ? "matmul" : "conv", product.is_integer ? " int8" : "");
}

int64_t Product::tap_offset(int64_t tap) const {
  int64_t offset = 0;
  for (auto axis = axes.rbegin(); tap > 0; tap /= axis->taps, ++axis)
    offset += tap % axis->taps * axis->b_tap_stride;
  return offset;
}

bool is_sliding_pool(const Node& node) {
  constexpr int64_t kFewestChannels = 8;
  constexpr int64_t kLongestWindow = 64;
  const auto* pool = node.as<Pool>();
  if (!pool || node.type.dtype != DType::F32 ||
      node.type.shape[1].value().value_or(0) < kFewestChannels)
    return false;
  return std::ranges::all_of(pool->windows, [&](const Window& window) {
    const bool is_padded = !window.before.is(0) || !window.after.is(0);
    const bool counts_cells = window.ceil || (is_padded && pool->kind == Pool::Kind::Mean);
    return window.size <= kLongestWindow && (pool->kind < Pool::Kind::Mean || !counts_cells);
  });
}

std::optional<Product> Product::of(const Step& step, const Bindings& bindings,
                                   const Kernels& kernels) {
  const auto* conv = step.node->as<Conv>();
  const auto* matmul = step.node->as<MatMul>();
  const bool is_pool = is_sliding_pool(*step.node) && step.input_values == step.node->inputs;
  if (!conv && !matmul && !is_pool) return std::nullopt;
  const Epilogue epilogue = conv ? conv->epilogue : matmul ? matmul->epilogue : Epilogue();
  const DType type = step.inputs[0].type.dtype;
  const bool is_integer = (type == DType::I8 || type == DType::U8) && !epilogue.is_plain();
  if (type != DType::F32 && !is_integer) return std::nullopt;
  std::optional<Problem> problem = localise(step, bindings);
  if (!problem) return std::nullopt;

  Product product{.problem = *std::move(problem),
                  .is_matmul = matmul != nullptr,
                  .epilogue = epilogue,
                  .finishes_in_registers = epilogue.is_plain(),
                  .is_integer = is_integer};
  for (const Access& input : step.inputs) product.input_types.push_back(input.type.dtype);
  if (product.finishes_in_registers)
    product.ramp = steps_of(Ramp::from(epilogue.activation).value_or(Ramp()));
  const std::vector<OperandLayout>& in = product.problem.in;
  const size_t channel_axis = matmul ? in[0].shape.size() - 1 : 1;
  if (!is_contiguous(product.problem.out, channel_axis) || (!matmul && !is_contiguous(in[0], 1)) ||
      (epilogue.bias && !is_contiguous(in[Epilogue::kBiasInput], 0)) ||
      (epilogue.scale && !is_contiguous(in[epilogue.scale_input()], 0)) ||
      (epilogue.residual && !is_contiguous(in.back(), channel_axis)))
    return std::nullopt;

  if (conv)
    describe(*conv, product);
  else if (matmul)
    describe_matmul(product);
  else
    describe(*step.node->as<Pool>(), product);
  product.axes = merged(product.axes);
  if (is_integer && product.groups != 1) return std::nullopt;
  if (product.is_depthwise && product.taps / product.axes.back().taps > kMostSlidingLines)
    return std::nullopt;
  for (const Axis& axis : product.axes) {
    product.rows *= axis.size;
    if (axis.b_stride != 0) product.matrices *= std::exchange(product.rows, 1);
  }
  product.panel_width = panel_width_for(product.columns, product.groups, product.is_depthwise,
                                        is_integer, kernels.matrix);
  const std::optional<Panels>& panels = step.inputs[is_pool ? 0 : 1].panels;
  product.is_packed = panels.has_value();
  ensure(!panels || panels->width == product.panel_width, "weights are packed for this backend");
  if (is_integer && !group_bytes(product)) return std::nullopt;
  return product;
}

Layout packed_layout(const Node& node, const TensorType& weights, const MatrixKernels& kernels) {
  const size_t rank = weights.rank();
  Layout layout = plain_layout(node, rank);
  const std::optional<Extents> shape = fixed(weights.shape);
  const bool has_kernel = compute_type(weights.dtype) == DType::F32 || !is_plain(node);
  if (!has_kernel || !shape || element_count(*shape) == 0) return layout;
  const auto* conv = node.as<Conv>();
  const bool is_depthwise = conv && conv->is_depthwise(weights.shape);
  const int64_t groups = conv && !is_depthwise ? conv->groups : 1;
  const size_t axis = conv ? 0 : rank - 1;
  const int64_t columns = (*shape)[axis] / groups;
  const int64_t width =
      panel_width_for(columns, groups, is_depthwise, weights.dtype == DType::I8, kernels);
  if (groups > 1 && columns % width != 0) return layout;
  if (!conv) std::swap(layout.order[rank - 2], layout.order[rank - 1]);
  layout.panels = Panels{axis, width};
  return layout;
}

}  // namespace keel::core::cpu
