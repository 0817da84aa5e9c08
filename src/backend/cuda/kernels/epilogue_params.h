// The addresses that an epilogue reads. Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

// Each is null if the layer lacks it.
struct EpilogueInputs {
  const void *bias, *scale, *residual;
};

}  // namespace keel::kernels
