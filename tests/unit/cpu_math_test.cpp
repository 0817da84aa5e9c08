// Each vectorised float32 operation against its definition, element by element.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <set>
#include <vector>

#include "backend/cpu/nest/block_formula.h"
#include "backend/cpu/nest/compounds.h"
#include "backend/cpu/nest/scalar_kernels.h"
#include "backend/cpu/simd/kernels.h"

namespace keel::core::cpu {
namespace {

std::vector<float> awkward_floats() {
  using Limits = std::numeric_limits<float>;
  std::vector<float> values{0,
                            0.5,
                            1.5,
                            2.5,
                            88.7,
                            88.8,
                            65504,
                            65520,
                            255.9,
                            0x1p31F,
                            0x1p63F,
                            Limits::min(),
                            Limits::max(),
                            1e-42,
                            Limits::infinity(),
                            Limits::quiet_NaN()};
  for (int i = -600; i < 600; ++i) values.push_back(std::exp2(static_cast<float>(i) / 20));
  for (int i = 1; i < 1000; ++i) values.push_back(static_cast<float>(i) / 128);
  for (size_t i = 0, count = values.size(); i < count; ++i) values.push_back(-values[i]);
  return values;
}

// Exactly, or with a `floor` within 1e-6 of `y` and that much more.
bool agrees(double x, double y, double floor) {
  const bool is_close = floor > 0 && std::abs(x - y) <= 1e-6 * std::abs(y) + floor;
  return x == y || (std::isnan(x) && std::isnan(y)) || (is_close && std::isfinite(y));
}

void expect_as_defined(MapKernel kernel, Meaning meaning, std::vector<float> a,
                       std::vector<float> b) {
  std::vector<int64_t> got(a.size());
  std::vector<int64_t> expected(a.size());
  MapCall call{
      {got.data(), 0, 1}, {{{a.data(), 0, 1}, {b.data(), 0, 1}}}, 1, std::ssize(a), meaning};
  kernel(call);
  call.out.data = expected.data();
  map_by_definition(call);
  const bool approximates =
      (meaning.op >= Op::Exp && meaning.op < Op::Add) || meaning.op == Op::Pow;
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    const DType type = lane_type(meaning.to);
    const double x = to_real(load(got.data(), type, i), type);
    const double y = to_real(load(expected.data(), type, i), type);
    // Gelu's tail is a difference from 1, so it is only as exact as 1 is.
    const double floor = meaning.op == Op::Gelu ? 1e-7 : 1e-37;
    ASSERT_TRUE(agrees(x, y, approximates ? floor : 0))
        << name_of(meaning.op) << " to " << name_of(meaning.to) << " of " << a[i] << ", " << b[i]
        << " is " << x << ", not " << y;
  }
}

TEST(CpuMath, FloatOperationsMatchTheirDefinitions) {
  const std::vector<float> values = awkward_floats();
  const std::vector<float> reversed(values.rbegin(), values.rend());
  std::vector<Meaning> meanings;
  for (auto op = Op::Neg; op <= Op::LessEqual; op = static_cast<Op>(static_cast<int>(op) + 1))
    if (is_defined_for(op, DType::F32))
      meanings.push_back({op, DType::F32, is_comparison(op) ? DType::Bool : DType::F32});
  for (const DType to : {DType::U8, DType::I8, DType::I32, DType::I64, DType::F16, DType::F64})
    meanings.push_back({Op::Cast, DType::F32, to});

  for (const Meaning& meaning : meanings)
    if (const MapKernel kernel = scalar_kernel(meaning); kernel != map_by_definition)
      expect_as_defined(kernel, meaning, values, reversed);
  for (const Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512}) {
    if (isa > choose_isa()) break;
    SCOPED_TRACE(static_cast<int>(isa));
    for (const Meaning& meaning : meanings)
      if (const MapKernel kernel = map_kernels(isa).find(meaning))
        for (const auto* other : {&values, &reversed})
          expect_as_defined(kernel, meaning, values, *other);
  }
}

struct CompoundCase {
  Compound kind;
  Expr formula;
  double floor = 0;  // The error that is allowed near zero, if it is not exact.
};

// Operands 0 to 2 are float32, 3 is int32, 4 is uint8 and 5 is int8.
std::vector<CompoundCase> compound_cases() {
  using enum Compound;
  using enum DType;
  const Expr a = operand(0, F32);
  const Expr b = operand(1, F32);
  const Expr c = operand(2, F32);
  const auto rounded = [](const Expr& x) { return apply(Op::Round, x); };
  return {{MultiplyAdd, c + a * b},
          {SumOfProducts, a * b + c * c},
          {SubtractMultiply, c * (a - b)},
          {Normalise, (a - b) * c * b + c},
          {ExpOfDifference, apply(Op::Exp, a - c), 1e-37},
          {Leak, select(a < 0, b * a, a)},
          {Clamp, clamp(a, 0, 6)},
          {Clamp, clamp(a * 0.2 + 0.5, 0, 1)},
          {Clamp, maximum(a / 4, -1)},
          {HardSwish, clamp(a + 3, 0, 6) * a},
          {Silu, apply(Op::Sigmoid, a) * a, 1e-20},
          {Swish, a * apply(Op::Sigmoid, a * 1.702), 1e-20},
          {Mish, a * apply(Op::Tanh, apply(Op::Softplus, a)), 1e-35},
          // The definition takes a difference from 1, and is only as exact as 1 is.
          {TanhGelu, a * 0.5 * (1 + apply(Op::Tanh, 0.7978846 * (a + a * a * a * 0.044715))), 2e-7},
          {Rescale, cast(operand(3, I32), F32) * b + c},
          {Quantise, cast(clamp(rounded(a / 0.25) + 127, 0, 255), U8)},
          {Quantise, cast(clamp(rounded(a), -128, 127), I8)},
          {QuantiseQuotient, cast(clamp(rounded(a / 0.03) + -5, -128, 127), I8)},
          {DequantiseU8, (cast(operand(4, U8), F32) - 128) * 0.1},
          {DequantiseI8, cast(operand(5, I8), F32) * 0.1},
          {Unnormalise, ((a + 1) * 80 - 1) / 2},
          {Within, (a >= 0) & (a < 5)},
          {IntegerOrZero, cast(select(a < b, a, number(0, F32)), I32)}};
}

TEST(CpuMath, CompoundsMatchTheirFormulas) {
  constexpr int64_t kWidth = 61;  // Leaves a pair of vectors, a single one and a part.
  const std::vector<float> values = awkward_floats();
  const std::vector<float> reversed(values.rbegin(), values.rend());
  const int64_t rows = std::ssize(values) / kWidth - 1;
  const std::vector<const void*> inputs{values.data(), reversed.data(), values.data() + 3,
                                        values.data(), values.data(),   values.data()};
  const std::vector<BlockFormula::Operand> layouts{{DType::F32, kWidth}, {DType::F32, kWidth},
                                                   {DType::F32, 0},      {DType::I32, kWidth},
                                                   {DType::U8, kWidth},  {DType::I8, kWidth}};
  std::set<Compound> seen;
  for (const auto& [kind, formula, floor] : compound_cases()) {
    SCOPED_TRACE(static_cast<int>(kind));
    ASSERT_EQ(match_compound(formula, {}).value().kind, kind);
    seen.insert(kind);
    const DType type = formula->type;
    std::vector<double> expected;
    for (int64_t i = 0; i < rows * kWidth; ++i) {
      std::vector<Scalar> operands;
      operands.reserve(inputs.size());
      for (size_t k = 0; k < inputs.size(); ++k)
        operands.push_back(load(inputs[k], layouts[k].dtype, layouts[k].stride ? i : i % kWidth));
      expected.push_back(to_real(evaluate(formula, {}, {}, operands), type));
    }
    for (const Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512}) {
      if (isa > choose_isa()) break;
      const Kernels kernels(isa);
      std::vector<float> got(expected.size());
      BlockFormula(formula, layouts, {type, kWidth}, kWidth, kernels)(inputs, got.data(), rows,
                                                                      kWidth);
      for (int64_t i = 0; i < std::ssize(got); ++i) {
        const double x = to_real(load(got.data(), type, i), type);
        ASSERT_TRUE(agrees(x, expected[i], floor))
            << "of " << values[i] << " is " << x << ", not " << expected[i];
      }
    }
  }
  EXPECT_EQ(seen.size(), static_cast<size_t>(Compound::IntegerOrZero) + 1);
}

TEST(CpuMath, QuotientsNearATieRoundAsADivisionDoes) {
  for (const float step : {0.03F, 0.1F, 1.F / 3, 0.0235294F, 1.9999999F, 7e-9F}) {
    std::vector<float> values;
    for (int steps = -130; steps < 130; ++steps) {
      const float tie = (static_cast<float>(steps) + 0.5F) * step;
      values.insert(values.end(), {std::nextafter(tie, -1e9F), tie, std::nextafter(tie, 1e9F)});
    }
    const Expr steps = apply(Op::Round, operand(0, DType::F32) / step);
    const Kernels kernels(choose_isa());
    std::vector<int8_t> got(values.size());
    const std::array<const void*, 1> inputs{values.data()};
    BlockFormula(cast(clamp(steps, -128, 127), DType::I8), {{}}, {DType::I8}, std::ssize(values),
                 kernels)(inputs, got.data(), 1, std::ssize(values));
    for (size_t i = 0; i < values.size(); ++i)
      ASSERT_EQ(got[i], std::clamp(std::rint(values[i] / step), -128.F, 127.F)) << values[i];
  }
}

TEST(CpuMath, NoCompoundRepeatsASharedPartOrRoundsToAFraction) {
  const Expr a = operand(0, DType::F32);
  EXPECT_FALSE(match_compound(a * a + a, {{(a * a)->fingerprint, 2}}));
  EXPECT_FALSE(match_compound(cast(clamp(apply(Op::Round, a) + 0.5, 0, 255), DType::U8), {}));
  EXPECT_FALSE(match_compound(clamp(a, 0, NAN), {}));
}

}  // namespace
}  // namespace keel::core::cpu
