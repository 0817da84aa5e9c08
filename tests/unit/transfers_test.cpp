// The caller's pinned memory, device pointers and streams, on the fake driver.
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>

#include "backend/cuda/cuda_backend.h"
#include "unit/fake_driver.h"
#include "unit/harness.h"

namespace keel::core::test {
namespace {

// The fake's kernels do nothing, so only copies can be seen.
class Transfers : public testing::Test {
 protected:
  void TearDown() override { EXPECT_EQ(fake.misuses, std::vector<std::string>()); }

  Tensor on_device(int64_t count) {
    Backend& backend = session.engine().backend();
    const auto release = [&backend](std::byte* memory) { backend.release(memory, 0); };
    return {DType::F32, {count}, {backend.allocate(count * 4), release}};
  }
  std::vector<Tensor> run(const Tensor& input, const Tensor& output, CUstream stream = nullptr,
                          bool is_enqueued = false) {
    const Argument fed{DType::F32, {4}, &input, true};
    return session.run({{example.graph.inputs[0].name, fed}},
                       {{{DType::F32, {4}, &output, true}}, stream, is_enqueued});
  }

  FakeDriver fake;
  Example example{[](Maker& m) -> Values { return {m.input({4})}; }};
  Session session{engine_for(example, make_cuda_backend(0, Precision::Fp32, &fake.table))};
};

TEST_F(Transfers, ARunWaitsForTheCallersStream) {
  const Tensor input = on_device(4);
  const Tensor output = on_device(4);
  auto* const stream = reinterpret_cast<CUstream>(this);
  fake.queued[stream].emplace_back([&] { input.set(3, Scalar::of_real(7)); });
  EXPECT_EQ(run(input, output, stream).at(0).data(), output.data());
  EXPECT_EQ(output.real(3), 7);

  fake.callers_capture = stream;
  EXPECT_TRUE(error_of(Code::InvalidInput, [&] {
                run(input, output, stream);
              }).starts_with("the stream is being captured"));
}

TEST_F(Transfers, AWarmEnqueueWaitsForNothing) {
  const Tensor input = on_device(4);
  const Tensor output = on_device(4);
  auto* const stream = reinterpret_cast<CUstream>(this);
  run(input, output);
  fake.queued[stream].emplace_back([&] { input.set(3, Scalar::of_real(7)); });
  fake.counts.clear();
  for (int i = 0; i < 3; ++i) run(input, output, stream, /*is_enqueued=*/true);
  for (const char* call : {"cuStreamSynchronize", "cuEventSynchronize", "cuMemAlloc"})
    EXPECT_EQ(fake.counts[call], 0) << call;
  EXPECT_EQ(output.real(3), 0);
  session.wait();
  EXPECT_EQ(output.real(3), 7);
}

TEST_F(Transfers, TheArenaOfACapturedRunStaysItsSessions) {
  const Tensor input = on_device(4);
  const Tensor output = on_device(4);
  fake.callers_capture = reinterpret_cast<CUstream>(this);
  run(input, output, fake.callers_capture, /*is_enqueued=*/true);
  const int64_t held = session.engine().budget().held_bytes();
  session.engine().budget().reclaim(Budget::Reclaim::AllThatCanBeRemade);
  EXPECT_GT(held, 0);
  EXPECT_EQ(session.engine().budget().held_bytes(), held);
}

TEST_F(Transfers, AWrongDevicePointerIsRefused) {
  const Tensor good = on_device(4);
  const auto refusal = [&](const Tensor& output) {
    return error_of(Code::InvalidInput, [&] { run(good, output); });
  };
  EXPECT_EQ(refusal(Tensor(DType::F32, {4})), "output 0: its address is not on a GPU");
  EXPECT_EQ(refusal({DType::F32, {4}, session.engine().backend().allocate_pinned(16)}),
            "output 0: its address is not on a GPU");
  EXPECT_EQ(refusal(on_device(3).reshaped({4})),
            "output 0: it has 16 bytes, but its allocation ends after 12");
}

TEST_F(Transfers, APitchThatTheDriverRefusesIsCopiedByRows) {
  const std::unique_ptr<Stream> stream = session.engine().backend().open_stream();
  std::vector<uint8_t> from(12);
  std::iota(from.begin(), from.end(), 0);
  for (const size_t largest_pitch : {4, 3}) {
    fake.largest_pitch = largest_pitch;
    fake.counts.clear();
    std::vector<uint8_t> to(6);
    stream->begin_copy({reinterpret_cast<std::byte*>(to.data()),
                        reinterpret_cast<std::byte*>(from.data()), 2, 3, 2, 4},
                       Direction::ToDevice);
    stream->end_copies();
    EXPECT_EQ(to, (std::vector<uint8_t>{0, 1, 4, 5, 8, 9}));
    EXPECT_EQ(fake.counts["cuMemcpyAsync"], largest_pitch == 4 ? 0 : 3);
  }
}

TEST(PinnedMemory, KeepsTheContextUntilItIsFreed) {
  FakeDriver fake;
  auto memory = make_cuda_backend(0, Precision::Fp32, &fake.table)->allocate_pinned(64);
  EXPECT_EQ(fake.pinned.size(), 1);
  EXPECT_EQ(fake.retains, 1);
  memory.reset();
  EXPECT_EQ(fake.live.size(), 0);
  EXPECT_EQ(fake.misuses, std::vector<std::string>());
}

}  // namespace
}  // namespace keel::core::test
