// RNN, GRU and LSTM: one product for all steps' inputs, and then a Recurrence.
#include <algorithm>

#include "graph/primitives/opaque.h"
#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

using In = const Expr&;

struct Activation {
  std::string name;
  std::vector<double> parameters;

  Expr operator()(In x) const { return activated(x, name, parameters); }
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

// One direction of a layer, as the formulas of a Recurrence and the terms that they read.
struct Cell {
  const Call& call;
  std::span<const Activation> activations;
  Value products;    // Of the inputs and their weights: [steps, batch, gates * size].
  Value input_bias;  // [gates * size], as is the next.
  Value hidden_bias;
  Value peepholes;  // May be null.
  Dim size;
  int64_t states;
  int64_t gates;
  int64_t phases;  // How many steps of the Recurrence make one of the layer.
  Values terms;

  Expr state(int64_t which) const { return operand(static_cast<int>(which), products.dtype()); }
  Expr gate(int64_t which) const { return state(states + which); }

  // The values of `x`, which broadcasts to [steps, phases, batch, count, size].
  std::vector<Expr> read(Value x, int64_t count = 1) {
    int64_t first = states + gates;
    for (const Value& term : terms) first += term.size(3).constant();
    terms.push_back(broadcast_to(x, {products.size(0), phases, products.size(1), count, size}));
    std::vector<Expr> operands(count);
    for (Expr& each : operands) each = state(first++);
    return operands;
  }

  // For each gate, what the input adds to it.
  std::vector<Expr> read_inputs(Value bias) {
    return read(reshape(products + bias, {products.size(0), 1, products.size(1), gates, size}),
                gates);
  }

  Expr activate(size_t which, In x) const {
    return activations[which](call.has("clip") ? clamp(x, -call.real("clip"), call.real("clip"))
                                               : x);
  }
};

std::vector<Expr> rnn_step(Cell& cell) {
  return {cell.activate(0, cell.read_inputs(cell.input_bias + cell.hidden_bias)[0] + cell.gate(0))};
}

Expr blend(In keep, In fresh, In old) { return (1 - keep) * fresh + keep * old; }

std::vector<Expr> gru_step_resetting_product(Cell& cell) {
  const Dim open = cell.size * 2;
  const std::vector<Expr> x = cell.read_inputs(
      cell.input_bias + pad_to(slice(cell.hidden_bias, 0, 0, open), 0, open + cell.size));
  const Expr recalled = cell.gate(2) + cell.read(slice(cell.hidden_bias, 0, open, cell.size))[0];
  const Expr reset = cell.activate(0, x[1] + cell.gate(1));
  return {blend(cell.activate(0, x[0] + cell.gate(0)), cell.activate(1, x[2] + reset * recalled),
                cell.state(0))};
}

// This takes two products in turn. The first phase resets the state, and sets aside what it was and
// how much of it to keep.
std::vector<Expr> gru_step_resetting_state(Cell& cell) {
  const std::vector<Expr> x = cell.read_inputs(cell.input_bias + cell.hidden_bias);
  const Value phases = indices_along(cell.call.builder(), {2, 1, 1, 1}, 0);
  const Expr phase = cell.read(cast(phases, cell.products.dtype()))[0];
  return {
      select(phase > 0, blend(cell.state(2), cell.activate(1, x[2] + cell.gate(2)), cell.state(1)),
             cell.activate(0, x[1] + cell.gate(1)) * cell.state(0)),
      cell.state(0), cell.activate(0, x[0] + cell.gate(0))};
}

std::vector<Expr> lstm_step(Cell& cell) {
  const std::vector<Expr> x = cell.read_inputs(cell.input_bias + cell.hidden_bias);
  const std::vector<Expr> peepholes =
      cell.peepholes ? cell.read(reshape(cell.peepholes, {3, cell.size}), 3) : std::vector<Expr>();
  const auto gate = [&](int64_t which, In memory) {
    const Expr sum = x[which] + cell.gate(which);
    return cell.activate(0, cell.peepholes ? sum + peepholes[which] * memory : sum);
  };
  const Expr input = gate(0, cell.state(1));
  const Expr forget = cell.call.flag("input_forget") ? 1 - input : gate(2, cell.state(1));
  const Expr memory = forget * cell.state(1) + input * cell.activate(1, x[3] + cell.gate(3));
  return {gate(1, memory) * cell.activations[2](memory), memory};
}

struct Layer {
  int64_t gates;
  int64_t states;
  std::vector<std::string> activations;
  std::vector<Expr> (*step)(Cell&);
  int64_t phases = 1;
  int64_t spare_states = 0;
};

// The formulas and inputs of a Recurrence, without the axis of directions.
struct Direction {
  std::vector<Expr> formulas;
  Values inputs;
};

// The states of each, together where their formulas allow it.
Values histories_of(std::span<const Direction> directions) {
  if (directions.front().formulas != directions.back().formulas)
    return {histories_of(directions.first(1))[0], histories_of(directions.last(1))[0]};
  Values inputs;
  for (size_t which = 0; which < directions.front().inputs.size(); ++which) {
    Values parts;
    for (const Direction& direction : directions)
      parts.push_back(insert_axis(direction.inputs[which], 0));
    inputs.push_back(concat(parts, 0));
  }
  const Value all = inputs[0].builder().add(Recurrence(directions.front().formulas), inputs);
  Values histories;
  for (int64_t i = 0; i < std::ssize(directions); ++i) histories.push_back(pick(all, 0, i));
  return histories;
}

// 1 for the steps that each sequence has and 0 for the others, as [steps, batch, 1].
Value steps_taken(Value lengths, const Dim& steps, DType dtype) {
  const Value times = indices_along(lengths.builder(), {steps, 1, 1}, 0);
  return cast(apply(Op::Less, times, insert_axis(checked_indices(lengths, steps + 1, false), 1)),
              dtype);
}

Values recurrent(const Call& call, const Layer& layer) {
  Builder& builder = call.builder();
  const bool batch_first = call.flag("layout");
  const auto relaid = [&](Value x) { return batch_first ? swap_axes(x, 0, 1) : x; };
  expect_rank(call[0], 3, 3);
  const Value x = relaid(widened(call[0]));
  const Dim steps = x.size(0);
  const Dim batch = x.size(1);
  const size_t direction = call.choice("direction", {"forward", "reverse", "bidirectional"});
  const int64_t count = direction == 2 ? 2 : 1;
  const Dim size = call.has("hidden_size") ? Dim(call.integer("hidden_size")) : call[2].size(-1);
  const Dim width = size * layer.gates;
  const auto operand = [&](size_t input, const Shape& shape) {
    if (input > 2 && !call.optional(input)) return filled(builder, {x.dtype(), shape}, 0);
    expect_shape(call[input], shape);
    return widened(call[input]);
  };
  const auto in_its_order = [&](int64_t which, Value sequence) {
    return direction == 1 || which == 1 ? reversed(sequence, 0) : sequence;
  };

  const Value input_weights = operand(1, {count, width, x.size(2)});
  const Value weights = operand(2, {count, width, size});
  const Value biases = operand(3, {count, width * 2});
  const std::vector<Activation> activations = activations_of(call, layer.activations, count);
  const int64_t states = layer.states + layer.spare_states;
  Values given_states;
  for (int64_t state = 0; state < layer.states; ++state) {
    const Shape shape = batch_first ? Shape{batch, count, size} : Shape{count, batch, size};
    given_states.push_back(insert_axis(relaid(operand(5 + state, shape)), 2));
  }
  const Value initial = pad_to(concat(given_states, 2), 2, states);
  if (call.optional(4)) expect_shape(call[4], {batch});
  // Past its length a sequence keeps its state, and gives zeros.
  const Value taken = call.optional(4) ? steps_taken(call[4], steps, x.dtype()) : Value();

  std::vector<Direction> directions;
  for (int64_t i = 0; i < count; ++i) {
    const Value bias = pick(biases, 0, i);
    Cell cell{call,
              std::span(activations).subspan(i * layer.activations.size()),
              matmul(x, swap_axes(pick(input_weights, 0, i), 0, 1)),
              slice(bias, 0, 0, width),
              slice(bias, 0, width, width),
              call.optional(7) ? pick(operand(7, {count, size * 3}), 0, i) : Value(),
              size,
              states,
              layer.gates,
              layer.phases};
    std::vector<Expr> formulas = layer.step(cell);
    if (taken) {
      const Expr is_taken = cell.read(reshape(taken, {steps, 1, batch, 1, 1}))[0] > 0;
      for (int64_t state = 0; state < states; ++state)
        formulas[state] = select(is_taken, formulas[state], cell.state(state));
    }
    const Value terms = in_its_order(i, concat(cell.terms, 3));
    directions.push_back({formulas,
                          {pick(initial, 0, i),
                           reshape(swap_axes(pick(weights, 0, i), 0, 1), {size, layer.gates, size}),
                           reshape(terms, {steps * layer.phases, batch, terms.size(3), size})}});
  }
  const Values histories = histories_of(directions);

  const auto joined = [&](size_t axis, const std::function<Value(int64_t)>& of_direction) {
    Values parts;
    for (int64_t i = 0; i < count; ++i) parts.push_back(insert_axis(of_direction(i), axis));
    return cast(concat(parts, axis), call[0].dtype());
  };
  Values outputs(1);
  if (call.wants(0)) {
    const Value all = joined(1, [&](int64_t i) {
      const Value y =
          in_its_order(i, slice(pick(histories[i], 2, 0), 0, layer.phases, steps, layer.phases));
      const auto masked = [](In flag, In v) { return select(flag > 0, v, number(0, v->type)); };
      return taken ? map(masked, taken, y) : y;
    });
    outputs[0] = batch_first ? transpose(all, {2, 0, 1, 3}) : all;
  }
  for (int64_t state = 0; state < layer.states; ++state)
    outputs.push_back(relaid(joined(0, [&](int64_t i) {
      return pick(pick(histories[i], 0, steps * layer.phases), 1, state);
    })));
  return outputs;
}

Results rnn(const Call& call) { return recurrent(call, {1, 1, {"Tanh"}, rnn_step}); }
Results gru(const Call& call) {
  if (call.integer("linear_before_reset", 0) != 0)
    return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step_resetting_product});
  return recurrent(call, {3, 1, {"Sigmoid", "Tanh"}, gru_step_resetting_state, 2, 2});
}
Results lstm(const Call& call) {
  return recurrent(call, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, lstm_step});
}

constexpr Operator kRecurrentOperators[] = {
    {"RNN", rnn, 6},
    {"GRU", gru, 6},
    {"LSTM", lstm, 8},
};

}  // namespace

std::span<const Operator> recurrent_operators() { return kRecurrentOperators; }

}  // namespace keel::core::onnx
