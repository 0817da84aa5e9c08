// The way of weights from a model's file to the device, on which the host holds each only once.
#include <gtest/gtest.h>

#include <algorithm>

#include "backend/cpu/cpu_backend.h"
#include "base/cancellation.h"
#include "platform/os.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

constexpr int64_t kMiB = 1 << 20;

os::Bytes part_of(const os::Bytes& bytes, int64_t offset, int64_t size) {
  return {bytes.share(bytes.text().substr(offset, size)), size};
}

bool is_intact(std::string_view bytes) { return bytes.find_first_not_of('x') == bytes.npos; }

TEST(Weights, AShareKeepsItsOwnBytesAndNoOthers) {
  os::Bytes file = os::allocate_divisible(24 * kMiB + 5);
  std::fill_n(file.data.get(), file.size, std::byte{'x'});
  const std::string_view all = file.text();
  const std::vector<os::Bytes> parts{part_of(file, 0, 1),
                                     part_of(part_of(file, kMiB, 20 * kMiB), 3, 5 * kMiB),
                                     part_of(file, file.size - 3, 3), part_of(file, file.size, 0)};
  file = {};
  for (const os::Bytes& part : parts) EXPECT_TRUE(is_intact(part.text()));
  // Pages that have gone back to the system read as zeros.
  EXPECT_EQ(all.substr(9 * kMiB, 12 * kMiB).find_first_not_of('\0'), all.npos);
}

TEST(Weights, RunsThatAreCancelledAtAnyPointLeaveThemWhole) {
  const Example layers([](Maker& m) -> Values {
    Value x = m.input({1, 512});
    for (int layer = 0; layer < 8; ++layer) x = matmul(x, m.weights({512, 512}, 512));
    return {x};
  });
  Session session(engine_for(layers, make_cpu_backend(1)));
  std::vector<Tensor> outputs;
  for (int64_t nanoseconds = 1000; outputs.empty(); nanoseconds += nanoseconds / 4) {
    const Cancellation limit(static_cast<double>(nanoseconds) / 1e9);
    const CancellationScope scope(&limit);
    try {
      outputs = session.run(feed_of(layers));
    } catch (const Error& error) {
      ASSERT_EQ(error.code(), Code::Cancelled);
    }
  }
  EXPECT_EQ(difference(outputs, run_reference(layers), 2e-5), "");
}

}  // namespace
}  // namespace keel::core::test
