// The fixture of tests that run on every backend. With KEEL_DEVICE=cuda, the absence of a GPU is a
// failure; otherwise its tests are skipped.
#pragma once

#include <gtest/gtest.h>

#include "unit/harness.h"

namespace keel::core::test {

struct Setting {
  const char* device;
  const char* precision;
  double tolerance;  // Of the largest magnitude.
};

class OnBackend : public testing::TestWithParam<Setting> {
 protected:
  void SetUp() override;
  Backend& backend() const { return *backend_; }
  // Another of the same kind, for an engine to own.
  static std::unique_ptr<Backend> open();
  static double tolerance() { return GetParam().tolerance; }

 private:
  std::unique_ptr<Backend> backend_;
};

}  // namespace keel::core::test
