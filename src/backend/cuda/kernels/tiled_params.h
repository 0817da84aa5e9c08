// The arguments of the GEMM and attention kernels that run on every card. Both the host compiler
// and NVRTC read this file.
#pragma once

#include "backend/cuda/kernels/attention_operand.h"
#include "backend/cuda/kernels/divisor.h"
#include "backend/cuda/kernels/epilogue_params.h"
#include "backend/cuda/kernels/filter_axis.h"
#include "backend/cuda/kernels/live_count.h"
#include "backend/cuda/kernels/prefetch.h"

namespace keel::kernels {

// The instructions that multiply. kernels/warp_math.cuh has a class for each.
enum class MathKind {
  Simt,       // FMA or dp4a, on register tiles.
  Wmma,       // Volta's tensor cores.
  Mma,        // mma.sync, from Turing on.
  SplitTf32,  // Three TF32 mma.sync for each FP32 product.
};

// Rows of shared memory that are not swizzled have this much padding, against bank conflicts.
constexpr int kRowPaddingBytes = 16;
constexpr int swizzled_pitch(int row_bytes) {
  return row_bytes <= 64 ? 64 : (row_bytes + 127) / 128 * 128;
}
// wmma does not specify which thread holds which accumulator, so each warp stores them to a 16 x 16
// tile of floats in shared memory, and reads them back in a known order.
constexpr int kWmmaScratchBytes = 1024;

constexpr int kMostSpatialAxes = 3;
constexpr int kMostMaskedTaps = 31;  // See tile_loader.cuh.

// Tiles are numbered column by column within bands of this many rows of tiles, so that blocks which
// run at the same time share both operands in the L2 cache.
constexpr int kBandHeight = 8;

// A tensor's strides, in elements. A plain matrix has no spatial axes, and `image` is then the
// stride between its rows.
struct TensorPitches {
  long long batch;  // From one matrix of a batch, or one group of a Conv, to the next.
  long long image;
  long long spatial[kMostSpatialAxes];  // The innermost axis first.
  long long channel;                    // Along K.
};

struct TiledGemmParams {
  const void *a, *b;
  EpilogueInputs epilogue_inputs;
  void* out;
  void* partial_sums;  // For split-K: [split][batch][M][N].
  TensorPitches a_pitches, b_pitches;
  TensorPitches out_pitches, residual_pitches;  // In units of Config::kVectorWidth elements.
  FilterAxis axes[kMostSpatialAxes];            // The innermost first.
  Divisor channels;                             // Input channels of a group. K is taps x channels.
  Divisor m, vectors;  // A row of the output has that many of Config::kVectorWidth channels.
  int n, k;
  int batches;
  int group_vectors;  // The output channels of a group, in vectors. 0 for a batch of matrices.
  int m_tiles;
  Divisor tiles, band_tiles;  // Of one GEMM, and of a whole band.
  Divisor last_band_height;
  Divisor splits;
  int is_reduction;  // Set for split-K's second launch, which adds up the partial sums.
  LiveCount live_rows;
  Prefetch next_weights;
  bool is_reversed;
};

struct FlashAttentionParams {
  AttentionOperand q, k, v, bias, out;
  float scale;
  int queries, keys;
  Divisor heads, query_tiles;
  LiveCount live_queries, live_keys;
};

}  // namespace keel::kernels
