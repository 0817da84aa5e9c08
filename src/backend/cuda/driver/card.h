// What a GPU can do. The compiler, the launcher, the matrix providers and the planner's cost model
// all read this one description, so that they cannot disagree.
#pragma once

#include <cstdint>

namespace keel::core::cuda {

class Device;

struct Card {
  // Asks the driver. The clock rates are slow to read, so a backend does this once. With
  // KEEL_CUDA_CARD, it has only the instructions and the shared memory of that older card.
  static Card of(const Device& device);
  // Only the instructions and the shared memory, which are enough to compile for a card that is not
  // there.
  static Card of_architecture(int architecture);

  int architecture = 0;      // 90 for compute capability 9.0.
  int gpu_architecture = 0;  // Of the GPU that runs the code. It differs only with KEEL_CUDA_CARD.
  bool has_wmma = false;     // FP16 tensor cores of any kind.
  bool has_mma = false;      // mma.sync and ldmatrix.
  bool has_tf32 = false;
  bool has_bf16 = false;
  bool has_fp8 = false;
  bool has_cp_async = false;
  bool has_wgmma = false;
  bool has_clusters = false;
  // Programmatic dependent launch: a kernel may start before the one that it follows has ended.
  bool has_dependent_launch = false;
  bool shares_host_memory = false;  // As a Jetson does.

  int sm_count = 0;
  int64_t registers_per_sm = 0;
  int64_t shared_bytes_per_block = 0;  // The most that a kernel can opt in to.
  int64_t shared_bytes_per_sm = 0;
  int64_t l2_bytes = 0;

  // The multiply-adds of one SM in one clock.
  double fp32_rate = 0;
  double tensor_rate = 0;  // As for `tensor_flops`.

  // Peak rates, per second.
  double fp32_flops = 0;
  double tensor_flops = 0;  // For FP16 with FP32 accumulators. Without tensor cores, as for FP32.
  double memory_bytes = 0;
};

}  // namespace keel::core::cuda
