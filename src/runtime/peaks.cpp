#include "runtime/peaks.h"

#include <algorithm>

#include "graph/elementwise.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/row.h"
#include "runtime/session.h"

namespace keel::core {
namespace {

constexpr int64_t kNarrow = 64;

// The operands are made on the device, and only one row comes back. Their values vary, as a GPU
// multiplies zeros with less power, and so at a faster clock.
Graph product_of_size(int64_t rows, int64_t width) {
  Builder builder;
  const Value phase = builder.add_input("phase", {DType::F32, {}});
  const auto matrix = [&](int64_t height) {
    const Dim index = axis_variable(0, height) + axis_variable(1, width) * 7;
    const Expr angle = cast(index_value(index), DType::F32) + operand(0, DType::F32);
    return builder.add(Map({DType::F32, {height, width}}, apply(Op::Sin, angle)), {phase});
  };
  // Computed operands of a narrow product would not lie as the fastest kernels need them.
  const Value weights =
      width > kNarrow ? matrix(width) : builder.add_constant(Tensor(DType::F32, {width, width}));
  const Value product = builder.add(MatMul(), {matrix(rows), weights});
  builder.add_output("largest", builder.add(Reduce(Op::Max, {0}), {product}));
  return builder.finish();
}

// The most that any of the product's kernels does in a second.
Peaks peaks_of_product(const Engine& engine, int64_t rows, int64_t width) {
  Session session(engine.sibling(Model(product_of_size(rows, width))));
  const Tensor phase(DType::F32, {});
  session.run({{"phase", {phase.dtype(), phase.shape(), &phase}}});
  Peaks peaks;
  for (const auto& [time, origins, work] : session.profile()) {
    if (time.milliseconds <= 0) continue;
    peaks.operations = std::max(peaks.operations, 1e3 * work.operations / time.milliseconds);
    peaks.bytes = std::max(peaks.bytes, 1e3 * work.bytes / time.milliseconds);
  }
  return peaks;
}

}  // namespace

std::optional<Peaks> measure_peaks(const Engine& engine) try {
  if (!engine.backend().is_discrete()) return engine.backend().measure_peaks();
  // The second is too narrow for its arithmetic to matter, and too large for any L2 cache.
  return Peaks{peaks_of_product(engine, 8192, 4096).operations,
               peaks_of_product(engine, 1 << 20, kNarrow).bytes};
} catch (const Error& error) {
  if (error.code() != Code::OutOfMemory) throw;
  return std::nullopt;
}

}  // namespace keel::core
