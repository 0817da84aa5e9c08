#include "backend/cpu/nest/blocking_search.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "backend/cpu/nest/compiler.h"
#include "backend/cpu/nest/cost.h"

namespace keel::core::cpu {
namespace {

// Large enough to hide the cost of interpreting; a few registers of it fit in the L1 cache.
constexpr int64_t kLargestBlock = kMostLanes / 2;
constexpr int64_t kSmallestBlock = 16;
// The search for a blocking takes about as long as the code does to run once.
constexpr double kCyclesToCompile = 2000;  // For each instruction.
// Estimates are rough, and the earlier proposals walk memory in order.
constexpr double kLeastGain = 1.1;

class BlockingSearch {
 public:
  BlockingSearch(const LoopNest& nest, DType output_type, const Machine& machine)
      : analysis_(nest), output_type_(output_type), machine_(machine) {}

  Code run() && {
    search_block_loops(
        analysis_.nest, kLargestBlock, [&](const BlockLoops& loops) { return is_better(loops); },
        [&] { return compiled_ * kCyclesToCompile < cycles_; });
    // A reduction down a few channels would otherwise be one block, and have one thread.
    const int64_t tasks = std::min<int64_t>(machine_.tasks_for(cycles_), machine_.pool.threads());
    const int64_t parts = tasks / std::max<int64_t>(best_.iterations(), 1);
    if (const auto narrower = with_lanes_divided(analysis_.nest, blocking_, parts))
      return compiled(*narrower);
    return std::move(best_);
  }

 private:
  Code compiled(const Blocking& blocking) {
    Code code = compile(analysis_, blocking, output_type_, machine_.kernels.map);
    compiled_ += std::ssize(code.instructions);
    return code;
  }

  // With the largest blocks that let its scratch fit on the stack, or else the smallest.
  bool is_better(const BlockLoops& loops) {
    Blocking blocking;
    Code code;
    for (int64_t elements = kLargestBlock;;) {
      blocking = blocks_along(analysis_.nest, loops, elements);
      code = compiled(blocking);
      if (code.scratch_bytes <= kStackScratchBytes || elements == kSmallestBlock) break;
      const int64_t fitting =
          std::min(elements, code.rows * code.lanes) * kStackScratchBytes / code.scratch_bytes;
      elements = std::max(fitting * 7 / 8, kSmallestBlock);
    }
    const double cycles = cycles_of(code, machine_.kernels.map.vector_lanes);
    if (cycles * kLeastGain >= cycles_) return false;
    best_ = std::move(code);
    blocking_ = std::move(blocking);
    cycles_ = cycles;
    return true;
  }

  NestAnalysis analysis_;
  DType output_type_;
  const Machine& machine_;
  int64_t compiled_ = 0;  // Instructions, in all.
  Code best_;
  Blocking blocking_;
  double cycles_ = HUGE_VAL;
};

}  // namespace

Code fastest_code(const LoopNest& nest, DType output_type, const Machine& machine) {
  return BlockingSearch(nest, output_type, machine).run();
}

}  // namespace keel::core::cpu
