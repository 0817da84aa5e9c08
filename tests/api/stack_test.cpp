// The models that make Keel recurse deepest, from threads with small stacks.
#include <gtest/gtest.h>
#include <pthread.h>

#include "api/helpers.h"

namespace keel::support {
namespace {

void* use_deep_models(void*) {
  const Tensor x = floats({1, 2});
  Session chained(Engine(model_of(chain(2000)), on("cpu")));
  EXPECT_EQ(answer(chained, {x}), (Floats{-1999, -1998}));

  Session nested(Engine(model_of(nested_branches(64)), on("cpu")));
  EXPECT_EQ(answer(nested, {x, integer(1).cast(KEEL_BOOL)}), (Floats{-1, -2}));
  EXPECT_EQ(code_of([&] { nested.run({x, x}); }), "invalid_input");
  EXPECT_EQ(code_of([] { model_of(nested_branches(65)); }), "unsupported");

  Session endless(Engine(model_of(negating_loop()), on("cpu")));
  const Cancellation::Scope limit{Cancellation(0.05)};
  EXPECT_EQ(code_of([&] { endless.run({x, integer(kEndless)}); }), "cancelled");
  return nullptr;
}

// The larger is just enough for Keel to work on it, and not on a stack of its own.
TEST(Stack, MayBeSmall) {
  for (const size_t kibibytes : {256, 2048 + 64}) {
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    ASSERT_EQ(pthread_attr_setstacksize(&attributes, kibibytes << 10), 0);
    pthread_t thread{};
    ASSERT_EQ(pthread_create(&thread, &attributes, use_deep_models, nullptr), 0);
    pthread_join(thread, nullptr);
    pthread_attr_destroy(&attributes);
  }
}

}  // namespace
}  // namespace keel::support
