// A kernel computes a window of its output from the footprints of its inputs alone.
#include <gtest/gtest.h>

#include <algorithm>

#include "backend/reference/reference_backend.h"
#include "graph/elementwise.h"
#include "graph/primitives/row.h"
#include "unit/backends.h"

namespace keel::core::test {
namespace {

// A backend's kernels, on a graph with a step for every node.
GuardedRun unfused_run(const Example& example, Backend& backend) {
  return {example, backend, optimise(example.graph, *make_reference_backend())};
}

Box random_box(const Extents& shape, std::mt19937& random) {
  Box box;
  for (const int64_t size : shape) {
    const auto a = static_cast<int64_t>(random() % size);
    const auto b = static_cast<int64_t>(random() % size);
    box.push_back(random() % 2 ? Interval{0, size} : Interval{std::min(a, b), std::max(a, b) + 1});
  }
  return box;
}

// The bytes of a dense buffer, with poison for all but a box of its elements.
Tensor only(const Tensor& bytes, const Access& access, const Box& box, const Bindings& bindings) {
  Tensor result(DType::U8, bytes.shape());
  std::fill_n(result.data(), result.bytes(), kPoison);
  const Access part = access.narrowed(box);
  copy_window(part.view(bytes.data(), bindings), part.view(result.data(), bindings));
  return result;
}

Tensor elements(const Tensor& bytes, const Access& access, const Bindings& bindings) {
  Tensor result(access.type.dtype, bindings(access.type.shape));
  copy_window(access.view(bytes.data(), bindings), result.view());
  return result;
}

void check_windows(const Case& each, Backend& backend, double tolerance) {
  std::mt19937 random;
  GuardedRun run = unfused_run(Example(each.outputs), backend);
  const Bindings& bindings = run.plan.bindings;
  for (Launch launch : run.launches()) {
    const Step& step = *launch.step;
    launch.after.clear();
    run.run({launch});
    if (backend.optimises() && step.node->role() == Role::Opaque) continue;
    const Box box = random_box(bindings(step.output.type.shape), random);
    const Block& output = run.plan.buffers[step.output.buffer];
    const Tensor whole = run.read(output);
    const Tensor expected = only(whole, step.output, box, bindings);
    run.write(output, only(whole, step.output, Box(box.size()), bindings));

    const Step part = windowed(step, run.schedule.program, box, bindings);
    std::vector<std::pair<Block, Tensor>> saved;
    for (const Access& input : part.inputs) {
      if (input.is_weight || std::ranges::count(part.inputs, input.buffer, &Access::buffer) > 1)
        continue;
      const Block& block = run.plan.buffers[input.buffer];
      saved.emplace_back(block, run.read(block));
      run.write(block, only(saved.back().second, step.inputs[&input - part.inputs.data()],
                            input.window(bindings), bindings));
    }
    launch.step = &part;
    run.run({launch});
    EXPECT_EQ(difference({elements(run.read(output), step.output, bindings)},
                         {elements(expected, step.output, bindings)}, tolerance),
              "")
        << each.name << ", " << step.node->op->name();
    run.write(output, whole);
    for (const auto& [block, bytes] : saved) run.write(block, bytes);
  }
}

TEST(Windows, TheReferenceGivesTheSameBitsAsForTheWhole) {
  const auto backend = make_reference_backend();
  for (const Case& each : all_cases()) check_windows(each, *backend, 0);
}

TEST_P(OnBackend, AWindowNeedsOnlyItsFootprints) {
  if (backend().precision() != Precision::Fp32) return;
  for (const char* name : {"conv_fed_weights", "matmul_batched", "slices_and_pads", "concats",
                           "pools", "resizes", "grid_samples", "reductions", "softmaxes"})
    check_windows(*std::ranges::find(all_cases(), name, &Case::name), backend(), tolerance());
}

}  // namespace
}  // namespace keel::core::test
