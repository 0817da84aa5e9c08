#include <gtest/gtest.h>

#include "api/helpers.h"

namespace keel::support {
namespace {

TEST(Saving, AnEngineComesBackWithItsOptions) {
  const TemporaryFile file("");
  const Model model = model_of(chain(2));
  Engine(model, on("reference")).save(model, file.path);
  const Engine engine{Model(file.path)};
  EXPECT_EQ(engine.device(), "reference");
  Session session(engine);
  EXPECT_EQ(answer(session, {floats({5, 7})}), (Floats{3, 5}));
}

TEST(Saving, AnotherModelIsRefused) {
  const TemporaryFile file("");
  const Engine engine(model_of(chain(2)), on("cpu"));
  EXPECT_EQ(outcome_of([&] { engine.save(model_of(chain(3)), file.path); }),
            "invalid_input: the engine was not made from this model");
}

}  // namespace
}  // namespace keel::support
