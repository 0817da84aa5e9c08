// Fails each allocation of a call in turn. It must give `out_of_memory`, or do without; nothing may
// leak; and the same objects must then give the right answer.
#include <gtest/gtest.h>

#include <array>
#include <optional>

#include "api/failing_allocator.h"
#include "api/helpers.h"

namespace keel::support {
namespace {

// The C API is used, as the C++ layer has allocations of its own.
class Pipeline {
 public:
  static constexpr int kSteps = 5;

  Pipeline(const std::string& path, const keel_options* options,
           const std::array<const keel_tensor*, 2>& inputs)
      : path_(path), options_(options), inputs_(inputs) {}
  Pipeline(const Pipeline&) = delete;
  Pipeline& operator=(const Pipeline&) = delete;
  ~Pipeline() { forget_from(0); }

  keel_code take(int step) {
    const detail::Owned<keel_status> status(call(step));
    return keel_status_code(status.get());
  }

  // Frees what this step and the later ones have made.
  void forget_from(int step) {
    keel_tensor_free(std::exchange(output_, nullptr));
    if (step <= 2) keel_session_free(std::exchange(session_, nullptr));
    if (step <= 1) keel_engine_free(std::exchange(engine_, nullptr));
    if (step <= 0) keel_model_free(std::exchange(model_, nullptr));
  }

  bool gave(const Floats& expected) const {
    const std::span got(static_cast<float*>(keel_tensor_data(output_)),
                        keel_tensor_bytes(output_) / sizeof(float));
    return std::ranges::equal(got, expected);
  }

 private:
  keel_status* call(int step) {
    if (step == 0) return keel_model_load(path_.c_str(), &model_);
    if (step == 1) return keel_engine_create(model_, options_, &engine_);
    if (step == 2) return keel_session_create(engine_, &session_);
    forget_from(step);  // The last two are a cold run and a warm one.
    return keel_session_run(session_, nullptr, inputs_.data(), inputs_.size(), &output_, 1);
  }

  const std::string& path_;
  const keel_options* options_;
  std::array<const keel_tensor*, 2> inputs_;
  keel_model* model_ = nullptr;
  keel_engine* engine_ = nullptr;
  keel_session* session_ = nullptr;
  keel_tensor* output_ = nullptr;
};

detail::Owned<keel_tensor> borrowed(const Tensor& tensor) {
  const Shape shape = tensor.shape();
  const std::span bytes = tensor.data<std::byte>();
  return detail::take<keel_tensor>(keel_tensor_borrow, tensor.dtype(), shape.data(), shape.size(),
                                   bytes.data(), bytes.size());
}

void fail_each_allocation(const std::string& model, const Tensor& x, const Tensor& second,
                          const char* key = "threads", const char* value = "2",
                          int64_t stride = 1) {
  const TemporaryFile file(model);
  Session reference(Engine(Model(file.path), on("reference")));
  const Floats expected = answer(reference, {x, second});
  const auto options = detail::take<keel_options>(keel_options_create);
  detail::check(keel_options_set(options.get(), "device", "cpu"));
  detail::check(keel_options_set(options.get(), key, value));
  const std::array inputs{borrowed(x), borrowed(second)};

  // Returns what went wrong, if anything.
  bool was_reached = false;
  const auto attempt = [&](int64_t failing) -> const char* {
    Pipeline pipeline(file.path, options.get(), {inputs[0].get(), inputs[1].get()});
    fail_allocation(failing);
    for (int step = 0; step < Pipeline::kSteps; ++step) {
      const keel_code code = pipeline.take(step);
      if (code != KEEL_OK && code != KEEL_OUT_OF_MEMORY) return keel_code_name(code);
      if (code != KEEL_OK && pipeline.take(step) != KEEL_OK) return "a second failure";
      if (step >= 3 && !pipeline.gave(expected)) return "a wrong answer";
    }
    pipeline.forget_from(0);
    was_reached = allocation_has_failed();
    return "";
  };
  ASSERT_STREQ(attempt(-1), "");  // What is made once for the process is no leak.
  int64_t failing = 0;
  do {
    const int64_t before = live_allocations();
    const char* problem = attempt(failing);
    const int64_t leaked = live_allocations() - before;
    fail_allocation(-1);
    ASSERT_STREQ(problem, "") << "allocation " << failing;
    ASSERT_EQ(leaked, 0) << "allocation " << failing;
    failing += stride;
  } while (was_reached);
  EXPECT_GT(failing, 100);
  std::printf("%ld allocations were failed\n", failing / stride - 1);
}

TEST(AnyAllocationMayFail, InAWholeRun) {
  fail_each_allocation(picked_features(), pattern({1, 3, 4, 4}), integers({3, 1}));
}

// The search for a plan repeats the same few allocations, so only some are failed.
TEST(AnyAllocationMayFail, InATiledRun) {
  const TemporaryFile file(picked_features());
  const std::string plan = Engine(Model(file.path), on("cpu")).plan({{1, 3, 32, 8}, {2}});
  const std::string key = "\"peak_bytes\":";
  const int64_t whole = std::stoll(plan.substr(plan.find(key) + key.size()));
  fail_each_allocation(picked_features(), pattern({1, 3, 32, 8}), integers({3, 1}), "memory",
                       std::to_string(whole - 1).c_str(), 23);
}

TEST(AnyAllocationMayFail, InARunWithPauses) {
  fail_each_allocation(negating_loop(), pattern({4}), integer(3));
}

TEST(AnyAllocationMayFail, InARunThatBuildsTheGraph) {
  fail_each_allocation(reshaped_negation(), pattern({4}), integers({2, 2}));
}

TEST(AnyAllocationMayFail, BesideAWorker) {
  fail_each_allocation(reshaped_negation(), pattern({4}), integers({2, 2}), "isolate", "true");
}

}  // namespace
}  // namespace keel::support
