#include <gtest/gtest.h>

#include "unit/broken_context.h"

int main(int argc, char** argv) {
#ifndef _WIN32
  using namespace keel::core::test;
  if (argc == 3 && argv[1] == kWorkerArgument) serve_as_breakable_worker(argv[2]);
#endif
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
