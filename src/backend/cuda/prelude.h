#pragma once

namespace keel::core::cuda {

// What every generated kernel starts with. NVRTC has no include path, so it stands alone. `I` is
// the type of indices and `U` its unsigned twin.
inline constexpr const char* kPrelude = R"cuda(
typedef signed char i8;
typedef unsigned char u8;
typedef short i16;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;
typedef unsigned long long u64;
struct half { u16 bits; };
struct bfloat { u16 bits; };
struct e4m3 { u8 bits; };
#define INLINE __device__ __forceinline__

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(half x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
INLINE float widen(bfloat x) { return __uint_as_float((u32)x.bits << 16); }
INLINE half to_half(float x) { half y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
INLINE half to_half(double x) { half y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
INLINE bfloat to_bfloat(float x) {
  const u32 bits = __float_as_uint(x);
  return {(u16)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
#if __CUDA_ARCH__ >= 890
INLINE float widen(e4m3 x) {
  u32 pair;
  asm("cvt.rn.f16x2.e4m3x2 %0, %1;" : "=r"(pair) : "h"((u16)x.bits));
  return widen(half{(u16)pair});
}
INLINE e4m3 to_e4m3(float x) {
  u16 pair;
  asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(pair) : "f"(0.f), "f"(x));
  return {(u8)pair};
}
#else
INLINE float widen(e4m3 x) {
  const u32 magnitude = x.bits & 0x7f;
  return 256 * widen(half{(u16)(magnitude == 0x7f ? 0x7e00 : (x.bits & 0x80) << 8 | magnitude << 7)});
}
INLINE e4m3 to_e4m3(float x) {
  const float magnitude = fminf(fabsf(x), 448);
  const u32 bits = __float_as_uint(magnitude) - (120 << 23);
  const u32 code = magnitude < 0x1p-6f ? __float2uint_rn(magnitude * 512) : (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return {(u8)(x != x ? 0x7f : __float_as_uint(x) >> 24 & 0x80 | code)};
}
#endif
template <class T> INLINE i64 to_signed(T x) { return x != x ? 0 : (i64)x; }
template <class T> INLINE u64 to_unsigned(T x) { return x > 0 ? (u64)x : (u64)to_signed(x); }

template <int kBytes> struct Word;
template <> struct Word<2> { typedef u16 Type; };
template <> struct Word<4> { typedef u32 Type; };
template <> struct Word<8> { typedef uint2 Type; };
template <> struct Word<16> { typedef uint4 Type; };
template <class T, int kCount> union Pack {
  T at[kCount];
  typename Word<sizeof(T) * kCount>::Type word;
};
template <int kCount, class T> INLINE Pack<T, kCount> fetch(const T* from, bool valid) {
  Pack<T, kCount> pack;
  pack.word = {};
  if (valid) pack.word = *(const decltype(pack.word)*)from;
  return pack;
}
template <class T, int kCount> INLINE void put(T* to, Pack<T, kCount> pack) {
  *(decltype(pack.word)*)to = pack.word;
}

INLINE I floor_div(I a, I b) { return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0)); }

template <class T> INLINE T least(T a, T b) { return a < b || a != a ? a : b; }
template <class T> INLINE T greatest(T a, T b) { return a > b || a != a ? a : b; }
#if __CUDA_ARCH__ >= 800
INLINE float least(float a, float b) { asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
INLINE float greatest(float a, float b) { asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b)); return a; }
#endif
template <class T> INLINE T quotient(T a, T b) {
  return b == 0 ? 0 : (T)-1 < 0 && b == (T)-1 ? (T)(0 - (u64)a) : a / b;
}
template <class T> INLINE T power(T a, T b) {
  if (b < 0 && a != 1 && a != (T)-1) return 0;
  u64 result = 1;
  for (u64 base = a, exponent = b; exponent != 0; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return (T)result;
}
INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
INLINE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
template <class T> INLINE T softplus(T x) { return greatest(x, (T)0) + log1p(exp(-fabs(x))); }
template <class T> INLINE T gelu(T x) {
  const T half_x = x * (T)0.5;
  return fma(half_x, erf(x * (T)0.70710678118654752), half_x);
}

template <int kBlock> INLINE u64* shared_words() {
  __shared__ u64 words[kBlock];
  return words;
}

// Combines a value over the kCount threads, kStride apart, that share a row. All of the block's
// threads must call this.
template <int kBlock, int kCount, int kStride, class T, class Combine>
INLINE T across(T x, Combine combine) {
  constexpr int kSpan = kCount * kStride;
#pragma unroll
  for (int step = kStride; step < kSpan && step < 32; step *= 2)
    x = combine(x, (T)__shfl_xor_sync(~0u, +x, step));
  if (kCount == 1 || kSpan <= 32) return x;
  constexpr int kApart = kStride > 32 ? kStride : 32;
  T* parts = (T*)shared_words<kBlock>();
  parts[threadIdx.x] = x;
  __syncthreads();
  const T* first = parts + threadIdx.x / kSpan * kSpan + threadIdx.x % kApart;
  x = first[0];
#pragma unroll
  for (int i = kApart; i < kSpan; i += kApart) x = combine(x, first[i]);
  __syncthreads();
  return x;
}
)cuda";

}  // namespace keel::core::cuda
