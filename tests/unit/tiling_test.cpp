// A tiled run gives what a whole one does, within its budget.
#include <gtest/gtest.h>

#include <algorithm>
#include <cstring>
#include <regex>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/reference/reference_backend.h"
#include "base/checked.h"
#include "graph/control.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/row.h"
#include "plan/tiling/assembly.h"
#include "plan/tiling/overlap.h"
#include "plan/tiling/tiler.h"
#include "unit/backends.h"
#include "unit/fake_driver.h"
#include "unit/layers.h"
#include "unit/random_graph.h"

namespace keel::core::test {
namespace {

// KEEL_RANDOM_GRAPHS asks for a longer search.
int graph_count() { return std::stoi(os::environment("KEEL_RANDOM_GRAPHS").value_or("60")); }

bool same_bits(const std::vector<Tensor>& a, const std::vector<Tensor>& b) {
  return std::ranges::equal(a, b, [](const Tensor& x, const Tensor& y) {
    return x.shape() == y.shape() && std::memcmp(x.data(), y.data(), x.bytes()) == 0;
  });
}

// One that no search would choose: any cuts, any tiles, and any tensors kept or parked.
tiling::Tiling random_tiling(const tiling::Dataflow& flow, std::mt19937& random) {
  const int64_t size = flow.buffers[random() % flow.buffers.size()].bytes;
  tiling::Tiling choice{{random() % 3 == 0 ? 0 : size, random() % 2 == 0}};
  if (random() % 3 != 0) choice.policy.largest_sampled_kept = 0;
  for (size_t begin = flow.first_step; begin < flow.producers.size();) {
    const size_t end = std::min<size_t>(begin + 1 + random() % 8, flow.producers.size());
    const tiling::Cut cut{1 + static_cast<int64_t>(random() % 7), random() % 2 == 0,
                          random() % 2 == 0};
    choice.sweeps.push_back({{begin, end}, cut});
    begin = end;
  }
  return choice;
}

// A host's stream makes each copy as early as it may be made. This makes it as late, and
// loads before stores.
class LateStream final : public Stream {
 public:
  explicit LateStream(Stream& inner) : inner_(inner) {}
  void copy(const Transfer& transfer) override { inner_.copy(transfer); }
  double time(const std::function<void()>& work) override { return inner_.time(work); }

  void begin_copy(const Transfer& transfer, Direction direction) override {
    begun_.emplace(direction, transfer);
  }
  void end_copies() override {
    for (const auto& [direction, transfer] : std::exchange(begun_, {}))
      inner_.begin_copy(transfer, direction);
    inner_.end_copies();
  }
  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches, std::byte* word) override {
    return inner_.prepare(launches, word);
  }

 private:
  Stream& inner_;
  std::multimap<Direction, Transfer> begun_;
};

// In memory that is poisoned beforehand. Empty if the example computes nothing.
std::vector<Tensor> run_random_tiling(const Example& example, Backend& backend, int seed) {
  const Schedule schedule(optimise(example.graph, backend), backend);
  tiling::Dataflow flow(schedule, example.bindings(), backend, Ports::Inside);
  std::mt19937 random(seed);
  RunPlan plan = assemble(flow, find_localities(flow), random_tiling(flow, random));
  if (plan.sweeps.empty()) return {};
  tiling::overlap_copies(plan);
  tiling::add_nests(plan, schedule, backend);

  Allocator allocator(backend, std::make_shared<Budget>());
  const std::unique_ptr<Stream> stream = backend.open_stream();
  const UploadedWeights weights(schedule, allocator, *stream);
  const Allocator::Memory arena = allocator.allocate(plan.arena_bytes);
  const std::vector<std::byte> poison(plan.arena_bytes, kPoison);
  stream->copy_and_wait(arena.get(), poison.data(), plan.arena_bytes);
  std::vector<Tensor> outputs;
  for (const Port& port : example.graph.outputs) {
    const TensorType& type = example.graph.type_of(port);
    const Tensor& output = outputs.emplace_back(type.dtype, plan.bindings(type.shape));
    std::fill_n(output.data(), output.bytes(), kPoison);
  }
  std::vector<Tensor> inputs;
  for (const Tensor& input : example.inputs) {
    inputs.emplace_back(input.dtype(), input.shape(),
                        backend.allocate_pinned(round_up(input.bytes(), kAlignment)));
    std::copy_n(input.data(), input.bytes(), inputs.back().data());
  }
  LateStream late(*stream);
  PinnedBuffer parking;
  parking.reserve(backend, plan.parked_bytes);
  PlanRunner runner({std::shared_ptr<void>(), &schedule},
                    std::make_shared<RunPlan>(std::move(plan)), {weights.addresses, arena.get()});
  runner.run(seed % 2 == 0 || backend.is_discrete() ? *stream : late, {inputs}, {outputs},
             parking.memory.get());
  stream->wait();
  return outputs;
}

// Calls `check` with a tiled and a whole result of each case and of random graphs.
void compare_tilings(Backend& backend, int graphs,
                     const std::function<void(std::vector<Tensor>, std::vector<Tensor>)>& check) {
  std::vector<Case> cases = all_cases();
  for (int seed = 0; seed < graphs; ++seed) cases.push_back(random_tall_case(seed));
  for (int seed = 0; seed < std::ssize(cases); ++seed) {
    SCOPED_TRACE(format("{} {}", cases[seed].name, seed - std::ssize(all_cases())));
    const Example example(cases[seed].outputs);
    std::vector<Tensor> tiled;
    EXPECT_NO_THROW(tiled = run_random_tiling(example, backend, seed));
    if (!tiled.empty()) check(tiled, run_guarded(example, backend));
  }
}

TEST(Tiling, AnyDraftGivesTheSameBitsOnTheReference) {
  compare_tilings(
      *make_reference_backend(), graph_count(),
      [](const auto& tiled, const auto& whole) { EXPECT_TRUE(same_bits(tiled, whole)); });
}

TEST_P(OnBackend, AnyDraftGivesTheUntiledAnswer) {
  compare_tilings(backend(), backend().is_discrete() ? graph_count() / 4 : graph_count(),
                  [](const auto& tiled, const auto& whole) {
                    EXPECT_EQ(difference(tiled, whole, 5 * tolerance()), "");
                  });
}

TEST_P(OnBackend, APooledConvolutionInTilesGivesWhatAPoolDoes) {
  const auto layer = [](Maker& m) { return conv(m, m.input({2, 8, 23, 15}), 8, window(3)); };
  const Example fused([&](Maker& m) -> Values { return {with_pool_inside(layer(m))}; });
  const std::vector<Tensor> expected = run_reference(Example([&](Maker& m) -> Values {
    return {pool(layer(m), Pool::Kind::Max, {.size = 2, .stride = 2})};
  }));
  const std::unique_ptr<Backend> reference = make_reference_backend();
  for (int seed = 0; seed < 6; ++seed)
    EXPECT_EQ(
        difference(run_random_tiling(
                       fused, backend().pools_in_convolutions() ? backend() : *reference, seed),
                   expected, tolerance()),
        "")
        << seed;
}

using Opener = std::function<std::unique_ptr<Backend>()>;

std::unique_ptr<Backend> open_cpu() { return make_cpu_backend(1); }

Forecast forecast_of(const Example& example, const Opener& open,
                     std::optional<int64_t> budget = std::nullopt) {
  return engine_for(example, open(), budget)->forecast(feed_of(example));
}

int64_t number_in_refusal(const Example& example, const Opener& open, int64_t budget,
                          const char* pattern = "needs (\\d+) bytes") {
  const std::string message =
      error_of(Code::OutOfMemory, [&] { forecast_of(example, open, budget); });
  std::smatch found;
  ensure(std::regex_search(message, found, std::regex(pattern)), "a refusal gives a budget");
  return std::stoll(found[1]);
}

// Checks that the peak is the one foretold.
std::vector<Tensor> run_within(const Example& example, const Opener& open, int64_t budget) {
  Session session(engine_for(example, open(), budget));
  const int64_t foretold = session.engine().forecast(feed_of(example)).peak_bytes().value();
  std::vector<Tensor> outputs = session.run(feed_of(example));
  EXPECT_EQ(session.engine().allocator().usage().peak_bytes, foretold);
  EXPECT_LE(foretold, budget);
  return outputs;
}

TEST(Tiling, AnyBudgetFromTheLeastGivesTheSameBitsOnTheReference) {
  const int count = graph_count() / 3;
  int tiled = 0;
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Example example(random_tall_case(seed).outputs);
    const int64_t untiled = forecast_of(example, make_reference_backend).peak_bytes().value();
    const int64_t least = number_in_refusal(example, make_reference_backend, 1);
    EXPECT_EQ(number_in_refusal(example, make_reference_backend, least - 1), least);
    tiled += least < untiled;
    const std::vector<Tensor> whole = run_reference(example);
    const auto more = static_cast<int64_t>(std::mt19937(seed)() % (untiled - least + 1));
    for (const int64_t budget : {least, least + more})
      EXPECT_TRUE(same_bits(run_within(example, make_reference_backend, budget), whole)) << budget;
  }
  EXPECT_GT(tiled, count * 3 / 4);
}

Value two_layers(Maker& m, Value x) {
  return conv(m, relu(conv(m, x, 32, window(3))), 8, window(3));
}

// Each must run in a small share of its untiled arena.
const std::vector<Case> kLargeCases{
    {"strides_and_resizes",
     [](Maker& m) -> Values {
       const Value x = conv(m, m.dynamic({1, 3, 400, 24}, {2, 3}), 16, window(3));
       const Value deep = two_layers(m, conv(m, x, 16, window(3, 2)));
       return {conv(m, concat({x, resize(deep, Filter::Kind::Linear, 2, 1)}, 1), 3, window(3))};
     }},
    {"warp",
     [](Maker& m) -> Values {
       const Value x = m.input({1, 2, 400, 24});
       // A warp of noise multiplies its grid's rounding by the height. Unlike Winograd's method,
       // these filters round alike wherever a band starts.
       const Value flow = conv(m, relu(conv(m, x, 32, window(5))), 2, window(5));
       const Value grid = transpose(flow, {0, 2, 3, 1});
       const GridSample warp({Filter::Kind::Linear}, GridSample::Outside::Border, true);
       return {two_layers(m, m.builder.add(warp, {x, grid}))};
     }},
    {"global_reductions",
     [](Maker& m) -> Values {
       const Value x = conv(m, m.input({1, 3, 400, 24}), 16, window(3));
       const Value gated = x * apply(Op::Sigmoid, reduce(x, Op::Add, {2, 3}, true));
       return {two_layers(m, m.builder.add(Norm({2, 3}, 1e-5), {gated}))};
     }},
    {"roll",
     [](Maker& m) -> Values {
       const Value x = two_layers(m, m.input({1, 3, 400, 24}));
       return {two_layers(m, concat({slice(x, 2, 4, 396), slice(x, 2, 0, 4)}, 2))};
     }},
    {"wrapped_padding",
     [](Maker& m) -> Values {
       Value x = m.dynamic({1, 8, 400, 24}, {2, 3});
       for (int layer = 0; layer < 4; ++layer) {
         const Value padded = view(x, {1, 8, x.size(2) + 2, x.size(3) + 2}, [&](Index at) {
           for (const size_t side : {2, 3}) at[side] = mod(at[side] - 1, x.shape()[side]);
           return at;
         });
         x = conv(m, padded, 8, {.size = 3});
       }
       return {x};
     }},
    {"shifted_windows",
     [](Maker& m) -> Values {
       Value x = m.input({1, 400, 24, 8});
       const auto rolled = [](Value y, int64_t by) {
         for (const size_t side : {1, 2}) {
           const Dim size = y.shape()[side];
           y = concat(
               {slice(y, side, mod(by, size), mod(-by, size)), slice(y, side, 0, mod(by, size))},
               side);
         }
         return y;
       };
       for (const int64_t shift : {2, 1, 2}) {
         const Value cells = swap_axes(reshape(rolled(x, shift), {100, 4, 6, 4, 8}), 1, 2);
         const Value mixed = attention(m, reshape(cells, {600, 16, 8}), 1);
         x = x +
             rolled(reshape(swap_axes(reshape(mixed, {100, 6, 4, 4, 8}), 1, 2), x.shape()), -shift);
       }
       return {x};
     }},
    {"channel_attention",
     [](Maker& m) -> Values {
       const Value x = m.dynamic({1, 3, 100, 96}, {2, 3});
       const auto heads = [&] {
         return reshape(conv(m, x, 16, window(3)), {1, 2, 8, x.size(2) * x.size(3)});
       };
       const Value q = softmax(heads(), 3);
       const Value k = swap_axes(heads(), 2, 3);
       const Value mixed = matmul(softmax(matmul(q, k), 3), heads());
       return {conv(m, reshape(mixed, {1, 16, x.size(2), x.size(3)}), 3, window(3))};
     }},
    {"low_and_wide",
     [](Maker& m) -> Values { return {two_layers(m, two_layers(m, m.input({1, 3, 6, 2000})))}; }},
    {"gather",
     [](Maker& m) -> Values {
       const Value table = m.input({4000, 16});
       const Value rows = m.input({100}, DType::I64);
       return {m.builder.add(Gather({100, 16}, {{true, 1}, {false, 1}}),
                             {table, insert_axis(rows, 1)})};
     }},
    {"batch", [](Maker& m) -> Values { return {two_layers(m, m.dynamic({64, 3, 8, 8}, {0}))}; }},
    {"attention", [](Maker& m) -> Values {
       const Value x = m.input({1, 400, 8});
       const Value scores = matmul(linear(m, x, 8), swap_axes(linear(m, x, 8), 1, 2));
       return {matmul(softmax(relu(scores), 2), x)};
     }}};

TEST(Tiling, EachKindOfReachRunsInAQuarterOfItsMemory) {
  for (const Case& each : kLargeCases) {
    SCOPED_TRACE(each.name);
    const Example example(each.outputs);
    const Forecast whole = forecast_of(example, open_cpu);
    const int64_t budget = whole.weight_bytes + whole.arena_bytes.value() / 4;
    EXPECT_EQ(
        difference(run_within(example, open_cpu, budget), run_guarded(example, *open_cpu()), 2e-5),
        "");
  }
}

TEST(Tiling, ASplitRowGivesWhatThePrimitiveDoes) {
  const Example example([](Maker& m) -> Values {
    const Value x = m.dynamic({2, 3, 9, 7}, {2, 3});
    return {m.builder.add(Norm({2, 3}, 0.1), {x}), m.builder.add(Norm({1, 2, 3}, 0.1, false), {x}),
            reduce(x, Op::Add, {0, 2, 3}, true), reduce(x, Op::Max, {2, 3})};
  });
  const Bindings bindings = example.bindings();
  std::vector<Tensor> expected;
  for (const Port& port : example.graph.outputs) {
    const Node& node = example.graph[port.value];
    const Tensor& result = expected.emplace_back(node.type.dtype, bindings(node.type.shape));
    node.op->reference({bindings, {example.inputs[0].view()}, result.view()});
  }
  EXPECT_EQ(difference(run_reference(example), expected, 1e-6), "");
}

TEST_P(OnBackend, TheLinesOfASumOverPixelsMayOverflowAHalf) {
  const Example example([](Maker& m) -> Values {
    const Value image = m.input({1, 2, 64, 256}, DType::F16);
    for (int64_t i = 0; i < m.inputs[0].count(); ++i)
      m.inputs[0].set(i, Scalar::of_real(i < 3 * 32 * 256 ? 20 : -20));
    const Value pixels = reshape(image, {1, 2, 64 * 256});
    return {matmul(slice(pixels, 1, 0, 1), swap_axes(slice(pixels, 1, 1, 1), 1, 2))};
  });
  EXPECT_EQ(run_guarded(example, backend())[0].real(0), 0);
  EXPECT_EQ(run_reference(example)[0].real(0), 0);
}

TEST(Tiling, AStageBeforeAPauseIsTiled) {
  const Example example([](Maker& m) -> Values {
    const Value x = conv(m, two_layers(m, m.input({1, 1, 400, 24})), 1, window(3));
    return {slice(x, 2, 0, measure(m.input({}, DType::I64), Dim(400)).front())};
  });
  Session whole(engine_for(example, open_cpu()));
  const std::vector<Tensor> expected = whole.run(feed_of(example));
  const int64_t enough = number_in_refusal(example, open_cpu, 1, "; (\\d+) bytes are enough");
  EXPECT_LT(enough, whole.engine().allocator().usage().peak_bytes / 3);
  EXPECT_GT(forecast_of(example, open_cpu, enough).tiles, 1);
  Session tiled(engine_for(example, open_cpu(), enough));
  for (int run = 0; run < 2; ++run)
    EXPECT_EQ(difference(tiled.run(feed_of(example)), expected, 2e-5), "");
}

TEST_P(OnBackend, AWarpReadsFramesThatDoNotFitTheBudget) {
  const auto warped = [](Maker& m) -> Values {
    const Value frame = m.input({1, 4, 600, 64});
    const GridSample warp({Filter::Kind::Linear}, GridSample::Outside::Zeros, true);
    return {m.builder.add(warp, {frame, m.input({1, 600, 64, 2})})};
  };
  const Example example(warped);
  Session session(engine_for(example, open(), example.inputs[0].bytes() / 2));
  const std::vector<Tensor> expected = run_guarded(example, backend());
  for (int run = 0; run < 2; ++run) {
    const Example elsewhere(warped);
    EXPECT_EQ(difference(session.run(feed_of(elsewhere)), expected, tolerance()), "");
    EXPECT_GT(session.time(), 0);
  }
}

TEST_P(OnBackend, AModelThatPausesReadsAnInputThatDoesNotFitTheBudget) {
  Example example([](Maker& m) -> Values {
    const Value small = resize(m.input({1, 3, 640, 320}), Filter::Kind::Linear, 1, 16);
    return {slice(small, 2, 0, measure(m.input({}, DType::I64), Dim(40)).front())};
  });
  const std::vector<Tensor> expected = Session(engine_for(example, open())).run(feed_of(example));
  Session session(engine_for(example, open(), example.inputs[0].bytes() / 8));
  session.prepare(feed_of(example));
  EXPECT_EQ(difference(session.run(feed_of(example)), expected, tolerance()), "");
  EXPECT_GT(session.time(), 0);
  // No larger budget is refused, though some have room for the input and for nothing else.
  for (const int64_t more : {0, 1 << 10, 1 << 13, 1 << 18})
    Session(engine_for(example, open(), BlockPool::rounded(example.inputs[0].bytes()) + more))
        .run(feed_of(example));
  example.inputs.clear();
  error_of(Code::InvalidInput, [&] { session.time(); });
}

TEST(Tiling, ARepeatNeedsTheInputsAndAllocatesNothing) {
  Example example(kLargeCases.front().outputs);
  Session session(engine_for(example, open_cpu(), *forecast_of(example, open_cpu).arena_bytes / 4));
  session.run(feed_of(example));
  const int64_t allocations = session.engine().allocator().usage().allocations;
  session.run(feed_of(example));
  EXPECT_GT(session.time(), 0);
  EXPECT_FALSE(session.profile().empty());
  EXPECT_EQ(session.engine().allocator().usage().allocations, allocations);
  example.inputs.clear();
  error_of(Code::InvalidInput, [&] { session.time(); });
}

TEST(Tiling, DoubleBufferedBandsAreCopiedBesideTheirNeighbours) {
  const auto backend = open_cpu();
  const Example example(
      [](Maker& m) -> Values { return {two_layers(m, m.input({1, 3, 400, 24}))}; });
  const Schedule schedule(optimise(example.graph, *backend), *backend);
  tiling::Dataflow flow(schedule, example.bindings(), *backend, Ports::Inside);
  const tiling::Cut cut{.tiles = 8, .is_double_buffered = true};
  RunPlan plan = assemble(flow, find_localities(flow),
                          {{}, {{{flow.first_step, flow.producers.size()}, cut}}});
  tiling::overlap_copies(plan);
  const std::vector<Tile>& tiles = plan.sweeps.front().tiles;
  ASSERT_GT(tiles.size(), 2);
  EXPECT_FALSE(tiles.front().loads.at(0).is_overlapped);
  EXPECT_TRUE(tiles[1].loads.at(0).is_overlapped);
  EXPECT_TRUE(tiles[1].stores.at(0).is_overlapped);
}

TEST(Tiling, ARunThatOutgrowsTheCacheIsBandedWithNoBudget) {
  const auto rows = static_cast<int64_t>(open_cpu()->rates().cache_bytes) / 512;
  const Example example(
      [&](Maker& m) -> Values { return {two_layers(m, m.input({1, 3, rows, 64}))}; });
  const Forecast banded = forecast_of(example, open_cpu);
  EXPECT_GT(banded.tiles, 1);
  EXPECT_LT(*banded.arena_bytes, banded.untiled_arena_bytes);

  const auto engine = engine_for(example, open_cpu(), banded.peak_bytes());
  Session(engine).run(feed_of(example));
  EXPECT_EQ(engine->allocator().usage().peak_bytes, banded.peak_bytes());
}

TEST(Tiling, WithNoBudgetARunFitsWhatTheCardHasFree) {
  FakeDriver fake;
  const Opener open = [&] { return make_cuda_backend(0, Precision::Fp16, &fake.table); };
  const Example example(kLargeCases.front().outputs);
  EXPECT_EQ(forecast_of(example, open).tiles, 0);
  fake.free_bytes = *forecast_of(example, open).peak_bytes();
  const Forecast tiled = forecast_of(example, open);
  EXPECT_GT(tiled.tiles, 1);
  EXPECT_LT(tiled.peak_bytes(), fake.free_bytes);
}

}  // namespace
}  // namespace keel::core::test
