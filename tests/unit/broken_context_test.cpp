#include "unit/broken_context.h"

#include <gtest/gtest.h>
#include <sys/wait.h>

#include <csignal>
#include <thread>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver/nvrtc.h"
#include "backend/reference/reference_backend.h"
#include "runtime/isolation/isolated_engine.h"
#include "runtime/isolation/worker.h"
#include "support/children.h"
#include "support/models.h"
#include "unit/fake_driver.h"
#include "unit/harness.h"

namespace keel::core::test {
namespace {

// Set in a process whose card is the fake.
std::optional<FakeDriver> fake_card;

void choose_card(const std::string& card) {
  if (card == "fake") fake_card.emplace().failure = CUDA_ERROR_ILLEGAL_ADDRESS;
}

std::unique_ptr<Backend> open_card(const Options&) {
  return make_cuda_backend(0, Precision::Fp32, fake_card ? &fake_card->table : nullptr);
}

// As another user of the primary context might.
void break_context() {
  if (fake_card) {
    fake_card->is_broken = true;
    return;
  }
  const cuda::Device device(cuda::Driver::installed(), 0);
  const cuda::Device::Current current(device);
  const cuda::Cubin cubin =
      cuda::Compiler(cuda::Card::of(device))
          .compile({"stray", "__global__ void stray(int* nowhere) { *nowhere = 1; }"});
  CUmodule module = nullptr;
  CUfunction stray = nullptr;
  KEEL_CU(device.driver, cuModuleLoadData, &module, cubin.image.data());
  KEEL_CU(device.driver, cuModuleGetFunction, &stray, module, cubin.symbol.c_str());
  CUdeviceptr nowhere = 256;
  void* argument = &nowhere;
  const CUlaunchConfig one_thread{1, 1, 1, 1, 1, 1};
  KEEL_CU(device.driver, cuLaunchKernelEx, &one_thread, stray, &argument, nullptr);
  error_of(Code::DeviceLost, [&] { KEEL_CU(device.driver, cuStreamSynchronize, nullptr); });
}

class BrokenContext : public testing::TestWithParam<std::string> {
 protected:
  void SetUp() override {
    if (is_real() && os::environment("KEEL_DEVICE") != "cuda")
      GTEST_SKIP() << "needs KEEL_DEVICE=cuda";
    // The fake cannot stand in for cuDNN and cuBLAS.
    const std::string bytes = is_real() ? support::picked_features() : support::chain(1);
    os::Bytes& file = source->files[source->path];
    file = {os::allocate_zeroed(std::ssize(bytes)), std::ssize(bytes)};
    std::ranges::copy(bytes, reinterpret_cast<char*>(file.data.get()));

    x_ = Tensor(DType::F32, is_real() ? Extents{1, 3, 16, 16} : Extents{5});
    for (int64_t i = 0; i < x_.count(); ++i) x_.set(i, from_real(i % 7, DType::F32));
    feed["x"] = {x_.dtype(), x_.shape(), &x_};
    if (is_real()) feed["picks"] = {picks_.dtype(), picks_.shape(), &picks_};
  }

  static bool is_real() { return GetParam() != "fake"; }

  std::unique_ptr<SessionService> local_session(std::unique_ptr<Backend> backend) const {
    return make_local_engine(Model(read_model(source)), std::move(backend), {})->open_session();
  }

  // The fake's kernels do nothing, so only a real card's answer can be judged.
  void expect_right(SessionService& session) const {
    const std::vector<Tensor> got = session.run(feed);
    if (!is_real()) return;
    EXPECT_EQ(difference(got, local_session(make_reference_backend())->run(feed), 2e-5), "");
  }

  void lose_the_device_and_exit() const {
    choose_card(GetParam());
    {
      const auto session = local_session(open_card({}));
      session->run(feed);
      break_context();
      for (int again = 0; again < 2; ++again)
        error_of(Code::DeviceLost, [&] { session->run(feed); });
      error_of(Code::DeviceLost, [&] { local_session(open_card({}))->run(feed); });
    }
    std::exit(fake_card ? static_cast<int>(fake_card->live.size()) : 0);
  }

  std::shared_ptr<ModelSource> source = std::make_shared<ModelSource>("model.onnx");
  Feed feed;

 private:
  Tensor x_;
  Tensor picks_ = Tensor::of_integers({2, 0});
};

TEST_P(BrokenContext, IsDeviceLostAndTeardownIsQuiet) {
  testing::GTEST_FLAG(death_test_style) =
      "threadsafe";  // A new process, and not a fork of this one.
  EXPECT_EXIT(lose_the_device_and_exit(), testing::ExitedWithCode(0), "^$");
}

TEST_P(BrokenContext, InAWorkerSparesTheNextRun) {
  const std::vector<std::string> command{*os::real_path("/proc/self/exe"),
                                         std::string(kWorkerArgument), GetParam()};
  const auto session = make_isolated_engine(source, {}, command)->open_session();
  expect_right(*session);

  const int worker = support::children().at(0);
  kill(worker, SIGUSR1);
  siginfo_t info{};
  waitid(P_PID, worker, &info, WSTOPPED | WEXITED | WNOWAIT);
  ASSERT_EQ(info.si_code, CLD_STOPPED);
  kill(worker, SIGCONT);

  const std::string message = error_of(Code::DeviceLost, [&] { session->run(feed); });
  EXPECT_NE(message.find("the GPU context is broken"), std::string::npos) << message;
  expect_right(*session);
}

INSTANTIATE_TEST_SUITE_P(All, BrokenContext, testing::Values("fake", "cuda_card"),
                         [](const auto& info) { return info.param; });

}  // namespace

void serve_as_breakable_worker(const std::string& card) {
  choose_card(card);
  sigset_t trigger;
  sigemptyset(&trigger);
  sigaddset(&trigger, SIGUSR1);
  pthread_sigmask(SIG_BLOCK, &trigger, nullptr);
  std::thread([trigger] {
    int received = 0;
    sigwait(&trigger, &received);
    break_context();
    raise(SIGSTOP);
  }).detach();
  serve_engine(open_card);
}

}  // namespace keel::core::test
