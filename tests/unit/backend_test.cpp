#include "graph/elementwise.h"
#include "graph/primitives/gather.h"
#include "platform/os.h"
#include "runtime/options.h"
#include "unit/backends.h"
#include "unit/random_graph.h"

namespace keel::core::test {

std::unique_ptr<Backend> OnBackend::open() {
  Options options;
  options.set("device", GetParam().device);
  options.set("precision", GetParam().precision);
  return open_backend(options);
}

void OnBackend::SetUp() {
  try {
    backend_ = open();
  } catch (const Error& error) {
    if (error.code() != Code::DeviceUnavailable || os::environment("KEEL_DEVICE") == "cuda") throw;
    GTEST_SKIP() << error.what();
  }
}

namespace {

std::string mismatch(const Case& each, Backend& backend, double tolerance) {
  try {
    const Example example(each.outputs);
    return difference(run_guarded(example, backend), run_reference(example), tolerance);
  } catch (const Error& error) {
    return error.what();
  }
}

TEST_P(OnBackend, CasesGiveTheReferenceAnswer) {
  for (const Case& each : all_cases())
    EXPECT_EQ(mismatch(each, backend(), tolerance()), "") << each.name;
}

// KEEL_RANDOM_GRAPHS asks for a longer search.
TEST_P(OnBackend, RandomGraphsGiveTheReferenceAnswer) {
  const int count = std::stoi(os::environment("KEEL_RANDOM_GRAPHS").value_or("100"));
  for (int seed = 0; seed < count; ++seed)
    EXPECT_EQ(mismatch(random_case(seed), backend(), 5 * tolerance()), "") << "seed " << seed;
}

TEST_P(OnBackend, BadDataAreAFaultOfTheirNode) {
  const Example index([](Maker& m) -> Values {
    return {
        m.builder.add(Gather({64}, {{true, 1}}), {m.input({7}), m.input({64}, DType::I64, 0, 7)})};
  });
  EXPECT_EQ(error_of(Code::InvalidInput, [&] { run_guarded(index, backend()); }),
            "node \"example\" (Test): an index is outside axis 0");
  const Example divisor([](Maker& m) -> Values {
    return {m.input({64}, DType::I32) / m.input({64}, DType::I32, 0, 3)};
  });
  EXPECT_EQ(error_of(Code::InvalidInput, [&] { run_guarded(divisor, backend()); }),
            "node \"example\" (Test): an integer is divided by zero");
}

INSTANTIATE_TEST_SUITE_P(
    All, OnBackend,
    testing::Values(Setting{"cpu", "fp32", 2e-5}, Setting{"cuda", "fp32", 2e-5},
                    Setting{"cuda", "tf32", 5e-3}, Setting{"cuda", "fp16", 1e-2}),
    [](const auto& info) { return format("{}_{}", info.param.device, info.param.precision); });

}  // namespace
}  // namespace keel::core::test
