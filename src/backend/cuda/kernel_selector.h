// Finds the kernel for each launch: the autotuner's for a matrix step, a hand-written one for an
// opaque primitive, and one generated from its loop nest for anything else.
//
// One thread at a time may call this and what it returns, with the device's context current.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/matrix/autotuner.h"

namespace keel::core::cuda {

// Calls `work`, and names the launch's node in any error that it throws.
void with_node_in_errors(const Launch& launch, const Queue& queue,
                         const std::function<void()>& work);

class KernelSelector {
 public:
  KernelSelector(const Device& device, Precision precision);

  // Before it times a launch's candidates it runs the earlier launches, so that the inputs are
  // real. Faults are numbered through all the launches' nests in turn. The kernels refer to the
  // launches.
  std::vector<Kernel> select(const std::vector<Launch>& launches, std::byte* fault_word,
                             const Queue& queue);

  // Any thread may call these three.
  const Card& card() const { return modules_.compiler().card(); }
  // As asked for, except that a card with no TF32 uses FP32.
  Precision precision() const { return precision_; }
  // The vendor libraries that are loaded and work.
  std::vector<std::string> libraries() const;

  std::string export_cache() const;
  void import_cache(std::string_view bytes);

 private:
  Kernel opaque_kernel(const Launch& launch);

  const Device& device_;
  FileCache cache_;
  Modules modules_;
  Precision precision_;
  Generator generator_;
  Providers providers_;
  Autotuner autotuner_;
};

}  // namespace keel::core::cuda
