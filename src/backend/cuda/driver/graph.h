// CUDA graphs, recorded by capturing a stream. The device's context must be current.
#pragma once

#include <functional>
#include <vector>

#include "backend/cuda/driver/driver.h"

namespace keel::core::cuda {

// Puts kernels on a stream.
using Enqueue = std::function<void(CUstream)>;

struct GraphEntry {
  Enqueue enqueue;
  std::vector<size_t> after;  // The positions of the earlier entries that it depends on.
};

using Nodes = std::vector<CUgraphNode>;

// Adds the work to the capture that the stream is in, with only the dependencies that it names, so
// that independent kernels run side by side. Returns the last nodes of each entry.
std::vector<Nodes> add_to_capture(const Device& device, CUstream stream,
                                  const std::vector<GraphEntry>& all);

// `scratch` is any stream of Keel's own. Nothing is run on it.
class CudaGraph {
 public:
  CudaGraph(const Device& device, CUstream scratch, const std::vector<GraphEntry>& all);

  void launch(CUstream stream) const;
  // Replaces an entry's arguments with those of `enqueue`, for all later launches. Returns false if
  // that fails, as it does unless the entry is a single kernel.
  bool update(size_t entry, const Enqueue& enqueue, CUstream scratch);

 private:
  const Device& device_;
  std::vector<Nodes> last_nodes_;
  Owned<CUgraph> graph_;  // Kept because updates refer to its nodes.
  Owned<CUgraphExec> instance_;
};

}  // namespace keel::core::cuda
