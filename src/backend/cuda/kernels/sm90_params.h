// The arguments of the Hopper kernels. Both the host compiler and NVRTC read this file.
#pragma once

#include "backend/cuda/kernels/attention_operand.h"
#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/epilogue_params.h"
#include "backend/cuda/kernels/filter_axis.h"
#include "backend/cuda/kernels/live_count.h"
#include "backend/cuda/kernels/prefetch.h"

namespace keel::kernels {

constexpr int kWarpgroupThreads = 128;
// The rows of one wgmma instruction.
constexpr int kWgmmaM = 64;

// The bytes of a CUtensorMap, which describes a tensor to the TMA.
struct alignas(64) TensorMap {
  unsigned long long words[16];
};

// How the GEMM's A operand, the activations, reaches shared memory.
enum class ALoader {
  Matrix,  // It is a plain matrix.
  Im2col,  // The TMA gathers consecutive windows, once for each filter tap.
  Halo,    // A patch eight windows wide is loaded with its halo, once for all taps.
};

constexpr int kProducerRegisters = 32;

// In vectors of channels, from one image, line or pixel to the next.
struct PixelStrides {
  long long image, y, x;
};

struct GemmMaps {
  TensorMap a, b;
  TensorMap out, residual;  // Only if the output is staged. They count channels in bytes.
};

struct GemmParams {
  GemmMaps maps;
  EpilogueInputs epilogue_inputs;
  void* out;
  PixelStrides out_strides, residual_strides;
  int height, width;  // Of the output. Except with ALoader::Halo, it is one long line.
  int vectors;        // In a pixel of the output.
  int m_tiles;
  Divisor n_tiles;
  Divisor patches_x, patches_y;
  // With ALoader::Halo, the stride and the padding of `x` count rows of shared memory.
  FilterAxis x, y;
  int halo_offset;  // Bytes from the start of a patch to its first window.
  int channels;     // Of the input.
  Divisor k_chunks;
  int k_steps;
  int a_bytes;  // Of one load. It leaves out the rows of a stage that are beyond the whole output.
  int a_stages, b_stages;
  int out_stages;     // Of each consumer, if the output is staged.
  int b_is_resident;  // B is loaded once, and serves all of a block's tiles.
  int b_is_constant;  // Loading B depends on no earlier kernel, and need not wait for them.
  Prefetch next_weights;
  int is_reversed;      // The rows of tiles are taken from the last to the first.
  LiveCount live_rows;  // With ALoader::Halo, a patch counts as all the rows of its tile.
};

// Attention cuts each head into panels of this many elements, the width of the 128-byte swizzle.
constexpr int kPanelWidth = 64;
constexpr int kPanelRowBytes = 128;

struct AttentionParams {
  TensorMap q_map, k_map, v_map;
  AttentionOperand v, out;
  float scale;  // Times log2(e), because the softmax uses powers of two.
  int heads, queries, keys;
  int query_tiles;
  LiveCount live_queries, live_keys;
  bool is_reversed;
};

}  // namespace keel::kernels
