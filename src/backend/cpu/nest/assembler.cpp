#include "backend/cpu/nest/assembler.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "backend/cpu/nest/registers.h"
#include "backend/cpu/nest/scalar_kernels.h"
#include "base/error.h"

namespace keel::core::cpu {
namespace {

using Kind = Instruction::Kind;

// A float32 total that is added to more often than this is kept in float64.
constexpr double kLongSum = 1024;

Span span_of_strides(const Place& place) {
  return (place.row_stride != 0 ? kAlongRows : 0) | (place.lane_stride != 0 ? kAlongLanes : 0);
}

Instruction moving(Kind kind, const Place& place, DType type) {
  return {.kind = kind,
          .span = span_of_strides(place),
          .meaning = {.to = type},
          .row_stride = place.row_stride,
          .lane_stride = place.lane_stride};
}

Assembler::Operands operands_of(const Place& place, const Value& value) {
  return {place.base,     place.row_offsets, place.lane_offsets,
          place.row_mask, place.lane_mask,   value};
}

}  // namespace

Assembler::Assembler(const MapKernels& kernels, Blocking blocking, DType index_type)
    : kernels_(kernels), blocking_(std::move(blocking)), scopes_(1) {
  ensure(blocking_.lanes.size <= kMostLanes, "a block is small");
  code_.index_type = index_type;
  code_.rows = blocking_.rows.size;
  code_.lanes = blocking_.lanes.size;
}

Value Assembler::constant(Scalar value, DType type) {
  uint64_t bits = 0;
  core::store(&bits, lane_type(type), 0, value);
  const auto [entry, is_new] = constants_.try_emplace(bits, constant_source(constants_.size()));
  if (is_new) code_.constants.push_back(bits);
  return {entry->second, type};
}

Value Assembler::apply(Op op, const Operands& operands) {
  const DType type = operands.back().type;
  const Meaning meaning{op, type, result_of(op, type)};
  return map(kernel_for(meaning), meaning, operands);
}

Value Assembler::convert(const Value& x, DType to) {
  if (x.type == to) return x;
  // The low half of one int64 lies where the whole does.
  static_assert(std::endian::native == std::endian::little);
  if (x.type == DType::I64 && to == DType::I32 && x.span == kUniform)
    return {x.source, to, x.span, x.depth};
  const Meaning meaning{Op::Cast, x.type, to};
  return map(kernel_for(meaning), meaning, {x});
}

Value Assembler::compound(Compound kind, DType type, const Operands& operands) {
  return map(kernels_.compound(kind), {.to = type}, operands);
}

Value Assembler::apply_to_indices(Op op, const Value& a, const Value& b) {
  return apply(op, in_one_type({a, b}));
}

Value Assembler::multiply_add(const Value& a, const Value& b, const Value& c) {
  const Operands operands = in_one_type({a, b, c});
  return map(kernels_.multiply_add(operands[0].type), {.to = operands[0].type}, operands);
}

Value Assembler::floor_div(const Value& a, const Value& b) {
  const uint64_t n = b.source < kAbsent ? code_.constants[constant_index(b.source)] : 0;
  const bool shifts = std::has_single_bit(n) && n >> 63 == 0;
  const Operands operands = in_one_type({a, shifts ? integer(std::countr_zero(n)) : b});
  const DType type = operands[0].type;
  return map((shifts ? kernels_.shift_down : kernels_.floor_divide)(type), {.to = type}, operands);
}

Value Assembler::load(int input, const Place& place, const Value& fill) {
  Instruction instruction = moving(Kind::Load, place, fill.type);
  instruction.slot = input;
  return emit(instruction, operands_of(place, fill));
}

Value Assembler::blend_rows(std::span<const Tap> taps, const Operands& pair_weights) {
  const auto for_each_row = [&](const Value& weight) {
    return weight.span == kAlongRows ? weight
                                     : emit({.kind = Kind::Spread, .span = kAlongRows}, {weight});
  };
  Operands operands;
  for (const auto& [weight, input, place] : taps) {
    operands.push_back(for_each_row(weight));
    operands.push_back(emit({.kind = Kind::Locate,
                             .meaning = {.to = DType::I64},
                             .slot = input,
                             .row_stride = place.row_stride},
                            operands_of(place, {})));
  }
  for (const Value& weight : pair_weights) operands.push_back(for_each_row(weight));
  return emit({.kind = Kind::Blend, .span = kAlongRows | kAlongLanes}, operands);
}

Value Assembler::window(Op combine, int input, const Place& place, std::vector<int64_t> offsets) {
  Instruction instruction = moving(Kind::Window, place, DType::F32);
  instruction.meaning.op = combine;
  instruction.slot = input;
  instruction.window = static_cast<int>(code_.windows.size());
  code_.windows.push_back(std::move(offsets));
  return emit(instruction, {place.base});
}

void Assembler::check(const Value& ok, int fault) {
  emit({.kind = Kind::Check, .slot = fault}, {ok});
}

void Assembler::store(const Place& place, const Value& value) {
  std::vector<Instruction>& innermost = scopes_.back().instructions;
  const bool is_plain = place.lane_stride == 1 && place.row_offsets.source == kAbsent &&
                        place.lane_offsets.source == kAbsent && place.row_mask.source == kAbsent &&
                        place.lane_mask.source == kAbsent;
  if (is_plain && !innermost.empty() && value.span == span_of_strides(place)) {
    Instruction& last = innermost.back();
    const bool can_store = last.kind == Kind::Map || last.kind == Kind::Load ||
                           last.kind == Kind::Blend || last.kind == Kind::Window;
    if (last.out == value.source && last.meaning.to == value.type && can_store) {
      last.in[Instruction::kOutputOffset] = place.base.source;
      code_.output_row_stride = place.row_stride;
      return;
    }
  }
  emit(moving(Kind::Store, place, value.type), operands_of(place, value));
}

Span Assembler::axis_of(const Atom& variable) const {
  const auto is_along = [&](const BlockAxis& axis) {
    return axis.variable.atom() && id_of(axis.variable) == variable.id;
  };
  return is_along(blocking_.rows) ? kAlongRows : is_along(blocking_.lanes) ? kAlongLanes : kUniform;
}

Value Assembler::index(const Atom& variable) {
  const Span axis = axis_of(variable);
  if (axis == kUniform) return first_index(variable);
  return emit({.kind = Kind::Count, .span = axis, .meaning = {.to = index_type()}},
              {first_index(variable)});
}

Value Assembler::lane_numbers() {
  return emit({.kind = Kind::Count, .span = kAlongLanes, .meaning = {.to = index_type()}},
              {integer(0)});
}

void Assembler::open_outer_loops(Index variables) {
  if (blocking_.is_outermost)
    std::ranges::stable_partition(variables,
                                  [&](const Dim& x) { return axis_of(*x.atom()) != kUniform; });
  open(variables);
}

void Assembler::loop(const Index& variables, const std::function<void()>& body) {
  const size_t outside = depth();
  open(variables);
  body();
  append(outside, close(outside));
}

Value Assembler::fold(Op combine, DType type, const Index& variables,
                      const std::function<FoldTerm()>& body) {
  if (std::ranges::count(extents_of(variables), Dim(0)) > 0)
    return constant(identity_of(combine, type), type);
  const size_t outside = depth();
  open(variables);
  FoldTerm terms = body();
  // Rows go first, as combining them takes no shuffles.
  for (const Span axis : {kAlongRows, kAlongLanes})
    for (const Dim& variable : variables)
      if (axis_of(*variable.atom()) == axis) terms = {combine_along(axis, combine, terms)};
  Value term = written_out(terms);
  if (depth() == outside) return term;

  double iterations = 1;
  for (size_t i = outside + 1; i <= depth(); ++i)
    iterations *= static_cast<double>(scopes_[i].loop.extent) / scopes_[i].loop.step;
  if (combine == Op::Add && type == DType::F32 && iterations > kLongSum)
    term = convert(term, DType::F64);

  Value total = new_value(term.type, term.span, depth());
  const Meaning meaning{combine, term.type, term.type};
  Instruction add{.span = term.span, .meaning = meaning, .out = total.source};
  Instruction start = add;
  add.kernel = kernel_for(meaning);
  add.operands = 2;
  add.in[0] = total.source;
  add.in[1] = term.source;
  scopes_.back().instructions.push_back(add);
  start.kind = Kind::Spread;
  start.in[0] = constant(identity_of(combine, term.type), term.type).source;

  // The loops as a whole move out as far as what they use allows.
  const std::vector<Instruction> loops = close(outside);
  total.depth = depth_of(total.span);
  for (const Instruction& instruction : loops)
    for (const Source used : instruction.in)
      if (used >= 0 && depths_[used] <= outside) total.depth = std::max(total.depth, depths_[used]);
  depths_[total.source] = total.depth;
  append(total.depth, {start});
  append(total.depth, loops);
  return convert(total, type);
}

Value Assembler::remembered(const Fingerprint& key, const std::function<Value()>& make) {
  if (const auto found = remembered_.find(key); found != remembered_.end()) return found->second;
  const Value value = make();
  scopes_[value.depth].keys.push_back(key);
  return remembered_[key] = value;
}

Code Assembler::finish() && {
  for (Scope& scope : scopes_) {
    scope.loop.entry = code_.instructions.size();
    if (&scope != &scopes_.front()) code_.outer_loops.push_back(scope.loop);
    for (const Instruction& instruction : scope.instructions) {
      code_.instructions.push_back(instruction);
      if (instruction.kind == Kind::Enter)
        code_.inner_loops[instruction.slot].entry = code_.instructions.size();
    }
  }
  allocate_registers(code_, depths_.size());
  return std::move(code_);
}

// The last block along an axis is smaller, so whatever spans the axis changes with its loop.
size_t Assembler::depth_of(Span span) const {
  size_t found = depth();
  while (found > 0 && (scopes_[found].loop.axis & span) == 0) --found;
  return found;
}

Value Assembler::new_value(DType type, Span span, size_t at_depth) {
  depths_.push_back(at_depth);
  return {static_cast<Source>(depths_.size() - 1), type, span, at_depth};
}

Value Assembler::emit(Instruction instruction, const Operands& operands) {
  size_t at_depth = 0;
  auto source = instruction.in.begin();
  instruction.operands = static_cast<int>(operands.size());
  for (const Value& operand : operands) {
    *source++ = operand.source;
    instruction.span |= operand.span;
    at_depth = std::max(at_depth, operand.depth);
  }
  at_depth = std::max(at_depth, depth_of(instruction.span));
  Value result;
  if (instruction.kind != Kind::Store && instruction.kind != Kind::Check) {
    result = new_value(instruction.meaning.to, instruction.span, at_depth);
    instruction.out = result.source;
  }
  scopes_[at_depth].instructions.push_back(instruction);
  return result;
}

Value Assembler::map(MapKernel kernel, Meaning meaning, const Operands& operands) {
  Fingerprint key{reinterpret_cast<uintptr_t>(kernel), static_cast<uint64_t>(meaning.op)};
  key = key.with(static_cast<uint64_t>(meaning.from)).with(static_cast<uint64_t>(meaning.to));
  for (const Value& operand : operands) key = key.with(operand.source);
  const bool is_offset =
      kernel == kernels_.multiply_add(DType::I64) &&
      std::ranges::all_of(operands, [](const Value& x) { return x.span == kUniform; });
  return remembered(key, [&] {
    return emit(
        {.kind = is_offset ? Kind::Offset : Kind::Map, .meaning = meaning, .kernel = kernel},
        operands);
  });
}

MapKernel Assembler::kernel_for(Meaning meaning) const {
  const MapKernel vectorised = kernels_.find(meaning);
  return vectorised ? vectorised : scalar_kernel(meaning);
}

Assembler::Operands Assembler::in_one_type(Operands indices) {
  if (std::ranges::any_of(indices, [](const Value& x) { return x.span != kUniform; }))
    for (Value& x : indices) x = convert(x, index_type());
  return indices;
}

Value Assembler::written_out(const FoldTerm& term) {
  if (term.centre.source == kAbsent) return term.value;
  const Value distance = apply(Op::Sub, {term.value, term.centre});
  return apply(Op::Mul, {distance, distance});
}

Value Assembler::combine_along(Span axis, Op combine, const FoldTerm& term) {
  const bool squares_in_passing = term.centre.source != kAbsent && !(term.centre.span & axis) &&
                                  (term.value.span & kAlongLanes);
  const Meaning meaning{combine, term.value.type, term.value.type};
  Value result =
      emit({.kind = axis == kAlongRows ? Kind::CombineRows : Kind::CombineLanes,
            .span = axis,
            .meaning = meaning,
            .kernel = kernel_for(meaning)},
           squares_in_passing ? Operands{term.value, term.centre} : Operands{written_out(term)});
  result.span &= ~axis;
  return result;
}

void Assembler::open(const Index& variables) {
  for (const Dim& variable : variables) {
    const Span axis = axis_of(*variable.atom());
    const Loop loop{.extent = extent_of(variable).constant(),
                    .step = code_.elements(axis),
                    .axis = axis,
                    .variable = id_of(variable)};
    Value& counter = counters_[id_of(variable)];
    if (loop.extent <= loop.step) {
      counter = integer(0);
      code_.single_loops.push_back(loop);
      continue;
    }
    scopes_.push_back({loop});
    counter = new_value(DType::I64, kUniform, depth());
    scopes_.back().loop.counter = counter.source;
  }
}

std::vector<Instruction> Assembler::close(size_t outside) {
  std::vector<Instruction> inner;
  for (; depth() > outside; scopes_.pop_back()) {
    Scope& scope = scopes_.back();
    for (const Fingerprint& key : scope.keys) remembered_.erase(key);
    const auto slot = static_cast<int>(code_.inner_loops.size());
    code_.inner_loops.push_back(scope.loop);
    const Source counter = scope.loop.counter;
    Instruction repeat{.kind = Kind::Repeat, .slot = slot};
    repeat.in[0] = counter;
    inner.insert(inner.begin(), scope.instructions.begin(), scope.instructions.end());
    inner.insert(
        inner.begin(),
        {.kind = Kind::Enter, .meaning = {.to = DType::I64}, .out = counter, .slot = slot});
    inner.push_back(repeat);
  }
  return inner;
}

void Assembler::append(size_t at_depth, const std::vector<Instruction>& instructions) {
  std::vector<Instruction>& to = scopes_[at_depth].instructions;
  to.insert(to.end(), instructions.begin(), instructions.end());
}

}  // namespace keel::core::cpu
