// A graph cut at its pauses into stages, each of which is a graph with none. What passes from one
// stage to another is kept in a register: a pooled block of the device's memory, keyed by the
// value's id in the whole graph.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "plan/schedule.h"

namespace keel::core {

struct Stage {
  std::unique_ptr<Schedule> schedule;
  std::vector<int> symbols;     // If it is one of several, those that its plan depends on.
  std::vector<ValueId> reads;   // The register of each of its inputs.
  std::vector<ValueId> writes;  // The register of each of its outputs.
  Pause pause;                  // What the host does after it.

  const Graph& graph() const { return schedule->program.graph; }
};

struct StagedProgram {
  // Optimises each stage. A calibration is of the first.
  StagedProgram(const Graph& graph, const Target& target, const Calibration* calibration = nullptr);

  bool is_staged() const { return stages.size() > 1; }
  bool holds_counts() const;

  std::vector<Stage> stages;
  int64_t weight_bytes = 0;
  // Only if it is staged: the whole graph's symbols, ports and types, without any constant's
  // elements; and for each register the last stage whose graph or pause may read it.
  Graph outline;
  std::map<ValueId, size_t> last_use;
};

}  // namespace keel::core
