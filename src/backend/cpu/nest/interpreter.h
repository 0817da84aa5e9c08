#pragma once

#include <cstddef>
#include <span>

#include "backend/cpu/nest/code.h"
#include "backend/cpu/simd/kernels.h"
#include "plan/loop_nest.h"

namespace keel::core::cpu {

// Runs Code on one thread.
class Interpreter {
 public:
  struct Memory {
    std::byte* const* inputs;
    std::byte* output;
    std::byte* scratch;  // Aligned to 8 bytes at least.
  };

  Interpreter(const Code& code, const Kernels& kernels, std::span<const Fault> faults,
              Memory memory);

  // Runs a range of the iterations of the outer loops, counted as one loop.
  void run(int64_t begin, int64_t end);
  // For code whose loops all fit in one block: runs the first rows and lanes of it.
  void run_block(int64_t rows, int64_t lanes);

 private:
  struct Size {
    int64_t rows;
    int64_t lanes;
  };

  // One task may be most of a long kernel, so it polls for cancellation now and then.
  void count_pass();
  void execute(size_t first);
  void set_counter(const Loop& loop, int64_t value);
  int64_t counter(const Loop& loop) const;

  Size size_of_block(Span span) const;
  Grid operand(Source source) const;
  Grid destination(const Instruction& instruction, Size size);
  // A mask that allows everything is left out.
  Scattered place(const Instruction& instruction, std::byte* memory, Size size) const;

  void map(const Instruction& instruction);
  void blend(const Instruction& instruction);
  void offset(const Instruction& instruction);
  void count(const Instruction& instruction);
  void locate(const Instruction& instruction);
  void window(const Instruction& instruction);
  void load(const Instruction& instruction);
  void store(const Instruction& instruction);
  void combine(const Instruction& instruction);

  const Code& code_;
  const Kernels& kernels_;
  std::span<const Fault> faults_;
  Memory memory_;
  // Where each register's elements are. A load may point one at the input, and copy nothing.
  Grid* registers_;
  uint8_t passes_ = 0;
  Size block_;
};

}  // namespace keel::core::cpu
