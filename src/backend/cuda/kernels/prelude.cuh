// What every kernel starts with: scalar types, conversions, vector accesses, maths and reductions.
// NVRTC comes without the CUDA toolkit's headers, so nothing in this folder includes them.
//
// Test KEEL_ARCH, not __CUDA_ARCH__. It is ten times Card::architecture, so it names the older card
// when KEEL_CUDA_CARD has that card's code compiled for a newer GPU.
#pragma once

using i8 = signed char;
using u8 = unsigned char;
using i16 = short;
using u16 = unsigned short;
using u32 = unsigned int;
using i64 = long long;
using u64 = unsigned long long;
struct half {
  u16 bits;
};
struct bfloat {
  u16 bits;
};
struct e4m3 {
  u8 bits;
};
#define INLINE __device__ __forceinline__

template <class A, class B>
constexpr bool kIsSame = false;
template <class T>
constexpr bool kIsSame<T, T> = true;

// Programmatic dependent launch (PDL) starts a kernel while those before it still run. This waits
// until they have ended, and lets the next kernel start. Every kernel must call it before it
// touches any tensor but a constant weight.
//
// KEEL_DEPENDENT_LAUNCH and the launch attribute both come from Card::has_dependent_launch, so a
// kernel that may start early always has the wait. With a test of __CUDA_ARCH__, code compiled for
// an older card could be started early on a newer one without it.
INLINE void wait_for_prior_kernels() {
#if KEEL_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.wait; griddepcontrol.launch_dependents;" ::: "memory");
#endif
}

// For a kernel that may be over before the next could be launched. That one's wait still holds, as
// this kernel cannot end before those that it waits for.
INLINE void let_next_kernel_start() {
#if KEEL_DEPENDENT_LAUNCH
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

// A kernel goes through its tensors in the opposite direction to the one that wrote its input. It
// then starts with the part that is still in the L2 cache.
INLINE u32 block_index(bool is_reversed) {
  return is_reversed ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
}

// The shuffle tells the compiler that this is uniform.
INLINE int warp_index() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

// From the type that a value is stored in to the type that arithmetic is done in.
template <class T>
INLINE T widen(T x) {
  return x;
}
INLINE float widen(half x) {
  float y;
  asm("cvt.f32.f16 %0, %1;" : "=f"(y) : "h"(x.bits));
  return y;
}
INLINE float widen(bfloat x) { return __uint_as_float((u32)x.bits << 16); }
INLINE half to_half(float x) {
  half y;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(y.bits) : "f"(x));
  return y;
}
INLINE half to_half(double x) {
  half y;
  asm("cvt.rn.f16.f64 %0, %1;" : "=h"(y.bits) : "d"(x));
  return y;
}
INLINE bfloat to_bfloat(float x) {
  const u32 bits = __float_as_uint(x);
  return {(u16)(x != x ? 0x7fc0 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16)};
}

// Hopper converts FP8 in hardware. So does Ada, but NVRTC allows that only from CUDA 12.1 on.
#define CONVERTS_E4M3 \
  (KEEL_ARCH >= (__CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201 ? 890 : 900))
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
  return 256 *
         widen(half{(u16)(magnitude == 0x7f ? 0x7e00 : (x.bits & 0x80) << 8 | magnitude << 7)});
}
INLINE e4m3 to_e4m3(float x) {
  const float magnitude = fminf(fabsf(x), 448);
  const u32 bits = __float_as_uint(magnitude) - (120 << 23);
  const u32 code = magnitude < 0x1p-6f ? __float2uint_rn(magnitude * 512)
                                       : (bits + 0x7ffff + (bits >> 20 & 1)) >> 20;
  return {(u8)(x != x ? 0x7f : __float_as_uint(x) >> 24 & 0x80 | code)};
}
#endif
template <class T>
INLINE i64 to_signed(T x) {
  return x != x ? 0 : (i64)x;
}
// For a value that Index can hold, or a NaN. 64-bit conversions are slow.
template <class Index>
INLINE Index to_index(float x) {
  return sizeof(Index) == 4 ? __float2int_rz(x) : to_signed(x);
}
template <class T>
INLINE u64 to_unsigned(T x) {
  return x > 0 ? (u64)x : (u64)to_signed(x);
}

// Quantisation: a float is rounded to nearest and saturated.
INLINE u8 to_u8(u8 x) { return x; }
INLINE i8 to_i8(i8 x) { return x; }
INLINE u8 to_u8(float x) { return __float2int_rn(fminf(fmaxf(x, 0), 255)); }
INLINE i8 to_i8(float x) { return x != x ? 0 : __float2int_rn(fminf(fmaxf(x, -128), 127)); }

// These convert neighbouring elements, and pack them into the 32-bit word that stores them.
INLINE u32 four_bytes(u8 a, u8 b, u8 c, u8 d) { return a | b << 8 | c << 16 | d << 24; }
INLINE u32 u8_word(u8 a, u8 b, u8 c, u8 d) { return four_bytes(a, b, c, d); }
INLINE u32 i8_word(i8 a, i8 b, i8 c, i8 d) { return four_bytes(a, b, c, d); }
#if KEEL_ARCH >= 750
#define SATURATED_WORD(name, type)                                                      \
  INLINE u32 name(float a, float b, float c, float d) {                                 \
    u32 word;                                                                           \
    asm("{ .reg .b32 t; cvt.pack.sat." type ".s32.b32 t, %4, %3, 0; cvt.pack.sat." type \
        ".s32.b32 %0, %2, %1, t; }"                                                     \
        : "=r"(word)                                                                    \
        : "r"(__float2int_rn(a)), "r"(__float2int_rn(b)), "r"(__float2int_rn(c)),       \
          "r"(__float2int_rn(d)));                                                      \
    return word;                                                                        \
  }
SATURATED_WORD(u8_word, "u8")
SATURATED_WORD(i8_word, "s8")
#else
INLINE u32 u8_word(float a, float b, float c, float d) {
  return four_bytes(to_u8(a), to_u8(b), to_u8(c), to_u8(d));
}
INLINE u32 i8_word(float a, float b, float c, float d) {
  return four_bytes(to_i8(a), to_i8(b), to_i8(c), to_i8(d));
}
#endif
#if CONVERTS_E4M3
INLINE u32 e4m3_word(float a, float b, float c, float d) {
  u32 word;
  asm("{ .reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1; cvt.rn.satfinite.e4m3x2.f32 h, %4, "
      "%3;"
      "mov.b32 %0, {l, h}; }"
      : "=r"(word)
      : "f"(a), "f"(b), "f"(c), "f"(d));
  return word;
}
#else
INLINE u32 e4m3_word(float a, float b, float c, float d) {
  return four_bytes(to_e4m3(a).bits, to_e4m3(b).bits, to_e4m3(c).bits, to_e4m3(d).bits);
}
#endif
#if KEEL_ARCH >= 800
INLINE u32 half_word(float a, float b) {
  u32 y;
  asm("cvt.rn.f16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b));
  return y;
}
INLINE u32 bfloat_word(float a, float b) {
  u32 y;
  asm("cvt.rn.bf16x2.f32 %0, %2, %1;" : "=r"(y) : "f"(a), "f"(b));
  return y;
}
#else
INLINE u32 half_word(float a, float b) { return to_half(a).bits | to_half(b).bits << 16; }
INLINE u32 bfloat_word(float a, float b) { return to_bfloat(a).bits | to_bfloat(b).bits << 16; }
#endif
// For arguments of mixed types, such as floats to quantise followed by bytes of padding.
template <class... T>
INLINE u32 u8_word(T... x) {
  return u8_word((float)x...);
}
template <class... T>
INLINE u32 i8_word(T... x) {
  return i8_word((float)x...);
}

// A Vector is neighbouring elements that are loaded or stored by one instruction.
template <int kBytes>
struct Word;
template <>
struct Word<1> {
  using Type = u8;
};
template <>
struct Word<2> {
  using Type = u16;
};
template <>
struct Word<4> {
  using Type = u32;
};
template <>
struct Word<8> {
  using Type = uint2;
};
template <>
struct Word<16> {
  using Type = uint4;
};
template <class T, int kCount>
union Vector {
  T at[kCount];
  typename Word<sizeof(T) * kCount>::Type word;
};
template <int kCount, class T>
INLINE Vector<T, kCount> load_vector(const T* from, bool valid) {
  // With the branch on the union itself, the compiler would unpack and repack each element.
  typename Word<sizeof(T) * kCount>::Type word = {};
  if (valid) word = *(const decltype(word)*)from;
  Vector<T, kCount> vector;
  vector.word = word;
  return vector;
}
template <class T, class... Words>
INLINE Vector<T, 4 * sizeof...(Words) / sizeof(T)> vector_of(Words... words) {
  Vector<T, 4 * sizeof...(Words) / sizeof(T)> vector;
  vector.word = {words...};
  return vector;
}
template <class T, int kCount>
INLINE void store_vector(T* to, Vector<T, kCount> vector) {
  *(decltype(vector.word)*)to = vector.word;
}

template <class T>
INLINE T floor_div(T a, T b) {
  return b == 0 ? 0 : a / b - (a % b != 0 && (a < 0) != (b < 0));
}

// Minimum and maximum that propagate NaN, which fminf and fmaxf do not.
template <class T>
INLINE T least(T a, T b) {
  return a < b || a != a ? a : b;
}
template <class T>
INLINE T greatest(T a, T b) {
  return a > b || a != a ? a : b;
}
#if KEEL_ARCH >= 800
INLINE float least(float a, float b) {
  asm("min.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
INLINE float greatest(float a, float b) {
  asm("max.NaN.f32 %0, %0, %1;" : "+f"(a) : "f"(b));
  return a;
}
#endif

// Adds the product of one 32-bit word of A and one of B: a float each, or the dot product of four
// bytes each.
template <class A>
INLINE void multiply_words(float& sum, u32 a, u32 b) {
  sum = fmaf(__uint_as_float(a), __uint_as_float(b), sum);
}
template <class A>
INLINE void multiply_words(int& sum, u32 a, u32 b) {
#if KEEL_ARCH >= 610
  if constexpr (kIsSame<A, u8>)
    asm("dp4a.u32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
  else
    asm("dp4a.s32.s32 %0, %1, %2, %0;" : "+r"(sum) : "r"(a), "r"(b));
#else
#pragma unroll
  for (int bit = 0; bit < 32; bit += 8) sum += (A)(a >> bit) * (i8)(b >> bit);
#endif
}

// Integer division that is defined for a zero divisor, and wraps on overflow.
template <class T>
INLINE T quotient(T a, T b) {
  return b == 0 ? 0 : (T)-1 < 0 && b == (T)-1 ? (T)(0 - (u64)a) : a / b;
}
template <class T>
INLINE T power(T a, T b) {
  if (b < 0 && a != 1 && a != (T)-1) return 0;
  u64 result = 1;
  for (u64 base = a, exponent = b; exponent != 0; exponent >>= 1, base *= base)
    if (exponent & 1) result *= base;
  return (T)result;
}
INLINE double sigmoid(double x) { return 1 / (1 + exp(-x)); }
INLINE float sigmoid(float x) { return __fdividef(1, 1 + __expf(-x)); }
template <class T>
INLINE T softplus(T x) {
  return greatest(x, (T)0) + log1p(exp(-fabs(x)));
}
INLINE float fast_exp2(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}
INLINE float minus_infinity() { return -__int_as_float(0x7f800000); }
INLINE double gelu(double x) { return 0.5 * x * erfc(x * -0.70710678118654752); }
// The erf form of GELU, as max(x, 0) - |x| t, where t = erfc(|x| / sqrt(2)) / 2. A polynomial in
// |x| approximates log2(t). The result is within 2e-7, as it would be with float32's own erf.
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

template <int kWords>
INLINE u64* reduction_scratch() {
  __shared__ u64 words[kWords];
  return words;
}

// Reduces each element of x over the lanes of a warp that differ only in bits from kFrom up to kTo.
template <int kFrom, int kTo, class T, int kValues, class Combine>
INLINE void warp_reduce(T (&x)[kValues], Combine combine) {
#pragma unroll
  for (int step = kFrom; step < kTo && step < 32; step *= 2)
#pragma unroll
    for (int i = 0; i < kValues; ++i) x[i] = combine(x[i], (T)__shfl_xor_sync(~0u, +x[i], step));
}

// Reduces each element of x over each group of kCount threads that are kStride apart. The group's
// first thread gets the results, and if kIsForAll, so do the others. All kBlock threads of the
// block must call this.
template <int kBlock, int kCount, int kStride, bool kIsForAll, class T, int kValues, class Combine>
INLINE void block_reduce(T (&x)[kValues], Combine combine) {
  constexpr int kSpan = kCount * kStride;
  warp_reduce<kStride, kSpan>(x, combine);
  if constexpr (kCount > 1 && kSpan > 32) {
    // A part is a warp, or the warps that hold one thread of each group. It leaves kStride partial
    // results, and a group's threads in one part then share the work of combining them.
    constexpr int kPart = kStride > 32 ? kStride : 32, kParts = kSpan / kPart;
    constexpr int kReaders = kPart / kStride < kParts ? kPart / kStride : kParts;
    constexpr int kEntries = kBlock / kPart * kStride;
    T* partial = (T*)reduction_scratch<(kValues * kEntries * sizeof(T) + 7) / 8>();
    const int in_part = threadIdx.x % kPart;
#pragma unroll
    for (int i = 0; i < kValues; ++i)
      if (in_part < kStride) partial[i * kEntries + threadIdx.x / kPart * kStride + in_part] = x[i];
    __syncthreads();
    if (kIsForAll || threadIdx.x % kSpan < kPart) {
      const T* first =
          partial + threadIdx.x / kSpan * kParts * kStride + in_part % (kReaders * kStride);
#pragma unroll
      for (int i = 0; i < kValues; ++i) {
        x[i] = first[i * kEntries];
#pragma unroll
        for (int part = kReaders; part < kParts; part += kReaders)
          x[i] = combine(x[i], first[i * kEntries + part * kStride]);
      }
      warp_reduce<kStride, kReaders * kStride>(x, combine);
    }
    __syncthreads();
  }
}
