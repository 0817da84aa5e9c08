#pragma once

#include <optional>
#include <vector>

#include "graph/graph.h"
#include "passes/count_table.h"
#include "passes/exactness.h"
#include "passes/target.h"

namespace keel::core {

using BufferId = size_t;

// Where a held count decides its elements, it is planned for the count's capacity.
struct Buffer {
  DType dtype = DType::F32;
  Dim elements;
  OriginPtr origin;

  int64_t bytes(const Bindings& bindings) const;
};

// Where a value is. One with no buffer is a constant, or is computed inside the kernels that use
// it. One with a buffer and no kernel is an input, a View of another value's elements, or a Concat
// whose parts were written in place.
struct Placement {
  Axes order;  // The order of axes, outermost first, in which it is or would best be stored.
  std::optional<BufferId> buffer;
  Shape strides;
  Dim offset;
  bool has_kernel = false;
};

// A graph optimised for one target. Its inputs and outputs are dense and row-major.
struct Program {
  Graph graph;
  std::vector<Placement> placements;  // By value.
  std::vector<Buffer> buffers;
  std::optional<CountTable> counts;  // If the graph holds any.

  BufferId buffer_of(const Port& port) const { return *placements[port.value].buffer; }
};

struct Calibration;

// Runs the first passes, after which each convolution and product is a whole layer.
// `outputs` is what later stages need of each output, if there are any.
Graph form_layers(const Graph& graph, const Target& target,
                  std::span<const Exactness> outputs = {});
// Runs every pass. Float layers are quantised as far as a calibration says.
Program optimise(const Graph& graph, const Target& target, const Calibration* calibration = nullptr,
                 std::span<const Exactness> outputs = {});

}  // namespace keel::core
