// Each vectorised float32 operation against its definition, element by element.
#include <gtest/gtest.h>

#include <cmath>
#include <limits>
#include <vector>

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

void expect_as_defined(MapKernel kernel, Meaning meaning, std::vector<float> a,
                       std::vector<float> b) {
  std::vector<int64_t> got(a.size());
  std::vector<int64_t> expected(a.size());
  MapCall call{
      {got.data(), 0, 1}, {{{a.data(), 0, 1}, {b.data(), 0, 1}}}, 1, std::ssize(a), meaning};
  kernel(call);
  call.out.data = expected.data();
  map_by_definition(call);
  const bool approximates = meaning.op >= Op::Exp && meaning.op < Op::Add;
  for (int64_t i = 0; i < std::ssize(a); ++i) {
    const DType type = lane_type(meaning.to);
    const double x = to_real(load(got.data(), type, i), type);
    const double y = to_real(load(expected.data(), type, i), type);
    // Gelu's tail is a difference from 1, so it is only as exact as 1 is.
    const double floor = meaning.op == Op::Gelu ? 1e-7 : 1e-37;
    const bool is_close = approximates && std::abs(x - y) <= 1e-6 * std::abs(y) + floor;
    ASSERT_TRUE(x == y || (std::isnan(x) && std::isnan(y)) || (is_close && std::isfinite(y)))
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

  for (const Isa isa : {Isa::Baseline, Isa::Avx2, Isa::Avx512}) {
    if (isa > choose_isa()) break;
    SCOPED_TRACE(static_cast<int>(isa));
    for (const Meaning& meaning : meanings)
      if (const MapKernel kernel = map_kernels(isa).find(meaning))
        for (const auto* other : {&values, &reversed})
          expect_as_defined(kernel, meaning, values, *other);
  }
}

}  // namespace
}  // namespace keel::core::cpu
