// The rewrites that remove kernels or arithmetic: that each applies, and keeps the result.
#include <algorithm>
#include <cmath>
#include <numeric>

#include "backend/cpu/cpu_backend.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/row.h"
#include "graph/primitives/source.h"
#include "unit/backends.h"
#include "unit/cases.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

// Makes a GPU's choices, in programs that the CPU backend can run.
class LikeGpu : public Target {
 public:
  int64_t channel_multiple(DType) const override { return 8; }
  bool has_attention(DType, const Shape&, const Shape&) const override { return true; }
  bool has_free_epilogues() const override { return true; }
  bool favours_wide_layers() const override { return true; }
  bool evaluates_every_part() const override { return true; }
  Layout weight_layout(const Node& node, const TensorType& weights) const override {
    return cpu_->weight_layout(node, weights);
  }
  bool reads_in_place(const Node& node, size_t input, const Strided& operand) const override {
    const auto is_aligned = [](const Dim& stride) {
      return stride.is(1) || provably_multiple(stride, 8);
    };
    return std::ranges::all_of(operand.strides, is_aligned) &&
           cpu_->reads_in_place(node, input, operand);
  }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

struct RewriteCase {
  const char* name;
  // Each kernel's primitive. That of a layer is followed by the shape of its weights.
  const char* kernels;
  std::function<Values(Maker&)> outputs;
};

std::string kinds_of_kernels(const Program& program) {
  std::vector<std::string> names;
  for (ValueId value = 0; value < program.graph.nodes.size(); ++value) {
    if (!program.placements[value].has_kernel) continue;
    const Node& node = program.graph[value];
    std::string& name = names.emplace_back(node.op->name());
    if (name == "Conv" || name == "MatMul")
      name += format("[{}]", join(program.graph[node.inputs[1]].type.shape, ","));
  }
  return join(names, " ");
}

Value repeated(Value x, int64_t factor) {
  return view(x, {x.size(0), x.size(1), x.size(2) * factor, x.size(3) * factor},
              [&](const Index& at) {
                return Index{at[0], at[1], floor_div(at[2], factor), floor_div(at[3], factor)};
              });
}

Value tokens_as_image(Value x, int64_t height) {
  return reshape(swap_axes(x, 1, 2), {x.size(0), x.size(2), height, floor_div(x.size(1), height)});
}

Value unit_length(Value x) {
  return x / map([](const Expr& sum) { return maximum(apply(Op::Sqrt, sum), 1e-12); },
                 reduce(x * x, Op::Add, {x.rank() - 1}));
}

Value heads_of(Value x, int64_t heads) {
  return swap_axes(reshape(x, {x.size(0), x.size(1), heads, floor_div(x.size(2), heads)}), 1, 2);
}

Value joined_attention(Value q, Value k, Value v) {
  const Value y = matmul(softmax(matmul(q, swap_axes(k, 2, 3)), 3), v);
  return reshape(swap_axes(y, 1, 2), {y.size(0), y.size(2), y.size(1) * y.size(3)});
}

// Open sizes count as large, so small tensors get the rewrites that only pay on large ones.
Value open_image(Maker& m, int64_t channels) { return m.dynamic({2, channels, 3, 4}, {0, 2, 3}); }

Values two_tokens_of_a_block(Maker& m) {
  const Value x = m.dynamic({2, 9, 16}, {0});
  const Value mixed = x + attention(m, layer_norm(m, x), 2, m.weights({9, 9}));
  const Value y = layer_norm(m, mixed + linear(m, gelu(linear(m, layer_norm(m, mixed), 32)), 16));
  return {pick(y, 1, 1), pick(y, 1, 2)};
}

const std::vector<RewriteCase>& rewrite_cases() {
  static const std::vector<RewriteCase> cases{
      {"parallel branches and a batch norm", "Map Conv[8,8,1,1] Conv[8,4,3,3] Map",
       [](Maker& m) -> Values {
         const Value x = relu(conv(m, open_image(m, 8), 8, window(1)));
         const Value wide = batch_norm(m, conv(m, x, 8, window(3), 2));
         return {relu(wide + conv(m, x, 8, window(1), 2) + batch_norm(m, x))};
       }},
      {"parallel branches that only a third contains", "Map Conv[8,8,5,5] Map",
       [](Maker& m) -> Values {
         const Value x = open_image(m, 8);
         return {conv(m, x, 8, window(3, 2)) + conv(m, x, 8, window(3, 2, 2)) +
                 conv(m, x, 8, window(5, 2))};
       }},
      {"parallel branches whose taps differ", "Map Conv[8,8,3,3] Conv[8,8,3,3] Map",
       [](Maker& m) -> Values {
         const Value x = open_image(m, 8);
         return {conv(m, x, 8, window(3)) + conv(m, x, 8, window(3, 1, 2))};
       }},
      {"sub-pixel convolutions", "Map Conv[32,8,2,2] Conv[24,8,2,2] Map Map",
       [](Maker& m) -> Values {
         const Value x = open_image(m, 8);
         return {leaky(conv(m, repeated(x, 2), 8, window(3))),
                 conv(m, repeated(x, 3), 2, {.size = 4, .before = 2, .after = 1})};
       }},
      {"phases of unequal taps", "Map Conv[8,8,3,3] Map",
       [](Maker& m) -> Values { return {conv(m, repeated(open_image(m, 8), 3), 8, window(3))}; }},
      {"pointwise layers of enlarged images", "Map Conv[8,16,1,1] Conv[8,16,1,1] Map Map",
       [](Maker& m) -> Values {
         const Value x = open_image(m, 16);
         return {relu(conv(m, resize(x, Filter::Kind::Linear, 3, 2), 8, window(1))),
                 relu(conv(m, repeated(x, 2), 8, window(1)))};
       }},
      {"a Concat with an enlarged part",
       "Map Conv[16,8,1,1] Conv[32,16,2,2] Map Map Conv[8,8,3,3] Map",
       [](Maker& m) -> Values {
         const Value x = open_image(m, 8);
         const Value deep = relu(conv(m, x, 16, window(1)));
         const Value skip = relu(resize(x, Filter::Kind::Linear, 2, 1));
         return {relu(conv(m, concat({repeated(deep, 2), skip}, 1), 8, window(3)))};
       }},
      {"a head that fuses two levels", "Map MatMul[8,8] Map Conv[8,8,1,1] Map",
       [](Maker& m) -> Values {
         const Value fine = m.dynamic({1, 256, 8}, {0});
         const Value coarse = relu(slice(fine, 1, 0, 64));
         const Value large =
             resize(tokens_as_image(linear(m, coarse, 64), 8), Filter::Kind::Linear, 2, 1);
         const Value both = concat({large, tokens_as_image(linear(m, fine, 16), 16)}, 1);
         return {relu(conv(m, both, 8, window(1)))};
       }},
      {"a linear layer after a convolution", "Map Conv[8,8,3,3]",
       [](Maker& m) -> Values {
         const Value y = conv(m, m.input({1, 8, 3, 4}), 16, window(3));
         return {relu(linear(m, swap_axes(reshape(y, {1, 16, 12}), 1, 2), 8))};
       }},
      {"a linear layer in a Concat", "Map MatMul[16,16]",
       [](Maker& m) -> Values {
         const Value x = m.dynamic({5, 8}, {0});
         return {linear(m, concat({x, linear(m, relu(x), 8)}, 1), 16)};
       }},
      {"a bottleneck", "MatMul[32,8] MatMul[8,32]",
       [](Maker& m) -> Values { return {linear(m, linear(m, m.input({5, 32}), 8), 32)}; }},
      {"layers whose product is too small for float16", "Map MatMul[8,8] MatMul[8,8]",
       [](Maker& m) -> Values {
         Value x = m.input({5, 8}) * scalar(m.builder, 1e3, DType::F32);
         for (int layer = 0; layer < 2; ++layer)
           x = matmul(x, m.weights({8, 8}, 8) * constant_like(x, 1e-3));
         return {x};
       }},
      {"siblings with and without a bias", "MatMul[8,16] Map",
       [](Maker& m) -> Values {
         const Value x = m.input({5, 8});
         return {matmul(x, m.weights({8, 8}, 8)) * linear(m, x, 8)};
       }},
      {"a recurrent layer's context",
       "Map Conv[8,32,3,3] Map Conv[8,8,3,3] Conv[8,8,3,3] Conv[8,8,3,3] Map",
       [](Maker& m) -> Values {
         const Value context = open_image(m, 32);
         const Values constants{m.weights({8, 40, 3, 3}, 360), m.weights({8})};
         Value state = relu(slice(context, 1, 0, 8));
         for (int step = 0; step < 3; ++step)
           state = relu(m.builder.add(Conv(Windows(2, window(3)), 1, {.bias = true}),
                                      {concat({state, context}, 1), constants[0], constants[1]}));
         return {state};
       }},
      {"cosine attention with heads of 6", "MatMul[24,48] Map Map Attention MatMul[16,8]",
       [](Maker& m) -> Values {
         const Value x = m.dynamic({2, 5, 24}, {0, 1});
         const Value q = unit_length(heads_of(linear(m, x, 12), 2)) * m.weights({2, 1, 1});
         const Value k = unit_length(heads_of(linear(m, x, 12), 2));
         return {linear(m, joined_attention(q, k, heads_of(linear(m, x, 12), 2)), 8)};
       }},
      {"heads of 6 from one layer", "MatMul[8,48] Attention MatMul[16,8]",
       [](Maker& m) -> Values {
         const Value all = heads_of(linear(m, m.input({2, 5, 8}), 36), 6);
         return {linear(
             m, joined_attention(slice(all, 1, 0, 2), slice(all, 1, 2, 2), slice(all, 1, 4, 2)),
             8)};
       }},
      {"heads through a formula that is not finite at zero",
       "MatMul[8,40] Map Map Map Attention MatMul[16,8]",
       [](Maker& m) -> Values {
         const Value all = heads_of(linear(m, m.input({2, 5, 8}), 36), 6);
         const Value q = map([](const Expr& x) { return x * apply(Op::Log, apply(Op::Abs, x)); },
                             slice(all, 1, 0, 2));
         return {linear(m, joined_attention(q, slice(all, 1, 2, 2), slice(all, 1, 4, 2)), 8)};
       }},
      {"a table gathered from constants", "Map",
       [](Maker& m) -> Values {
         const Value x = m.input({32, 64});
         const Value rows = m.integers({64, 1}, DType::I64, 0, 4);
         const Value table =
             m.builder.add(Gather({64, 32}, {{true, 1}, {false, 1}}), {m.weights({5, 32}), rows});
         return {x + swap_axes(softmax(table, 1), 0, 1)};
       }},
      {"a state that is read back from a Concat",
       "Map Conv[8,8,1,1] Map Conv[8,16,3,3] Map Conv[8,8,1,1] Map",
       [](Maker& m) -> Values {
         const Value x = m.input({1, 8, 3, 4});
         const Value state = conv(m, x, 8, window(1)) * x;
         const Value gate = conv(m, concat({state, x}, 1), 8, window(3));
         return {conv(m, gate * state, 8, window(1))};
       }},
      {"a wide filter of two channels", "Map Conv[8,16,5,1] Map",
       [](Maker& m) -> Values { return {conv(m, open_image(m, 2), 8, window(5))}; }},
      {"a small tensor that is scaled for several kernels", "Map Map",
       [](Maker& m) -> Values {
         const Value x = m.input({6, 1});
         const Value half = x * constant_like(x, 0.5);
         return {half + m.input({6, 9}), half * m.input({6, 7})};
       }},
      {"a norm with two readers", "Map MatMul[8,8] Map",
       [](Maker& m) -> Values {
         const Value y = layer_norm(m, m.input({16, 8}));
         return {linear(m, y, 8), slice(y, 0, 3, 1)};
       }},
      {"projection shortcuts",
       "Map Conv[8,8,1,1] Conv[8,8,3,3] Conv[24,16,1,1] Conv[8,24,3,3] View Conv[40,32,1,1] Map",
       [](Maker& m) -> Values {
         const Value x = relu(conv(m, open_image(m, 8), 8, window(1)));
         const Value y = relu(conv(m, relu(conv(m, x, 8, window(3))), 24, window(1)) +
                              conv(m, x, 24, window(1)));
         return {conv(m, relu(conv(m, y, 8, window(3, 2))), 40, window(1)) +
                 conv(m, y, 40, window(1, 2))};
       }},
      {"an epilogue between reshapes", "MatMul[8,8]",
       [](Maker& m) -> Values {
         const Value rows = reshape(linear(m, m.input({2, 3, 8}), 8), {6, 8});
         return {relu(reshape(rows * m.weights({8}), {2, 3, 8}))};
       }},
      {"an epilogue of pixels as tokens", "MatMul[8,8] Conv[8,8,3,3]",
       [](Maker& m) -> Values {
         const Value tokens = linear(m, m.input({2, 12, 8}), 8);
         const Value y = conv(m, tokens_as_image(tokens, 3), 8, window(3));
         return {swap_axes(reshape(y, {2, 8, 12}), 1, 2) * m.weights({8}) + tokens};
       }},
      {"an epilogue after an identity branch", "Map Conv[8,8,1,1] Conv[8,1,3,3] Conv[8,8,1,1] Map",
       [](Maker& m) -> Values {
         const Value x = conv(m, open_image(m, 8), 8, window(1));
         const Value y = batch_norm(m, conv(m, x, 8, window(3), 8) + x);
         return {conv(m, relu(y), 8, window(1))};
       }},
      {"an unaligned depthwise filter", "Map Conv[16,8,1,1] Conv[16,1,3,3] Conv[8,16,1,1] Map",
       [](Maker& m) -> Values {
         const Value x = relu(conv(m, open_image(m, 8), 12, window(1)));
         return {conv(m, relu(conv(m, x, 12, window(3), 12)), 8, window(1))};
       }},
      {"an epilogue with a tiny layer scale", "MatMul[8,8] MatMul[8,8]",
       [](Maker& m) -> Values {
         const Value gain = m.weights({8}) * scalar(m.builder, 1e-4, DType::F32);
         const Value y = linear(m, m.input({5, 8}), 8) * gain;
         return {matmul(relu(y), m.weights({8, 8}) * constant_like(y, 1e4))};
       }},
      {"two tokens of a block",
       "Map MatMul[16,48] Attention MatMul[16,16] Map MatMul[16,32] MatMul[32,16] Map Map Map",
       two_tokens_of_a_block},
      {"a wide pool of a small image", "Map",
       [](Maker& m) -> Values {
         return {pool(m.input({1, 8, 6, 6}), Pool::Kind::Max, window(5))};
       }},
  };
  return cases;
}

TEST(Rewrites, LeaveTheseKernels) {
  for (const RewriteCase& each : rewrite_cases())
    EXPECT_EQ(kinds_of_kernels(optimise(Example(each.outputs).graph, LikeGpu())), each.kernels)
        << each.name;
}

TEST(Rewrites, ACpuTakesThoseThatSaveArithmetic) {
  const Example example([](Maker& m) -> Values {
    const Value x = open_image(m, 16);
    const Value deep = resize(conv(m, x, 32, window(1)), Filter::Kind::Linear, 2, 1);
    const Value skip = relu(resize(x, Filter::Kind::Linear, 2, 1));
    return {relu(conv(m, concat({deep, skip}, 1), 24, window(1))),
            conv(m, repeated(x, 2), 8, window(3))};
  });
  const std::unique_ptr<Backend> cpu = make_cpu_backend(2);
  EXPECT_EQ(kinds_of_kernels(optimise(example.graph, *cpu)),
            "Map Conv[24,16,1,1] Map Map Conv[24,16,1,1] Map Conv[8,16,3,3] Map Map");
  EXPECT_EQ(difference(run_guarded(example, *cpu), run_reference(example), 2e-5), "");
}

class LikeGpuInHalf final : public LikeGpu {
 public:
  Precision precision() const override { return Precision::Fp16; }
  DType matrix_type(DType) const override { return DType::F16; }
};

TEST(Rewrites, NeitherATinyScaleNorAWideOutputNeedsAKernelInHalf) {
  const Example example([](Maker& m) -> Values {
    const Value x = linear(m, m.input({5, 8}), 8);
    const Value gain = m.weights({8}) * constant_like(x, 1e-5);
    return {linear(m, linear(m, x, 8) * gain + x, 8)};
  });
  const Program program = optimise(example.graph, LikeGpuInHalf());
  EXPECT_EQ(kinds_of_kernels(program), "Map MatMul[8,8] MatMul[8,8] MatMul[8,8]");
}

TEST(Rewrites, NoPartOfAFlowsSumsIsRoundedToHalf) {
  const Example example([](Maker& m) -> Values {
    const Value x = open_image(m, 8);
    const Value image = relu(resize(x, Filter::Kind::Linear, 2, 1));
    const Value flow = conv(m, concat({repeated(x, 2), image}, 1), 2, window(3));
    const Value grid = swap_axes(swap_axes(flow, 1, 2), 2, 3);
    const GridSample warp({Filter::Kind::Linear}, GridSample::Outside::Zeros, false);
    return {m.builder.add(warp, {image, grid})};
  });
  const Program program = optimise(example.graph, LikeGpuInHalf());
  std::vector<DType> results;
  for (const Node& node : program.graph.nodes)
    if (node.as<Conv>()) results.push_back(node.type.dtype);
  EXPECT_EQ(results, std::vector(2, DType::F32));
}

TEST(Rewrites, TheStepsOfAnUnrolledLoopStillShareTheirWeights) {
  const Example example([](Maker& m) -> Values {
    const Value first = m.weights({8, 8}, 8);
    const Value second = m.weights({8, 8}, 8);
    Value x = m.input({5, 8});
    for (int step = 0; step < 12; ++step) x = relu(matmul(matmul(x, first), second));
    return {x};
  });
  const auto is_constant = [](const Node& node) { return node.as<Constant>() != nullptr; };
  EXPECT_LE(std::ranges::count_if(optimise(example.graph, LikeGpu()).graph.nodes, is_constant), 2);
}

TEST(Rewrites, ATableThatIsSlowToMakeIsLeftToTheRun) {
  const Example example([](Maker& m) -> Values {
    const Value x = m.input({1, 1, 512, 512});
    const Value ones = broadcast_to(constant_like(x, 1), x.shape());
    return {x / conv(m, ones, 1, window(31)), x / conv(m, ones, 1, window(7)),
            x / pool(ones, Pool::Kind::Mean, window(31))};
  });
  const Program program = optimise(example.graph, LikeGpu());
  for (const Node& node : program.graph.nodes)
    EXPECT_FALSE(node.as<Constant>() && node.type.shape == Shape({1, 1, 512, 512}));
}

TEST(Rewrites, ASoftmaxThatIsWrittenOutOverAnImageIsReducedByLines) {
  const Example example([](Maker& m) -> Values {
    const Value x = open_image(m, 2);
    const Value e = apply(Op::Exp, x - reduce(x, Op::Max, {2, 3}));
    return {e / reduce(e, Op::Add, {2, 3})};
  });
  const Program program = optimise(example.graph, LikeGpu());
  for (const Node& node : program.graph.nodes) EXPECT_FALSE(node.as<Softmax>());
}

TEST(Rewrites, UnreadTokensEndAtTheKeysAndValues) {
  const Program program = optimise(Example(two_tokens_of_a_block).graph, LikeGpu());
  Shape rows;
  for (const Node& node : program.graph.nodes)
    if (node.role() == Role::Matrix) rows.push_back(node.type.shape[node.type.rank() - 2]);
  EXPECT_EQ(join(rows), "9, 2, 2, 2, 2");
}

TEST(Rewrites, AnIntegerStemPadsItsTapsToWholeStrides) {
  const auto cpu = make_cpu_backend(1);
  std::vector<std::string> layers;
  for (const Case& each : all_cases()) {
    if (!each.name.starts_with("int8_conv") || !each.name.ends_with("stem")) continue;
    const Example example(each.outputs);
    Program program = optimise(example.graph, LikeGpu());
    const std::string kernels = kinds_of_kernels(program);
    layers.push_back(
        kernels.substr(kernels.find("Conv"), kernels.find(']') + 1 - kernels.find("Conv")));
    GuardedRun run(example, *cpu, std::move(program));
    run.run(run.launches());
    EXPECT_EQ(difference(run.outputs(), run_reference(example), 1e-5), "") << each.name;
  }
  EXPECT_EQ(join(layers, " "), "Conv[32,24,4,2] Conv[16,16,4,1] Conv[16,32,4,4]");
}

TEST(Rewrites, TheRoundingErrorsOfAFirstFilterCancel) {
  struct InHalf : LikeGpu {
    Precision precision() const override { return Precision::Fp16; }
  };
  const Example example(
      [](Maker& m) -> Values { return {conv(m, m.input({1, 3, 16, 16}), 64, window(3, 2))}; });
  const auto weights_of = [](const Graph& graph) {
    const auto layer =
        std::ranges::find_if(graph.nodes, [](const Node& node) { return node.as<Conv>(); });
    return graph[layer->inputs[1]].as<Constant>()->tensor;
  };
  const Tensor exact = weights_of(optimise(example.graph, LikeGpu()).graph);
  const auto error_of_sums = [&](const Tensor& rounded) {
    std::vector<double> sums(64);
    for (int64_t i = 0; i < exact.count(); ++i)
      sums[i / (exact.count() / 64)] += rounded.real(i) - exact.real(i);
    return std::sqrt(std::inner_product(sums.begin(), sums.end(), sums.begin(), 0.0));
  };
  EXPECT_LT(error_of_sums(weights_of(optimise(example.graph, InHalf()).graph)),
            error_of_sums(exact.converted(DType::F16)) / 3);
}

TEST_P(OnBackend, RewritesKeepTheResultAndSpreadNoNan) {
  for (const RewriteCase& each : rewrite_cases()) {
    const Example example(each.outputs);
    const Tensor& input = example.inputs.front();
    input.set(input.count() - 1, Scalar::of_real(NAN));
    GuardedRun run(example, backend(),
                   backend().favours_wide_layers() ? optimise(example.graph, backend())
                                                   : optimise(example.graph, LikeGpu()));
    run.run(run.launches());
    EXPECT_EQ(difference(run.outputs(), run_reference(example), tolerance()), "") << each.name;
  }
}

}  // namespace
}  // namespace keel::core::test
