#include "backend/cpu/nest/cost.h"

#include <algorithm>
#include <cmath>
#include <vector>

namespace keel::core::cpu {
namespace {

using Kind = Instruction::Kind;
using enum Instruction::Role;

// In cycles.
constexpr double kPerInstruction = 40;
constexpr double kPerScalarInstruction = 10;
constexpr double kPerRow = 4;
constexpr double kPerVector = 2;
constexpr double kPerSumOfLanes = 8;
constexpr double kPerLine = 5;  // From beyond the first cache.
constexpr double kPerRun = 8;   // Of lines, as the prefetcher misses the first.
constexpr double kPerWrittenRun = 32;
constexpr double kPerShuffledElement = 0.4;
constexpr double kPerStridedElement = 1.2;
constexpr double kPerMaskedElement = 2;

constexpr double kLineBytes = 64;
constexpr double kTileBytes = 16;  // The side of the smallest transposition.

// To read or write `rows` by `lanes` elements whose strides are in bytes.
double traffic_of(double rows, double row_stride, double lanes, double lane_stride, bool writes) {
  const double per_run = writes ? kPerWrittenRun : kPerRun;
  const auto lines = [](double count, double stride) {
    return std::clamp(std::ceil(count * stride / kLineBytes), 1.0, count);
  };
  const double spanned = 1 + ((rows - 1) * row_stride + (lanes - 1) * lane_stride) / kLineBytes;
  return std::min({rows * (per_run + kPerLine * lines(lanes, lane_stride)),
                   lanes * (per_run + kPerLine * lines(rows, row_stride)), kPerLine * spanned});
}

class CostModel {
 public:
  CostModel(const Code& code, int64_t vector_lanes)
      : code_(code), vector_lanes_(vector_lanes), held_(code.register_offsets.size()) {}

  double total() {
    double cycles = 0;
    double repeats = 1;
    auto outer = code_.outer_loops.begin();
    for (size_t at = 0; at < code_.instructions.size(); ++at) {
      for (; outer != code_.outer_loops.end() && outer->entry == at; ++outer)
        repeats *= iterations_of(*outer);
      const Instruction& instruction = code_.instructions[at];
      cycles += repeats * of(instruction);
      if (instruction.kind == Kind::Enter)
        repeats *= iterations_of(code_.inner_loops[instruction.slot]);
      if (instruction.kind == Kind::Repeat)
        repeats /= iterations_of(code_.inner_loops[instruction.slot]);
    }
    return cycles;
  }

 private:
  // What a register holds.
  struct Held {
    Span span = kUniform;
    bool has_gaps = false;  // Between its rows.
  };

  // A last block that is small costs more than its share, but less than a whole one.
  static double iterations_of(const Loop& loop) {
    const double blocks = static_cast<double>(loop.extent) / loop.step;
    return (blocks + std::ceil(blocks)) / 2;
  }

  double pass(double rows, double lanes) const {
    return rows * (kPerRow + kPerVector * std::ceil(lanes / vector_lanes_));
  }

  double of(const Instruction& instruction) {
    const double rows = code_.elements(instruction.span & kAlongRows);
    const double lanes = code_.elements(instruction.span & kAlongLanes);
    Held result{instruction.span};
    double cycles = kPerInstruction;
    switch (instruction.kind) {
      case Kind::Offset:
      case Kind::Enter:
      case Kind::Repeat: cycles = kPerScalarInstruction; break;
      case Kind::Map:
        cycles += is_flat(instruction) ? pass(1, rows * lanes) : pass(rows, lanes);
        break;
      case Kind::Locate: cycles += pass(1, 2 * rows); break;
      // Neighbouring elements share most of what these read.
      case Kind::Blend:
        cycles +=
            pass(rows, lanes) * instruction.operands / 4 + kPerLine * rows * lanes * 4 / kLineBytes;
        break;
      case Kind::Window:
        cycles += pass(rows, lanes) * std::ssize(code_.windows[instruction.window]) / 2 +
                  kPerLine * rows * lanes * 4 / kLineBytes;
        break;
      case Kind::Load:
      case Kind::Store: cycles += moving(instruction, rows, lanes, result); break;
      case Kind::CombineLanes:
        cycles += pass(rows, lanes) + rows * kPerSumOfLanes;
        result.span &= ~kAlongLanes;
        break;
      case Kind::CombineRows: result.span &= ~kAlongRows; [[fallthrough]];
      default: cycles += pass(1, rows * lanes);
    }
    if (instruction.in[kOutputOffset] != kAbsent) {
      const double bytes = size_of(instruction.meaning.to);
      cycles += traffic_of(rows, code_.output_row_stride * bytes, lanes, bytes, true);
    }
    if (instruction.out >= 0) held_[instruction.out] = result;
    return cycles;
  }

  // Whether a Map's rows can be joined into one.
  bool is_flat(const Instruction& map) const {
    if (map.span != (kAlongRows | kAlongLanes)) return true;
    if (map.in[kOutputOffset] != kAbsent && code_.output_row_stride != code_.lanes) return false;
    return std::ranges::all_of(map.in, [&](Source source) {
      return source < 0 || held_[source].span == kUniform ||
             (held_[source].span == map.span && !held_[source].has_gaps);
    });
  }

  double moving(const Instruction& move, double rows, double lanes, Held& result) const {
    const auto has = [&](Instruction::Role role) { return move.in[role] != kAbsent; };
    const double bytes = size_of(move.meaning.to);
    // Rows that are looked up are taken to lie apart, and lanes close together.
    const double row_stride = has(kRowOffsets) ? 1e9 : std::abs(move.row_stride);
    const double lane_stride = has(kLaneOffsets) ? 1 : std::abs(move.lane_stride);
    const double traffic =
        traffic_of(rows, row_stride * bytes, lanes, lane_stride * bytes, move.kind == Kind::Store);
    if (has(kLaneOffsets) || (has(kLaneMask) && move.kind == Kind::Store))
      return traffic +
             rows * (kPerRow + lanes * (has(kLaneMask) ? kPerMaskedElement : kPerStridedElement));
    const bool is_masked = has(kRowMask) || has(kLaneMask);
    if (lanes > 1 && lane_stride == 1) {
      const bool is_copied = move.kind == Kind::Store || has(kOutputOffset) || has(kRowOffsets) ||
                             is_masked || (lanes < vector_lanes_ && row_stride != lanes);
      result.has_gaps = !is_copied && row_stride != lanes;
      return traffic + (is_copied ? pass(rows, lanes) : 0);
    }
    const bool transposes = row_stride == 1 && !is_masked && !has(kRowOffsets) &&
                            (bytes == 4 || std::min(rows, lanes) * bytes >= kTileBytes);
    const bool is_picked = bytes == 4 && move.kind == Kind::Load && lanes > vector_lanes_ &&
                           (lane_stride == 2 || lane_stride == 4);
    return traffic + (transposes ? 0 : rows * kPerRow) +
           rows * lanes * (transposes || is_picked ? kPerShuffledElement : kPerStridedElement);
  }

  const Code& code_;
  int64_t vector_lanes_;
  std::vector<Held> held_;  // By register.
};

}  // namespace

double cycles_of(const Code& code, int64_t vector_lanes) {
  return CostModel(code, vector_lanes).total();
}

}  // namespace keel::core::cpu
