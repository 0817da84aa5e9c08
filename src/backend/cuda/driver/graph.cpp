#include "backend/cuda/driver/graph.h"

namespace keel::core::cuda {
namespace {

// What the stream's next kernel would depend on.
Nodes frontier_of(const Driver& driver, CUstream stream) {
  CUstreamCaptureStatus status{};
  const CUgraphNode* nodes = nullptr;
  size_t count = 0;
  KEEL_CU(driver, cuStreamGetCaptureInfo, stream, &status, nullptr, nullptr, &nodes, &count);
  return {nodes, nodes + count};
}

void set_frontier(const Driver& driver, CUstream stream, Nodes nodes) {
  KEEL_CU(driver, cuStreamUpdateCaptureDependencies, stream, nodes.data(), nodes.size(),
          CU_STREAM_SET_CAPTURE_DEPENDENCIES);
}

Owned<CUgraph> capture(const Device& device, CUstream stream, const Enqueue& enqueue) {
  const Driver& driver = device.driver;
  // The global mode would make calls fail in the host program's other threads.
  KEEL_CU(driver, cuStreamBeginCapture, stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL);
  std::exception_ptr failure;
  try {
    enqueue(stream);
  } catch (...) {
    failure = std::current_exception();
  }
  CUgraph captured = nullptr;
  const CUresult ended = driver.cuStreamEndCapture(stream, &captured);
  Owned<CUgraph> graph = own(device, captured, driver.cuGraphDestroy);
  if (failure) std::rethrow_exception(failure);
  driver.check(ended, "cuStreamEndCapture");
  return graph;
}

}  // namespace

std::vector<Nodes> add_to_capture(const Device& device, CUstream stream,
                                  const std::vector<GraphEntry>& all) {
  const Driver& driver = device.driver;
  const Nodes before = frontier_of(driver, stream);
  std::vector<Nodes> last_nodes;
  std::vector<bool> is_awaited(all.size());
  for (const auto& [enqueue, after] : all) {
    Nodes waits = after.empty() ? before : Nodes();
    for (const size_t earlier : after) {
      waits.insert(waits.end(), last_nodes[earlier].begin(), last_nodes[earlier].end());
      is_awaited[earlier] = true;
    }
    set_frontier(driver, stream, std::move(waits));
    enqueue(stream);
    last_nodes.push_back(frontier_of(driver, stream));
  }
  // What follows must wait for every branch.
  Nodes leaves;
  for (size_t i = 0; i < all.size(); ++i)
    if (!is_awaited[i]) leaves.insert(leaves.end(), last_nodes[i].begin(), last_nodes[i].end());
  if (!all.empty()) set_frontier(driver, stream, std::move(leaves));
  return last_nodes;
}

CudaGraph::CudaGraph(const Device& device, CUstream scratch, const std::vector<GraphEntry>& all)
    : device_(device), graph_(capture(device, scratch, [&](CUstream stream) {
        last_nodes_ = add_to_capture(device, stream, all);
      })) {
  CUgraphExec instance = nullptr;
  KEEL_CU(device.driver, cuGraphInstantiateWithFlags, &instance, graph_.get(), 0);
  instance_ = own(device, instance, device.driver.cuGraphExecDestroy);
}

void CudaGraph::launch(CUstream stream) const {
  KEEL_CU(device_.driver, cuGraphLaunch, instance_.get(), stream);
}

// It captures the kernel again to learn the arguments, as a library's cannot be had in any other
// way.
bool CudaGraph::update(size_t entry, const Enqueue& enqueue, CUstream scratch) {
  const Driver& driver = device_.driver;
  const Owned<CUgraph> alone = capture(device_, scratch, enqueue);
  size_t count = 0;
  KEEL_CU(driver, cuGraphGetNodes, alone.get(), nullptr, &count);
  if (count != 1 || last_nodes_[entry].size() != 1) return false;
  CUgraphNode node = nullptr;
  KEEL_CU(driver, cuGraphGetNodes, alone.get(), &node, &count);
  CUDA_KERNEL_NODE_PARAMS arguments{};
  return driver.cuGraphKernelNodeGetParams(node, &arguments) == CUDA_SUCCESS &&
         driver.cuGraphExecKernelNodeSetParams(instance_.get(), last_nodes_[entry].front(),
                                               &arguments) == CUDA_SUCCESS;
}

}  // namespace keel::core::cuda
