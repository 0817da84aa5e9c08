// NVIDIA's management library, which comes with the driver. It answers without starting CUDA.
#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

namespace keel::core::cuda {

// A machine may lack it, as some containers and Jetsons do. Its answers are then empty.
class Nvml {
 public:
  Nvml();
  Nvml(const Nvml&) = delete;
  Nvml& operator=(const Nvml&) = delete;
  ~Nvml();

  bool is_started() const { return is_started_; }
  // One for each card: 90 for compute capability 9.0.
  std::optional<std::vector<int>> architectures() const;
  // The memory that all programs use on the card at that PCI address.
  std::optional<int64_t> used_bytes(const std::string& bus_id) const;

 private:
  bool is_started_ = false;
  bool has_no_kernel_driver_ = false;
};

}  // namespace keel::core::cuda
