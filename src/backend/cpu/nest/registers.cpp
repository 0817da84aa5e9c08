#include "backend/cpu/nest/registers.h"

#include <algorithm>
#include <map>
#include <utility>

#include "base/box.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

using Kind = Instruction::Kind;

constexpr int64_t kCacheLine = 64;

// The instructions of each loop, outer loops before those within them.
std::vector<Interval> loop_bodies(const Code& code) {
  const int64_t end = std::ssize(code.instructions);
  std::vector<Interval> bodies;
  bodies.reserve(code.outer_loops.size() + code.inner_loops.size());
  for (const Loop& loop : code.outer_loops)
    bodies.push_back({static_cast<int64_t>(loop.entry), end});
  for (int64_t at = end - 1; at >= 0; --at) {
    const Instruction& instruction = code.instructions[at];
    if (instruction.kind == Kind::Repeat)
      bodies.push_back({static_cast<int64_t>(code.inner_loops[instruction.slot].entry), at + 1});
  }
  return bodies;
}

// For each instruction, the values that nothing needs after it.
std::vector<std::vector<Source>> last_uses(const Code& code, size_t values) {
  const std::vector<Interval> bodies = loop_bodies(code);
  std::vector<Interval> lives(values, {-1, -1});
  for (int64_t at = 0; at < std::ssize(code.instructions); ++at) {
    const Instruction& instruction = code.instructions[at];
    for (const Source value : instruction.in) {
      if (value < 0) continue;
      Interval& life = lives[value];
      // What was made before a loop is needed again in its next iteration.
      const auto around = std::ranges::find_if(bodies, [&](const Interval& body) {
        return body.begin > life.begin && body.contains(at);
      });
      life.end = std::max(life.end, around == bodies.end() ? at : around->end);
    }
    if (instruction.out >= 0 && lives[instruction.out].begin < 0) lives[instruction.out] = {at, at};
  }
  std::vector<std::vector<Source>> ending(code.instructions.size() + 1);
  for (size_t value = 0; value < values; ++value)
    if (lives[value].begin >= 0) ending[lives[value].end].push_back(static_cast<Source>(value));
  return ending;
}

class RegisterFile {
 public:
  explicit RegisterFile(const Code& code) : code_(code) {}

  Source take(Span span, DType type) {
    const Shape shape{span, size_of(lane_type(type))};
    std::vector<Source>& free = free_[shape];
    if (free.empty()) {
      shapes_.push_back(shape);
      return static_cast<Source>(shapes_.size() - 1);
    }
    const Source reused = free.back();
    free.pop_back();
    return reused;
  }

  void release(Source reg) { free_[shapes_[reg]].push_back(reg); }

  void lay_out(Code& code) const {
    int64_t end = std::ssize(shapes_) * int64_t{sizeof(Grid)};
    for (const auto& [span, element_bytes] : shapes_) {
      code.register_offsets.push_back(round_up(end, span == kUniform ? 8 : kCacheLine));
      end = code.register_offsets.back() + code_.elements(span) * element_bytes;
    }
    code.scratch_bytes = end;
  }

 private:
  // Only registers with the same span and element size are alike enough to compute in place.
  using Shape = std::pair<Span, int64_t>;

  const Code& code_;
  std::vector<Shape> shapes_;
  std::map<Shape, std::vector<Source>> free_;
};

}  // namespace

void allocate_registers(Code& code, size_t values) {
  const std::vector<std::vector<Source>> ending = last_uses(code, values);
  RegisterFile file(code);
  std::vector<Source> registers(values, kAbsent);
  std::vector<bool> is_total(values);
  // The load of a very short row would wait for the masked store of the row before.
  const bool computes_in_place = code.lanes * int64_t{sizeof(float)} >= kCacheLine;
  for (Loop& loop : code.outer_loops)
    loop.counter = registers[loop.counter] = file.take(kUniform, DType::I64);

  for (size_t at = 0; at < code.instructions.size(); ++at) {
    Instruction& instruction = code.instructions[at];
    const Source made = instruction.out;
    // A Map may overwrite its operand, unless that is a total: it fills only part of its register,
    // and is read many times.
    const auto is_early = [&](Source value) {
      return computes_in_place && instruction.kind == Kind::Map && value != made &&
             !is_total[value];
    };
    for (Source& value : instruction.in)
      if (value >= 0) value = registers[value];
    for (const Source value : ending[at])
      if (is_early(value)) file.release(registers[value]);
    if (made >= 0) {
      if (registers[made] < 0)
        registers[made] = file.take(instruction.span, instruction.meaning.to);
      instruction.out = registers[made];
      is_total[made] =
          instruction.kind == Kind::CombineRows || instruction.kind == Kind::CombineLanes;
    }
    for (const Source value : ending[at])
      if (!is_early(value)) file.release(registers[value]);
  }
  for (Loop& loop : code.inner_loops)
    if (loop.counter >= 0) loop.counter = registers[loop.counter];
  file.lay_out(code);
}

}  // namespace keel::core::cpu
