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

// A kernel may start while those before it still run. This waits for their end, and lets the next
// one start in turn.
INLINE void await_earlier() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

template <class T> INLINE T widen(T x) { return x; }
INLINE float widen(half x) { float y; asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits)); return y; }
INLINE float widen(bfloat x) { return __uint_as_float((u32)x.bits << 16); }
INLINE half to_half(float x) { half y; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x)); return y; }
INLINE half to_half(double x) { half y; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x)); return y; }
INLINE bfloat to_bfloat(float x) {
  const u32 bits = __float_as_uint(x);
  return {(u16)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}
// Ada has these conversions too, but only from CUDA 12.1 on.
#define CONVERTS_E4M3 (__CUDA_ARCH__ >= (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201 ? 890 : 900))
#if CONVERTS_E4M3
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

// A float is rounded and saturated.
INLINE u8 to_u8(u8 x) { return x; }
INLINE i8 to_i8(i8 x) { return x; }
INLINE u8 to_u8(float x) { return __float2int_rn(fminf(fmaxf(x, 0), 255)); }
INLINE i8 to_i8(float x) { return x != x ? 0 : __float2int_rn(fminf(fmaxf(x, -128), 127)); }

// Neighbouring elements as the word that stores them.
INLINE u32 four_bytes(u8 a, u8 b, u8 c, u8 d) { return a | b << 8 | c << 16 | d << 24; }
INLINE u32 u8_word(u8 a, u8 b, u8 c, u8 d) { return four_bytes(a, b, c, d); }
INLINE u32 i8_word(i8 a, i8 b, i8 c, i8 d) { return four_bytes(a, b, c, d); }
#if CONVERTS_E4M3
#define SATURATED_WORD(name, type) INLINE u32 name(float a, float b, float c, float d) { \
  u32 word; \
  asm("{ .reg .b32 t; cvt.pack.sat." type ".s32.b32 t, %4, %3, 0; cvt.pack.sat." type ".s32.b32 %0, %2, %1, t; }" \
      : "=r"(word) : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)), "r"(__float2int_rn(d))); \
  return word; }
SATURATED_WORD(u8_word, "u8")
SATURATED_WORD(i8_word, "s8")
INLINE u32 e4m3_word(float a, float b, float c, float d) {
  u32 word;
  asm("{ .reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1; cvt.rn.satfinite.e4m3x2.f32 h, %4, %3;"
      "mov.b32 %0, {l, h}; }" : "=r"(word) : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
}
INLINE u32 half_word(float a, float b) { u32 y; asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y; }
INLINE u32 bfloat_word(float a, float b) { u32 y; asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b)); return y; }
#else
INLINE u32 u8_word(float a, float b, float c, float d) { return four_bytes(to_u8(a), to_u8(b), to_u8(c), to_u8(d)); }
INLINE u32 i8_word(float a, float b, float c, float d) { return four_bytes(to_i8(a), to_i8(b), to_i8(c), to_i8(d)); }
INLINE u32 e4m3_word(float a, float b, float c, float d) {
  return four_bytes(to_e4m3(a).bits, to_e4m3(b).bits, to_e4m3(c).bits, to_e4m3(d).bits);
}
INLINE u32 half_word(float a, float b) { return to_half(a).bits | to_half(b).bits << 16; }
INLINE u32 bfloat_word(float a, float b) { return to_bfloat(a).bits | to_bfloat(b).bits << 16; }
#endif
// For a mixture, as where bytes of padding follow floats that are yet to be rounded.
template <class... T> INLINE u32 u8_word(T... x) { return u8_word((float)x...); }
template <class... T> INLINE u32 i8_word(T... x) { return i8_word((float)x...); }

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
template <class T, class... Words> INLINE Pack<T, 4 * sizeof...(Words) / sizeof(T)> pack_of(Words... words) {
  Pack<T, 4 * sizeof...(Words) / sizeof(T)> pack;
  pack.word = {words...};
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
INLINE float fast_exp2(float x) { asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x)); return x; }
INLINE double gelu(double x) { return 0.5 * x * erfc(x * -0.70710678118654752); }
// The erf form, as max(x, 0) - |x| erfc(|x| / sqrt 2) / 2. The polynomial is the binary logarithm
// of that tail, and keeps the result within 2e-7, as float32's own erf would.
INLINE float gelu(float x) {
  const float a = fminf(fabsf(x), 16);
  float p = 2.79812703e-5f;
  p = fmaf(p, a, -7.22887984e-4f);
  p = fmaf(p, a, 7.9223616e-3f);
  p = fmaf(p, a, -5.31561412e-2f);
  p = fmaf(p, a, -0.458971024f);
  p = fmaf(p, a, -1.15113378f);
  return fmaf(-a, fast_exp2(fmaf(p, a, -1)), greatest(x, 0.f));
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
