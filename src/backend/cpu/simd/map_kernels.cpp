#include <algorithm>
#include <cmath>
#include <type_traits>

#include "backend/cpu/simd/block_kernels.h"
#include "backend/cpu/simd/targets.h"
#include "base/checked.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/combine-inl.h"
#include "backend/cpu/simd/compound-inl.h"
#include "backend/cpu/simd/math-inl.h"
#include "backend/cpu/simd/sweep-inl.h"

HWY_BEFORE_NAMESPACE();
namespace keel::core::cpu::HWY_NAMESPACE {
namespace {

using enum DType;

// Reads one row of an operand. A repeated element is read from a vector of copies that the reader
// never moves past, so that one loop serves every kind of operand.
template <typename T, int64_t kWidth>
class RowReader {
 public:
  HWY_INLINE const T* start(const Grid& grid, int64_t row) {
    const T* first = grid.row<const T>(row);
    if (grid.lane_stride != 0) return first;
    const T element = *first;
    for (T& copy : copies_) copy = element;
    return copies_;
  }

 private:
  alignas(64) T copies_[kWidth];
};

// For elements that no Sweep takes. The compiler vectorises the loop of fixed length.
template <int kArity, typename Out, typename First, typename Rest,
          Out (*kCompute)(First, Rest, Rest)>
void map_elements(const MapCall& given) {
  constexpr int64_t kChunk = 16;
  const MapCall call = given;
  RowReader<First, kChunk> first;
  RowReader<Rest, kChunk> rest[2];
  for (int64_t row = 0; row < call.rows; ++row) {
    const First* a = first.start(call.in[0], row);
    const Rest* b = kArity > 1 ? rest[0].start(call.in[1], row) : nullptr;
    const Rest* c = kArity > 2 ? rest[1].start(call.in[2], row) : nullptr;
    Out* out = call.out.row<Out>(row);
    int64_t left = call.lanes;
    for (; left >= kChunk; left -= kChunk, out += kChunk) {
      Out results[kChunk];
      for (int64_t i = 0; i < kChunk; ++i)
        results[i] = kCompute(a[i], kArity > 1 ? b[i] : Rest{}, kArity > 2 ? c[i] : Rest{});
      for (int64_t i = 0; i < kChunk; ++i) out[i] = results[i];
      a += call.in[0].lane_stride * kChunk;
      if (kArity > 1) b += call.in[1].lane_stride * kChunk;
      if (kArity > 2) c += call.in[2].lane_stride * kChunk;
    }
    for (int64_t i = 0; i < left; ++i)
      out[i] = kCompute(a[i], kArity > 1 ? b[i] : Rest{}, kArity > 2 ? c[i] : Rest{});
  }
}

template <bool kCosine>
HWY_INLINE Floats sine_of_any(Floats x) {
  if (hn::AllTrue(kFloats, hn::Abs(x) <= splat(kLargestAngle))) return sine(x, kCosine);
  // Each lane's result is the same whatever its neighbours are.
  float angles[kLanes];
  float results[kLanes];
  store_all(x, angles);
  store_all(sine(x, kCosine), results);
  for (int64_t i = 0; i < kLanes; ++i)
    if (!(std::abs(angles[i]) <= kLargestAngle))
      results[i] = kCosine ? std::cos(angles[i]) : std::sin(angles[i]);
  return load_all(results);
}

template <Op kOp>
HWY_INLINE Floats of_float(Floats a) {
  if constexpr (kOp == Op::Neg) return hn::Neg(a);
  if constexpr (kOp == Op::Abs) return hn::Abs(a);
  if constexpr (kOp == Op::Floor) return hn::Floor(a);
  if constexpr (kOp == Op::Ceil) return hn::Ceil(a);
  if constexpr (kOp == Op::Round) return hn::Round(a);
  if constexpr (kOp == Op::Sqrt) return hn::Sqrt(a);
  if constexpr (kOp == Op::Exp) return exp(a);
  if constexpr (kOp == Op::Log) return log(a);
  if constexpr (kOp == Op::Sigmoid) return sigmoid(a);
  if constexpr (kOp == Op::Softplus) return softplus(a);
  if constexpr (kOp == Op::Tanh) return tanh(a);
  if constexpr (kOp == Op::Erf) return erf(a);
  if constexpr (kOp == Op::Gelu) return gelu(a);
  if constexpr (kOp == Op::Sin || kOp == Op::Cos) return sine_of_any < kOp == Op::Cos > (a);
}

template <Op kOp>
HWY_INLINE Floats of_floats(Floats a, Floats b) {
  if constexpr (kOp == Op::Add) return a + b;
  if constexpr (kOp == Op::Sub) return a - b;
  if constexpr (kOp == Op::Mul) return a * b;
  if constexpr (kOp == Op::Div) return a / b;
  if constexpr (kOp == Op::Min) return lesser(a, b);
  if constexpr (kOp == Op::Max) return greater(a, b);
  if constexpr (kOp == Op::And) return hn::And(a, b);
  if constexpr (kOp == Op::Or) return hn::Or(a, b);
  if constexpr (kOp == Op::Xor) return hn::Xor(a, b);
  if constexpr (kOp == Op::Equal) return as_bools(a == b);
  if constexpr (kOp == Op::Less) return as_bools(a < b);
  if constexpr (kOp == Op::LessEqual) return as_bools(a <= b);
}

template <Op kOp>
constexpr MapKernel float_kernel() {
  constexpr bool kIsRare = kOp == Op::Log || kOp == Op::Softplus || kOp >= Op::Sin;
  if constexpr (is_unary(kOp))
    return Sweep<of_float<kOp>, {.batch = kIsRare ? 1 : 2}>::run;
  else
    return Sweep<of_floats<kOp>>::run;
}

template <Op... kOps>
MapKernel among_float_kernels(Op op) {
  MapKernel found = nullptr;
  ((found = op == kOps ? float_kernel<kOps>() : found), ...);
  return found;
}

template <typename T, Op kOp>
using ResultOf = std::conditional_t<is_comparison(kOp), int32_t, T>;

template <typename T, Op kOp>
HWY_INLINE ResultOf<T, kOp> of_integers(T a, T b, T) {
  using Wrapping = std::make_unsigned_t<T>;
  if constexpr (kOp == Op::Add) return static_cast<Wrapping>(a) + static_cast<Wrapping>(b);
  if constexpr (kOp == Op::Sub) return static_cast<Wrapping>(a) - static_cast<Wrapping>(b);
  if constexpr (kOp == Op::Mul) return static_cast<Wrapping>(a) * static_cast<Wrapping>(b);
  if constexpr (kOp == Op::Div) return b == 0 ? 0 : b == -1 ? -static_cast<Wrapping>(a) : a / b;
  if constexpr (kOp == Op::Rem) return b == 0 || b == -1 ? 0 : a % b;
  if constexpr (kOp == Op::Min) return a < b ? a : b;
  if constexpr (kOp == Op::Max) return a < b ? b : a;
  if constexpr (kOp == Op::Xor) return a ^ b;
  if constexpr (kOp == Op::ShiftLeft) return b < 64 ? a << b : 0;
  if constexpr (kOp == Op::ShiftRight) return b < 64 ? a >> b : 0;
  if constexpr (kOp == Op::Equal) return a == b;
  if constexpr (kOp == Op::Less) return a < b;
  if constexpr (kOp == Op::LessEqual) return a <= b;
}

template <typename T, Op... kOps>
MapKernel among_integer_kernels(Op op) {
  MapKernel found = nullptr;
  ((found = op == kOps ? map_elements<2, ResultOf<T, kOps>, T, T, of_integers<T, kOps>> : found),
   ...);
  return found;
}

template <typename T>
MapKernel find_for_integers(Op op) {
  using enum Op;
  return among_integer_kernels<T, Add, Sub, Mul, Div, Rem, Min, Max, Equal, Less, LessEqual>(op);
}

HWY_INLINE Floats multiply_add_int32(Floats a, Floats b, Floats c) {
  return from_bits(bits_of(a) * bits_of(b) + bits_of(c));
}
HWY_INLINE uint64_t multiply_add_int64(uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }

MapKernel multiply_add(DType type) {
  return type == I32 ? Sweep<multiply_add_int32>::run
                     : map_elements<3, uint64_t, uint64_t, uint64_t, multiply_add_int64>;
}

HWY_INLINE Floats shift_down_int32(Floats a, Floats bits) {
  return from_bits(hn::ShiftRightSame(bits_of(a), hn::GetLane(bits_of(bits))));
}
HWY_INLINE int64_t shift_down_int64(int64_t a, int64_t bits, int64_t) { return a >> bits; }

MapKernel shift_down(DType type) {
  return type == I32 ? Sweep<shift_down_int32, {.constants = 1}>::run
                     : map_elements<2, int64_t, int64_t, int64_t, shift_down_int64>;
}

// Half a unit keeps a quotient of small numbers further from a whole one than its rounding error.
HWY_INLINE Floats floor_divide_int32(Floats a, Floats b) {
  const Floats dividend = int_to_float(a) + splat(0.5F);
  const Floats divisor = int_to_float(b);
  if (HWY_LIKELY(
          hn::AllTrue(kFloats, hn::And(hn::Abs(dividend) < splat(0x1p22F), divisor > splat(0)))))
    return from_bits(hn::ConvertTo(kInts, hn::Floor(dividend / divisor)));
  int32_t dividends[kLanes];
  int32_t divisors[kLanes];
  hn::StoreU(bits_of(a), kInts, dividends);
  hn::StoreU(bits_of(b), kInts, divisors);
  for (int64_t i = 0; i < kLanes; ++i)
    dividends[i] = static_cast<int32_t>(floor_div(int64_t{dividends[i]}, int64_t{divisors[i]}));
  return from_bits(hn::LoadU(kInts, dividends));
}

HWY_INLINE int64_t floor_divide_int64(int64_t a, int64_t b, int64_t) {
  return b == -1 ? static_cast<int64_t>(-static_cast<uint64_t>(a)) : floor_div(a, b);
}

MapKernel floor_divide(DType type) {
  return type == I32 ? Sweep<floor_divide_int32, {.batch = 1}>::run
                     : map_elements<2, int64_t, int64_t, int64_t, floor_divide_int64>;
}

HWY_INLINE double add_doubles(double a, double b, double) { return a + b; }

template <typename T>
HWY_INLINE T select_element(int32_t condition, T yes, T no) {
  return condition ? yes : no;
}

template <typename T>
constexpr MapKernel kSelect = map_elements<3, T, int32_t, T, select_element<T>>;

template <typename To, typename From>
HWY_INLINE To convert_element(From x, From, From) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>)
    return saturated_int64(x);
  else
    return static_cast<To>(x);
}

template <typename To, typename From>
constexpr MapKernel kConvert = map_elements<1, To, From, From, convert_element<To, From>>;

HWY_INLINE Floats unchanged(Floats x) { return x; }
HWY_INLINE Floats is_not_zero(Floats x) { return as_bools(bits_of(x) != hn::Zero(kInts)); }

// Highway's emulation of these gets infinities wrong.
#define KEEL_CONVERTS_HALVES (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)

MapKernel find_conversion(DType from, DType to) {
  struct Entry {
    DType from;
    DType to;
    MapKernel kernel;
  };
  static constexpr Entry kEntries[] = {{U8, F32, Sweep<int_to_float, {}, float, uint8_t>::run},
                                       {F32, U8, Sweep<float_to_int, {.batch = 1}, uint8_t>::run},
                                       {I8, F32, Sweep<int_to_float, {}, float, int8_t>::run},
                                       {F32, I8, Sweep<float_to_int, {.batch = 1}, uint8_t>::run},
                                       {I32, F32, Sweep<int_to_float>::run},
                                       {F32, I32, Sweep<float_to_int, {.batch = 2}>::run},
                                       {I64, F32, kConvert<float, int64_t>},
                                       {F32, I64, kConvert<int64_t, float>},
                                       {F64, F32, kConvert<float, double>},
                                       {F32, F64, kConvert<double, float>},
                                       {I32, I32, kConvert<int32_t, int32_t>},
                                       {I32, I64, kConvert<int64_t, int32_t>},
                                       {I64, I32, kConvert<int32_t, int64_t>},
                                       {I64, U64, kConvert<uint64_t, int64_t>},
                                       {U64, I32, kConvert<int32_t, uint64_t>},
                                       {U8, I32, Sweep<unchanged, {}, float, uint8_t>::run},
                                       {I32, U8, Sweep<unchanged, {}, uint8_t>::run},
                                       {I32, I8, Sweep<unchanged, {}, uint8_t>::run},
                                       {I8, I32, Sweep<unchanged, {}, float, int8_t>::run},
#if KEEL_CONVERTS_HALVES
                                       {F16, F32, Sweep<unchanged, {}, float, hwy::float16_t>::run},
                                       {F32, F16, Sweep<unchanged, {}, hwy::float16_t>::run},
#endif
                                       {U8, Bool, Sweep<is_not_zero, {}, float, uint8_t>::run}};
  for (const Entry& entry : kEntries)
    if (entry.from == lane_type(from) && entry.to == to) return entry.kernel;
  return nullptr;
}

MapKernel find(Meaning meaning) {
  using enum Op;
  const Op op = meaning.op;
  const DType type = lane_type(meaning.from);
  if (op == Cast) return find_conversion(meaning.from, meaning.to);
  if (op == Select && size_of(type) == 8) return kSelect<int64_t>;
  if (op == Select && size_of(type) == 1) return kSelect<int8_t>;
  if (op == Select) return size_of(type) == 4 ? Sweep<selected>::run : nullptr;
  // The hash of a random operator.
  if (type == U64) return among_integer_kernels<uint64_t, Add, Mul, Xor, ShiftLeft, ShiftRight>(op);
  if (op == And || op == Or || op == Xor)
    return size_of(type) == 4 ? among_float_kernels<And, Or, Xor>(op) : nullptr;
  if (type == F32)
    return among_float_kernels<Neg, Abs, Floor, Ceil, Round, Sqrt, Exp, Log, Sigmoid, Softplus,
                               Tanh, Erf, Gelu, Sin, Cos, Add, Sub, Mul, Div, Min, Max, Equal, Less,
                               LessEqual>(op);
  if (type == F64 && op == Add) return map_elements<2, double, double, double, add_doubles>;
  // A quantised max pool.
  if (type == U8) return among_integer_kernels<uint8_t, Min, Max>(op);
  if (type == I8) return among_integer_kernels<int8_t, Min, Max>(op);
  if (type == I32) return find_for_integers<int32_t>(op);
  return type == I64 ? find_for_integers<int64_t>(op) : nullptr;
}

constexpr MapKernels kMapKernels{find,         compound,        multiply_add, shift_down,
                                 floor_divide, requantise,      blend_rows,   combine_lanes,
                                 combine_rows, combine_windows, kLanes};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MapKernels& map_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMapKernels); }

}  // namespace keel::core::cpu
#endif
