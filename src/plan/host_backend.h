#pragma once

#include <functional>
#include <string>

#include "plan/backend.h"

namespace keel::core {

// A backend that computes in the host's memory, one launch after another.
class HostBackend : public Backend {
 public:
  struct Kernel {
    std::string name;
    std::function<void()> run;
  };

  virtual Kernel kernel_for(const Launch& launch) = 0;
  // For a step of one node.
  static Kernel reference_kernel(const Launch& launch);

  std::byte* allocate(int64_t bytes) final;
  void release(std::byte* memory, int64_t bytes) noexcept final;
  std::unique_ptr<Stream> open_stream() final;
};

}  // namespace keel::core
