// The loads and stores around an epilogue's formula. matrix/fused_epilogue.cpp writes that formula,
// and the types that this file takes from Config.
#pragma once

#include "backend/cuda/kernels/epilogue_params.h"
#include "backend/cuda/kernels/memory.cuh"

namespace keel::kernels {

// A vector of kCount neighbouring channels, in as many accesses as that takes. `index` counts such
// vectors from the start of the tensor.
template <class T, int kCount>
struct Channels {
  static constexpr int kBytes = kCount * sizeof(T);
  static constexpr int kWidth = kBytes > kChunkBytes ? kChunkBytes / sizeof(T) : kCount;
  static constexpr int kParts = kCount / kWidth;

  INLINE void load(const void* tensor, i64 index) {
#pragma unroll
    for (int i = 0; i < kParts; ++i)
      parts[i] = load_vector<kWidth>((const T*)tensor + index * kCount + i * kWidth, true);
  }
  INLINE void store(bool condition, void* tensor, i64 index) const {
#pragma unroll
    for (int i = 0; i < kParts; ++i)
      store_if(condition, (T*)tensor + index * kCount + i * kWidth, parts[i].word);
  }
  INLINE auto operator[](int i) const { return widen(parts[i / kWidth].at[i % kWidth]); }
  // Of bytes. Unpacking and converting them would take the ALU, which bounds an 8-bit epilogue.
  // dp4a adds the byte to the mantissa of a float whose unit is 1.
  INLINE float as_float(int i) const {
    if constexpr (KEEL_ARCH < 610 || kWidth < 4) {
      return (*this)[i];
    } else {
      constexpr float kOffset = 0x1.8p23f;
      const u32 word = ((const u32*)&parts[i / kWidth].word)[i % kWidth / 4];
      int bits = __float_as_int(kOffset);
      multiply_words<T>(bits, word, 1 << i % 4 * 8);
      return __int_as_float(bits) - kOffset;
    }
  }

  Vector<T, kWidth> parts[kParts];
};

// For an input that the layer lacks.
template <int kCount>
struct Channels<void, kCount> {
  static constexpr int kBytes = 0;
  INLINE void load(const void*, i64) {}
};

template <class Config>
using EpilogueResults = Channels<typename Config::Out, Config::kVectorWidth>;

// What the epilogue reads for one vector of channels in kRows pixels.
template <class Config, int kRows = 1>
struct EpilogueOperands {
  using Bias = Channels<typename Config::Bias, Config::kVectorWidth>;
  using Scale = Channels<typename Config::Scale, Config::kVectorWidth>;
  using Residual = Channels<typename Config::Residual, Config::kVectorWidth>;
  static constexpr int kBytes = Bias::kBytes + Scale::kBytes + kRows * Residual::kBytes;

  // `rows` are the pixels' offsets in the residual. Like `vector`, they count vectors.
  INLINE void load(const EpilogueInputs& inputs, const i64 (&rows)[kRows], int vector) {
    load_constants(inputs, vector);
#pragma unroll
    for (int row = 0; row < kRows; ++row) residuals[row].load(inputs.residual, rows[row] + vector);
  }
  INLINE void load_constants(const EpilogueInputs& inputs, int vector) {
    bias.load(inputs.bias, vector);
    scale.load(inputs.scale, vector);
  }
  INLINE EpilogueResults<Config> finish(const typename Config::Accumulator* sums,
                                        int row = 0) const {
    EpilogueResults<Config> results;
    Config::epilogue(sums, bias, scale, residuals[row], results.parts);
    return results;
  }

  Bias bias;
  Scale scale;
  Residual residuals[kRows];
};

}  // namespace keel::kernels
