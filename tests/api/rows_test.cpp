// Outputs that are handed over row by row. With KEEL_DEVICE=cuda, from a real GPU.
#include <gtest/gtest.h>

#include <cstdlib>

#include "api/helpers.h"

namespace keel::support {
namespace {

constexpr int64_t kLength = 1 << 20;

// The parameter is `isolate`.
class RowByRow : public testing::TestWithParam<bool> {
 protected:
  static Options options() {
    const char* device = std::getenv("KEEL_DEVICE");
    Options given = on(device ? device : "cpu", GetParam());
    given.set("memory", "1MiB");
    return given;
  }

  Engine engine{model_of(chain(2)), options()};
  Session session{engine};
  Tensor input = pattern({kLength});
};

TEST_P(RowByRow, TheRowsInOrderAreTheWholeOutput) {
  Floats joined;
  int calls = 0;
  session.run_by_rows({input}, [&](const Session::Rows& rows) {
    EXPECT_EQ(rows.shape, Shape{kLength});
    EXPECT_EQ(rows.first, std::ssize(joined));
    const auto* first = static_cast<const float*>(rows.data);
    joined.insert(joined.end(), first, first + rows.count);
    ++calls;
  });
  EXPECT_TRUE(joined == answer(session, {input}));
  EXPECT_EQ(calls > 1, !GetParam());
}

TEST_P(RowByRow, AFailureOfTheSinkEndsTheRunAndReachesTheCaller) {
  const Floats expected = answer(session, {input});
  int calls = 0;
  const auto fails = [&](const Session::Rows&) {
    throw std::length_error(std::to_string(++calls));
  };
  EXPECT_THROW(session.run_by_rows({input}, fails), std::length_error);
  EXPECT_EQ(calls, 1);
  EXPECT_TRUE(answer(session, {input}) == expected);
}

INSTANTIATE_TEST_SUITE_P(Isolated, RowByRow, testing::Bool());

}  // namespace
}  // namespace keel::support
