#pragma once

#include <string>
#include <vector>

namespace keel::core::cuda {

struct Nvrtc;

// The newest NVRTC that knows an architecture, and whose code a driver can load. This needs no GPU,
// and any thread may call it.
class Compiler {
 public:
  // Throws `device_unavailable` if there is none.
  explicit Compiler(int architecture, int driver_version = 13000);

  int version() const;  // 13000 for 13.0.
  // Warpgroup products are of one architecture alone, and of CUDA 12 on.
  bool has_warpgroups() const { return architecture_ == 90 && version() >= 12000; }
  // CUDA C++ to a cubin.
  std::string compile(const std::string& source) const;
  // All besides the source that a cubin depends on.
  std::string identity() const;

 private:
  std::vector<std::string> options() const;

  int architecture_;
  const Nvrtc* nvrtc_ = nullptr;
};

}  // namespace keel::core::cuda
