// CUDA graphs, recorded by capturing a stream. The device's context must be current.
#pragma once

#include <functional>
#include <vector>

#include "backend/cuda/driver.h"

namespace keel::core::cuda {

// Puts kernels on a stream.
using Enqueue = std::function<void(CUstream)>;

struct Work {
  Enqueue enqueue;
  std::vector<size_t> after;  // Earlier entries of its list.
};

using Nodes = std::vector<CUgraphNode>;

// Adds the work to the capture that the stream is in, with only the dependencies that it names, so
// that independent kernels run side by side. Returns the last nodes of each entry.
std::vector<Nodes> add_to_capture(const Device& device, CUstream stream,
                                  const std::vector<Work>& all);

// `scratch` is any stream of Keel's own. Nothing is run on it.
class CudaGraph {
 public:
  CudaGraph(const Device& device, CUstream scratch, const std::vector<Work>& all);

  void launch(CUstream stream) const;
  // Gives an entry the arguments that `enqueue` has, for the launches from now on. It says whether
  // it could, which it can if the entry is a single kernel.
  bool update(size_t entry, const Enqueue& enqueue, CUstream scratch);

 private:
  const Device& device_;
  std::vector<Nodes> last_nodes_;
  Owned<CUgraph> graph_;  // Updates name its nodes.
  Owned<CUgraphExec> instance_;
};

}  // namespace keel::core::cuda
