#include "import/onnx/choice_lowering.h"

#include <algorithm>

#include "graph/dim_bounds.h"
#include "import/onnx/item_control.h"

namespace keel::core::onnx {
namespace {

// The positions of the two options.
constexpr size_t kSingle = 0;
constexpr size_t kWhole = 1;

// Thrown to take back what has been built.
struct Discard : std::exception {};

Substitution at_one(const Dim& count) { return Substitution::of_symbols({{count.atom()->id, 1}}); }

Shape without_ones(Shape shape) {
  std::erase(shape, Dim(1));
  return shape;
}

bool only_lacks_leading_axes(const Choice& choice) {
  if (choice.has_one_rank()) return false;
  const Shape single = choice.options[kSingle].tensor().shape();
  const Shape whole = at_one(*choice.squeezed_count)(choice.options[kWhole].tensor().shape());
  return single == part_of(whole, whole.size() - single.size(), whole.size());
}

bool is_among(std::string_view name, std::initializer_list<std::string_view> names) {
  return std::ranges::count(names, name) > 0;
}

bool are_negative(Value axes) {
  const Tensor* list = axes ? axes.constant() : nullptr;
  for (int64_t i = 0; list && i < list->count(); ++i)
    if (list->get(i).integer() >= 0) return false;
  return list != nullptr;
}

// Whether the operator finds its operands' axes by counting from the last.
bool counts_axes_from_the_end(const Call& call) {
  const std::string_view name = call.name();
  if (name.starts_with("Reduce"))
    return !call.list(1, "axes") || are_negative(call.list(1, "axes"));
  if (name == "Slice") return are_negative(call.list(3, "axes"));
  if (is_among(name, {"ArgMax", "ArgMin", "Concat", "Gather", "Split"}))
    return call.integer("axis", 0) < 0;
  if (is_among(name, {"LayerNormalization", "LogSoftmax", "Softmax", "TopK"}))
    return call.integer("axis", call.opset() >= 13 ? -1 : 0) < 0;
  return false;
}

class SqueezedNode {
 public:
  SqueezedNode(Walk& walk, const Operation& operation, const Items& inputs, const Choice& choice,
               const std::function<Items(const Items&)>& lower)
      : walk_(walk),
        operation_(operation),
        inputs_(inputs),
        choice_(choice),
        count_(*choice.squeezed_count),
        lower_(lower) {}

  // Nothing if it needs a branch.
  std::optional<Items> results() {
    Requirements& requirements = walk_.builder().require();
    const Dim unless_single = choice_.which - 1;
    if (std::ranges::count(requirements.pending(), unless_single, &Requirement::nonnegative) > 0)
      return lowered(kWhole);
    try {
      try_single();
    } catch (const Error& error) {
      if (!is_misfit(error)) return std::nullopt;
      requirements.nonnegative(unless_single, error.what());
      return lowered(kWhole);
    }
    if (!ignores_missing_axes()) return std::nullopt;
    try {
      Items both;
      walk_.tentatively([&] { both = results_for_both(); });
      return both;
    } catch (const Discard&) {
      return std::nullopt;
    } catch (const Error&) {
      return std::nullopt;  // A branch leaves this to the runs that meet it.
    }
  }

 private:
  Items lowered(size_t option) const {
    return walk_.assuming(choice_, option,
                          [&] { return lower_(with_option(inputs_, choice_, option)); });
  }

  // Notes what the node gives and requires where the count is 1.
  void try_single() {
    try {
      walk_.tentatively([&] {
        single_results_ = lowered(kSingle);
        for (const Requirement& requirement : walk_.builder().require().pending())
          single_needs_.push_back(at_one(count_)(requirement.nonnegative));
        throw Discard();
      });
    } catch (const Discard&) {
      return;
    }
  }

  // Whether it gives the same elements, in the same order, for both options.
  bool ignores_missing_axes() const {
    const Call call(walk_, operation_, with_option(inputs_, choice_, kWhole));
    const auto is_choice = [](const Item& x) { return x.as<Choice>() != nullptr; };
    const auto is_list = [&](const Item& x) {
      return is_choice(x) && x.as<Choice>()->has_one_rank();
    };
    if (call.name() == "ConstantOfShape") return true;
    if (call.name() == "Expand") return !is_choice(inputs_[0]) && product(call[0].shape()).is(1);
    if (call.name() == "Reshape") return !is_list(inputs_[0]);
    if (std::ranges::any_of(inputs_, is_list)) return false;

    const bool only_first = std::none_of(inputs_.begin() + 1, inputs_.end(), is_choice);
    if (is_among(call.name(), {"Flatten", "Size", "Squeeze", "Unsqueeze"})) return only_first;
    if (is_among(call.name(), {"Gather", "ScatterND"}) && !is_choice(inputs_[0])) return true;

    const bool are_aligned = std::ranges::all_of(inputs_, [&](const Item& x) {
      return !is_choice(x) || only_lacks_leading_axes(*x.as<Choice>());
    });
    if (call.name() == "MatMul") return are_aligned && only_first;
    if (std::ranges::count(elementwise_operators(), call.name(), &Operator::name) == 0)
      return are_aligned && counts_axes_from_the_end(call);
    const auto has_elements_to_align = [&](const Item& x) {
      return is_choice(x) || (!x.is_left_out() && !product(x.tensor().shape()).is(1));
    };
    return are_aligned || std::ranges::count_if(inputs_, has_elements_to_align) == 1;
  }

  Items results_for_both() {
    const Graph& graph = walk_.builder().graph();
    const size_t pauses = graph.pauses.size();
    Items results = lowered(kWhole);
    Substitution single = at_one(count_);
    const auto suits_single = [&](const Requirement& requirement) {
      const Dim need = single(requirement.nonnegative);
      return provably_nonnegative(need) || std::ranges::count(single_needs_, need) > 0;
    };
    if (graph.pauses.size() != pauses ||
        !std::ranges::all_of(graph.requirements.pending(), suits_single))
      throw Discard();

    for (size_t i = 0; i < results.size(); ++i) {
      if (!results[i].as<Value>() || !single_results_[i].as<Value>()) throw Discard();
      const Shape usual = single(results[i].tensor().shape());
      const Shape shape = single(single_results_[i].tensor().shape());
      if (shape == usual) continue;
      if (shape.size() >= usual.size() || without_ones(shape) != without_ones(usual))
        throw Discard();
      Choice choice = squeezed_at_one(results[i].tensor(), count_, shape);
      for (Item& option : choice.options) option.narrow = results[i].narrow;
      results[i] = std::move(choice);
    }
    return results;
  }

  Walk& walk_;
  const Operation& operation_;
  const Items& inputs_;
  const Choice& choice_;
  Dim count_;
  const std::function<Items(const Items&)>& lower_;
  Items single_results_;
  std::vector<Dim> single_needs_;  // None may be negative.
};

bool is_known(const Item& item) {
  const auto* choice = item.as<Choice>();
  if (choice) return std::ranges::all_of(choice->options, is_known);
  const Value* tensor = item.as<Value>();
  return tensor && (!*tensor || tensor->builder().known_elements(tensor->id()));
}

// Whether the second option of sizes is also right for a run that has the first.
bool is_second_enough(const Choice& sizes) {
  const Value first = sizes.options[kSingle].tensor();
  const Value second = sizes.options[kWhole].tensor();
  if (sizes.options.size() != 2 || first.shape() != second.shape()) return false;
  Rewriter in_first(sizes.squeezed_count ? at_one(*sizes.squeezed_count)
                                         : Substitution::of_symbols({}));
  const auto agree = [&](const Expr& a, const Expr& b) { return in_first(a) == in_first(b); };
  return std::ranges::equal(*first.builder().known_elements(first.id()),
                            *first.builder().known_elements(second.id()), agree);
}

// The results for every option side by side, if the host knows all their elements. A Shape's length
// is then still a number for each option, as a Reshape or an Expand needs it to be.
std::optional<Items> lower_sizes(Walk& walk, const Operation& operation, const Items& inputs,
                                 const Choice& choice,
                                 const std::function<Items(const Items&)>& lower) {
  if (!is_among(operation.op->name, {"Shape", "Size"}) && !std::ranges::all_of(inputs, is_known))
    return std::nullopt;
  const Graph& graph = walk.builder().graph();
  const auto conditions = [&] {
    return std::pair(graph.pauses.size(), graph.requirements.pending().size());
  };
  Items results;
  try {
    walk.tentatively([&, before = conditions()] {
      std::vector<Choice> outputs;
      for (size_t option = 0; option < choice.options.size(); ++option) {
        const Items own = lower(with_option(inputs, choice, option));
        if (conditions() != before || !std::ranges::all_of(own, is_known)) throw Discard();
        outputs.resize(own.size(), {choice.which, {}, choice.squeezed_count});
        for (size_t i = 0; i < own.size(); ++i) outputs[i].options.push_back(own[i]);
      }
      for (const Choice& output : outputs) {
        if (!output.has_one_rank()) throw Discard();
        results.push_back(is_second_enough(output) ? output.options[kWhole] : output);
      }
    });
  } catch (const Discard&) {
    return std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // A branch leaves this to the runs that meet it.
  }
  return results;
}

}  // namespace

Choice squeezed_at_one(Value whole, const Dim& count, const Shape& single) {
  // Every run may compute this, also one whose count is 0.
  Value first = whole;
  const Shape shape = at_one(count)(whole.shape());
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (shape[axis] != whole.shape()[axis]) first = pad_to(first, axis, shape[axis]);
  return {min(abs(count - 1), 1), {reshape(first, single), whole}, count};
}

Value with_leading_axes(const Choice& choice) {
  if (!choice.squeezed_count || !only_lacks_leading_axes(choice)) return {};
  const Value whole = choice.options[kWhole].tensor();
  // Only then does the host read the count before it makes an output.
  const bool has_count = std::ranges::count(whole.shape(), *choice.squeezed_count) > 0;
  return has_count ? whole : Value();
}

Items lower_for_chosen(Walk& walk, const Operation& operation, const Items& inputs,
                       const std::function<Items(const Items&)>& lower) {
  std::vector<const Choice*> choices;
  for (const Item& input : inputs)
    if (input.as<Choice>()) choices.push_back(input.as<Choice>());
  const auto is_alike = [&](const Choice* choice) {
    return choice->which == choices.front()->which;
  };
  if (!choices.empty() && std::ranges::all_of(choices, is_alike)) {
    const Choice& choice = *choices.front();
    std::optional<Items> results;
    if (std::ranges::all_of(choices, [](const Choice* x) { return x->squeezed_count.has_value(); }))
      results = SqueezedNode(walk, operation, inputs, choice, lower).results();
    if (!results) results = lower_sizes(walk, operation, inputs, choice, lower);
    if (results) return *std::move(results);
  }
  return for_chosen(walk, inputs, lower);
}

}  // namespace keel::core::onnx
