// Every case on every backend. With KEEL_DEVICE=cuda, the absence of a GPU is a failure.
#include <gtest/gtest.h>

#include <map>

#include "base/os.h"
#include "runtime/options.h"
#include "unit/harness.h"

namespace keel::core::test {
namespace {

struct Setting {
  const char* device;
  const char* precision;
  double tolerance;
};

constexpr Setting kSettings[] = {
    {"cpu", "fp32", 2e-5}, {"cuda", "fp32", 2e-5}, {"cuda", "tf32", 5e-3}, {"cuda", "fp16", 1e-2}};

// Null if the device is absent. Backends are kept, as they cache their kernels.
Backend* backend_for(const Setting& setting) {
  static auto& opened = *new std::map<std::string, std::unique_ptr<Backend>>;
  const auto [entry, is_new] =
      opened.try_emplace(format("{}{}", setting.device, setting.precision));
  try {
    Options options;
    options.set("device", setting.device);
    options.set("precision", setting.precision);
    if (is_new) entry->second = open_backend(options);
  } catch (const Error& error) {
    if (error.code() != Code::DeviceUnavailable || os::environment("KEEL_DEVICE") == "cuda") throw;
  }
  return entry->second.get();
}

class OnBackend : public testing::TestWithParam<Setting> {};

TEST_P(OnBackend, CasesGiveTheReferenceAnswer) {
  Backend* backend = backend_for(GetParam());
  if (!backend) GTEST_SKIP() << "there is no GPU";
  for (const auto& [name, outputs] : all_cases()) {
    try {
      const Example example(outputs);
      EXPECT_EQ(
          difference(run_guarded(example, *backend), run_reference(example), GetParam().tolerance),
          "")
          << name;
    } catch (const Error& error) {
      ADD_FAILURE() << name << ": " << error.what();
    }
  }
}

INSTANTIATE_TEST_SUITE_P(All, OnBackend, testing::ValuesIn(kSettings), [](const auto& info) {
  return format("{}_{}", info.param.device, info.param.precision);
});

}  // namespace
}  // namespace keel::core::test
