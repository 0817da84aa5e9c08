// Translates a nest without symbols.
#pragma once

#include <map>
#include <optional>

#include "backend/cpu/nest/blocking.h"
#include "backend/cpu/nest/code.h"
#include "backend/cpu/nest/compounds.h"
#include "plan/loop_nest.h"

namespace keel::core::cpu {

// Code that needs no more scratch memory than this keeps it on the stack.
constexpr int64_t kStackScratchBytes = 48 << 10;

// What is the same for every blocking of a nest.
class NestAnalysis {
 public:
  explicit NestAnalysis(const LoopNest& given);

  const std::optional<CompoundMatch>& compound_at(const Expr& x);

  const LoopNest& nest;
  const DType index_type;

 private:
  UseCounts uses_;
  std::map<Fingerprint, std::optional<CompoundMatch>> compounds_;  // Those looked for so far.
};

Code compile(NestAnalysis& analysis, Blocking blocking, DType output_type,
             const MapKernels& kernels);

}  // namespace keel::core::cpu
