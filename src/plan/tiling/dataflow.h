// A schedule at concrete sizes, as the tiler sees it: what is written, and which boxes of earlier
// results a box of it needs.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "plan/tiling/effort.h"

namespace keel::core::tiling {

// A tensor's extents, and the axes along which a window always has all of it.
struct Grain {
  Extents shape;
  std::vector<bool> uncut;

  // The window that holds `box`. One that nearly fills an axis fills it, which keeps it dense.
  Box window_for(Box box) const;
  double share_of(const Box& box) const;
};

// An input, or what one step writes. Its position is its time: inputs first, then the steps.
struct Part {
  const Step* step = nullptr;
  BufferId buffer = 0;
  Grain grain;
  std::vector<size_t> readers;  // Ascending.
  int64_t workspace_bytes = 0;
  Effort effort;
};

// A buffer. It has several parts if it is a Concat of channels that are written in place.
struct Store {
  ValueId root = 0;
  Grain grain;
  int64_t element_bytes = 0;
  int64_t bytes = 0;
  std::vector<size_t> parts;
  std::optional<size_t> input;
  std::vector<size_t> outputs;

  double bytes_of(const Box& box) const { return volume(box) * static_cast<double>(element_bytes); }
};

struct Read {
  size_t part = 0;
  Box box;
};

class Dataflow {
 public:
  Dataflow(const Schedule& its_schedule, Bindings its_bindings, const Backend& its_backend,
           Ports its_ports);
  // `sizes_` points to the bindings.
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  // What a window of a step's result needs of each value on the way back to earlier parts.
  std::map<ValueId, Box> footprints(size_t part, const Box& window) const;
  // The same of the parts alone. Valid until the next call.
  const std::vector<Read>& reads(size_t part, const Box& window);
  // A part's box as one of its store, and the other way round. Only the channels can differ.
  Box in_store(size_t part, Box box) const;
  Box in_part(size_t part, Box box) const;

  const Schedule& schedule;
  const Bindings bindings;
  const Backend& backend;
  const Ports ports;
  std::vector<Part> parts;
  std::vector<Store> stores;  // By BufferId.
  size_t first_step = 0;

 private:
  void add_stores();
  void add_part(ValueId value, const Step* step);
  void keep_aliases_strided();

  std::vector<Sizes> sizes_;  // By value, as is the next.
  std::vector<std::optional<size_t>> part_of_;
  std::vector<std::map<Box, std::vector<Read>>> known_reads_;  // By part.
};

}  // namespace keel::core::tiling
