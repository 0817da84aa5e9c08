// All that one run of a schedule does, whole or in tiles, with the copies to and from the host.
#pragma once

#include <memory>
#include <vector>

#include "plan/plan.h"

namespace keel::core {

// `count` runs of `bytes` each, between a buffer and an array on the host.
struct Copy {
  enum class Array : uint8_t { Input, Output, Parking };
  struct End {
    int64_t offset = 0;
    int64_t pitch = 0;  // From one run to the next.
  };

  Array array = Array::Input;
  size_t port = 0;  // Which input or output.
  BufferId buffer = 0;
  int64_t bytes = 0;
  int64_t count = 1;
  End on_host;
  End on_device;
  // It is made while a neighbour computes: the tile before if it loads, or the next if it stores.
  bool is_overlapped = false;
};

struct Tile {
  std::vector<Copy> loads;
  Plan plan;
  std::vector<Copy> stores;
};

// A range of steps that is run for one tile after another. A run that is not tiled is one sweep of
// one tile.
struct Sweep {
  std::unique_ptr<std::vector<Step>> steps;  // Null if the tiles run the schedule's own.
  std::vector<Tile> tiles;
  std::vector<BufferId> kept;  // The buffers that are whole throughout.

  const Tile& fullest() const;
};

struct RunPlan {
  Bindings bindings;
  std::vector<Sweep> sweeps;
  // Where the buffers start that kernels read in the host's memory. These copies are never made.
  std::vector<Copy> on_host;
  // Of the first of several stages: the run's kernels read all its inputs in the host's memory.
  bool leaves_inputs_on_host = false;
  int64_t arena_bytes = 0;
  int64_t parked_bytes = 0;   // Of the host's memory.
  int64_t untiled_bytes = 0;  // What the arena would be.
  double slowdown = 1;        // Estimated, against an untiled run.

  bool is_tiled() const { return sweeps.front().steps != nullptr; }
  bool is_idle() const { return sweeps.front().tiles.front().plan.steps.empty(); }
  // The node at which most memory is in use.
  OriginPtr peak() const;
};

// One sweep of one tile.
RunPlan plan_whole(const Schedule& schedule, const Bindings& bindings, const Backend& backend,
                   Ports ports);

// Of a whole input or output. None if it is empty.
std::vector<Copy> port_copy(const Schedule& schedule, const Bindings& bindings, Copy::Array array,
                            size_t port);

// Throws `internal` unless each copy is inside its buffer and array, and all that a tile starts
// from was loaded for it or left in the same place by the tile before.
void verify(const RunPlan& plan, const Schedule& schedule);

}  // namespace keel::core
