#include "backend/cpu/peaks.h"

#include <algorithm>
#include <chrono>
#include <memory>
#include <vector>

namespace keel::core::cpu {
namespace {

constexpr int64_t kThreadElements = 64 << 10;
constexpr int kRepeats = 200;
constexpr int kAttempts = 8;

// How often a second all threads together do `work`, each on memory of its own, at best.
template <typename Work>
double best_rate(ThreadPool& pool, const Work& work) {
  std::vector<float> memory((pool.threads() + 1) * kThreadElements);
  void* aligned = memory.data();
  size_t room = memory.size() * sizeof(float);
  std::align(kAlignment, 1, aligned, room);
  double best = 0;
  for (int attempt = 0; attempt < kAttempts; ++attempt) {
    const auto start = std::chrono::steady_clock::now();
    pool.run(pool.threads(), [&](int64_t task, int) {
      for (int i = 0; i < kRepeats; ++i)
        work(static_cast<float*>(aligned) + task * kThreadElements);
    });
    const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
    best = std::max(best, kRepeats * pool.threads() / taken.count());
  }
  return best;
}

}  // namespace

Peaks measure_peaks(Machine& machine) {
  constexpr int64_t kRows = 4 * kTileRows;
  constexpr int64_t kDepth = 64;
  const int64_t columns = machine.kernels.matrix.panel_columns;
  const double products = best_rate(machine.pool, [&](float* memory) {
    float* b = memory + kRows * kDepth;
    machine.kernels.matrix.multiply_dense({{memory, kDepth, 1},
                                           b,
                                           columns,
                                           b + kDepth * columns,
                                           columns,
                                           kRows,
                                           kDepth,
                                           columns,
                                           false,
                                           {reinterpret_cast<uintptr_t>(b)}});
  });
  const double copies = best_rate(machine.pool, [&](float* memory) {
    constexpr int64_t kHalf = kThreadElements / 2;
    machine.kernels.move.of(DType::F32).copy({memory + kHalf, 0, 1}, {memory, 0, 1}, 1, kHalf);
  });
  return {products * 2 * kRows * kDepth * static_cast<double>(columns),
          copies * kThreadElements * sizeof(float)};
}

}  // namespace keel::core::cpu
