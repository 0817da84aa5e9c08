// Operators of sequences and optionals.
#include <algorithm>

#include "graph/control.h"
#include "import/onnx/item_control.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {
namespace {

// Beyond this, a sequence is not written out element by element.
constexpr int64_t kMostListed = 1024;
// Beyond this, an element is not chosen by a branch for each.
constexpr size_t kMostBranches = 64;

Sequence sequence_in(const Call& call) {
  const Item item = call.item(0);
  if (!item.as<Sequence>()) fail(Code::InvalidModel, "input 0 must be a sequence");
  return *item.as<Sequence>();
}

Values checked_elements(DType dtype, Values elements) {
  for (const Value& element : elements)
    if (element.dtype() != dtype)
      fail(Code::InvalidModel, "a sequence of {} cannot have a {} tensor", dtype, element.dtype());
  return elements;
}

// Counted from the start. Null stands for `last`, which is the greatest that it may be.
Dim position_in(const Call& call, Value position, const Dim& length, const Dim& last) {
  Dim given = position ? call.size_of(position) : last;
  if (given.value()) given = clamp(given, -2 * Dim::kMaxExtent, 2 * Dim::kMaxExtent);
  const Complaint misfit{"a sequence of length {} has no position {}", length, given};
  call.require().nonnegative(given + length, misfit);
  call.require().nonnegative(last - given, misfit);
  return position ? given - clamp(given, -1, 0) * length : last;
}

Results construct_sequence(const Call& call) {
  return Item(Sequence{call[0].dtype(), checked_elements(call[0].dtype(), call.inputs())});
}

Results sequence_length(const Call& call) {
  return Call::as_scalar(vector_of(call.builder(), {sequence_in(call).length()}));
}

Results sequence_at(const Call& call) {
  const Sequence list = sequence_in(call);
  const Dim index = position_in(call, call[1], list.length(), list.length() - 1);
  if (list.stack || index.value()) return list.at(index);
  const auto is_alike = [&](Value x) { return x.shape() == list.elements.front().shape(); };
  if (list.elements.size() > kMostBranches || std::ranges::all_of(list.elements, is_alike))
    return list.stacked().at(index);
  // Branches need no padding, and take any ranks.
  const Choice element{index, items_of(list.elements)};
  return for_chosen(call.walk(), {element}, [](const Items& chosen) { return chosen; });
}

Results sequence_insert(const Call& call) {
  const Sequence list = sequence_in(call);
  const Dim index = position_in(call, call.optional(2), list.length(), list.length());
  return Item(list.spliced(index, 0, checked_elements(list.dtype, {call[1]})));
}

Results sequence_erase(const Call& call) {
  const Sequence list = sequence_in(call);
  call.require().nonnegative(list.length() - 1, "the sequence is empty");
  return Item(
      list.spliced(position_in(call, call.optional(1), list.length(), list.length() - 1), 1, {}));
}

Sequence split_into_sizes(const Call& call, size_t axis, const Shape& sizes) {
  return {call[0].dtype(), split_along(call[0], axis, sizes)};
}

Sequence split_into_chunks(const Call& call, size_t axis, const Dim& chunk) {
  call.require().nonnegative(chunk - 1, "the size of a part must be positive");
  const Dim length = call[0].shape()[axis];
  const Dim count = ceil_div(length, chunk);
  const bool is_even = count * chunk == length;
  if (!is_even && !depends_on_data(call.builder().graph(), count) &&
      call.number(count) <= kMostListed) {
    Shape sizes(count.constant(), chunk);
    if (!sizes.empty()) sizes.back() = length - chunk * (count - 1);
    return split_into_sizes(call, axis, sizes);
  }
  Shape shape = call[0].shape();
  shape[axis] = chunk;
  shape.insert(shape.begin() + static_cast<ptrdiff_t>(axis), count);
  Sequence parts =
      Sequence::of_stack(move_axis(reshape(pad_to(call[0], axis, count * chunk), shape), axis, 0));
  if (!is_even)
    parts.sizes[axis] = generate(call.builder(), {DType::I64, {count}}, [&](const Index& at) {
      return index_value(min(chunk, length - at[0] * chunk));
    });
  return parts;
}

Results split_to_sequence(const Call& call) {
  const size_t axis = to_axis(call.integer("axis", 0), call[0].rank());
  if (call.optional(1) && call[1].rank() > 0)
    return Item(split_into_sizes(call, axis, call.sizes_of(call[1])));
  const Dim chunk = call.optional(1) ? call.size_of(call[1]) : 1;
  // PyTorch unbinds with a size of 1, and ONNX Runtime then heeds `keepdims`.
  if (chunk.is(1) && !call.flag("keepdims", true))
    return Item(Sequence::of_stack(move_axis(call[0], axis, 0)));
  return Item(split_into_chunks(call, axis, chunk));
}

// The size along an axis that the `counted` elements of a stack must share.
Dim shared_size(const Sequence& rows, size_t axis, Value counted) {
  const Dim room = rows.stack.shape()[axis + 1];
  const auto extreme = [&](Op op, const Dim& otherwise) {
    const auto seen = [&](const Expr& size, const Expr& counts) {
      return select(counts, size, index_value(otherwise));
    };
    return reduce(map(seen, rows.sizes[axis], counted), op, {0});
  };
  const Shape found = measure(concat({extreme(Op::Min, room), extreme(Op::Max, 0)}, 0), room);
  return counted.builder().require().equal(found[0], found[1],
                                           {"its elements have sizes {} and {} along axis {}",
                                            found[0], found[1], static_cast<int64_t>(axis)});
}

// As Concat does, it skips the elements that are empty, unless all are.
Value elements_to_join(const Sequence& rows) {
  Value filled_ones = filled(rows.stack.builder(), {DType::Bool, {rows.length()}}, 1);
  for (const Value& sizes : rows.sizes)
    if (sizes)
      filled_ones = map([](const Expr& so_far, const Expr& size) { return so_far & (size > 0); },
                        filled_ones, sizes);
  return map([](const Expr& own, const Expr& any) { return own | ~any; }, filled_ones,
             reduce(filled_ones, Op::Max, {0}));
}

Results concat_from_sequence(const Call& call) {
  Sequence list = sequence_in(call);
  call.require().nonnegative(list.length() - 1, "the sequence is empty");
  const bool stacks = call.flag("new_axis");
  const size_t rank = list.stack ? list.sizes.size() : list.elements.front().rank();
  const size_t axis = to_axis(call.integer("axis"), rank + stacks);
  if (!list.stack && !stacks) return call.as("Concat", list.elements);
  if (!list.stack) {
    for (Value& element : list.elements) {
      expect_shape(element, sequence_in(call).elements.front().shape());
      element = insert_axis(element, axis);
    }
    return concat(list.elements, axis);
  }

  const Dim length = list.length();
  const Value counted =
      stacks ? filled(call.builder(), {DType::Bool, {length}}, 1) : elements_to_join(list);
  Value x = list.stack;
  for (size_t i = 0; i < rank; ++i)
    if (list.sizes[i] && (stacks || i != axis))
      x = slice(x, i + 1, 0, shared_size(list, i, counted));
  x = move_axis(x, 0, axis);
  if (stacks) return x;

  const Dim room = x.shape()[axis + 1];
  x = reshape(x, part_of(x.shape(), 0, axis) + Shape{length * room} +
                     part_of(x.shape(), axis + 2, x.rank()));
  if (std::ranges::count(list.sizes, Value()) == std::ssize(list.sizes)) return x;
  const Value kept =
      map([](const Expr& at, const Expr& size, const Expr& counts) { return counts & (at < size); },
          indices_along(call.builder(), {room}, 0), insert_axis(list.sizes_along(axis), 1),
          insert_axis(counted, 1));
  return call.as("Compress", {x, flattened(kept)});
}

Results sequence_map(const Call& call) {
  const Body& body = call.body("body");
  const Dim length = sequence_in(call).length();
  const bool is_listed = length.value() && length.constant() <= kMostListed;
  Items inputs;
  for (size_t i = 0; i < call.input_count(); ++i) {
    inputs.push_back(call.item(i));
    const auto* list = inputs[i].as<Sequence>();
    if (!list) continue;
    call.require().equal(list->length(), length,
                         {"sequences have lengths {} and {}", length, list->length()});
    if (!is_listed) inputs[i] = list->stacked();
  }
  const auto extended = [&](const Dim& index, Items lists) {
    Items arguments;
    for (const Item& input : inputs)
      arguments.push_back(input.as<Sequence>() ? input.as<Sequence>()->at(index) : input);
    const Values results = tensors_of(call.run(body, arguments));
    for (size_t i = 0; i < lists.size(); ++i) {
      const Sequence list = *lists[i].as<Sequence>();
      lists[i] = list.spliced(list.length(), 0, {results[i]});
    }
    return lists;
  };
  Items lists;
  for (const Declaration& output : body.declared_outputs)
    lists.emplace_back(Sequence{output.dtype.value_or(sequence_in(call).dtype)});
  if (!is_listed)
    return iterate(call.walk(), truth(true), length, lists,
                   [&](const Dim& index, const Items& so_far) {
                     return ItemIteration{truth(true), extended(index, so_far), {}};
                   });
  for (int64_t index = 0; index < length.constant(); ++index) lists = extended(index, lists);
  return lists;
}

Results optional_has_element(const Call& call) {
  const Item item = call.item(0);
  const auto is_there = [](const Item& x) { return !x.is_left_out() && !x.as<None>(); };
  Expr has = truth(is_there(item));
  if (const auto* choice = item.as<Choice>())
    for (size_t i = 0; i < choice->options.size(); ++i)
      if (!is_there(choice->options[i])) has = ~choice->is(i);
  return generate(call.builder(), {DType::Bool, {}}, [&](const Index&) { return Expr(has); });
}

Results optional_get_element(const Call& call) {
  if (call.item(0).as<None>()) fail(Code::InvalidModel, "the optional has no element");
  return call.item(0);
}

constexpr Operator kSequenceOperators[] = {
    {"SequenceEmpty",
     [](const Call& call) -> Results { return Item(Sequence{call.dtype("dtype", DType::F32)}); },
     0},
    {"SequenceConstruct", construct_sequence, Operator::kVariadic},
    {"SequenceLength", sequence_length},
    {"SequenceAt", sequence_at, 2},
    {"SequenceInsert", sequence_insert, 3},
    {"SequenceErase", sequence_erase, 2},
    {"SequenceMap", sequence_map, Operator::kVariadic},
    {"SplitToSequence", split_to_sequence, 2},
    {"ConcatFromSequence", concat_from_sequence},
    {"Optional",
     [](const Call& call) -> Results {
       return call.item(0).is_left_out() ? None() : call.item(0);
     }},
    {"OptionalHasElement", optional_has_element},
    {"OptionalGetElement", optional_get_element},
};

}  // namespace

std::span<const Operator> sequence_operators() { return kSequenceOperators; }

}  // namespace keel::core::onnx
