// Operators that run a subgraph: If, Loop and Scan.
#include "import/onnx/operators/control.h"

#include <algorithm>
#include <ranges>

#include "import/onnx/item_control.h"
#include "import/onnx/operators/crop_loop.h"

namespace keel::core::onnx {
namespace {

constexpr int64_t kMostUnrolled = 4;

Expr condition_in(const Call& call, Value flag) {
  if (flag.dtype() != DType::Bool)
    fail(Code::InvalidModel, "a condition must be bool, not {}", flag.dtype());
  return call.element_of(flag);
}

Results if_operator(const Call& call) {
  const Expr holds = condition_in(call, call[0]);
  const Body& yes = call.body("then_branch");
  const Body& no = call.body("else_branch");
  return choose(call.walk(),
                {{holds, [&] { return call.run(yes); }}, {~holds, [&] { return call.run(no); }}});
}

// As `iterate`, for a body whose last `scanned` outputs are stacked. One that does not fit its
// inputs only fails a run that enters it. In another, those outputs are empty as they are declared.
Items iterate_body(const Call& call, const Expr& starts, const std::optional<Dim>& trips,
                   const Items& initial, size_t scanned,
                   const std::function<ItemIteration(const Dim&, const Items&)>& body) {
  try {
    return iterate(call.walk(), starts, trips, initial, body);
  } catch (const NodeError& error) {
    const Expr enters = is_entered(starts, trips);
    const auto outputs = std::span(call.body("body").declared_outputs).last(scanned);
    const auto has_type = [](const Declaration& output) { return output.dtype.has_value(); };
    if (!is_misfit(error) || enters.is(1) || !std::ranges::all_of(outputs, has_type)) throw;
    fail_if(call.builder(), enters, error);
    Items results = initial;
    for (const Declaration& output : outputs) {
      Extents shape{0};
      if (output.shape)
        for (const Declaration::Size& size : *output.shape)
          shape.push_back(std::max<int64_t>(size.value, 0));
      results.emplace_back(call.builder().add_constant(Tensor(*output.dtype, shape)));
    }
    return results;
  }
}

// Whether the body's `output` is its `input`, unchanged.
bool passes_on(const Body& body, Slot input, Slot output) {
  for (const Operation& operation : std::views::reverse(body.operations))
    if (operation.op->name == "Identity" && operation.inputs.size() == 1 &&
        operation.outputs == std::vector{output})
      output = operation.inputs[0];
  return output == input;
}

Results loop_operator(const Call& call) {
  Builder& builder = call.builder();
  const Body& body = call.body("body");
  const size_t count = std::max<size_t>(call.input_count(), 2) - 2;
  expect_count("inputs of the body", body.inputs.size(), count + 2);
  if (body.outputs.size() <= count)
    expect_count("outputs of the body", body.outputs.size(), count + 1);

  // Converters hand a body its constants as carried values, which must stay constants.
  Items state;
  Items initial;
  std::vector<size_t> changing;
  for (size_t i = 0; i < count; ++i) {
    state.push_back(call.item(i + 2).is_left_out() ? call[i + 2] : call.item(i + 2));
    if (passes_on(body, body.inputs[i + 2], body.outputs[i + 1])) continue;
    changing.push_back(i);
    initial.push_back(state[i]);
  }
  const auto with_carried = [&](const Items& carried) {
    Items all = state;
    for (size_t i = 0; i < changing.size(); ++i) all[changing[i]] = carried[i];
    return all;
  };

  // The body's condition counts even where the Loop has none, as in ONNX's reference evaluator.
  const auto iteration_of = [&](const Dim& index, const Items& carried) {
    Items arguments = with_carried(carried);
    arguments.insert(arguments.begin(), {Call::as_scalar(vector_of(builder, {index})),
                                         scalar(builder, 1, DType::Bool)});
    const Items outputs = call.run(body, arguments);
    const Items flag = for_chosen(call.walk(), {outputs[0]}, [](const Items& chosen) {
      return Items{Call::as_scalar(chosen[0].tensor())};
    });
    ItemIteration iteration{condition_in(call, flag[0].tensor()),
                            {},
                            with_fixed_ranks(call.walk(), std::span(outputs).subspan(count + 1))};
    for (const size_t i : changing) iteration.carried.push_back(outputs[i + 1]);
    if (!call.optional(0) && iteration.goes_on.is(1) && !call.optional(1))
      fail(Code::InvalidModel, "the loop never ends");
    return iteration;
  };
  const Expr starts = call.optional(1) ? condition_in(call, call[1]) : truth(true);
  const auto trips = call.optional(0) ? std::optional(call.size_of(call[0])) : std::nullopt;
  if (count == 0 && body.outputs.size() == 2 && trips && starts.is(1) &&
      passes_on(body, body.inputs[1], body.outputs[0]))
    if (const Value crops = CropLoop(call, body).lower(*trips)) return crops;
  const Items results =
      iterate_body(call, starts, trips, initial, body.outputs.size() - count - 1, iteration_of);
  Items outputs = with_carried(results);
  outputs.insert(outputs.end(), results.begin() + std::ssize(changing), results.end());
  return outputs;
}

// Walks the first axis of each sequence. Returns the final state, and then the scanned values.
Items scan_sequences(const Call& call, const Values& state, Values sequences,
                     std::string_view directions) {
  const Dim length = sequences[0].size(0);
  const Extents backwards = call.integers(directions, sequences.size(), 0);
  for (size_t i = 0; i < sequences.size(); ++i) {
    call.require().equal(sequences[i].size(0), length,
                         {"sequences have lengths {} and {}", length, sequences[i].size(0)});
    if (backwards[i]) sequences[i] = reversed(sequences[i], 0);
  }
  const Body& body = call.body("body");
  if (body.outputs.size() < state.size())
    expect_count("outputs of the body", body.outputs.size(), state.size());
  const auto step = [&](const Dim& index, Items arguments) {
    for (const Value& sequence : sequences) arguments.emplace_back(pick(sequence, 0, index));
    const Items outputs = call.run(body, arguments);
    return ItemIteration{truth(true),
                         {outputs.begin(), outputs.begin() + std::ssize(state)},
                         with_fixed_ranks(call.walk(), std::span(outputs).subspan(state.size()))};
  };
  return iterate_body(call, truth(true), length, items_of(state),
                      body.outputs.size() - state.size(), step);
}

// In opset 8 every tensor has a batch axis first, and input 0 may give each sequence's length.
Items scan_batch(const Call& call, const Values& state, const Values& sequences) {
  const Shape sizes{sequences[0].size(0), sequences[0].size(1)};
  return iterate(call.walk(), truth(true), sizes[0], {}, [&](const Dim& index, const Items&) {
    const auto own = [&](Value x) {
      call.require().equal(x.size(0), sizes[0], {"batches of {} and {}", sizes[0], x.size(0)});
      return pick(x, 0, index);
    };
    const Dim length = call.optional(0) ? call.size_of(own(call[0])) : sizes[1];
    Values own_state;
    Values own_sequences;
    for (const Value& x : state) own_state.push_back(own(x));
    for (const Value& x : sequences) {
      call.require().nonnegative(x.size(1) - length,
                                 {"shape {} has no {} steps", x.shape(), length});
      own_sequences.push_back(slice(own(x), 0, 0, length));
    }
    Values results = tensors_of(scan_sequences(call, own_state, own_sequences, "directions"));
    for (size_t i = state.size(); i < results.size(); ++i)
      results[i] = pad_to(results[i], 0, sizes[1]);
    return ItemIteration{truth(true), {}, results};
  });
}

Results scan_operator(const Call& call) {
  const bool batched = call.opset() < 9;
  Values state;
  for (size_t i = batched; i < call.input_count(); ++i) state.push_back(call[i]);
  const int64_t count = call.integer("num_scan_inputs");
  if (count < 1 || count > std::ssize(state))
    fail(Code::InvalidModel, "num_scan_inputs must be from 1 to {}", state.size());
  Values sequences(state.end() - count, state.end());
  state.resize(state.size() - count);
  if (batched) return scan_batch(call, state, sequences);

  const Extents input_axes = call.integers("scan_input_axes", count, 0);
  for (int64_t i = 0; i < count; ++i)
    sequences[i] = move_axis(sequences[i], to_axis(input_axes[i], sequences[i].rank()), 0);
  Items results = scan_sequences(call, state, sequences, "scan_input_directions");
  const size_t scanned = results.size() - state.size();
  const Extents axes = call.integers("scan_output_axes", scanned, 0);
  const Extents backwards = call.integers("scan_output_directions", scanned, 0);
  for (size_t i = 0; i < scanned; ++i) {
    const Value y = results[state.size() + i].tensor();
    results[state.size() + i] =
        move_axis(backwards[i] ? reversed(y, 0) : y, 0, to_axis(axes[i], y.rank()));
  }
  return results;
}

Results call_operator(const Call& call) {
  constexpr int64_t kLargestBatch = 256;
  const int64_t batch = call.integer("batch", 1);
  if (batch < 1 || batch > kLargestBatch)
    fail(Code::InvalidModel, "its batch is {}; expected 1 to {}", batch, kLargestBatch);
  Called called = call.call(call.integer("model", 0), call.flag("resize"), batch);
  for (const int64_t node : call.integers("nodes")) {
    if (node < 0 || node >= std::ssize(called.nodes) || !called.nodes[node])
      fail(Code::InvalidModel, "the model that it calls has no node {} with a result", node);
    called.outputs.push_back(called.nodes[node]);
  }
  return called.outputs;
}

constexpr Operator kControlOperators[] = {
    {"ai.keel.Call", call_operator, Operator::kVariadic},
    {"If", if_operator},
    {"Loop", loop_operator, Operator::kVariadic},
    {"Scan", scan_operator, Operator::kVariadic, 8},
};

}  // namespace

std::span<const Operator> control_operators() { return kControlOperators; }

Values repeat(const Dim& trips, const Values& initial,
              const std::function<Iteration(const Dim& index, const Values& carried)>& body) {
  const int64_t count = trips.value().value_or(0);
  if (count < 1 || count > kMostUnrolled)
    return loop(initial.front().builder(), truth(true), trips, initial, body);
  Values results = initial;
  std::vector<Values> stacks;
  for (int64_t index = 0; index < count; ++index) {
    const Iteration iteration = body(index, results);
    results = iteration.carried;
    stacks.resize(iteration.scanned.size());
    for (size_t i = 0; i < stacks.size(); ++i)
      stacks[i].push_back(insert_axis(iteration.scanned[i], 0));
  }
  for (const Values& stack : stacks) results.push_back(concat(stack, 0));
  return results;
}

}  // namespace keel::core::onnx
