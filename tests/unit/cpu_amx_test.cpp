// Products of floats on AMX, which is emulated where the processor lacks it.
#include <gtest/gtest.h>

#include <cmath>

#include "backend/cpu/cpu_backend.h"
#include "graph/elementwise.h"
#include "graph/primitives/matmul.h"
#include "plan/host_backend.h"
#include "unit/amx.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

std::unique_ptr<Backend> backend_with_amx(Precision precision = Precision::Fp32) {
  return make_cpu_backend(kernels_preferring_amx(), 2, precision);
}

bool runs_on_amx(const Example& example, Backend& backend) {
  const GuardedRun run(example, backend, optimise(example.graph, backend));
  auto& host = dynamic_cast<HostBackend&>(backend);
  return std::ranges::any_of(run.launches(), [&](const Launch& launch) {
    return host.kernel_for(launch).name.starts_with("amx");
  });
}

void expect_on_amx(const Example& example, double tolerance,
                   Precision precision = Precision::Fp32) {
  const std::unique_ptr<Backend> backend = backend_with_amx(precision);
  EXPECT_TRUE(runs_on_amx(example, *backend));
  EXPECT_EQ(difference(run_guarded(example, *backend), run_reference(example), tolerance), "");
}

// It ends in the middle of a tile along each axis, and is deeper than a slab.
Values ragged_product(Maker& m) {
  return {matmul(m.input({2, 41, 300}), m.weights({300, 75}, 300))};
}

TEST(CpuAmx, SplitFloatsKeepTheAccuracyOfFloat32) { expect_on_amx(Example(ragged_product), 1e-6); }

TEST(CpuAmx, RoundsToBfloat16OnlyWhenAsked) {
  const Example example(ragged_product);
  expect_on_amx(example, 1e-2, Precision::Bf16);
  const std::unique_ptr<Backend> backend = backend_with_amx(Precision::Bf16);
  EXPECT_EQ(backend->precision(), Precision::Bf16);
  EXPECT_NE(difference(run_guarded(example, *backend), run_reference(example), 1e-4), "");
  EXPECT_EQ(backend_with_amx(Precision::Fp16)->precision(), Precision::Fp32);
  EXPECT_EQ(make_cpu_backend(cpu::Kernels(cpu::Isa::Baseline), 1, Precision::Bf16)->precision(),
            Precision::Fp32);
}

TEST(CpuAmx, AppliesEachEpilogueToWindowsOfAnyDepth) {
  for (const int64_t channels : {10, 32, 35}) {
    SCOPED_TRACE(channels);
    const Example example([=](Maker& m) -> Values {
      const Value y = conv(m, m.input({1, channels, 13, 11}), 30, window(3, 2));
      const Value sum = y + m.input(*fixed(y.shape()));
      return {channels == 32 ? relu(sum)
                             : map([](const Expr& v) { return v * apply(Op::Sigmoid, v); }, sum)};
    });
    expect_on_amx(example, 2e-6);
  }
}

TEST(CpuAmx, NumbersThatCannotBeSplitGiveWhatFloat32Does) {
  for (const double odd : {HUGE_VAL, std::nan(""), 1e36, 1e-39}) {
    SCOPED_TRACE(odd);
    const Example example([=](Maker& m) -> Values {
      const Value x = m.input({32, 128});
      m.inputs.back().set(27 * 128 + 19, Scalar::of_real(odd));
      return {matmul(x, m.weights({128, 16}, 128))};
    });
    expect_on_amx(example, 1e-6);
  }
}

}  // namespace
}  // namespace keel::core::test
