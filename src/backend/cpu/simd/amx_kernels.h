// Matrix products on Intel's AMX, which multiplies tiles of 16 rows of 16 words. A word holds four
// bytes or two bfloat16s. Both operands are packed into tiles as they are needed.
#pragma once

#include <array>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/upcoming.h"

namespace keel::core::cpu {

constexpr int64_t kAmxSide = 16;
constexpr int64_t kAmxTileWords = kAmxSide * kAmxSide;
constexpr int64_t kAmxBlock = 2 * kAmxSide;  // Four tiles of sums fill half of the registers.
constexpr int64_t kMostAmxSteps = 16;        // In the depth of a block.

// Some depth of some columns of weights that lie in panels. Bytes count in words, as in a Product.
struct AmxWeights {
  const float* first_panel;
  int64_t panel_width;
  int64_t panel_pitch;
  Interval columns;  // They start at a multiple of kAmxSide.
  int64_t depth;
};

// Up to kAmxBlock rows, by one panel of any width, whose `b` is packed.
struct AmxBlock {
  ProductBlock product;
  float* packed_rows;  // Room for them.
  // For bytes, in place of `product.out`. It has room for whole blocks.
  float* sums = nullptr;
  int64_t sums_pitch = 0;
  std::span<Upcoming> upcoming;  // A share is fetched at each step of each block of columns.
};

struct AmxMultiplier {
  int64_t step_depth;  // How many words of an operand a row of a tile takes.
  int64_t parts;       // How many tiles those become.
  void (*pack_weights)(float* to, const AmxWeights&);
  bool (*multiply)(const AmxBlock&);  // Says whether the sums were all finite.
  double start_cost;                  // Of a layer, in multiply-adds of vectors.

  // Of tiles in a step. Those of two small parts are too small to count.
  int64_t products() const { return parts * (parts + 1) / 2; }
};

struct AmxKernels {
  // A thread multiplies only between these two.
  void (*configure)();
  void (*release)();
  AmxMultiplier unsigned_bytes;
  AmxMultiplier signed_bytes;
  AmxMultiplier rounded_floats;  // To bfloat16.
  AmxMultiplier split_floats;    // Into three bfloat16s, whose sum is exact.
};

}  // namespace keel::core::cpu
