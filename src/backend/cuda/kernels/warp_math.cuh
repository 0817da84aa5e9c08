// How one warp multiplies tiles that lie in shared memory: sums[M, N] += A[M, K] B[N, K]^T, with K
// contiguous in both. There is a class for each MathKind, and all have one interface:
//
//   load(a, b, slice, stage)  reads kSliceBytes of K, from the rows at `stage + a` and `stage + b`
//   multiply(fragments)       adds the product of what that gave to the sums
//   finish(scratch)           leaves the totals in `sums`
//
// All keep their sums as mma.sync does, so that one epilogue and one softmax serve them. The warp's
// tile is kM x kN blocks of 16 x 8, and of each block a thread has four elements:
//
//                 column 2q   2q + 1
//   row g            [0]       [1]         g is quad(), from 0 to 7
//   row g + 8        [2]       [3]         q is lane_in_quad(), from 0 to 3
#pragma once

#include "backend/cuda/kernels/memory.cuh"
#include "backend/cuda/kernels/tiled_params.h"

namespace keel::kernels {

INLINE int lane_id() { return threadIdx.x % 32; }

// Two layouts of a tile in shared memory. In both, the same 16-byte chunk of eight consecutive rows
// falls in 32 different banks, so ldmatrix and 16-byte loads have no bank conflicts. cp.async
// fills padded rows more slowly, as they are not aligned to 128 bytes.
template <int kRowBytes>
struct PaddedRows {
  static constexpr int kPitch = kRowBytes + kRowPaddingBytes;
  static INLINE u32 offset(u32 row, u32 chunk) { return row * kPitch + chunk * kChunkBytes; }
};
template <int kRowBytes>
struct SwizzledRows {
  static constexpr int kPitch = swizzled_pitch(kRowBytes);
  static INLINE u32 offset(u32 row, u32 chunk) {
    return row * kPitch +
           (chunk / 8 * 8 + (chunk % 8 ^ row % 8 / (kPitch == 64 ? 2 : 1))) * kChunkBytes;
  }
};

template <class Accumulator, int kM, int kN>
struct WarpSums {
  // A quad is the four lanes that hold the same rows. XOR with 1 and with this mask gives a lane's
  // partners in it.
  static constexpr int kQuadXorMask = 2;
  // XOR with this mask and with 8 gives the lanes that hold the other rows of an aligned four.
  static constexpr int kRowXorMask = 4;
  static INLINE int quad() { return lane_id() / 4; }
  static INLINE int lane_in_quad() { return lane_id() % 4; }

  INLINE void scale_row(int m, int row, float factor) {
#pragma unroll
    for (int i = 0; i < 2 * kN; ++i) sums[m][i / 2][2 * row + i % 2] *= factor;
  }
  INLINE void finish(u32) {}

  Accumulator sums[kM][kN][4] = {};
};

// No tensor cores. A is float, or i8 or u8 with a B of i8.
template <class A, class Accumulator, int kM, int kN, class Layout>
struct SimtMath : WarpSums<Accumulator, kM, kN> {
  static constexpr int kSliceBytes = kChunkBytes;
  // A 16-byte load from shared memory takes half the time if the lanes that differ only in bit 0,
  // or only in bit 1, read the same address. So a quad here is the lanes that differ in bits 0 and
  // 2: lanes that differ in bit 0 read the same row of A, and in bit 1 the same row of B.
  static constexpr int kQuadXorMask = 4, kRowXorMask = 2;
  static INLINE int quad() { return lane_id() / 8 * 2 + lane_id() / 2 % 2; }
  static INLINE int lane_in_quad() { return lane_id() / 4 % 2 * 2 + lane_id() % 2; }

  struct Fragments {
    Vector<u32, 4> a[2 * kM], b[2 * kN];
  };

  static INLINE Fragments load(u32 a, u32 b, int slice, u32 stage = 0) {
    Fragments f;
#pragma unroll
    for (int i = 0; i < 2 * kM; ++i)
      f.a[i].word = load_shared_chunk(stage + a + Layout::offset(quad() + 8 * i, slice));
#pragma unroll
    for (int i = 0; i < 2 * kN; ++i)
      f.b[i].word = load_shared_chunk(
          stage + b + Layout::offset(2 * lane_in_quad() + i / 2 * 8 + i % 2, slice));
    return f;
  }

  INLINE void multiply(const Fragments& f) {
#pragma unroll
    for (int k = 0; k < 4; ++k)
#pragma unroll
      for (int i = 0; i < 2 * kM; ++i)
#pragma unroll
        for (int step = 0; step < 2 * kN; ++step) {
          // Serpentine order: each instruction shares an operand register with the one before.
          const int j = i % 2 ? 2 * kN - 1 - step : step;
          multiply_words<A>(this->sums[i / 2][j / 2][i % 2 * 2 + j % 2], f.a[i].at[k],
                            f.b[j].at[k]);
        }
  }
};

// Loads four 8 x 8 matrices of 16-bit elements. Each lane gives the address of one row.
template <bool kTransposes = false>
INLINE void load_matrices(u32& x0, u32& x1, u32& x2, u32& x3, u32 address) {
  if constexpr (kTransposes)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x0), "=r"(x1), "=r"(x2), "=r"(x3)
                 : "r"(address));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(x0), "=r"(x1), "=r"(x2), "=r"(x3)
                 : "r"(address));
}

// mma() accumulates one 16 x 8 block over 32 bytes of K. Counted in bytes, the fragments of all
// types have the same layout. Turing has only smaller shapes, and needs two instructions for FP16
// and four for 8-bit integers.
#define MMA(shape_and_types, constraint)                                                        \
  asm volatile("mma.sync.aligned." shape_and_types                                              \
               " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"               \
               : constraint(sum[0]), constraint(sum[1]), constraint(sum[2]), constraint(sum[3]) \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]))
#define TURING_MMA_OF_BYTES(type)                               \
  asm volatile("mma.sync.aligned.m8n8k16.row.col.s32." type     \
               ".s8.s32 {%0, %1}, {%2}, {%3}, {%0, %1};"        \
               : "+r"(sum[i % 2 * 2]), "+r"(sum[i % 2 * 2 + 1]) \
               : "r"(a[i]), "r"(b[i / 2]))

template <class A>
INLINE void mma(float (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  if constexpr (kIsSame<A, float>) {
    MMA("m16n8k8.row.col.f32.tf32.tf32.f32", "+f");
  } else if constexpr (kIsSame<A, bfloat>) {
    MMA("m16n8k16.row.col.f32.bf16.bf16.f32", "+f");
  } else if constexpr (kIsSame<A, e4m3>) {
    MMA("m16n8k32.row.col.f32.e4m3.e4m3.f32", "+f");
  } else if constexpr (KEEL_ARCH >= 800) {
    MMA("m16n8k16.row.col.f32.f16.f16.f32", "+f");
  } else {
#pragma unroll
    for (int i = 0; i < 2; ++i)
      asm volatile(
          "mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32"
          " {%0, %1, %2, %3}, {%4, %5}, {%6}, {%0, %1, %2, %3};"
          : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3])
          : "r"(a[2 * i]), "r"(a[2 * i + 1]), "r"(b[i]));
  }
}
template <class A>
INLINE void mma(int (&sum)[4], const u32 (&a)[4], const u32 (&b)[2]) {
  if constexpr (KEEL_ARCH < 800) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      if constexpr (kIsSame<A, u8>)
        TURING_MMA_OF_BYTES("u8");
      else
        TURING_MMA_OF_BYTES("s8");
    }
  } else if constexpr (kIsSame<A, u8>) {
    MMA("m16n8k32.row.col.s32.u8.s8.s32", "+r");
  } else {
    MMA("m16n8k32.row.col.s32.s8.s8.s32", "+r");
  }
}

template <class A, class Accumulator, int kM, int kN, class Layout>
struct MmaMath : WarpSums<Accumulator, kM, kN> {
  static_assert(kN % 2 == 0);
  static constexpr int kSliceBytes = 32;

  struct Fragments {
    u32 a[kM][4], b[kN][2];
  };

  static INLINE Fragments load(u32 a, u32 b, int slice, u32 stage = 0) {
    const int lane = lane_id();
    // A layout repeats every four slices. The rest of an address is uniform, and costs nothing.
    a += Layout::offset(lane % 16, slice % 4u * 2 + lane / 16);
    b += Layout::offset(lane / 16 * 8 + lane % 8, slice % 4u * 2 + lane / 8 % 2);
    keep_in_register(a), keep_in_register(b);
    stage += slice / 4u * 4 * kSliceBytes;
    a += stage, b += stage;
    Fragments f;
#pragma unroll
    for (int m = 0; m < kM; ++m)
      load_matrices(f.a[m][0], f.a[m][1], f.a[m][2], f.a[m][3], a + 16 * m * Layout::kPitch);
#pragma unroll
    for (int n = 0; n < kN; n += 2)
      load_matrices(f.b[n][0], f.b[n][1], f.b[n + 1][0], f.b[n + 1][1], b + 8 * n * Layout::kPitch);
    return f;
  }

  INLINE void multiply(Fragments f) {
    // Tensor cores truncate FP32 operands to TF32, which would bias every product toward zero, so
    // they are rounded to nearest first.
    if constexpr (kIsSame<A, float>) {
#pragma unroll
      for (int i = 0; i < 4 * kM; ++i) round_to_tf32(f.a[i / 4][i % 4]);
#pragma unroll
      for (int i = 0; i < 2 * kN; ++i) round_to_tf32(f.b[i / 2][i % 2]);
    }
#pragma unroll
    for (int n = 0; n < kN; ++n)
#pragma unroll
      for (int step = 0; step < kM; ++step) {
        const int m = n % 2 ? kM - 1 - step : step;
        mma<A>(this->sums[m][n], f.a[m], f.b[n]);
      }
  }

 private:
  static INLINE void round_to_tf32(u32& x) {
    asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(x) : "f"(__uint_as_float(x)));
  }
};

// 3xTF32: FP32's accuracy from TF32 tensor cores. Each operand is split into a high part, which
// TF32 holds exactly, and the remaining low part. Of the four products, low x low is small enough
// to leave out.
//
// Tensor cores round their sums toward zero, an error that grows with K. So each high x high
// product starts from zero, and is added to the sums with an ordinary FP32 addition. The two small
// cross terms have accumulators of their own. An infinite operand can make those NaN, so `finish`
// does not add them to an infinite sum.
template <int kM, int kN, class Layout>
struct SplitTf32Math : MmaMath<float, float, kM, kN, Layout> {
  using Fragments = typename MmaMath<float, float, kM, kN, Layout>::Fragments;

  INLINE void multiply(const Fragments& f) {
    constexpr u32 kTf32Bits = 0xffffe000, kHalfAUnit = 0x1000;
    const auto minus = [](u32 x, u32 y) {
      return __float_as_uint(__uint_as_float(x) - __uint_as_float(y));
    };
    // Rounds nearly to nearest, by adding 0.36 to 0.72 of a unit before truncating. A
    // multiplication that rounds toward zero does that, and cannot take the largest floats to
    // infinity.
    const auto rounded = [](u32 x) {
      return __float_as_uint(__fmul_rz(__uint_as_float(x), 1 + 0x1.7p-12f)) & kTf32Bits;
    };
    // A is passed whole, and the tensor cores truncate it to its high part; kHalfAUnit makes their
    // truncation of its low part round to nearest. B's high part is rounded, so that its low part
    // has either sign, and leaving out low x low adds no bias.
    u32 a_low[kM][4];
#pragma unroll
    for (int i = 0; i < 4 * kM; ++i)
      a_low[i / 4][i % 4] = minus(f.a[i / 4][i % 4], f.a[i / 4][i % 4] & kTf32Bits) + kHalfAUnit;
#pragma unroll
    for (int n = 0; n < kN; ++n) {
      const u32 b_high[2] = {rounded(f.b[n][0]), rounded(f.b[n][1])};
      const u32 b_low[2] = {minus(f.b[n][0], b_high[0]), minus(f.b[n][1], b_high[1])};
      float products[kM][4] = {};
#pragma unroll
      for (int m = 0; m < kM; ++m) mma<float>(cross_terms[m][n], a_low[m], b_high);
#pragma unroll
      for (int m = 0; m < kM; ++m) mma<float>(products[m], f.a[m], b_high);
#pragma unroll
      for (int m = 0; m < kM; ++m) mma<float>(cross_terms[m][n], f.a[m], b_low);
#pragma unroll
      for (int i = 0; i < 4 * kM; ++i) this->sums[i / 4][n][i % 4] += products[i / 4][i % 4];
    }
  }

  INLINE void scale_row(int m, int row, float factor) {
    WarpSums<float, kM, kN>::scale_row(m, row, factor);
#pragma unroll
    for (int i = 0; i < 2 * kN; ++i) cross_terms[m][i / 2][2 * row + i % 2] *= factor;
  }

  INLINE void finish(u32) {
#pragma unroll
    for (int i = 0; i < 4 * kM * kN; ++i) {
      float& sum = this->sums[i / 4 / kN][i / 4 % kN][i % 4];
      if (fabsf(sum) != -minus_infinity()) sum += cross_terms[i / 4 / kN][i / 4 % kN][i % 4];
    }
  }

  float cross_terms[kM][kN][4] = {};
};

#define EIGHT(constraint, x)                                                                \
  constraint(x[0]), constraint(x[1]), constraint(x[2]), constraint(x[3]), constraint(x[4]), \
      constraint(x[5]), constraint(x[6]), constraint(x[7])

// FP16 on Volta and Xavier, in blocks of 16 x 16 x 16. The Layout must not be swizzled.
template <int kM, int kN, class Layout>
struct WmmaMath : WarpSums<float, kM, kN> {
  static constexpr int kSliceBytes = 32;

  struct Fragments {
    u32 a[kM][8], b[kN / 2][8];
  };

  static INLINE Fragments load(u32 a, u32 b, int slice, u32 stage = 0) {
    Fragments f;
#pragma unroll
    for (int m = 0; m < kM; ++m)
      asm volatile(
          "wmma.load.a.sync.aligned.row.m16n16k16.shared.f16"
          " {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
          : EIGHT("=r", f.a[m])
          : "r"(stage + a + Layout::offset(16 * m, 2 * slice)), "r"(Layout::kPitch / 2));
#pragma unroll
    for (int n = 0; n < kN / 2; ++n)
      asm volatile(
          "wmma.load.b.sync.aligned.col.m16n16k16.shared.f16"
          " {%0, %1, %2, %3, %4, %5, %6, %7}, [%8], %9;"
          : EIGHT("=r", f.b[n])
          : "r"(stage + b + Layout::offset(16 * n, 2 * slice)), "r"(Layout::kPitch / 2));
    return f;
  }

  INLINE void multiply(const Fragments& f) {
#pragma unroll
    for (int m = 0; m < kM; ++m)
#pragma unroll
      for (int n = 0; n < kN / 2; ++n)
        asm volatile(
            "wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32 {%0, %1, %2, %3, %4, %5, %6, %7},"
            " {%8, %9, %10, %11, %12, %13, %14, %15}, {%16, %17, %18, %19, %20, %21, %22, %23},"
            " {%0, %1, %2, %3, %4, %5, %6, %7};"
            : EIGHT("+f", opaque_sums[m][n])
            : EIGHT("r", f.a[m]), EIGHT("r", f.b[n]));
  }

  // `scratch` is kWmmaScratchBytes of shared memory for each warp. The whole block must call this.
  INLINE void finish(u32 scratch) {
    scratch += threadIdx.x / 32 * kWmmaScratchBytes;
    const u32 mine = scratch + (this->quad() * 16 + this->lane_in_quad() * 2) * 4;
    __syncthreads();
#pragma unroll
    for (int m = 0; m < kM; ++m)
#pragma unroll
      for (int n = 0; n < kN / 2; ++n) {
        asm volatile(
            "wmma.store.d.sync.aligned.row.m16n16k16.shared.f32"
            " [%8], {%0, %1, %2, %3, %4, %5, %6, %7}, 16;" ::EIGHT("f", opaque_sums[m][n]),
            "r"(scratch));
        __syncwarp();
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          float* pair = this->sums[m][2 * n + i / 2] + i % 2 * 2;
          asm volatile("ld.shared.v2.f32 {%0, %1}, [%2];"
                       : "=f"(pair[0]), "=f"(pair[1])
                       : "r"(mine + (i % 2 * 8 * 16 + i / 2 * 8) * 4));
        }
        __syncwarp();
      }
  }

  float opaque_sums[kM][kN / 2][8] = {};
};

// The class for a MathKind. A is the type of the first operand in shared memory.
template <MathKind kKind, class A, class Accumulator, int kM, int kN, class Layout>
INLINE auto make_warp_math() {
  if constexpr (kKind == MathKind::Simt)
    return SimtMath<A, Accumulator, kM, kN, Layout>();
  else if constexpr (kKind == MathKind::Wmma)
    return WmmaMath<kM, kN, Layout>();
  else if constexpr (kKind == MathKind::Mma)
    return MmaMath<A, Accumulator, kM, kN, Layout>();
  else
    return SplitTf32Math<kM, kN, Layout>();
}
template <MathKind kKind, class A, class Accumulator, int kM, int kN, class Layout>
using WarpMath = decltype(make_warp_math<kKind, A, Accumulator, kM, kN, Layout>());

}  // namespace keel::kernels
