// Builds Code. Each instruction goes into the outermost loop that its operands allow, and is made
// only once there.
#pragma once

#include <functional>
#include <initializer_list>
#include <map>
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
  Value row_offsets;
  Value lane_offsets;
  Value row_mask;
  Value lane_mask;
  int64_t row_stride = 0;
  int64_t lane_stride = 0;
};

class Assembler {
 public:
  Assembler(const MapKernels& kernels, Blocking blocking);

  Value constant(Scalar value, DType type);
  Value integer(int64_t value) { return constant(Scalar::of_integer(value), DType::I64); }
  // Select, or arithmetic.
  Value apply(Op op, std::initializer_list<Value> operands);
  Value convert(const Value& x, DType to);
  // a * b + c, of float32 or int64.
  Value multiply_add(const Value& a, const Value& b, const Value& c);
  // Of float32. The bounds are not NaN.
  Value clamp(const Value& x, const Value& low, const Value& high);
  Value floor_div(const Value& a, const Value& b);
  Value load(int input, const Place& place, const Value& fill);
  void check(const Value& ok, int fault);
  // The last instruction.
  void store(const Place& place, const Value& value);

  // The axis of the block that runs along a variable, if any.
  Span axis_of(const Atom& variable) const;
  // The value of a loop's variable at the start of the block, and all over the block.
  Value first_index(const Atom& variable) const { return counters_.at(variable.id); }
  Value index(const Atom& variable);

  void open_outer_loops(const Index& variables);
  void loop(const Index& variables, const std::function<void()>& body);
  Value fold(Op combine, DType type, const Index& variables, const std::function<Value()>& body);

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
  Value emit(Instruction instruction, std::initializer_list<Value> operands);
  Value map(MapKernel kernel, Meaning meaning, std::initializer_list<Value> operands);
  MapKernel kernel_for(Meaning meaning) const;
  Value combine_along(Span axis, Op combine, const Value& x);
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
