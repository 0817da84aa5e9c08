// A schedule at concrete sizes, as the tiler sees it: what is written, and which boxes of earlier
// results a box of it needs.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/plan.h"
#include "plan/tiling/cost.h"

namespace keel::core::tiling {

// A tensor's extents, and which of its axes a tile may not cut.
struct TileableShape {
  Extents shape;
  std::vector<bool> uncut;

  // The window that holds `box`. One that nearly fills an axis fills it, which keeps it dense.
  Box window_for(Box box) const;
  double share_of(const Box& box) const;
};

// What fills a buffer or some channels of one: a model's input, or one step. Producers are listed
// in the order of the run, inputs first, so an index serves as a time.
struct Producer {
  const Step* step = nullptr;
  BufferId buffer = 0;
  TileableShape tileable;
  std::vector<size_t> readers;  // Ascending.
  int64_t workspace_bytes = 0;
  Cost cost;
};

// A buffer. It has several producers if it is a Concat of channels that are written in place.
struct FlowBuffer {
  ValueId root = 0;
  TileableShape tileable;
  int64_t element_bytes = 0;
  int64_t bytes = 0;
  std::vector<size_t> producers;
  std::optional<size_t> input;
  std::vector<size_t> outputs;

  double bytes_of(const Box& box) const { return volume(box) * static_cast<double>(element_bytes); }
};

struct Read {
  size_t producer = 0;
  Box box;
};

class Dataflow {
 public:
  Dataflow(const Schedule& its_schedule, Bindings its_bindings, const Backend& its_backend,
           Ports its_ports);
  // `sizes_` points to the bindings.
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  // What a window of a step's result needs of each value on the way back to earlier producers.
  std::map<ValueId, Box> footprints(size_t producer, const Box& window) const;
  // As `footprints`, but only what it needs of those producers' results. Valid until the next call.
  const std::vector<Read>& reads(size_t producer, const Box& window);
  // Converts a box between a producer's coordinates and its buffer's. Only the channels can differ.
  Box in_buffer(size_t producer, Box box) const;
  Box in_producer(size_t producer, Box box) const;

  const Schedule& schedule;
  const Bindings bindings;
  const Backend& backend;
  const Ports ports;
  std::vector<Producer> producers;
  std::vector<FlowBuffer> buffers;  // By BufferId.
  size_t first_step = 0;

 private:
  void add_buffers();
  void add_producer(ValueId value, const Step* step);
  void keep_aliases_strided();

  // Both are by ValueId.
  std::vector<Sizes> sizes_;
  std::vector<std::optional<size_t>> producer_of_;
  std::vector<std::map<Box, std::vector<Read>>> known_reads_;  // By producer.
};

}  // namespace keel::core::tiling
