#include "graph/control.h"

#include <limits>
#include <set>

#include "graph/elementwise.h"
#include "graph/empty_guard.h"
#include "graph/movement.h"

namespace keel::core {
namespace {

constexpr Range kAnySize{0, Dim::kMaxExtent};
constexpr int64_t kMostMeasured = 1024;

int id_of(const Dim& symbol) { return symbol.atom()->id; }

// A variable, and the axes whose sizes are symbols of its own.
struct Slot {
  Value variable;
  std::set<size_t> varying;

  void assign(Pause& pause, Value value) const {
    pause.variables[variable.id()] = value.id();
    for (const size_t axis : varying)
      pause.symbols[id_of(variable.shape()[axis])] = value.shape()[axis];
  }
};

// Says whether it found any new axis on which the two differ.
bool note_differences(Value a, Value b, std::set<size_t>& varying, const char* what) {
  if (a.dtype() != b.dtype())
    fail(Code::InvalidModel, "{} give {} and {} tensors", what, a.dtype(), b.dtype());
  if (a.rank() != b.rank())
    fail(Code::Unsupported, "{} that give tensors of ranks {} and {}", what, a.rank(), b.rank());
  const size_t known = varying.size();
  for (size_t axis = 0; axis < a.rank(); ++axis)
    if (a.shape()[axis] != b.shape()[axis]) varying.insert(axis);
  return varying.size() > known;
}

// Each iteration's value joins the end of a flat variable. Returns them all, stacked, for use after
// the loop.
std::function<Value()> stack(Value part, const Dim& count, size_t entry, Pause& repeat) {
  Builder& builder = part.builder();
  const Slot flat{builder.add_variable({part.dtype(), {builder.paused_symbol(kAnySize)}}), {0}};
  flat.assign(builder.pause(entry), builder.add_constant(Tensor(part.dtype(), {0})));
  const Dim length = flat.variable.size(0);
  repeat.appends[flat.variable.id()] = part.id();
  repeat.symbols[id_of(length)] = length + product(part.shape());
  Shape shape{count};
  for (const Dim& size : part.shape()) {
    shape.push_back(size.value() ? size : builder.paused_symbol(kAnySize));
    if (size.value()) continue;
    builder.require().equal(min(count, abs(size - shape.back())), 0,
                            {"iterations give tensors of sizes {} and {}", shape.back(), size});
    builder.pause(entry).symbols[id_of(shape.back())] = 0;
    repeat.symbols[id_of(shape.back())] = size;
  }
  return [flat, shape] { return reshape(flat.variable, shape); };
}

}  // namespace

Shape measure(Value integers, const std::optional<Dim>& most) {
  using Limits = std::numeric_limits<int64_t>;
  Builder& builder = integers.builder();
  Shape sizes;
  if (const auto known = builder.known_elements(integers.id())) {
    for (const Expr& element : *known) sizes.push_back(builder.size_from(element));
    return sizes;
  }
  const std::optional<int64_t> count = product(integers.shape()).value();
  if (!count || *count > kMostMeasured)
    fail(Code::Unsupported, "a list of sizes of shape {}", integers.shape());
  const Value wide = cast(integers, DType::I64);
  const auto first = static_cast<int>(builder.graph().symbols.size());
  const Range range =
      integers.dtype() == DType::Bool ? Range{0, 1} : Range{Limits::min(), Limits::max()};
  while (std::ssize(sizes) < *count) sizes.push_back(builder.paused_symbol(range, most));
  builder.pause(builder.add_pause()).measures = {wide.id(), first};
  return sizes;
}

Values branch(Builder& builder, const Expr& condition, const std::function<Values()>& yes,
              const std::function<Values()>& no) {
  if (condition.number()) return condition.is(1) ? yes() : no();
  const std::vector<OriginPtr> origins = builder.origins();
  const size_t test = builder.add_pause();
  const Values first = yes();
  builder.set_origins(origins);
  const size_t leave = builder.add_pause();
  const Values second = no();
  builder.set_origins(origins);
  const size_t join = builder.add_pause();
  if (first.size() != second.size())
    fail(Code::InvalidModel, "its branches have {} and {} outputs", first.size(), second.size());
  if (auto results = remove_empty_guard(builder, {condition, test, leave, join, first, second}))
    return *std::move(results);
  builder.pause(test).jumps_if = ~condition;
  builder.pause(test).target = leave;
  builder.pause(leave).jumps_if = truth(true);
  builder.pause(leave).target = join;

  Values results;
  for (size_t i = 0; i < first.size(); ++i) {
    Slot slot;
    note_differences(first[i], second[i], slot.varying, "branches");
    TensorType type = first[i].type();
    for (const size_t axis : slot.varying)
      type.shape[axis] =
          builder.paused_symbol(kAnySize, max(type.shape[axis], second[i].shape()[axis]));
    results.push_back(slot.variable = builder.add_variable(type));
    slot.assign(builder.pause(leave), first[i]);
    slot.assign(builder.pause(join), second[i]);
  }
  return results;
}

Values loop(Builder& builder, const Expr& starts, const std::optional<Dim>& trips,
            const Values& initial,
            const std::function<Iteration(const Dim& index, const Values& carried)>& body) {
  const std::vector<OriginPtr> origins = builder.origins();
  const size_t entry = builder.add_pause();
  const Dim count = builder.paused_symbol(kAnySize);
  std::vector<Slot> slots(initial.size());
  Values results;
  Iteration iteration;
  // Sizes are taken to stay the same until the body shows that they do not.
  for (bool unsettled = true; unsettled;) {
    builder.rewind_to(entry);
    results.clear();
    for (size_t i = 0; i < slots.size(); ++i) {
      TensorType type = initial[i].type();
      for (const size_t axis : slots[i].varying) type.shape[axis] = builder.paused_symbol(kAnySize);
      results.push_back(slots[i].variable = builder.add_variable(type));
    }
    iteration = body(count, results);
    builder.set_origins(origins);
    if (iteration.carried.size() != slots.size())
      fail(Code::InvalidModel, "its body takes {} values and passes on {}", slots.size(),
           iteration.carried.size());
    unsettled = false;
    for (size_t i = 0; i < slots.size(); ++i)
      unsettled |=
          note_differences(results[i], iteration.carried[i], slots[i].varying, "iterations");
  }

  Pause repeat{.symbols = {{id_of(count), count + 1}}};
  builder.pause(entry).symbols[id_of(count)] = 0;
  for (size_t i = 0; i < slots.size(); ++i) {
    slots[i].assign(builder.pause(entry), initial[i]);
    slots[i].assign(repeat, iteration.carried[i]);
  }
  std::vector<std::function<Value()>> stacks;
  stacks.reserve(iteration.scanned.size());
  for (const Value& part : iteration.scanned) stacks.push_back(stack(part, count, entry, repeat));

  const auto is_due = [&](const Dim& index) {
    return trips ? index_value(index) < index_value(*trips) : truth(true);
  };
  const size_t back = builder.add_pause();
  builder.pause(back).symbols = std::move(repeat.symbols);
  builder.pause(back).variables = std::move(repeat.variables);
  builder.pause(back).appends = std::move(repeat.appends);
  builder.pause(back).jumps_if = iteration.goes_on & is_due(count + 1);
  builder.pause(back).target = entry;
  builder.pause(entry).jumps_if = ~(starts & is_due(0));
  builder.pause(entry).target = back;
  for (const auto& stacked : stacks) results.push_back(stacked());
  return results;
}

}  // namespace keel::core
