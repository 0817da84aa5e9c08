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
    // Optional. Adapts it to other held counts in its launch's bindings, and says whether it could.
    std::function<bool()> resize;
  };

  // A step that depends on held counts is asked for when those are known, and the launch's
  // bindings have them. Its workspace was planned for their capacity.
  virtual Kernel kernel_for(const Launch& launch) = 0;
  // For a step of one node.
  static Kernel reference_kernel(const Launch& launch);

  std::byte* allocate(int64_t bytes) final;
  void release(std::byte* memory, int64_t bytes) noexcept final;
  std::unique_ptr<Stream> open_stream() final;
};

}  // namespace keel::core
