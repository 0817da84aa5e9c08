#include "backend/cpu/nest/interpreter.h"

#include <algorithm>
#include <ranges>
#include <utility>

#include "base/cancellation.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Kind = Instruction::Kind;
using enum Instruction::Role;

// Kernels are fastest on long rows, so rows that follow one another in every operand become one.
inline void flatten(MapCall& call, int operands) {
  if (call.rows == 1) return;
  const std::span in(call.in.data(), operands);
  const auto is_flat = [&](const Grid& grid) {
    return call.lanes == 1 ? grid.row_stride == 0 || grid.row_stride == 1
                           : grid.row_stride == call.lanes * grid.lane_stride;
  };
  if (!is_flat(call.out)) return;
  for (const Grid& grid : in)
    if (!is_flat(grid)) return;
  if (call.lanes == 1)
    for (Grid& grid : in) grid.lane_stride = grid.row_stride;
  call.lanes *= std::exchange(call.rows, 1);
}

// The address of an element that is masked off may be anything, so this wraps.
inline Grid shifted(Grid grid, int64_t elements, DType type) {
  const uint64_t bytes = static_cast<uint64_t>(elements) * size_of(lane_type(type));
  grid.data = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(grid.data) + bytes);
  return grid;
}

// Whether its strides say all there is to say.
bool is_grid(const Scattered& place) {
  return !place.row_offsets.data && !place.lane_offsets.data && !place.row_mask.data &&
         !place.lane_mask.data;
}

}  // namespace

Interpreter::Interpreter(const Code& code, const Kernels& kernels, std::span<const Fault> faults,
                         Memory memory)
    : code_(code),
      kernels_(kernels),
      faults_(faults),
      memory_(memory),
      registers_(reinterpret_cast<Grid*>(memory.scratch)),
      block_{code.rows, code.lanes} {}

void Interpreter::run(int64_t begin, int64_t end) {
  const std::vector<Loop>& loops = code_.outer_loops;
  int64_t rest = begin;
  for (const Loop& loop : std::views::reverse(loops)) {
    const int64_t iterations = ceil_div(loop.extent, loop.step);
    set_counter(loop, rest % iterations * loop.step);
    rest /= iterations;
  }
  execute(0);
  for (int64_t iteration = begin + 1; iteration < end; ++iteration) {
    auto loop = loops.rbegin();
    for (; counter(*loop) + loop->step >= loop->extent; ++loop) set_counter(*loop, 0);
    set_counter(*loop, counter(*loop) + loop->step);
    count_pass();
    execute(loop->entry);
  }
}

void Interpreter::run_block(int64_t rows, int64_t lanes) {
  block_ = {rows, lanes};
  execute(0);
}

inline void Interpreter::count_pass() {
  if (++passes_ == 0) check_cancelled();
}

void Interpreter::execute(size_t first) {
  const size_t end = code_.instructions.size();
  for (size_t next = first; next < end;) {
    const Instruction& instruction = code_.instructions[next++];
    switch (instruction.kind) {
      [[likely]] case Kind::Map:
        map(instruction);
        break;
      case Kind::Window: window(instruction); break;
      case Kind::Blend: blend(instruction); break;
      case Kind::Offset: offset(instruction); break;
      case Kind::Count: count(instruction); break;
      case Kind::Load: load(instruction); break;
      case Kind::Locate: locate(instruction); break;
      case Kind::Store: store(instruction); break;
      case Kind::CombineRows:
      case Kind::CombineLanes: combine(instruction); break;
      case Kind::Spread: {
        const Size size = size_of_block(instruction.span);
        kernels_.move.of(instruction.meaning.to)
            .copy(destination(instruction, size), operand(instruction.in[0]), size.rows,
                  size.lanes);
        break;
      }
      case Kind::Check:
        if (!kernels_.move.is_all_true(operand(instruction.in[0]), block_.rows, block_.lanes))
          faults_[instruction.slot].raise();
        break;
      case Kind::Enter: set_counter(code_.inner_loops[instruction.slot], 0); break;
      case Kind::Repeat: {
        const Loop& loop = code_.inner_loops[instruction.slot];
        if (counter(loop) + loop.step >= loop.extent) break;
        set_counter(loop, counter(loop) + loop.step);
        count_pass();
        next = loop.entry;
        break;
      }
    }
  }
}

void Interpreter::set_counter(const Loop& loop, int64_t value) {
  registers_[loop.counter] = {memory_.scratch + code_.register_offsets[loop.counter], 0, 0};
  *registers_[loop.counter].row<int64_t>(0) = value;
  if (loop.axis != kUniform)
    (loop.axis == kAlongRows ? block_.rows : block_.lanes) =
        std::min(loop.step, loop.extent - value);
}

int64_t Interpreter::counter(const Loop& loop) const {
  return *registers_[loop.counter].row<int64_t>(0);
}

inline Interpreter::Size Interpreter::size_of_block(Span span) const {
  return {span & kAlongRows ? block_.rows : 1, span & kAlongLanes ? block_.lanes : 1};
}

inline Grid Interpreter::operand(Source source) const {
  if (source >= 0) return registers_[source];
  if (source == kAbsent) return {};
  return {const_cast<uint64_t*>(&code_.constants[constant_index(source)]), 0, 0};
}

// Operands are looked up first: the result may take the register of one.
[[gnu::always_inline]] inline Grid Interpreter::destination(const Instruction& instruction,
                                                            Size size) {
  if (const Source offset = instruction.in[kOutputOffset]; offset != kAbsent)
    return shifted({memory_.output, code_.output_row_stride, 1}, *operand(offset).row<int64_t>(0),
                   instruction.meaning.to);
  const Grid grid{memory_.scratch + code_.register_offsets[instruction.out],
                  instruction.span & kAlongRows ? size.lanes : 0,
                  instruction.span & kAlongLanes ? 1 : 0};
  registers_[instruction.out] = grid;
  return grid;
}

inline Scattered Interpreter::place(const Instruction& instruction, std::byte* memory,
                                    Size size) const {
  const auto mask = [&](Instruction::Role role) {
    const Grid grid = operand(instruction.in[role]);
    return grid.data && !kernels_.move.is_all_true(grid, size.rows, size.lanes) ? grid : Grid{};
  };
  const DType type = instruction.kind == Kind::Locate ? DType::F32 : instruction.meaning.to;
  return {shifted({memory, instruction.row_stride, instruction.lane_stride},
                  *operand(instruction.in[kBase]).row<int64_t>(0), type),
          operand(instruction.in[kRowOffsets]),
          operand(instruction.in[kLaneOffsets]),
          mask(kRowMask),
          mask(kLaneMask),
          code_.index_type == DType::I64};
}

inline void Interpreter::map(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  MapCall call;
  for (int i = 0; i < instruction.operands; ++i) call.in[i] = operand(instruction.in[i]);
  call.out = destination(instruction, size);
  call.rows = size.rows;
  call.lanes = size.lanes;
  call.meaning = instruction.meaning;
  flatten(call, instruction.operands);
  instruction.kernel(call);
}

void Interpreter::blend(const Instruction& instruction) {
  const auto weights = [&](size_t which) { return operand(instruction.in[which]).row<float>(0); };
  BlendCall call{.rows = block_.rows,
                 .lanes = block_.lanes,
                 .taps = std::min(instruction.operands / 2, BlendCall::kMostTaps),
                 .pair_weights = {weights(kPairWeights), weights(kPairWeights + 1)}};
  for (size_t tap = 0; std::cmp_less(tap, call.taps); ++tap) {
    call.weights[tap] = weights(2 * tap);
    call.addresses[tap] = operand(instruction.in[2 * tap + 1]).row<const float*>(0);
  }
  call.out = destination(instruction, block_);
  kernels_.map.blend_rows(call);
}

void Interpreter::count(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const int64_t first = *operand(instruction.in[0]).row<int64_t>(0);
  void* out = destination(instruction, size).data;
  if (instruction.meaning.to == DType::I32)
    kernels_.move.count_int32(out, first, size.rows * size.lanes);
  else
    kernels_.move.count(out, first, 1, size.rows * size.lanes);
}

void Interpreter::locate(const Instruction& instruction) {
  static std::array<float, kMostLanes> zeros{};  // As a constant, it would take room in the file.
  const Size size = size_of_block(instruction.span);
  const Scattered from = place(instruction, memory_.inputs[instruction.slot], size);
  kernels_.move.locate(destination(instruction, size).row<const float*>(0), from, size.rows,
                       zeros.data());
}

inline void Interpreter::offset(const Instruction& instruction) {
  const auto word = [&](size_t which) { return *operand(instruction.in[which]).row<uint64_t>(0); };
  const uint64_t result = word(0) * word(1) + word(2);
  *destination(instruction, {1, 1}).row<uint64_t>(0) = result;
}

void Interpreter::window(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const Grid in = place(instruction, memory_.inputs[instruction.slot], size).memory;
  kernels_.map.combine_windows({instruction.meaning.op, destination(instruction, size), in,
                                code_.windows[instruction.window], size.rows, size.lanes});
}

void Interpreter::load(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const DType type = instruction.meaning.to;
  const Scattered from = place(instruction, memory_.inputs[instruction.slot], size);
  const int64_t inner_stride =
      instruction.span & kAlongLanes ? instruction.lane_stride : instruction.row_stride;
  // Rows shorter than a vector are worth gathering into one long row.
  const bool is_sparse = size.rows > 1 && size.lanes > 1 &&
                         size.lanes < kernels_.map.vector_lanes &&
                         instruction.row_stride != size.lanes;
  const bool is_usable = instruction.span == kUniform || (inner_stride == 1 && !is_sparse);
  if (is_grid(from) && is_usable && instruction.in[kOutputOffset] == kAbsent)
    registers_[instruction.out] = from.memory;
  else if (is_grid(from))
    kernels_.move.of(type).copy(destination(instruction, size), from.memory, size.rows, size.lanes);
  else
    kernels_.move.of(type).gather(destination(instruction, size), from, size.rows, size.lanes,
                                  operand(instruction.in[kValue]).data);
}

void Interpreter::store(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const DType type = instruction.meaning.to;
  const Scattered to = place(instruction, memory_.output, size);
  const Grid value = operand(instruction.in[kValue]);
  if (is_grid(to))
    kernels_.move.of(type).copy(to.memory, value, size.rows, size.lanes);
  else
    kernels_.move.of(type).scatter(to, value, size.rows, size.lanes);
}

void Interpreter::combine(const Instruction& instruction) {
  auto [rows, lanes] = size_of_block(instruction.span);
  const auto [op, type, result_type] = instruction.meaning;
  const auto copy = kernels_.move.of(type).copy;
  Grid in = operand(instruction.in[0]);
  Grid out{memory_.scratch + code_.register_offsets[instruction.out], lanes, 1};
  const CombineCall whole{op, out.row<float>(0), in, operand(instruction.in[1]), rows, lanes};
  const bool has_kernel = type == DType::F32 && op != Op::Mul && in.lane_stride == 1;
  if (instruction.kind == Kind::CombineRows) {
    registers_[instruction.out] = {out.data, 0, instruction.span & kAlongLanes ? 1 : 0};
    if (has_kernel) return kernels_.map.combine_rows(whole);
  } else {
    registers_[instruction.out] = {out.data, instruction.span & kAlongRows ? 1 : 0, 0};
    if (has_kernel) return kernels_.map.combine_lanes(whole);
    std::swap(rows, lanes);
    out.row_stride = lanes;
    copy(out, in.transposed(), rows, lanes);
    in = out;
  }

  // Folds the lower half of the rows onto the upper until one is left. A middle row stays as it is.
  const auto from_row = [type = type](const Grid& grid, int64_t row) {
    return shifted(grid, row * grid.row_stride, type);
  };
  if (rows % 2 == 1 && in.data != out.data)
    copy(from_row(out, rows / 2), from_row(in, rows / 2), 1, lanes);
  for (; rows > 1; rows -= rows / 2, in = out) {
    MapCall call{out, {in, from_row(in, rows - rows / 2)}, rows / 2, lanes, instruction.meaning};
    flatten(call, 2);
    instruction.kernel(call);
  }
}

}  // namespace keel::core::cpu
