// A schedule at concrete sizes, as the tiler sees it: what is written, and which boxes of earlier
// results a box of it needs.
#pragma once

#include <map>
#include <optional>
#include <unordered_map>
#include <vector>

#include "plan/plan.h"
#include "plan/tiling/cost.h"
#include "plan/tiling/footprints.h"

namespace keel::core::tiling {

// A window of this share of an axis is made the whole axis, which keeps it dense.
constexpr double kNearlyWhole = 0.875;

// A tensor's extents, and which of its axes a tile may not cut.
struct TileableShape {
  Extents shape;
  std::vector<bool> uncut;
  size_t innermost = 0;  // In memory. It is cut between whole vectors.

  // The window that holds `box`.
  Box window_for(Box box) const;
  double share_of(const Box& box) const;
};

// What fills a buffer or some channels of one: a model's input, or one step. Producers are listed
// in the order of the run, inputs first, so an index serves as a time.
struct Producer {
  const Step* step = nullptr;
  BufferId buffer = 0;
  TileableShape tileable;  // As its buffer may be cut.
  std::vector<bool> uncut_by_kernel;
  double bytes = 0;
  double source_bytes = 0;       // Of the results that it reads.
  std::vector<size_t> readers;   // Ascending.
  std::vector<ValueId> sampled;  // What the sources of the step's samplers are made from.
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
};

struct Window;

struct Read {
  size_t producer = 0;
  Window* window = nullptr;
  bool is_sampled = false;
  Window* nearby = nullptr;  // If it is sampled, what is read with Sampling::Nearby.
};

// A box of a producer's result that a tile can hold. It may wrap. There is one for each such box,
// so what follows from it is worked out once.
struct Window {
  Box box;
  double share = 0;  // Of the whole result.
  Window* computed = nullptr;
  std::optional<std::vector<Read>> reads;
};

class Dataflow {
 public:
  Dataflow(const Schedule& its_schedule, Bindings its_bindings, const Backend& its_backend,
           Ports its_ports);
  // `footprints` points to the bindings.
  Dataflow(const Dataflow&) = delete;
  Dataflow& operator=(const Dataflow&) = delete;

  // The least window of a producer that holds the box, or the two windows.
  Window* window(size_t producer, Box box);
  Window* hull(size_t producer, Window* a, Window* b);
  // The least that holds `needed` and that the producer's kernel can compute.
  Window* computed(size_t producer, Window* needed);
  // What computing such a window needs of earlier producers' results.
  const std::vector<Read>& reads(size_t producer, Window* window);
  // Converts a box between a producer's coordinates and its buffer's. Only the channels can differ.
  Box in_buffer(size_t producer, Box box) const;
  Box in_producer(size_t producer, Box box) const;

  const Schedule& schedule;
  const Bindings bindings;
  const Backend& backend;
  const DeviceRates rates;
  const Ports ports;
  const Footprints footprints;
  std::vector<Producer> producers;
  std::vector<FlowBuffer> buffers;  // By BufferId.
  size_t first_step = 0;

 private:
  void add_buffers();
  void add_producer(ValueId value, const Step* step);
  void keep_aliases_strided();
  std::map<ValueId, Box> written_footprints(const Producer& producer, const Box& window,
                                            Sampling sampling) const;

  std::vector<std::optional<size_t>> producer_of_;  // By ValueId.
  // By producer, and then by a hash of the box.
  std::vector<std::unordered_multimap<uint64_t, Window>> windows_;
};

}  // namespace keel::core::tiling
