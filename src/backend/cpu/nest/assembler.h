// Builds Code. Each instruction goes into the outermost loop that its operands allow, and is made
// only once there.
#pragma once

#include <functional>
#include <map>
#include <span>
#include <vector>

#include "backend/cpu/nest/blocking.h"
#include "backend/cpu/nest/code.h"

namespace keel::core::cpu {

struct Value {
  Source source = kAbsent;
  DType type = DType::I64;
  Span span = kUniform;
  size_t depth = 0;  // How many of the open loops it changes with.
};

// Elements of a buffer, as for Scattered.
struct Place {
  Value base;
  Value row_offsets;
  Value lane_offsets;
  Value row_mask;
  Value lane_mask;
  int64_t row_stride = 0;
  int64_t lane_stride = 0;
};

// Rows of an input of float32, with a weight for each. The rows have int32 offsets, and their lanes
// lie side by side with no mask.
struct Tap {
  Value weight;
  int input = 0;
  Place place;
};

// What a fold combines: `value`, or if there is a centre, its squared distance from that.
struct FoldTerm {
  Value value;
  Value centre;
};

class Assembler {
 public:
  using Operands = std::vector<Value>;

  Assembler(const MapKernels& kernels, Blocking blocking, DType index_type);

  Value constant(Scalar value, DType type);
  Value integer(int64_t value) { return constant(Scalar::of_integer(value), DType::I64); }
  // Select, or arithmetic.
  Value apply(Op op, const Operands& operands);
  Value convert(const Value& x, DType to);
  Value compound(Compound kind, DType type, const Operands& operands);

  // Arithmetic on indices. It is in int64 while all are uniform, and otherwise in the index type.
  DType index_type() const { return code_.index_type; }
  Value apply_to_indices(Op op, const Value& a, const Value& b);
  Value multiply_add(const Value& a, const Value& b, const Value& c);
  Value floor_div(const Value& a, const Value& b);
  // An integer that is in the range of the index type, in the type for its span.
  Value as_index(const Value& x) {
    return convert(x, x.span == kUniform ? DType::I64 : index_type());
  }

  Value load(int input, const Place& place, const Value& fill);
  // As a BlendCall. No weight varies along the lanes.
  Value blend_rows(std::span<const Tap> taps, const Operands& pair_weights);
  // Combines the float32 at these offsets from a place that has only strides, of which the lanes'
  // is 1.
  Value window(Op combine, int input, const Place& place, std::vector<int64_t> offsets);
  void check(const Value& ok, int fault);
  // The last instruction.
  void store(const Place& place, const Value& value);

  // The axis of the block that runs along a variable, if any.
  Span axis_of(const Atom& variable) const;
  // The value of a loop's variable at the start of the block, and all over the block.
  Value first_index(const Atom& variable) const { return counters_.at(variable.id); }
  Value index(const Atom& variable);
  // Counts from 0 in each block.
  Value lane_numbers();

  void open_outer_loops(Index variables);
  void loop(const Index& variables, const std::function<void()>& body);
  Value fold(Op combine, DType type, const Index& variables, const std::function<FoldTerm()>& body);

  // Calls `make` unless what it gave for this key is still at hand.
  Value remembered(const Fingerprint& key, const std::function<Value()>& make);

  Code finish() &&;

 private:
  struct Scope {
    Loop loop;
    std::vector<Instruction> instructions;
    std::vector<Fingerprint> keys;
  };

  size_t depth() const { return scopes_.size() - 1; }
  size_t depth_of(Span span) const;
  Value new_value(DType type, Span span, size_t at_depth);
  Value emit(Instruction instruction, const Operands& operands);
  Value map(MapKernel kernel, Meaning meaning, const Operands& operands);
  MapKernel kernel_for(Meaning meaning) const;
  Operands in_one_type(Operands indices);
  Value combine_along(Span axis, Op combine, const FoldTerm& term);
  Value written_out(const FoldTerm& term);
  void open(const Index& variables);
  // Closes the loops deeper than `outside`, and returns their instructions.
  std::vector<Instruction> close(size_t outside);
  void append(size_t at_depth, const std::vector<Instruction>& instructions);

  const MapKernels& kernels_;
  Blocking blocking_;
  Code code_;
  std::vector<Scope> scopes_;
  std::vector<size_t> depths_;  // By value.
  std::map<int, Value> counters_;
  std::map<uint64_t, Source> constants_;
  std::map<Fingerprint, Value> remembered_;
};

}  // namespace keel::core::cpu
