// What a run will need, said before it starts.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "plan/staged_program.h"
#include "plan/usage.h"

namespace keel::core {

struct Forecast {
  struct Output {
    std::string name;
    DType dtype = DType::F32;
    std::vector<std::optional<int64_t>> shape;  // Empty where the data decide.
  };

  int64_t weight_bytes = 0;
  std::optional<int64_t> arena_bytes;  // Of one run. Empty if the model gives no bound.
  bool is_exact = true;                // Otherwise `arena_bytes` is an upper bound.
  size_t pauses = 0;
  OriginPtr peak;
  size_t steps = 0;
  std::vector<Output> outputs;
  // The rest is of the Stages whose sizes are known.
  std::vector<SweepUsage> sweeps;
  size_t tiles = 0;  // Summed over the Stages that are tiled.
  int64_t parked_bytes = 0;
  int64_t untiled_arena_bytes = 0;
  double slowdown = 1;  // Of the Stage that tiling slows most.

  std::optional<int64_t> peak_bytes() const;
};

// Of a program of one stage.
Forecast forecast(const StagedProgram& staged, const RunPlan& plan);
// What every run of a program of several stages needs: its weights, its first stage, and its inputs
// unless they do not fit.
struct FirstStage {
  RunPlan plan;  // Of that stage.
  int64_t bytes = 0;
};
// These take the symbols that the inputs give, and tile where a run would exceed `bytes`.
FirstStage plan_first_stage(const StagedProgram& staged, const Bindings& bindings,
                            const Backend& backend, int64_t bytes);
Forecast forecast(const StagedProgram& staged, const FirstStage& start, const Backend& backend,
                  int64_t bytes);
// A budget that is enough whatever the data are, if the model gives a bound.
std::optional<int64_t> enough_for(const StagedProgram& staged, const Bindings& bindings,
                                  const Backend& backend);

}  // namespace keel::core
