#include "runtime/peaks.h"

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/map.h"
#include "graph/primitives/matmul.h"
#include "runtime/session.h"

namespace keel::core {
namespace {

// The operands are made on the device, and only one element comes back. Their values vary, as a GPU
// multiplies zeros with less power, and so at a faster clock.
Graph product_of_size(int64_t rows, int64_t width) {
  Builder builder;
  const Value phase = builder.add_input("phase", {DType::F32, {}});
  const auto matrix = [&](int64_t height) {
    const Dim index = axis_variable(0, height) + axis_variable(1, width) * 7;
    const Expr angle = cast(index_value(index), DType::F32) + operand(0, DType::F32);
    return builder.add(Map({DType::F32, {height, width}}, apply(Op::Sin, angle)), {phase});
  };
  const Value product = builder.add(MatMul(), {matrix(rows), matrix(width)});
  builder.add_output("first", pick(pick(product, 0, 0), 0, 0));
  return builder.finish();
}

// What the product does in a second.
tiling::Workload rate_of_product(const Engine& engine, int64_t rows, int64_t width) {
  Session session(engine.sibling(Model(product_of_size(rows, width))));
  const Tensor phase(DType::F32, {});
  session.run({{"phase", {phase.dtype(), phase.shape(), &phase}}});
  const ProfileEntry product = std::ranges::max(
      session.profile(), {}, [](const ProfileEntry& each) { return each.work.operations; });
  const double seconds = product.time.milliseconds / 1e3;
  return {product.work.operations / seconds, product.work.bytes / seconds};
}

}  // namespace

std::optional<Peaks> measure_peaks(const Engine& engine) try {
  if (!engine.backend().is_discrete()) return engine.backend().measure_peaks();
  // The second is too narrow for its arithmetic to matter, and too large for any L2 cache.
  return Peaks{rate_of_product(engine, 8192, 4096).operations,
               rate_of_product(engine, 1 << 21, 32).bytes};
} catch (const Error& error) {
  if (error.code() != Code::OutOfMemory) throw;
  return std::nullopt;
}

}  // namespace keel::core
