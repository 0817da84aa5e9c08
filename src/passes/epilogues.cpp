#include <algorithm>
#include <cmath>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/view.h"
#include "passes/float_weights.h"
#include "passes/parallel_convolutions.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/views.h"

namespace keel::core {
namespace {

// scale * x + shift. A null scale stands for an expression without x.
struct Line {
  Expr scale;
  Expr shift;
  // The steps by which the model gets there, each of which rounds.
  int scalings = 0;
  std::vector<Expr> addends;
};

std::optional<Line> as_line(const Expr& formula, const Expr& x) {
  if (formula == x) return Line{number(1, x->type), number(0, x->type)};
  if (formula->op == Op::Constant || formula->op == Op::Operand) return Line{{}, formula};
  const Op op = formula->op;
  if (op != Op::Add && op != Op::Sub && op != Op::Mul && op != Op::Div) return std::nullopt;
  const std::optional<Line> a = as_line(formula[0], x);
  const std::optional<Line> b = as_line(formula[1], x);
  if (!a || !b || (b->scale && (a->scale || op == Op::Div))) return std::nullopt;
  if (!a->scale && !b->scale) return Line{{}, formula};
  Line line = a->scale ? *a : *b;
  const Expr& other = a->scale ? b->shift : a->shift;
  if (op == Op::Add || op == Op::Sub) {
    if (op == Op::Sub && b->scale) line.scale = -line.scale;
    line.shift = apply(op, a->shift, b->shift);
    line.addends.push_back(other);
  } else {
    line.scale = apply(op, line.scale, other);
    if (!line.shift.is(0)) line.shift = apply(op, line.shift, other);
    ++line.scalings;
  }
  return line;
}

bool are_powers_of_two(const Tensor& factors) {
  for (int64_t i = 0; i < factors.count(); ++i)
    if (int exponent = 0; std::fabs(std::frexp(factors.real(i), &exponent)) != 0.5) return false;
  return true;
}

bool is_large(Value addend) {
  return addend && addend.constant() && is_large_addend(*addend.constant());
}

bool is_per_channel(Value constant, size_t axis, size_t rank) {
  const Shape shape = constant.shape();
  for (size_t i = 0; i < shape.size(); ++i)
    if (!shape[i].is(1) && i + rank - shape.size() != axis) return false;
  return true;
}

// Whether the scaled weights would neither overflow nor, in float16, lose most of their bits.
bool can_scale(const Tensor& weights, const Tensor& scale, bool in_half) {
  const double factor = largest_magnitude(scale);
  if (!in_half) return std::isfinite(factor);
  const double largest = factor * largest_magnitude(weights);
  return largest >= kSmallestHalfWeights && largest < 0x1p15;
}

// Batch norm, a bias or a layer scale: a line whose scale and shift are constant in each channel.
struct ChannelLine {
  Line line;
  Value scale;
  Value shift;
  bool rounds_on_purpose = false;  // Before its last step.
};

std::optional<ChannelLine> as_channel_line(const Map& map, const Values& inputs, size_t slot,
                                           size_t axis) {
  const DType dtype = map.result.dtype;
  const Dim& channels = map.result.shape[axis];
  const std::optional<Line> line = as_line(map.formula, operand(static_cast<int>(slot), dtype));
  if (!line || !line->scale || !channels.value()) return std::nullopt;
  for (size_t i = 0; i < inputs.size(); ++i)
    if (i != slot && !(inputs[i].constant() && is_per_channel(inputs[i], axis, map.result.rank())))
      return std::nullopt;

  Builder& builder = inputs[slot].builder();
  Values vectors;
  for (size_t i = 0; i < inputs.size(); ++i)
    vectors.push_back(i == slot ? scalar(builder, 0, dtype)
                                : reshape(inputs[i], {product(inputs[i].shape())}));
  const auto vector = [&](const Expr& formula) {
    return builder.materialized(builder.add(Map({dtype, {channels}}, formula), vectors));
  };
  const bool ends_by_adding = map.formula->op == Op::Add || map.formula->op == Op::Sub;
  const auto rounds = [&](const Expr& addend) { return is_large(vector(addend)); };
  return ChannelLine{
      *line, vector(line->scale), vector(line->shift),
      std::any_of(line->addends.begin(), line->addends.end() - (ends_by_adding ? 1 : 0), rounds)};
}

// Adds the identity to the weights in place of a residual that is the convolution's own input.
bool absorb_identity(MatrixNode& matrix) {
  if (!matrix.conv || matrix.residual != matrix.x || !can_regroup(matrix)) return false;
  Builder& builder = matrix.x.builder();
  const Value ones =
      builder.materialized(broadcast_to(scalar(builder, 1, matrix.x.dtype()), {matrix.x.size(1)}));
  const auto sum = sum_of_convolutions(matrix, scaling_convolution(matrix, ones, {}));
  if (sum) matrix = *sum;
  return sum.has_value();
}

// Where the weights cannot take a scale, `may_scale_sums` lets the epilogue apply it.
bool fold_line(MatrixNode& layer, const Map& map, const Values& inputs, size_t slot, bool in_half,
               bool may_scale_sums) {
  if (layer.residual && layer.residual != layer.x) return false;
  const auto found = as_channel_line(map, inputs, slot, layer.channel_axis());
  MatrixNode matrix = layer;
  if (!found || (matrix.residual && !absorb_identity(matrix))) return false;
  const auto& [line, scale, shift, rounds_on_purpose] = *found;
  const Tensor* weights = matrix.weights.constant();
  const bool rounds_alike = line.addends.size() + (matrix.bias ? 1 : 0) <= 1 &&
                            line.scalings <= 1 && are_powers_of_two(*scale.constant());
  // The sums may be exact, or the model may round on purpose.
  if (!rounds_alike && (!weights || (matrix.is_strict && has_few_bits(*weights)) ||
                        is_large(matrix.bias) || rounds_on_purpose))
    return false;
  if (!line.scale.is(1)) {
    if (!weights) return false;
    if (!matrix.scale && can_scale(*weights, *scale.constant(), in_half))
      matrix.weights =
          matrix.weights * along_axis(scale, matrix.weights_out_axis(), matrix.weights.rank());
    else if (may_scale_sums && largest_magnitude(*scale.constant()) <= 1)
      matrix.scale = matrix.scale ? matrix.scale * scale : scale;
    else
      return false;
  }
  if (matrix.bias)
    matrix.bias = matrix.bias * scale + shift;
  else if (!line.shift.is(0))
    matrix.bias = shift;
  matrix.is_strict |= is_large(matrix.bias);
  layer = matrix;
  return true;
}

bool fold_residual(MatrixNode& matrix, const Map& map, const Values& inputs, size_t slot) {
  if (matrix.residual || inputs.size() != 2 || inputs[1 - slot].type() != map.result) return false;
  if (is_large(matrix.bias)) return false;  // A library may add the residual before the bias.
  const Expr a = operand(0, map.result.dtype);
  const Expr b = operand(1, map.result.dtype);
  if (map.formula != a + b && map.formula != b + a) return false;
  matrix.residual = inputs[1 - slot];
  return true;
}

// `branch` as a layer, if it is one, or is a batch norm of the input of `like`.
std::optional<MatrixNode> as_branch(Value branch, const MatrixNode& like) {
  const Values inputs = inputs_of(branch);
  const auto* map = branch.as<Map>();
  if (!map) return MatrixNode::of(branch.node(), inputs);
  if (inputs.empty() || inputs[0] != like.x || like.x.type() != branch.type()) return std::nullopt;
  const std::optional<ChannelLine> line = as_channel_line(*map, inputs, 0, 1);
  if (!line || line->rounds_on_purpose || is_large(line->shift)) return std::nullopt;
  return scaling_convolution(like, line->scale, line->shift);
}

// A residual that is a parallel branch of the convolution joins its weights.
void absorb_parallel_branches(Rewrite& rewrite, MatrixNode& matrix) {
  while (matrix.conv && matrix.residual && rewrite.is_sole(matrix.residual) &&
         can_reweigh(rewrite, matrix)) {
    const std::optional<MatrixNode> branch = as_branch(matrix.residual, matrix);
    std::optional<MatrixNode> sum = branch ? sum_of_convolutions(matrix, *branch) : std::nullopt;
    if (!sum) return;
    rewrite.builder().absorb_origins(matrix.residual);
    sum->residual = branch->residual;
    matrix = *sum;
  }
}

// Whether it is a short formula of float32, which any kernel can apply.
bool is_activation_formula(const Expr& formula) {
  constexpr int64_t kLargest = 64;
  bool plain = formula->size <= kLargest;
  for_each_node({formula}, [&](const Expr& x) {
    plain = plain && (x->type == DType::F32 || x->type == DType::Bool) &&
            x->op != Op::NonNegative && x->op != Op::Check;
  });
  return plain;
}

// Whether it makes nothing much larger, as GELU does not, and unlike exp, a square or a logarithm.
bool stays_in_half_range(const Expr& formula) {
  constexpr double kLargestHalf = 65504;
  const auto fits = [&](double x) {
    const Scalar input = Scalar::of_real(x);
    return std::fabs(evaluate(formula, {}, {}, {&input, 1}).real()) <= kLargestHalf;
  };
  for (int exponent = -24; exponent <= 14; ++exponent)
    if (!fits(std::ldexp(1, exponent)) || !fits(std::ldexp(-1, exponent))) return false;
  return fits(0);
}

bool fold_activation(MatrixNode& matrix, const Map& map, const Values& inputs, bool any,
                     bool narrows) {
  if (inputs.size() != 1) return false;
  if (!Ramp::from(map.formula) && !(any && is_activation_formula(map.formula) &&
                                    (!narrows || stays_in_half_range(map.formula))))
    return false;
  matrix.activation = map.formula;
  return true;
}

// Rewrites Map(View(x), others) as View(Map(x, others)), where the View is input `slot`. Returns
// the inner Map's inputs, or nothing if the two cannot change places.
Values inputs_before_view(const Map& map, Values inputs, size_t slot) {
  const View view = *inputs[slot].as<View>();
  const Value source = inputs[slot] = inputs[slot].input(0);
  if (!map.reads_only_operands() || !view.conditions.empty() ||
      product(view.shape) != product(source.shape()))
    return {};
  if (inputs.size() == 1) return inputs;
  const std::optional<Index> at = inverse_of(view, source.shape());
  if (!at) return {};
  for (size_t i = 0; i < inputs.size(); ++i)
    if (i != slot)
      inputs[i] =
          broadcastable_view(inputs[i], source.shape(), broadcast_index(*at, inputs[i].shape()));
  return inputs;
}

}  // namespace

std::vector<bool> find_activations(const Graph& graph) {
  std::vector<bool> found;
  found.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes)
    found.push_back(node.role() == Role::Matrix ||
                    std::ranges::any_of(node.inputs, [&](ValueId input) { return found[input]; }));
  return found;
}

Graph fold_epilogues(const Graph& graph, const Target& target, std::span<const Exactness> outputs) {
  const std::vector<Exactness> exactness = find_exactness(graph, outputs);
  const std::vector<bool> is_coordinate = find_coordinates(graph, {});
  const std::vector<bool> stays_wide = find_coordinates(graph, graph.outputs);
  const std::vector<bool> is_activation = find_activations(graph);
  return Rewrite::run(
      graph, [&](Rewrite& rewrite, const Node& node, const Values& inputs) -> Value {
        if (needs_strict_sums(graph, node, exactness[rewrite.current()])) {
          MatrixNode layer = *MatrixNode::of(node, inputs);
          layer.is_strict = true;
          return layer.build();
        }
        // A Map between two Views may have gone.
        if (node.as<View>() && rewrite.is_sole(inputs[0]))
          return merge_views(*node.as<View>(), inputs[0]);
        const auto* map = node.as<Map>();
        if (!map || !is_float(node.type.dtype)) return {};
        // An epilogue works in the matrix type, which may be too narrow for a grid, an image or a
        // mask.
        const DType dtype = target.matrix_type(node.type.dtype);
        const bool narrows = size_of(dtype) < size_of(node.type.dtype);
        if (narrows && is_coordinate[rewrite.current()]) return {};
        const bool can_add = !narrows || std::ranges::all_of(node.inputs, [&](ValueId input) {
          return is_activation[input];
        });
        const bool in_half = dtype == DType::F16 || node.type.dtype == DType::F16;
        const bool takes_any =
            target.has_free_epilogues() && !(narrows && stays_wide[rewrite.current()]);
        // Only a layer without a scale can be quantised.
        const bool may_scale_sums = takes_any && narrows && !quantises(target.precision());

        const auto fold = [&](const Values& operands, size_t slot) -> Value {
          const Value layer = operands[slot];
          const Map step(layer.type(), map->formula);
          MatrixNode matrix = *MatrixNode::of(layer.node(), inputs_of(layer));
          if (matrix.activation ||
              !(fold_line(matrix, step, operands, slot, in_half, may_scale_sums) ||
                (can_add && fold_residual(matrix, step, operands, slot)) ||
                fold_activation(matrix, step, operands, takes_any, narrows)))
            return {};
          absorb_parallel_branches(rewrite, matrix);
          rewrite.builder().absorb_origins(layer);
          return matrix.build();
        };
        const auto is_layer = [&](Value x) {
          return rewrite.sole<Conv>(x) || rewrite.sole<MatMul>(x);
        };

        for (size_t slot = inputs.size(); slot-- > 0;) {
          const Value input = inputs[slot];
          if (input.type() != node.type) continue;
          if (is_layer(input)) {
            if (const Value folded = fold(inputs, slot)) return folded;
          } else if (rewrite.sole<View>(input) && is_layer(input.input(0))) {
            const Values moved = inputs_before_view(*map, inputs, slot);
            if (const Value folded = moved.empty() ? Value() : fold(moved, slot))
              return rewrite.builder().add(input.node().op, {folded});
          }
        }
        return {};
      });
}

}  // namespace keel::core
