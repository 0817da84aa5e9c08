// RNN, GRU and LSTM: one product for all steps' inputs, and then a loop over the steps.
#include <algorithm>

#include "import/onnx/operators/control.h"
#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

struct Activation {
  std::string name;
  std::vector<double> parameters;

  Value operator()(Value x) const { return fused_activation(x, name, parameters); }
};

// Those that take an alpha or a beta use up the lists in turn, and then have their defaults.
std::vector<Activation> activations_of(const Call& call, const std::vector<std::string>& usual,
                                       size_t directions) {
  const std::map<std::string, std::vector<double>> defaults{
      {"Affine", {1, 0}},     {"LeakyRelu", {0.01}},       {"ThresholdedRelu", {1}},
      {"ScaledTanh", {1, 1}}, {"HardSigmoid", {0.2, 0.5}}, {"Elu", {1}}};
  const size_t count = usual.size() * directions;
  const auto& names = call.has("activations") ? call.attribute("activations").texts : usual;
  if (call.has("activations") && names.size() < count)
    expect_count("activations", names.size(), count);
  std::vector<Activation> activations(count);
  for (size_t i = 0; i < count; ++i) {
    activations[i].name = names[i % names.size()];
    if (const auto found = defaults.find(activations[i].name); found != defaults.end())
      activations[i].parameters = found->second;
  }
  for (const size_t which : {0, 1}) {
    const std::vector<double> given = call.reals(which ? "activation_beta" : "activation_alpha");
    auto next = given.begin();
    for (Activation& activation : activations)
      if (which < activation.parameters.size() && next != given.end())
        activation.parameters[which] = *next++;
  }
  return activations;
}

// One direction of a layer. Gates lie side by side along the last axis.
struct Cell {
  const Call& call;
  Dim size;
  bool backwards = false;
  Value inputs;     // [steps, batch, gates * size], weighted and with their bias.
  Value weights;    // Of the hidden state, [size, gates * size].
  Value bias;       // Likewise.
  Value peepholes;  // May be null.
  std::span<const Activation> activations;

  Value gates(Value x, int64_t first, int64_t count = 1) const {
    return slice(x, x.rank() - 1, size * first, size * count);
  }
  Value recur(Value hidden, int64_t first, int64_t count) const {
    return matmul(hidden, gates(weights, first, count)) + gates(bias, first, count);
  }
  Value activate(size_t which, Value x) const {
    const auto clipped = [&](In v) { return clamp(v, -call.real("clip"), call.real("clip")); };
    return activations[which](call.has("clip") ? map(clipped, x) : x);
  }
};

Values rnn_step(const Cell& cell, Value x, std::span<const Value> state) {
  return {cell.activate(0, x + cell.recur(state[0], 0, 1))};
}

Values gru_step(const Cell& cell, Value x, std::span<const Value> state) {
  const Value hidden = state[0];
  const Value open = cell.activate(0, cell.gates(x, 0, 2) + cell.recur(hidden, 0, 2));
  const Value reset = cell.gates(open, 1);
  const Value recalled = cell.call.integer("linear_before_reset", 0) != 0
                             ? reset * cell.recur(hidden, 2, 1)
                             : cell.recur(reset * hidden, 2, 1);
  return {map([](In keep, In fresh, In old) { return (1 - keep) * fresh + keep * old; },
              cell.gates(open, 0), cell.activate(1, cell.gates(x, 2) + recalled), hidden)};
}

Values lstm_step(const Cell& cell, Value x, std::span<const Value> state) {
  const Value sums = x + cell.recur(state[0], 0, 4);
  const auto gate = [&](int64_t which, Value memory) {
    const Value sum = cell.gates(sums, which);
    return cell.activate(0,
                         cell.peepholes ? sum + cell.gates(cell.peepholes, which) * memory : sum);
  };
  const Value input = gate(0, state[1]);
  const Value forget =
      cell.call.flag("input_forget") ? map([](In i) { return 1 - i; }, input) : gate(2, state[1]);
  const Value memory = forget * state[1] + input * cell.activate(1, cell.gates(sums, 3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Layer {
  int64_t gates;
  size_t states;
  std::vector<std::string> activations;
  Values (*step)(const Cell&, Value x, std::span<const Value> state);
};

Values recurrent(const Call& call, const Layer& layer) {
  Builder& builder = call.builder();
  const bool batch_first = call.flag("layout");
  const auto relaid = [&](Value x) { return batch_first ? swap_axes(x, 0, 1) : x; };
  expect_rank(call[0], 3, 3);
  const Value x = relaid(widened(call[0]));
  const Dim steps = x.size(0);
  const size_t direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == 2 ? 2 : 1;
  const Dim size = call.has("hidden_size") ? Dim(call.integer("hidden_size")) : call[2].size(-1);
  const Dim width = size * layer.gates;
  const auto operand = [&](size_t input, const Shape& shape) {
    if (input > 2 && !call.optional(input)) return filled(builder, {x.dtype(), shape}, 0);
    expect_shape(call[input], shape);
    return widened(call[input]);
  };

  const Value input_weights = operand(1, {directions, width, x.size(2)});
  const Value weights = operand(2, {directions, width, size});
  const Value biases = operand(3, {directions, width * 2});
  const Shape state_shape =
      batch_first ? Shape{x.size(1), directions, size} : Shape{directions, x.size(1), size};
  const std::vector<Activation> activations = activations_of(call, layer.activations, directions);
  std::vector<Cell> cells;
  Values initial;
  for (int64_t i = 0; i < directions; ++i) {
    const Value bias = pick(biases, 0, i);
    cells.push_back(
        {call, size, direction == 1 || i == 1,
         matmul(x, swap_axes(pick(input_weights, 0, i), 0, 1)) + slice(bias, 0, 0, width),
         swap_axes(pick(weights, 0, i), 0, 1), slice(bias, 0, width, width),
         call.optional(7) ? pick(operand(7, {directions, size * 3}), 0, i) : Value(),
         std::span(activations).subspan(i * layer.activations.size())});
    for (size_t state = 0; state < layer.states; ++state)
      initial.push_back(pick(relaid(operand(5 + state, state_shape)), 0, i));
  }
  Value lengths = call.optional(4);
  if (lengths) {
    expect_shape(lengths, {x.size(1)});
    lengths = insert_axis(checked_indices(lengths, steps + 1, false), 1);
  }

  // Past its length a sequence keeps its state, and gives zeros.
  const Values results = repeat(steps, initial, [&](const Dim& index, const Values& carried) {
    Iteration next{truth(true), {}, {}};
    for (const Cell& cell : cells) {
      const Dim time = cell.backwards ? steps - 1 - index : index;
      const auto masked = [&](Value fresh, Value otherwise) {
        const auto chosen = [&](In a, In b, In end) {
          return select(index_value(time) < end, a, b);
        };
        return lengths ? map(chosen, fresh, otherwise, lengths) : fresh;
      };
      const auto state = std::span(carried).subspan(next.carried.size(), layer.states);
      const Values fresh = layer.step(cell, pick(cell.inputs, 0, time), state);
      for (size_t i = 0; i < state.size(); ++i) next.carried.push_back(masked(fresh[i], state[i]));
      if (call.wants(0)) next.scanned.push_back(masked(fresh[0], scalar(builder, 0, x.dtype())));
    }
    return next;
  });

  const auto joined = [&](size_t axis, const std::function<Value(size_t)>& of_direction) {
    Values parts;
    for (size_t i = 0; i < cells.size(); ++i) parts.push_back(insert_axis(of_direction(i), axis));
    return cast(concat(parts, axis), call[0].dtype());
  };
  Values outputs(1);
  if (call.wants(0)) {
    const Value all = joined(1, [&](size_t i) {
      const Value y = reshape(results[initial.size() + i], {steps, x.size(1), size});
      return cells[i].backwards ? reversed(y, 0) : y;
    });
    outputs[0] = batch_first ? transpose(all, {2, 0, 1, 3}) : all;
  }
  for (size_t state = 0; state < layer.states; ++state)
    outputs.push_back(
        relaid(joined(0, [&](size_t i) { return results[i * layer.states + state]; })));
  return outputs;
}

Results rnn(const Call& call) { return recurrent(call, {1, 1, {"Tanh"}, rnn_step}); }
Results gru(const Call& call) { return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step}); }
Results lstm(const Call& call) {
  return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
}

constexpr Operator kOperators[] = {
    {"RNN", rnn, 6, 7},
    {"GRU", gru, 6, 7},
    {"LSTM", lstm, 8, 7},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kOperators; }

}  // namespace keel::core::onnx
