// Runs into the caller's tensors. With KEEL_DEVICE=cuda, pinned ones are those of a real GPU.
#include <gtest/gtest.h>

#include <cstdlib>

#include "api/helpers.h"

namespace keel::support {
namespace {

Floats elements_of(const Tensor& tensor) {
  return {tensor.data<float>().begin(), tensor.data<float>().end()};
}

// The parameter is `isolate`.
class Transfers : public testing::TestWithParam<bool> {
 protected:
  static Options options() {
    const char* device = std::getenv("KEEL_DEVICE");
    return on(device ? device : "cpu", GetParam());
  }

  Engine engine{model_of(chain(2)), options()};
  Session session{engine};
};

TEST_P(Transfers, AGivenOutputIsWrittenInPlaceAndAMissingOneIsMade) {
  const Tensor output = engine.pinned_zeros(KEEL_FLOAT32, {2});
  EXPECT_EQ(elements_of(output), (Floats{0, 0}));
  const Tensor returned = session.run_into({floats({5, 7})}, {output}).at(0);
  EXPECT_EQ(returned.data<float>().data(), output.data<float>().data());
  EXPECT_EQ(elements_of(output), (Floats{3, 5}));
  EXPECT_EQ(elements_of(session.run_into({floats({1})}, {std::nullopt}).at(0)), Floats{-1});
}

TEST_P(Transfers, AStagedRunFillsItsOutputToo) {
  Session looping(Engine(model_of(negating_loop()), options()));
  const Tensor output = floats({0, 0});
  looping.run_into({floats({1, 2}), integer(3)}, {output});
  EXPECT_EQ(elements_of(output), (Floats{-1, -2}));
}

TEST_P(Transfers, ATiledRunFillsAPinnedOutputThatOutlivesItsEngine) {
  const Model model = model_of(wide_pool(3));
  const Tensor image = pattern({1, 1, 300, 200});
  const Tensor output = [&] {
    const Engine tiled(model, options().set("memory", "128KiB"));
    const Tensor input = tiled.pinned_zeros(KEEL_FLOAT32, image.shape());
    std::ranges::copy(image.data<float>(), input.data<float>().begin());
    return Session(tiled)
        .run_into({input}, {tiled.pinned_zeros(KEEL_FLOAT32, {1, 1, 298, 198})})
        .at(0);
  }();
  Session whole(Engine(model, options()));
  EXPECT_EQ(elements_of(output), answer(whole, {image}));
}

TEST_P(Transfers, AnOutputThatDoesNotFitIsRefusedUntouched) {
  const Tensor input = floats({5, 7});
  const auto into = [&](const std::vector<std::optional<Tensor>>& outputs) {
    return outcome_of([&] { session.run_into({input}, outputs); });
  };
  const Tensor longer = floats({9, 9, 9});
  EXPECT_EQ(into({longer}),
            "invalid_input: output 0 is float32 [2], but the tensor given for it is float32 [3]");
  EXPECT_EQ(elements_of(longer), (Floats{9, 9, 9}));
  EXPECT_EQ(into({integers({0, 0})}),
            "invalid_input: output 0 is float32 [2], but the tensor given for it is int64 [2]");
  EXPECT_EQ(into({input}), "invalid_input: output 0 shares memory with input \"x\"");
  EXPECT_EQ(into({}), "invalid_input: the model has 1 outputs, not 0");
  EXPECT_EQ(into({floats({0, 0})}), "ok");
}

TEST_P(Transfers, WhatIsSaidToBeOnAGpuIsNeverReadByTheHost) {
  // No memory is at this address.
  const Tensor far = Tensor::borrow_device(KEEL_FLOAT32, {2}, reinterpret_cast<void*>(256), 8);
  EXPECT_EQ(code_of([&] { session.run({far}); }), "invalid_input");
  EXPECT_EQ(code_of([&] { session.run_into({floats({1, 2})}, {far}); }), "invalid_input");
  EXPECT_EQ(code_of([&] { far.cast(KEEL_INT64); }), "invalid_input");
  EXPECT_EQ(code_of([&] { Options().add_sample({far}); }), "invalid_input");
  EXPECT_EQ(code_of([&] { far.save(TemporaryFile("").path); }), "invalid_input");
}

INSTANTIATE_TEST_SUITE_P(Isolated, Transfers, testing::Bool());

}  // namespace
}  // namespace keel::support
