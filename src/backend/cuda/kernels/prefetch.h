// Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

// What to bring into the L2 cache for a later kernel, and each block's share of it. The sizes are
// multiples of 16.
struct Prefetch {
  const void* start;
  unsigned bytes, block_bytes;
};

}  // namespace keel::kernels
