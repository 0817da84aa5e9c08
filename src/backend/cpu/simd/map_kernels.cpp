#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/simd/targets.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backend/cpu/simd/map_kernels.cpp"
#include <hwy/foreach_target.h>

#include "backend/cpu/simd/math-inl.h"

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

// Walks over an operand a vector at a time.
struct Cursor {
  const float* at;
  int64_t step;
  bool repeats;

  HWY_INLINE Cursor(const Grid& grid, int64_t row, int64_t lane, bool goes_down)
      : at(grid.row<const float>(row) + lane * grid.lane_stride),
        step(goes_down ? grid.row_stride : kLanes * grid.lane_stride),
        repeats(grid.lane_stride == 0) {}

  template <bool kWhole>
  HWY_INLINE Floats read(int64_t index, int64_t lanes) const {
    const float* from = at + index * step;
    return repeats ? splat(*from) : kWhole ? load_all(from) : load_first(from, lanes);
  }
};

// `count` vectors of `lanes` lanes, along a row or down the rows.
template <bool kWhole, int kArity, Floats (*kCompute)(Floats, Floats, Floats)>
HWY_INLINE void sweep(const MapCall& call, int64_t row, int64_t lane, bool goes_down, int64_t count,
                      int64_t lanes) {
  // Unused operands repeat the first, and their loads are dropped.
  const Cursor a(call.in[0], row, lane, goes_down);
  const Cursor b(call.in[kArity > 1 ? 1 : 0], row, lane, goes_down);
  const Cursor c(call.in[kArity > 2 ? 2 : 0], row, lane, goes_down);
  float* out = call.out.row<float>(row) + lane;
  const int64_t out_step = goes_down ? call.out.row_stride : kLanes;
  for (int64_t i = 0; i < count; ++i) {
    const Floats result =
        kCompute(a.read<kWhole>(i, lanes), b.read<kWhole>(i, lanes), c.read<kWhole>(i, lanes));
    if constexpr (kWhole)
      store_all(result, out + i * out_step);
    else
      store_first(result, out + i * out_step, lanes);
  }
}

// For operations whose operands and result are all 32 bits wide.
template <int kArity, Floats (*kCompute)(Floats, Floats, Floats)>
void map_vectors(const MapCall& call) {
  const int64_t vectors = call.lanes / kLanes;
  const bool goes_down = vectors <= 4 && call.rows > vectors;
  for (int64_t i = 0; i < (goes_down ? vectors : call.rows); ++i)
    sweep<true, kArity, kCompute>(call, goes_down ? 0 : i, goes_down ? i * kLanes : 0, goes_down,
                                  goes_down ? call.rows : vectors, kLanes);
  if (const int64_t left = call.lanes % kLanes; left > 0)
    sweep<false, kArity, kCompute>(call, 0, vectors * kLanes, true, call.rows, left);
}

// For other widths. The compiler vectorises the loop of fixed length.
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

template <typename Mask>
HWY_INLINE Floats as_bools(Mask mask) {
  return from_bits(hn::IfThenElseZero(hn::RebindMask(kInts, mask), hn::Set(kInts, 1)));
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
HWY_INLINE Floats of_floats(Floats a, [[maybe_unused]] Floats b, [[maybe_unused]] Floats c) {
  if constexpr (kOp == Op::Select)
    return hn::IfThenElse(hn::RebindMask(kFloats, bits_of(a) == hn::Zero(kInts)), c, b);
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
  if constexpr (kOp == Op::Add) return a + b;
  if constexpr (kOp == Op::Sub) return a - b;
  if constexpr (kOp == Op::Mul) return a * b;
  if constexpr (kOp == Op::Div) return a / b;
  if constexpr (kOp == Op::Min) return hn::IfThenElse(a == a, at_most(b, a), a);
  if constexpr (kOp == Op::Max) return hn::IfThenElse(a == a, at_least(b, a), a);
  if constexpr (kOp == Op::And) return hn::And(a, b);
  if constexpr (kOp == Op::Or) return hn::Or(a, b);
  if constexpr (kOp == Op::Xor) return hn::Xor(a, b);
  if constexpr (kOp == Op::Equal) return as_bools(a == b);
  if constexpr (kOp == Op::Less) return as_bools(a < b);
  if constexpr (kOp == Op::LessEqual) return as_bools(a <= b);
}

template <Op kOp>
constexpr MapKernel kOnFloats = map_vectors < kOp == Op::Select ? 3 : 1 + is_binary(kOp),
                    of_floats < kOp >>
    ;

template <Op... kOps>
MapKernel among_float_kernels(Op op) {
  MapKernel found = nullptr;
  ((found = op == kOps ? kOnFloats<kOps> : found), ...);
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

HWY_INLINE Floats multiply_add_floats(Floats a, Floats b, Floats c) { return a * b + c; }
HWY_INLINE Floats clamp(Floats x, Floats low, Floats high) {
  return at_most(at_least(x, low), high);
}
HWY_INLINE uint64_t multiply_add_integers(uint64_t a, uint64_t b, uint64_t c) { return a * b + c; }
HWY_INLINE double add_doubles(double a, double b, double) { return a + b; }
HWY_INLINE int64_t shift_down(int64_t a, int64_t bits, int64_t) { return a >> bits; }

template <typename T>
HWY_INLINE T select_element(int32_t condition, T yes, T no) {
  return condition ? yes : no;
}

template <typename T>
constexpr MapKernel kSelect = map_elements<3, T, int32_t, T, select_element<T>>;

template <typename To, typename From>
HWY_INLINE To convert_element(From x, From, From) {
  if constexpr (std::is_integral_v<To> && std::is_floating_point_v<From>) {
    const From bounded = x >= 0x1p63F || std::isnan(x) ? 0 : x < -0x1p63F ? -0x1p63F : x;
    const auto whole = static_cast<int64_t>(bounded);
    return static_cast<To>(x >= 0x1p63F ? std::numeric_limits<int64_t>::max() : whole);
  } else {
    return static_cast<To>(x);
  }
}

template <typename To, typename From>
constexpr MapKernel kConvert = map_elements<1, To, From, From, convert_element<To, From>>;

HWY_INLINE int32_t byte_to_bool(uint8_t x, uint8_t, uint8_t) { return x != 0; }

// Compilers vectorise conversions to and from narrow types poorly.
template <typename T>
constexpr hn::Rebind<T, hn::ScalableTag<float>> kNarrow;

template <typename Byte>
HWY_INLINE void convert_vector(const Byte* from, float* to) {
  store_all(hn::ConvertTo(kFloats, hn::PromoteTo(kInts, hn::LoadU(kNarrow<Byte>, from))), to);
}

// Signed bytes get the same bits. Floats too large for int32 are multiples of 256, until they
// saturate.
HWY_INLINE void convert_vector(const float* from, uint8_t* to) {
  const Floats x = load_all(from);
  const Floats large = hn::IfThenElseZero(x >= splat(0x1p63F), splat(-1));
  const Ints whole = hn::ConvertTo(kInts, hn::IfThenElse(hn::Abs(x) < splat(0x1p31F), x, large));
  hn::StoreU(hn::DemoteTo(kNarrow<uint8_t>, whole & hn::Set(kInts, 255)), kNarrow<uint8_t>, to);
}

// Highway's emulation of these gets infinities wrong.
#define KEEL_CONVERTS_HALVES (HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX2)
#if KEEL_CONVERTS_HALVES
HWY_INLINE void convert_vector(const hwy::float16_t* from, float* to) {
  store_all(hn::PromoteTo(kFloats, hn::LoadU(kNarrow<hwy::float16_t>, from)), to);
}
HWY_INLINE void convert_vector(const float* from, hwy::float16_t* to) {
  hn::StoreU(hn::DemoteTo(kNarrow<hwy::float16_t>, load_all(from)), kNarrow<hwy::float16_t>, to);
}
#endif

template <typename To, typename From>
void convert_vectors(const MapCall& given) {
  const MapCall call = given;
  RowReader<From, kLanes> reader;
  for (int64_t row = 0; row < call.rows; ++row) {
    const From* in = reader.start(call.in[0], row);
    To* out = call.out.row<To>(row);
    int64_t left = call.lanes;
    for (; left >= kLanes; left -= kLanes, out += kLanes, in += call.in[0].lane_stride * kLanes)
      convert_vector(in, out);
    if (left == 0) continue;
    From last[kLanes] = {};
    To converted[kLanes];
    std::copy_n(in, left, last);
    convert_vector(last, converted);
    std::copy_n(converted, left, out);
  }
}

MapKernel find_conversion(DType from, DType to) {
  struct Entry {
    DType from;
    DType to;
    MapKernel kernel;
  };
  static constexpr Entry kEntries[] = {
      {U8, F32, convert_vectors<float, uint8_t>},
      {F32, U8, convert_vectors<uint8_t, float>},
      {I8, F32, convert_vectors<float, int8_t>},
      {F32, I8, convert_vectors<uint8_t, float>},
      {I32, F32, kConvert<float, int32_t>},
      {F32, I32, kConvert<int32_t, float>},
      {I64, F32, kConvert<float, int64_t>},
      {F32, I64, kConvert<int64_t, float>},
      {F64, F32, kConvert<float, double>},
      {F32, F64, kConvert<double, float>},
      {I32, I32, kConvert<int32_t, int32_t>},
      {I32, I64, kConvert<int64_t, int32_t>},
      {I64, I32, kConvert<int32_t, int64_t>},
      {U8, I32, kConvert<int32_t, uint8_t>},
      {I32, U8, kConvert<uint8_t, int32_t>},
      {I8, I32, kConvert<int32_t, int8_t>},
#if KEEL_CONVERTS_HALVES
      {F16, F32, convert_vectors<float, hwy::float16_t>},
      {F32, F16, convert_vectors<hwy::float16_t, float>},
#endif
      {U8, Bool, map_elements<1, int32_t, uint8_t, uint8_t, byte_to_bool>}};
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
  if (op == Select || op == And || op == Or || op == Xor)
    return size_of(type) == 4 ? among_float_kernels<Select, And, Or, Xor>(op) : nullptr;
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

template <Op kOp>
HWY_INLINE Floats combined(Floats a, Floats b) {
  return of_floats<kOp>(a, b, b);
}

template <Op kOp>
HWY_INLINE float combined_lanes(Floats x) {
  if constexpr (kOp == Op::Add) return hn::GetLane(hn::SumOfLanes(kFloats, x));
  if (!hn::AllTrue(kFloats, x == x)) return std::numeric_limits<float>::quiet_NaN();
  return hn::GetLane(kOp == Op::Max ? hn::MaxOfLanes(kFloats, x) : hn::MinOfLanes(kFloats, x));
}

template <Op kOp>
void combine_each_row(const Grid& in, int64_t rows, int64_t lanes, float identity, float* out) {
  for (int64_t row = 0; row < rows; ++row) {
    const auto* x = in.row<const float>(row);
    Floats even = splat(identity);
    Floats odd = even;
    int64_t left = lanes;
    for (; left >= 2 * kLanes; left -= 2 * kLanes, x += 2 * kLanes) {
      even = combined<kOp>(even, load_all(x));
      odd = combined<kOp>(odd, load_all(x + kLanes));
    }
    if (left >= kLanes) {
      even = combined<kOp>(even, load_all(x));
      left -= kLanes;
      x += kLanes;
    }
    if (left > 0)
      odd = hn::IfThenElse(hn::FirstN(kFloats, left), combined<kOp>(odd, load_first(x, left)), odd);
    out[row] = combined_lanes<kOp>(combined<kOp>(even, odd));
  }
}

void combine_lanes(Op combine, const Grid& in, int64_t rows, int64_t lanes, float* out) {
  if (combine == Op::Add) return combine_each_row<Op::Add>(in, rows, lanes, 0, out);
  if (combine == Op::Max) return combine_each_row<Op::Max>(in, rows, lanes, -kInfinity, out);
  combine_each_row<Op::Min>(in, rows, lanes, kInfinity, out);
}

constexpr MapKernels kMapKernels{
    find,
    map_vectors<3, multiply_add_floats>,
    map_elements<3, uint64_t, uint64_t, uint64_t, multiply_add_integers>,
    map_elements<2, int64_t, int64_t, int64_t, shift_down>,
    map_vectors<3, clamp>,
    combine_lanes};

}  // namespace
}  // namespace keel::core::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace keel::core::cpu {

const MapKernels& map_kernels(Isa isa) { return KEEL_VERSION_FOR(isa, kMapKernels); }

}  // namespace keel::core::cpu
#endif
