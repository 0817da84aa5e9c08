// The passes' results, the planner, its verifier and the budget.
#include <gtest/gtest.h>

#include <cmath>
#include <thread>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "graph/control.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/map.h"
#include "graph/primitives/source.h"
#include "passes/rounding.h"
#include "unit/fake_driver.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

class HalfOnGpu : public testing::Test {
 protected:
  // The primitive that ends each kernel.
  std::string kernels_of(const std::string& name) const {
    const Schedule schedule(optimise(example(name).graph, *backend_), *backend_);
    std::vector<std::string> names;
    names.reserve(schedule.steps.size());
    for (const Step& step : schedule.steps) names.emplace_back(step.node->op->name());
    return join(names, " ");
  }

  FakeDriver fake_;
  std::unique_ptr<Backend> backend_ = make_cuda_backend(0, Precision::Fp16, &fake_.table);
};

// In this and the next, the first residual is the float32 input, and is added apart.
TEST_F(HalfOnGpu, BatchNormResidualAndReluJoinTheConvolution) {
  EXPECT_EQ(kernels_of("residual_blocks"), "Map Conv Conv Map Conv Conv Map");
}

TEST_F(HalfOnGpu, AttentionAndLayerNormAreOneKernelEachAndGeluIsNone) {
  EXPECT_EQ(kernels_of("transformer"), "Map MatMul Attention MatMul Map Map MatMul MatMul");
}

TEST_F(HalfOnGpu, LayersOfOneInputThatAreAlikeBecomeOne) {
  EXPECT_EQ(kernels_of("sibling_products"), "Map MatMul Map MatMul MatMul Map");
  EXPECT_EQ(kernels_of("sibling_convs"), "Map Conv Map Conv Conv Map Map Map");
}

TEST_F(HalfOnGpu, SlicesAndConcatsOfChannelsCopyNothing) {
  EXPECT_EQ(kernels_of("split_and_join"), "Map Conv Conv Conv Conv Map Conv Map Map");
}

TEST_F(HalfOnGpu, DenseBlocksAndRejoinedHalvesCopyNothing) {
  EXPECT_EQ(kernels_of("dense_blocks"), "Map Conv Conv Conv Conv Conv Conv Conv Conv Conv Map");
  EXPECT_EQ(kernels_of("halves_rejoined"), "Map Conv Conv Conv Map");
}

TEST_F(HalfOnGpu, LargeUpsamplingsWriteStraightIntoTheirConcat) {
  EXPECT_EQ(kernels_of("upsampled_parts"), "Map Conv Map Conv Resize Resize Conv Map");
}

TEST_F(HalfOnGpu, EpiloguesAreFoundBehindTransposes) {
  EXPECT_EQ(kernels_of("channels_last_block"), "Map Conv Conv MatMul Conv Map");
  EXPECT_EQ(kernels_of("tokens_as_image"), "Map Conv Conv MatMul Conv Map");
}

TEST_F(HalfOnGpu, AttentionIsFoundBehindReshapesMasksAndGuards) {
  for (const char* name : {"attention_shifted_windows", "attention_guarded", "attention_five_axes",
                           "attention_decomposed_bias"}) {
    const Graph graph = optimise(example(name).graph, *backend_).graph;
    EXPECT_EQ(
        std::ranges::count_if(graph.nodes, [](const Node& node) { return node.as<Attention>(); }),
        1)
        << name;
  }
}

TEST_F(HalfOnGpu, ADecomposedBiasIsNeverStored) {
  const Graph graph = optimise(example("attention_decomposed_bias").graph, *backend_).graph;
  EXPECT_TRUE(std::ranges::any_of(graph.nodes, [](const Node& node) {
    return node.as<Attention>() && node.inputs.size() == 3;
  }));
}

TEST_F(HalfOnGpu, NormsAreOneKernelWithTheirWindows) {
  EXPECT_EQ(kernels_of("unit_vectors"), "Map Map");
  EXPECT_EQ(kernels_of("norm_into_windows"), "Map MatMul Map MatMul");
}

TEST_F(HalfOnGpu, AGroupNormReadsItsImageTwice) {
  EXPECT_EQ(kernels_of("group_norm"), "Map Conv Reduce Reduce Map Map Conv Map");
}

TEST_F(HalfOnGpu, AMaxPoolJoinsALargeConvolutionOnlyIfTheLargestSumWins) {
  const auto is_pooled = [&](Value (*activation)(Value), const Window& each) {
    const Example given([&](Maker& m) -> Values {
      const Value x = conv(m, m.input({1, 8, 129, 129}), 64, window(3));
      return {pool(activation(x), Pool::Kind::Max, each)};
    });
    return std::ranges::any_of(optimise(given.graph, *backend_).graph.nodes, [](const Node& node) {
      return node.as<Conv>() && node.as<Conv>()->is_pooled;
    });
  };
  EXPECT_TRUE(is_pooled(relu, {.size = 2, .stride = 2}));
  EXPECT_TRUE(is_pooled(leaky, {.size = 2, .stride = 2}));
  EXPECT_FALSE(is_pooled(gelu, {.size = 2, .stride = 2}));
  EXPECT_FALSE(is_pooled(relu, {.size = 3, .stride = 2}));
  EXPECT_FALSE(is_pooled(relu, {.size = 2, .stride = 2, .ceil = true}));
}

TEST_F(HalfOnGpu, BranchesDoNotWaitForEachOthersMemory) {
  const Example given([](Maker& m) -> Values {
    const Value wide = relu(conv(m, m.input({1, 8, 32, 32}), 512, window(1)));
    const Value x = relu(conv(m, wide, 8, window(1)));
    const auto branch = [&](int64_t size) {
      return conv(m, relu(conv(m, relu(conv(m, x, 8, window(size))), 8, window(3))), 8, window(3));
    };
    return {branch(3), branch(5)};
  });
  const Schedule schedule(optimise(given.graph, *backend_), *backend_);
  const Plan plan = make_plan(schedule, given.bindings(), *backend_);
  std::vector<size_t> depths;
  for (const PlannedStep& step : plan.steps) {
    size_t depth = 0;
    for (const size_t earlier : step.after) depth = std::max(depth, depths[earlier]);
    depths.push_back(depth + 1);
  }
  // The trunk and one branch, each with a conversion at its outer end.
  EXPECT_EQ(plan.steps.size(), 11);
  EXPECT_EQ(std::ranges::max(depths), 7);
}

TEST_F(HalfOnGpu, SamplingGridsStayFloat32) {
  const Example warp([](Maker& m) -> Values {
    const Value x = conv(m, m.input({1, 8, 6, 6}), 8, window(3));
    const Value grid = transpose(conv(m, x, 2, window(3)), {0, 2, 3, 1}) + m.weights({6, 6, 2});
    const GridSample sample({Filter::Kind::Linear}, GridSample::Outside::Border, true);
    return {conv(m, m.builder.add(sample, {x, grid}), 8, window(3))};
  });
  const Graph graph = optimise(warp.graph, *backend_).graph;
  const Node& sample =
      *std::ranges::find_if(graph.nodes, [](const Node& node) { return node.as<GridSample>(); });
  EXPECT_EQ(graph[sample.inputs[0]].type.dtype, DType::F16);
  EXPECT_EQ(graph[sample.inputs[1]].type.dtype, DType::F32);
  std::vector<DType> convolutions;
  for (const Node& node : graph.nodes)
    if (node.role() == Role::Matrix) convolutions.push_back(node.type.dtype);
  EXPECT_EQ(convolutions, (std::vector{DType::F16, DType::F32, DType::F16}));
}

TEST_F(HalfOnGpu, APositionStaysFloat32AfterItsLastStep) {
  const Example refine([](Maker& m) -> Values {
    const Value image = m.input({1, 8, 6, 6});
    const Value start = m.weights({1, 2, 6, 6});
    const Value first = start + conv(m, image, 2, window(3));
    const GridSample sample({Filter::Kind::Linear}, GridSample::Outside::Border, true);
    const Value seen = m.builder.add(sample, {image, transpose(first, {0, 2, 3, 1})});
    return {conv(m, first + conv(m, seen, 2, window(3)) - start, 8, window(3))};
  });
  const Graph graph = optimise(refine.graph, *backend_).graph;
  int sums = 0;
  for (const Node& node : graph.nodes) {
    EXPECT_FALSE(epilogue_of(node).residual);
    if (!node.as<Map>() || node.as<Map>()->formula->op != Op::Add) continue;
    EXPECT_EQ(node.type.dtype, DType::F32);
    ++sums;
  }
  EXPECT_EQ(sums, 2);
}

TEST_F(HalfOnGpu, AFiniteMaskStaysFinite) {
  const Example masked([](Maker& m) -> Values {
    const Value mask = m.weights({5, 5});
    return {attention(m, m.input({1, 5, 16}), 2, mask - constant_like(mask, 1e9))};
  });
  const Graph graph = optimise(masked.graph, *backend_).graph;
  const Node& node =
      *std::ranges::find(graph.nodes, 4, [](const Node& n) { return n.inputs.size(); });
  EXPECT_EQ(graph[node.inputs[3]].as<Constant>()->tensor.real(0), -32752);
}

TEST(Tf32, WeightsAreRoundedToNearest) {
  const FakeDriver fake;
  const Example product([](Maker& m) -> Values {
    const Value weights = broadcast_to(scalar(m.builder, 1 + 0x1.8p-11, DType::F32), {4, 4});
    return {matmul(m.input({4, 4}), weights)};
  });
  const auto backend = make_cuda_backend(0, Precision::Tf32, &fake.table);
  const Schedule schedule(optimise(product.graph, *backend), *backend);
  EXPECT_EQ(schedule.weights.at(0).source.real(0), 1 + 0x1p-10);
}

TEST(Rounding, ErrorsCancelWithinAFilter) {
  const Tensor weights(DType::F32, {2, 4});
  for (int64_t i = 0; i < 3; ++i)
    weights.set(i, Scalar::of_real(1 + 0x1.8p-12 + std::ldexp(i, -20)));
  weights.set(4, Scalar::of_real(1 + 0x1.8p-12));
  weights.set(5, Scalar::of_real(HUGE_VAL));
  for (const DType dtype : {DType::F16, DType::F32}) {
    const Tensor rounded = rounded_for_tensor_cores(weights, dtype, 4);
    const std::vector<double> expected{1, 1, 1 + 0x1p-10, 0, 1, HUGE_VAL, 0, 0};
    for (int64_t i = 0; i < 8; ++i) EXPECT_EQ(rounded.real(i), expected[i]) << i;
  }
}

TEST(Sizes, AZeroDivisorIsRefused) {
  const Example divided([](Maker& m) -> Values {
    const Value x = m.dynamic({1}, {0});
    const Value size = vector_of(m.builder, {6}) / vector_of(m.builder, {x.size(0) - 1});
    return {broadcast_to(scalar(m.builder, 1, DType::F32), measure(size))};
  });
  EXPECT_NE(error_of(Code::InvalidInput, [&] { divided.bindings(); }).find("zero"),
            std::string::npos);
}

class Planned : public testing::Test {
 protected:
  std::string complaint() const {
    return error_of(Code::Internal, [&] { verify(plan_, schedule_); });
  }

  std::unique_ptr<Backend> backend_ = make_cpu_backend(1);
  Example example_ = example("transformer");
  Schedule schedule_{optimise(example_.graph, *backend_), *backend_};
  Plan plan_ = make_plan(schedule_, example_.bindings(), *backend_);
};

TEST_F(Planned, MemoryIsReused) {
  int64_t total = 0;
  for (const Block& block : plan_.buffers) total += block.bytes;
  for (const PlannedStep& planned : plan_.steps) total += planned.workspace.bytes;
  EXPECT_LT(plan_.arena_bytes, total * 2 / 3);
}

TEST_F(Planned, TheVerifierMissesNoEdge) {
  for (PlannedStep& planned : plan_.steps)
    for (size_t i = 0; i < planned.after.size(); ++i) {
      const std::vector<size_t> all = planned.after;
      std::erase(planned.after, all[i]);
      EXPECT_NE(complaint().find(" may "), std::string::npos);
      planned.after = all;
    }
}

TEST_F(Planned, TheVerifierFindsSharedBytes) {
  const Step& step = *plan_.steps[1].step;
  plan_.buffers[step.output.buffer].offset = plan_.buffers[step.inputs[0].buffer].offset;
  plan_.arena_bytes *= 2;
  EXPECT_NE(complaint().find("at the same time"), std::string::npos);
}

TEST_F(Planned, TheVerifierFindsAShortBuffer) {
  plan_.buffers[plan_.steps[1].step->output.buffer].bytes -= kAlignment;
  EXPECT_NE(complaint().find("reaches elements"), std::string::npos);
}

TEST(Engine, ThreadsShareIt) {
  const Example net = example("dynamic_network");
  const std::vector<Tensor> expected = run_reference(net);
  const auto engine = engine_for(net, make_cpu_backend(2));
  std::vector<std::jthread> threads(4);
  for (std::jthread& thread : threads)
    thread = std::jthread([&] {
      Session session(engine);
      for (int i = 0; i < 5; ++i)
        EXPECT_EQ(difference(session.run(feed_of(net)), expected, 2e-5), "");
    });
}

}  // namespace
}  // namespace keel::core::test
