#pragma once

#include <algorithm>
#include <cstdint>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/thread_pool.h"

namespace keel::core::cpu {

// What kernels run on.
struct Machine {
  Kernels kernels;
  ThreadPool pool;
  bool rounds_to_bfloat16 = false;  // Whether AMX may round the floats that it multiplies.

  // How many tasks to cut some work into, given about how many vector instructions it takes. A few
  // for each thread even out their speeds, but none is so small that handing it over would show.
  int64_t tasks_for(double vector_instructions) const {
    constexpr double kSmallestTask = 8192;
    const double most = pool.threads() == 1 ? 1 : 4.0 * pool.threads();
    return static_cast<int64_t>(std::clamp(vector_instructions / kSmallestTask, 1.0, most));
  }
};

}  // namespace keel::core::cpu
