#include "backend/cpu/nest/interpreter.h"

#include <algorithm>
#include <optional>
#include <ranges>
#include <utility>

#include "base/cancellation.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Kind = Instruction::Kind;
using enum Instruction::Role;

// Kernels are fastest on long rows, so rows that follow one another in every operand become one.
void call_flattened(MapKernel kernel, MapCall& call) {
  const auto is_flat = [&](const Grid& grid) {
    return call.lanes == 1 ? grid.row_stride == 0 || grid.row_stride == 1
                           : grid.row_stride == call.lanes * grid.lane_stride;
  };
  if (call.rows > 1 && is_flat(call.out) && std::ranges::all_of(call.in, is_flat)) {
    if (call.lanes == 1)
      for (Grid& grid : call.in) grid.lane_stride = grid.row_stride;
    call.lanes *= std::exchange(call.rows, 1);
  }
  kernel(call);
}

bool is_all_true(const Grid& mask, int64_t rows, int64_t lanes) {
  if (!mask.data) return true;
  for (int64_t row = 0; row < (mask.row_stride != 0 ? rows : 1); ++row) {
    const auto* first = mask.row<int32_t>(row);
    const int32_t* end = first + (mask.lane_stride != 0 ? lanes : 1);
    if (std::find(first, end, 0) != end) return false;
  }
  return true;
}

inline Grid shifted(Grid grid, int64_t elements, DType type) {
  grid.data = static_cast<std::byte*>(grid.data) + elements * size_of(lane_type(type));
  return grid;
}

// The place as a grid, if its strides say all there is to say.
std::optional<Grid> as_grid(const Scattered& place, int64_t rows, int64_t lanes, DType type) {
  if (place.lane_offsets.data || place.row_offsets.row_stride != 0 ||
      !is_all_true(place.row_mask, rows, 1) || !is_all_true(place.lane_mask, rows, lanes))
    return std::nullopt;
  return shifted(place.memory, *place.row_offsets.row<int64_t>(0), type);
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
      case Kind::Map: map(instruction); break;
      case Kind::Offset: offset(instruction); break;
      case Kind::Count: count(instruction); break;
      case Kind::Load: load(instruction); break;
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
        if (!is_all_true(operand(instruction.in[0]), block_.rows, block_.lanes))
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

inline Scattered Interpreter::place(const Instruction& instruction, std::byte* memory) const {
  return {{memory, instruction.row_stride, instruction.lane_stride},
          operand(instruction.in[kRowOffsets]),
          operand(instruction.in[kLaneOffsets]),
          operand(instruction.in[kRowMask]),
          operand(instruction.in[kLaneMask])};
}

inline void Interpreter::map(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  MapCall call{
      .in = {operand(instruction.in[0]), operand(instruction.in[1]), operand(instruction.in[2])},
      .rows = size.rows,
      .lanes = size.lanes,
      .meaning = instruction.meaning};
  call.out = destination(instruction, size);
  call_flattened(instruction.kernel, call);
}

void Interpreter::count(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const int64_t first = *operand(instruction.in[0]).row<int64_t>(0);
  kernels_.move.count(destination(instruction, size).data, first, 1, size.rows * size.lanes);
}

inline void Interpreter::offset(const Instruction& instruction) {
  const auto word = [&](size_t which) { return *operand(instruction.in[which]).row<uint64_t>(0); };
  const uint64_t result = word(0) * word(1) + word(2);
  *destination(instruction, {1, 1}).row<uint64_t>(0) = result;
}

void Interpreter::load(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const DType type = instruction.meaning.to;
  const Scattered from = place(instruction, memory_.inputs[instruction.slot]);
  const std::optional<Grid> grid = as_grid(from, size.rows, size.lanes, type);
  const int64_t inner_stride =
      instruction.span & kAlongLanes ? instruction.lane_stride : instruction.row_stride;
  // Rows shorter than a vector are worth gathering into one long row.
  const bool is_sparse = size.rows > 1 && size.lanes > 1 &&
                         size.lanes < kernels_.matrix.vector_lanes &&
                         instruction.row_stride != size.lanes;
  const bool is_usable = instruction.span == kUniform || (inner_stride == 1 && !is_sparse);
  if (grid && is_usable && instruction.in[kOutputOffset] == kAbsent)
    registers_[instruction.out] = *grid;
  else if (grid)
    kernels_.move.of(type).copy(destination(instruction, size), *grid, size.rows, size.lanes);
  else
    kernels_.move.of(type).gather(destination(instruction, size), from, size.rows, size.lanes,
                                  operand(instruction.in[kValue]).data);
}

void Interpreter::store(const Instruction& instruction) {
  const Size size = size_of_block(instruction.span);
  const DType type = instruction.meaning.to;
  const Scattered to = place(instruction, memory_.output);
  const Grid value = operand(instruction.in[kValue]);
  if (const std::optional<Grid> grid = as_grid(to, size.rows, size.lanes, type))
    kernels_.move.of(type).copy(*grid, value, size.rows, size.lanes);
  else
    kernels_.move.of(type).scatter(to, value, size.rows, size.lanes);
}

void Interpreter::combine(const Instruction& instruction) {
  auto [rows, lanes] = size_of_block(instruction.span);
  const auto [op, type, result_type] = instruction.meaning;
  const auto copy = kernels_.move.of(type).copy;
  Grid in = operand(instruction.in[0]);
  Grid out{memory_.scratch + code_.register_offsets[instruction.out], lanes, 1};
  if (instruction.kind == Kind::CombineRows) {
    registers_[instruction.out] = {out.data, 0, instruction.span & kAlongLanes ? 1 : 0};
  } else {
    registers_[instruction.out] = {out.data, instruction.span & kAlongRows ? 1 : 0, 0};
    if (type == DType::F32 && op != Op::Mul && in.lane_stride == 1)
      return kernels_.map.combine_lanes(op, in, rows, lanes, out.row<float>(0));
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
    call_flattened(instruction.kernel, call);
  }
}

}  // namespace keel::core::cpu
