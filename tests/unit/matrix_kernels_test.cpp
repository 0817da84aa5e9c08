// Keel's own matrix kernels. The case list only meets the candidates that win, so these try the
// others.
#include <gtest/gtest.h>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver/modules.h"
#include "backend/cuda/driver/queue.h"
#include "backend/cuda/driver/transfers.h"
#include "backend/cuda/matrix/compile_budget.h"
#include "backend/cuda/matrix/depthwise.h"
#include "backend/cuda/matrix/sm90/gemm_tiling.h"
#include "backend/cuda/matrix/sm90/provider.h"
#include "backend/cuda/matrix/tiled/provider.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/quantisation.h"
#include "platform/os.h"
#include "unit/backends.h"
#include "unit/compilers.h"
#include "unit/fake_driver.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

Values heads(Maker& m, int64_t queries, int64_t keys, int64_t key_width, int64_t value_width) {
  return {m.input({2, 2, queries, key_width}), m.input({2, 2, keys, key_width}),
          m.input({2, 2, keys, value_width})};
}

Value attend(Values operands, Value bias = {}, float scale = 0.7F) {
  if (bias) operands.push_back(bias);
  return operands[0].builder().add(Attention(scale), operands);
}

// Minus infinity for about half of the keys, and a bias for the others.
Value mask(Maker& m, const Extents& shape) {
  return map([](const Expr& x) { return select(x < 0, number(-HUGE_VAL, x->type), x); },
             m.input(shape));
}

// A 3-D convolution with a filter of its own along each axis.
Value factored(Maker& m, const Windows& windows) {
  const Extents filters{32, 16, windows[0].size, windows[1].size, windows[2].size};
  return m.builder.add(Conv(windows, 1, {}), {m.input({2, 16, 5, 9, 11}), m.weights(filters, 100)});
}

// A filter of its own along each axis, over lines of 2^16 elements.
Value factored_image(Maker& m, const Windows& windows) {
  return m.builder.add(
      Conv(windows, 1, {}),
      {m.input({1, 64, 2, 1024}), m.weights({16, 64, windows[0].size, windows[1].size}, 192)});
}

#define CASE(name, ...) {#name, [](Maker& m) -> Values { __VA_ARGS__; }}

// The last matrix step of each is tried.
std::vector<Case> layers() {
  std::vector<Case> all {
    CASE(residual, const Value x = conv(m, m.input({2, 8, 19, 21}), 64, window(1));
         return {leaky(conv(m, x, 64, window(3)) + x)}),
        CASE(three_chunks, return {conv(m, m.input({1, 96, 17, 9}), 96, window(3))}),
        CASE(deep, return {relu(conv(m, m.input({3, 256, 7, 7}), 136, window(3)))}),
        CASE(very_deep, return {conv(m, m.input({1, 1024, 5, 5}), 136, window(3))}),
        CASE(folded, return {conv(m, m.input({2, 16, 37, 22}), 32, window(3, 2))}),
        CASE(folded_wide, return {conv(m, m.input({1, 32, 20, 36}), 48, window(5, 2))}),
        CASE(uneven, return {conv(m, m.input({2, 24, 15, 13}), 40, {3, 3, 2, 1, 2})}),
        CASE(dilated, return {conv(m, m.input({1, 8, 21, 18}), 8, window(3, 1, 3))}),
        CASE(atrous, return {conv(m, m.input({2, 136, 29, 21}), 72, window(3, 1, 12))}),
        CASE(skipping, return {conv(m, m.input({3, 128, 14, 15}), 256, window(1, 2))}),
        CASE(pooled, return {with_pool_inside(conv(m, m.input({2, 32, 37, 23}), 72, window(3)))}),
        CASE(line, return {conv(m, m.input({2, 40, 150}), 16, window(5))}),
        CASE(long_filter, return {conv(m, m.input({2, 16, 90}), 24, window(41))}),
        CASE(large_filter, return {conv(m, m.input({1, 8, 19, 12}), 24, window(15))}),
        CASE(far_taps, return {factored_image(m, {window(3, 1, 1 << 15), window(1)})}),
        CASE(one_far_tap, return {factored_image(m, {{1, 1, (int64_t{1} << 31) - 1}, window(3)})}),
        CASE(rows, return {gelu(linear(m, m.input({3, 111, 520}), 384))}),
        CASE(many_rows, return {linear(m, m.input({70001, 16}), 32)}),
        CASE(some_rows,
             return {linear(m, slice(linear(m, m.input({3, 50, 8}), 64), 1, 1, 45), 24)}),
        CASE(wide, return {linear(m, m.input({300, 200}), 520)}),
        CASE(one_row, return {linear(m, m.input({1, 1024}), 200)}),
        CASE(grouped, return {relu(conv(m, m.input({2, 64, 9, 11}), 96, window(3), 4))}),
        CASE(narrow_groups, return {conv(m, m.input({1, 18, 9, 11}), 21, window(3, 2), 3)}),
        CASE(depthwise, const Value x = conv(m, m.input({2, 8, 15, 17}), 24, window(1));
             return {relu(conv(m, x, 24, window(3), 24) + x)}),
        CASE(wide_depthwise, return {conv(m, m.input({1, 16, 9, 14}), 16, window(7), 16)}),
        CASE(strided_depthwise,
             return {conv(m, m.input({2, 12, 19, 18}), 12, {5, 2, 1, 1, 2}, 12)}),
        CASE(dilated_depthwise, return {conv(m, m.input({1, 7, 13, 16}), 7, window(3, 1, 3), 7)}),
        CASE(huge_depthwise, return {conv(m, m.input({1, 8, 20, 9}), 8, window(31), 8)}),
        CASE(line_depthwise, return {conv(m, m.input({3, 16, 70}), 16, window(9), 16)}),
        CASE(volume, const Value x = m.input({2, 16, 5, 6, 7});
             return {conv(m, x, 16, window(3)) + x}),
        CASE(dilated_volume, return {conv(m, m.input({1, 8, 9, 8, 7}), 72, window(3, 2, 2))}),
        CASE(flat_in_time, return {factored(m, {window(1), window(3, 2), window(3, 2)})}),
        CASE(flat_in_space, return {factored(m, {window(3, 2), window(1), window(1)})}),
        CASE(batched, return {matmul(m.input({2, 3, 70, 48}), m.input({2, 3, 48, 72}))}),
        CASE(odd, return {matmul(m.input({3, 37, 53}), m.input({3, 53, 29}))}),
        CASE(transposed, return {matmul(swap_axes(m.input({2, 40, 136}), 1, 2),
                                        swap_axes(m.input({2, 88, 40}), 1, 2))}),
        CASE(attention, return {attend(heads(m, 150, 333, 64, 64))}),
        CASE(short_attention, return {attend(heads(m, 3, 5, 24, 40))}),
        CASE(wide_attention, return {attend(heads(m, 70, 128, 128, 72))}),
        CASE(masked_attention,
             return {attend(heads(m, 49, 150, 32, 32), mask(m, {1, 2, 49, 150}))}),
        CASE(biased_attention,
             return {attend(heads(m, 140, 136, 64, 64), m.input({2, 2, 140, 136}))}),
        CASE(wide_keys_attention, return {attend(heads(m, 70, 150, 200, 64), {}, 0.2F)}),
        CASE(sharp_attention, return {attend(heads(m, 70, 400, 16, 16), {}, 3)}),
        CASE(odd_attention,
             return {attend(heads(m, 37, 45, 13, 7), m.input({2, 1, 37, 45}), -0.5F)}),
        CASE(widest_attention, return {attend({m.dynamic({1, 1, 40, 512}, {2}),
                                               m.input({1, 1, 70, 512}), m.input({1, 1, 70, 400})},
                                              {}, 0.1F)}),
  };
  std::ranges::copy_if(all_cases(), std::back_inserter(all), [](const Case& each) {
    return each.name.find("8_conv") != each.name.npos ||
           each.name.find("8_matmul") != each.name.npos;
  });
  return all;
}

cuda::Providers own_providers(const cuda::Device& device, const cuda::Card& card) {
  cuda::Providers all;
  all.push_back(cuda::make_depthwise_provider(card));
  if (card.has_wgmma) all.push_back(cuda::sm90::make_provider(device, card));
  cuda::tiled::add_providers(all, card);
  return all;
}

// An example in a backend's memory, split at its last matrix step.
struct Layer {
  Layer(const Example& example, Backend& backend)
      : run(example, backend, optimise(example.graph, backend)),
        launches(run.launches()),
        matrix(
            std::find_if(launches.rbegin(), launches.rend(),
                         [](const Launch& each) { return each.step->node->role() == Role::Matrix; })
                .base() -
            1),
        request{*matrix, *localise(*matrix->step, *matrix->bindings), backend.precision(), true} {}

  cuda::Candidates candidates(cuda::Provider& provider) const {
    cuda::Candidates all = provider.candidates(request);
    std::erase_if(all,
                  [&](const auto& each) { return each.workspace_bytes > matrix->workspace_bytes; });
    return all;
  }
  void run_in_order(std::vector<Launch> some) {
    for (size_t i = 0; i < some.size(); ++i) some[i].after.assign(i > 0, i - 1);
    run.run(some);
  }
  Block output() const {
    const BufferId id = matrix->step->output.buffer;
    return {run.plan.buffers[id].offset, run.schedule.program.buffers[id].bytes(run.plan.bindings)};
  }

  GuardedRun run;
  std::vector<Launch> launches;
  std::vector<Launch>::iterator matrix;
  cuda::Request request;
};

// Runs candidates on the GPU.
class Trials {
 public:
  explicit Trials(double tolerance) : tolerance_(tolerance) {}

  // Of each provider, the kernel that has been tried least, with all the candidates that share it.
  cuda::Candidates least_tried(const Layer& layer) {
    cuda::Candidates chosen;
    for (const auto& provider : providers_) {
      const cuda::Candidates all = layer.candidates(*provider);
      if (all.empty()) continue;
      const std::string kernel =
          std::ranges::min(all, {}, [&](const auto& each) { return tries_[each.kernel]; }).kernel;
      ++tries_[kernel];
      std::ranges::copy_if(all, std::back_inserter(chosen),
                           [&](const auto& each) { return each.kernel == kernel; });
    }
    return chosen;
  }

  cuda::Candidates untried(const Layer& layer) const {
    cuda::Candidates chosen;
    for (const auto& provider : providers_)
      std::ranges::copy_if(layer.candidates(*provider), std::back_inserter(chosen),
                           [&](const auto& each) { return !tried_.contains(each.name); });
    return chosen;
  }

  void run(Layer& layer, const std::vector<Tensor>& expected, const std::string& name) {
    const cuda::Candidates chosen = least_tried(layer);
    EXPECT_FALSE(chosen.empty()) << name;
    run(layer, chosen, expected, name);
  }

  void run(Layer& layer, const cuda::Candidates& chosen, const std::vector<Tensor>& expected,
           const std::string& name) {
    layer.run_in_order({layer.launches.begin(), layer.matrix});
    std::set<cuda::KernelSource> sources;
    for (const cuda::Candidate& candidate : chosen) sources.insert(candidate.source(layer.request));
    modules_.precompile(sources);
    const Tensor poison(DType::U8, {layer.output().bytes});
    std::fill_n(poison.data(), poison.bytes(), kPoison);
    for (const cuda::Candidate& candidate : chosen) {
      layer.run.write(layer.output(), poison);
      candidate.bind(layer.request,
                     modules_.load(candidate.source(layer.request)))(queue_.stream());
      queue_.wait();
      layer.run_in_order({layer.matrix + 1, layer.launches.end()});
      EXPECT_EQ(difference(layer.run.outputs(), expected, tolerance_), "")
          << name << ", " << candidate.name;
      tried_.insert(candidate.name);
    }
  }

  size_t count_tried() const { return tried_.size(); }

  const int64_t* count_on_device(int64_t count) {
    const auto& memory = counts_.emplace_back(cuda::allocate_for_caller(device_, sizeof count));
    cuda::enqueue_copy(device_, {memory.get(), reinterpret_cast<std::byte*>(&count), sizeof count},
                       queue_.stream());
    queue_.wait();
    return reinterpret_cast<const int64_t*>(memory.get());
  }

 private:
  double tolerance_;
  const cuda::Device device_{cuda::Driver::installed(), 0};
  const cuda::Device::Current current_{device_};
  const cuda::Queue queue_{device_};
  FileCache cache_;
  cuda::Modules modules_{device_, cuda::Card::of(device_), cache_};
  cuda::Providers providers_ = own_providers(device_, modules_.compiler().card());
  std::map<std::string, int> tries_;  // By kernel.
  std::set<std::string> tried_;       // By candidate.
  std::vector<std::shared_ptr<std::byte>> counts_;
};

// Each layer first meets one kernel of each provider. Then each candidate that is left runs on the
// first layer that offers it.
void try_layers(Backend& backend, double tolerance, bool are_attention) {
  Trials trials(tolerance);
  for (const bool is_first_round : {true, false})
    for (const Case& each : layers()) {
      if (each.name.ends_with("attention") != are_attention) continue;
      const Example example(each.outputs);
      Layer layer(example, backend);
      if (is_first_round)
        trials.run(layer, run_reference(example), each.name);
      else if (const cuda::Candidates rest = trials.untried(layer); !rest.empty())
        trials.run(layer, rest, run_reference(example), each.name);
    }
  std::printf("%zu candidates ran in %s.\n", trials.count_tried(), name_of(backend.precision()));
}

TEST_P(OnBackend, EveryGemmGivesTheReferenceAnswer) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  try_layers(backend(), tolerance(), false);
}

TEST_P(OnBackend, EveryFlashAttentionGivesTheReferenceAnswer) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  try_layers(backend(), tolerance(), true);
}

// Each block takes enough tiles to reuse its output's stages.
TEST_P(OnBackend, StagedOutputsSurviveManyTiles) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  const Example example([](Maker& m) -> Values {
    return {relu(linear(m, m.input({200001, 8}), 40) + m.input({200001, 40}))};
  });
  Layer layer(example, backend());
  Trials trials(tolerance());
  cuda::Candidates staged = trials.untried(layer);
  std::erase_if(staged, [](const cuda::Candidate& each) { return !each.name.ends_with("staged"); });
  if (staged.empty()) GTEST_SKIP() << "only Hopper's kernels stage their outputs";
  trials.run(layer, staged, run_reference(example), "many tiles");
}

TEST_P(OnBackend, BfloatKernelsGiveTheReferenceAnswer) {
  if (!backend().gpu_setup() || backend().precision() != Precision::Fp32)
    GTEST_SKIP() << "once is enough";
  Trials trials(2e-2);
  const auto input = [](Maker& m, const Extents& shape) { return m.input(shape, DType::BF16); };
  const Example product(
      [&](Maker& m) -> Values { return {matmul(input(m, {70, 96}), input(m, {96, 40}))}; });
  const Example attention([&](Maker& m) -> Values {
    return {attend({input(m, {1, 2, 50, 32}), input(m, {1, 2, 90, 32}), input(m, {1, 2, 90, 48})})};
  });
  for (const Example* example : {&product, &attention}) {
    Layer layer(*example, backend());
    trials.run(layer, run_reference(*example), "bfloat");
  }
}

TEST_P(OnBackend, TheLargestFloatsStayFiniteInAProduct) {
  if (!backend().gpu_setup() || backend().precision() != Precision::Fp32)
    GTEST_SKIP() << "only a GPU's FP32 splits its operands";
  const Example example([](Maker& m) -> Values {
    const auto small = [](const Expr& x) { return x * x * number(1e-6, x->type); };
    const auto lowest_if_negative = [](const Expr& x) {
      return select(x < 0, number(std::numeric_limits<float>::lowest(), x->type), x);
    };
    return {matmul(map(small, m.input({70, 96})), map(lowest_if_negative, m.input({96, 40})))};
  });
  Layer layer(example, backend());
  Trials(tolerance()).run(layer, run_reference(example), "largest");
}

TEST_P(OnBackend, BytesRoundToEvenAndSaturate) {
  for (const DType dtype : {DType::U8, DType::I8}) {
    const Example example([&](Maker& m) -> Values {
      // Every quarter from -300 to 300, and the floats on each side of it.
      const Value steps = generate(m.builder, {DType::F32, {3, 2400}}, [](const Index& at) {
        const Expr quarters = cast(index_value(at[1] - 1200), DType::F32) / 4;
        return quarters * (cast(index_value(at[0] - 1), DType::F32) * 0x1p-23 + 1);
      });
      const auto rounded = [&](const Expr& x, const Expr& noise) {
        return quantised(select(noise < -0.99, x * 1e38, x), dtype);
      };
      return {map_all(
          {steps, m.input({3, 2400})}, [&](std::span<const Expr> v) { return rounded(v[0], v[1]); },
          dtype)};
    });
    EXPECT_EQ(difference(run_guarded(example, backend()), run_reference(example), 0), "");
  }
}

TEST_P(OnBackend, HugeScoresGiveAFiniteSoftmax) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  // Powers of two, whose products and sums are exact in every precision, so ties stay ties.
  const Example example([](Maker& m) -> Values {
    const auto huge = [](const Expr& x) {
      return select(x < 0, number(0, x->type), number(0x1p15, x->type));
    };
    const Values all = heads(m, 70, 200, 64, 64);
    return {attend({map(huge, all[0]), map(huge, all[1]), all[2]})};
  });
  Layer layer(example, backend());
  Trials(tolerance()).run(layer, run_reference(example), "huge");
}

TEST_P(OnBackend, NanWeightsBecomeZerosIfAsked) {
  for (const bool has_mask : {false, true}) {
    const Example example([&](Maker& m) -> Values {
      Values operands = heads(m, 70, 90, 32, 40);
      for (const size_t i : {0, 2})
        operands[i] = map([](const Expr& x) { return select(x < -0.99, number(NAN, x->type), x); },
                          operands[i]);
      if (has_mask) operands.push_back(broadcast_to(mask(m, {1, 2, 70, 1}), {1, 2, 70, 90}));
      Attention attention(0.7F);
      attention.zeroes_nan_weights = true;
      return {m.builder.add(attention, operands)};
    });
    const std::vector<Tensor> expected = run_reference(example);
    if (backend().gpu_setup()) {
      Layer layer(example, backend());
      Trials(tolerance()).run(layer, expected, has_mask ? "masked" : "plain");
    } else {
      EXPECT_EQ(difference(run_guarded(example, backend()), expected, tolerance()), "") << has_mask;
    }
  }
}

// Zeros from `live` on. A slice would move ahead of the layer.
Value masked(Value x, size_t axis, int64_t live) {
  const Dim index = axis_variable(axis, x.shape()[axis]);
  return map(
      [&](const Expr& element) {
        return select(nonnegative(live - 1 - index), element, number(0, element->type));
      },
      x);
}

TEST_P(OnBackend, KernelsSkipWhatIsBeyondTheLiveRows) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  Trials trials(tolerance());
  const std::vector<std::pair<int64_t, Case>> cases{
      {3, CASE(images, return {masked(conv(m, m.input({9, 32, 9, 11}), 32, window(3)), 0, 3)})},
      {130,
       CASE(rows, return {masked(matmul(m.input({700, 256}), m.weights({256, 64}, 256)), 0, 130)})},
      {65, CASE(queries, return {masked(attend(heads(m, 400, 70, 32, 32)), 2, 65)})}};
  for (const auto& [live, each] : cases) {
    const Example example(each.outputs);
    Layer layer(example, backend());
    layer.request.live_rows = trials.count_on_device(live);
    trials.run(layer, run_reference(example), each.name);
    const Tensor written = layer.run.read(layer.output());
    const std::byte* const end = written.data() + written.bytes();
    EXPECT_EQ(std::count(end - 16, end, kPoison), 16) << each.name;
  }
}

TEST_P(OnBackend, OnlyLiveKeysTakePartInTheSoftmax) {
  if (!backend().gpu_setup()) GTEST_SKIP() << "only a GPU has candidates";
  Trials trials(tolerance());
  for (const int64_t live : {0, 1, 131}) {
    const Example whole([](Maker& m) -> Values { return {attend(heads(m, 70, 300, 32, 32))}; });
    const Example cut([&](Maker& m) -> Values {
      const Values all = heads(m, 70, 300, 32, 32);
      if (live == 0) return {all[0] - all[0]};
      return {attend({all[0], slice(all[1], 2, 0, live), slice(all[2], 2, 0, live)})};
    });
    Layer layer(whole, backend());
    layer.request.live_keys = trials.count_on_device(live);
    trials.run(layer, run_reference(cut), format("{} keys", live));
  }
}

// Calls `visit` with each layer of these names, and all its candidates, on a fake
// card.
void for_each_layer(FakeDriver& fake, Precision precision, const std::set<std::string>& names,
                    const std::function<void(const Layer&, const cuda::Candidates&)>& visit) {
  const auto backend = make_cuda_backend(0, precision, &fake.table);
  const cuda::Device device(fake.table, 0);
  const cuda::Compiler compiler(cuda::Card::of(device), fake.version);
  for (const Case& each : layers()) {
    if (!names.empty() && !names.contains(each.name)) continue;
    SCOPED_TRACE(format("{} in {} on sm_{}", each.name, name_of(precision), fake.architecture));
    const Layer layer(Example(each.outputs), *backend);
    cuda::Candidates all;
    for (const auto& provider : own_providers(device, compiler.card()))
      std::ranges::move(layer.candidates(*provider), std::back_inserter(all));
    ASSERT_FALSE(all.empty());
    visit(layer, all);
  }
}

TEST(MatrixKernels, EveryLayerHasCandidatesWithNamesOfTheirOwn) {
  FakeDriver fake;
  for (const int architecture : {75, 86, 90}) {
    fake.architecture = architecture;
    for (const Precision precision : {Precision::Fp32, Precision::Fp16})
      for_each_layer(fake, precision, {}, [](const Layer&, const cuda::Candidates& all) {
        std::set<std::string> names;
        for (const cuda::Candidate& each : all)
          EXPECT_TRUE(names.insert(each.name).second) << each.name;
      });
  }
}

TEST(MatrixKernels, ACompileBudgetKeepsWhatPromisesMost) {
  FakeDriver fake;
  for_each_layer(fake, Precision::Fp16, {"rows"}, [](const Layer& layer, const cuda::Candidates&) {
    const auto list_of = [&](const std::vector<std::pair<std::string, double>>& estimates) {
      cuda::Shortlist list{layer.request};
      for (const auto& [name, clocks] : estimates)
        list.likeliest.push_back(
            {.name = name,
             .estimate = [clocks = clocks](int) { return clocks; },
             .source =
                 [name = name](const cuda::Request&) { return cuda::KernelSource{name, name}; }});
      return list;
    };
    const auto kept_with = [&](size_t most_sources) {
      cuda::Shortlist brief = list_of({{"a", 10}, {"b", 10}, {"c", 11}});
      cuda::Shortlist lengthy = list_of({{"c", 1000}, {"d", 1100}, {"e", 1900}});
      cuda::fit_compile_budget(std::array{&brief, &lengthy}, most_sources, 132);
      std::string names;
      for (const cuda::Shortlist* list : {&brief, &lengthy})
        for (const cuda::Candidate& each : list->likeliest) names += each.name;
      return names;
    };
    EXPECT_EQ(kept_with(5), "abccde");
    EXPECT_EQ(kept_with(4), "abccd");
    EXPECT_EQ(kept_with(3), "accd");
    EXPECT_EQ(kept_with(0), "acc");
  });
}

TEST(HopperKernels, SomeLayerHasEachTile) {
  FakeDriver fake;
  std::set<std::string> missing;
  for (const cuda::sm90::GemmTile& tile : cuda::sm90::all_gemm_tiles()) missing.insert(tile.name());
  for (const Precision precision : {Precision::Tf32, Precision::Fp16})
    for_each_layer(fake, precision, {}, [&](const Layer&, const cuda::Candidates& all) {
      for (const cuda::Candidate& each : all) missing.erase(each.name);
    });
  EXPECT_EQ(missing, std::set<std::string>());
}

TEST(HopperKernels, ACandidateOfEachKindCompiles) {
  FakeDriver fake;
  const std::set<std::string> names{"sm90_gemm_halo_128x64_1wg_pingpong",
                                    "sm90_gemm_im2col_64x32_1wg_splitk4", "sm90_gemm_128x32_2wg",
                                    "sm90_gemm_halo_128x64_2wg_pingpong_staged",
                                    "sm90_flash_attention_128x64_4stage"};
  std::set<std::string> compiled;
  for_each_layer(
      fake, Precision::Fp16, {"residual", "rows", "attention"},
      [&](const Layer& layer, const cuda::Candidates& all) {
        for (const cuda::Candidate& each : all) {
          if (!names.contains(each.name) || !compiled.insert(each.name).second) continue;
          const cuda::KernelSource source = each.source(layer.request);
          for (const cuda::Compiler& compiler : compilers_for(90))
            EXPECT_FALSE(compiler.card().has_wgmma && compiler.compile(source).image.empty());
        }
      });
  EXPECT_EQ(compiled, names);
}

struct SpillCheck {
  int driver_version;  // It decides the NVRTC.
  int architecture;
  Precision precision;
  std::set<std::string> layers;
};

// The true cubins of each card, for which CTest provides the older NVRTCs. Only the largest tile of
// the card's first provider is compiled, unless KEEL_SPILLS asks for every kernel of one card.
TEST(TiledKernels, NoneSpillsOnAnyCard) {
  const std::string asked = os::environment("KEEL_SPILLS").value_or("");
  if (asked.empty()) GTEST_SKIP() << "KEEL_SPILLS is neither `largest` nor a card, such as sm_86";
  const bool wants_all = asked != "largest";
  const std::vector<SpillCheck> checks{
      {12090, 61, Precision::Fp32, {"deep", "attention"}},
      {12090, 61, Precision::Fp16, {"deep", "masked_attention"}},
      {11080, 60, Precision::Fp16, {"int8_conv_residual"}},
      {11080, 72, Precision::Fp16, {"deep"}},
      {12090, 75, Precision::Fp16, {"deep", "attention", "int8_conv_residual"}},
      {12090, 80, Precision::Fp32, {"deep", "attention"}},
      {11080, 86, Precision::Fp16, {"deep", "masked_attention"}},
      {11080, 87, Precision::Tf32, {"dilated_volume", "wide_attention"}},
      {12090, 89, Precision::Fp16, {"fp8_matmul_gelu"}},
      {13000, 90, Precision::Fp32, {"rows", "wide_depthwise"}},
      {13000, 100, Precision::Fp16, {"batched"}},
      {13000, 120, Precision::Fp16, {"wide", "widest_attention"}}};
  FakeDriver fake;
  for (const SpillCheck& check : checks) {
    if (wants_all && asked != format("sm_{}", check.architecture)) continue;
    fake.version = check.driver_version;
    fake.architecture = check.architecture;
    const cuda::Compiler compiler(cuda::Card::of_architecture(fake.architecture), fake.version);
    std::set<cuda::KernelSource> compiled;
    for_each_layer(
        fake, check.precision,
        wants_all ? std::set<std::string>{"deep", "wide", "attention", "masked_attention",
                                          "wide_attention"}
                  : check.layers,
        [&](const Layer& layer, const cuda::Candidates& all) {
          for (const cuda::Candidate& each : std::span(all).first(wants_all ? all.size() : 1)) {
            const cuda::KernelSource source = each.source(layer.request);
            if (!compiled.insert(source).second) continue;
            std::string report;
            compiler.compile(source, &report);
            EXPECT_NE(report.find(" 0 bytes spill stores"), report.npos) << each.name << '\n'
                                                                         << report;
          }
        });
    EXPECT_FALSE(compiled.empty());
  }
}

}  // namespace
}  // namespace keel::core::test
