// Counts that stay on the device: a run with them must give what one with a pause for each gives.
#include "graph/held_counts.h"

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "graph/control.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/gather.h"
#include "passes/count_holding.h"
#include "platform/os.h"
#include "unit/backends.h"
#include "unit/counted_example.h"
#include "unit/fake_driver.h"
#include "unit/layers.h"
#include "unit/random_graph.h"

namespace keel::core::test {
namespace {

std::shared_ptr<Engine> engine_borrowing(Backend& backend, const Example& example) {
  return std::make_shared<Engine>(Model(example.graph),
                                  std::shared_ptr<Backend>(std::shared_ptr<void>(), &backend),
                                  std::make_shared<Budget>(std::nullopt));
}

bool is_one_stage(Engine& engine, const Example& example) {
  return !engine.variant_for(feed_of(example))->staged.is_staged();
}

size_t pauses_left(const std::function<Values(Maker&)>& outputs) {
  Graph graph = Example(outputs).graph;
  hold_counts(graph);
  return graph.pauses.size();
}

Dim count_up_to(Maker& m, int64_t most) {
  return measure(m.input({}, DType::I64, most, most), Dim(most)).front();
}

// One session runs the example at several counts. The first run leaves NaN all over its arena.
void check_counts(const Case& each, Backend& backend, double tolerance, bool must_hold) {
  SCOPED_TRACE(each.name);
  Example plain(each.outputs);
  if (plain.graph.symbols.empty()) return;
  const Example full = plain;
  Example counted = with_counts(full);
  Session session(engine_borrowing(backend, counted));
  std::ranges::copy_n(CountedInputs(full, [](int64_t) { return 0; }).counted.begin(),
                      std::ssize(full.inputs), counted.inputs.begin());
  session.run(feed_of(counted));

  for (const int64_t percent : {70, 0, 100, 1, 25}) {
    SCOPED_TRACE(percent);
    CountedInputs inputs(full, [&](int64_t size) { return (size * percent + 99) / 100; });
    plain.inputs = std::move(inputs.cropped);
    counted.inputs = std::move(inputs.counted);
    std::vector<Tensor> expected;
    try {
      expected = run_reference(plain);
    } catch (const Error& error) {
      EXPECT_EQ(error_of(error.code(), [&] { session.run(feed_of(counted)); }), error.what());
      continue;
    }
    EXPECT_EQ(difference(session.run(feed_of(counted)), expected, tolerance), "");
  }
  EXPECT_TRUE(!must_hold || is_one_stage(session.engine(), counted));
}

TEST_P(OnBackend, HeldCountsReachEveryKindOfKernel) {
  // The CPU pauses instead if its cache is too small for an example.
  for (const Case& each : counted_cases())
    check_counts(each, backend(), tolerance(), backend().is_discrete());
}

TEST_P(OnBackend, AnyDynamicSizeMayBeACount) {
  for (const Case& each : all_cases()) check_counts(each, backend(), tolerance(), false);
  const int count = std::stoi(os::environment("KEEL_RANDOM_GRAPHS").value_or("40"));
  for (int seed = 0; seed < count; ++seed)
    check_counts(random_case(seed), backend(), 5 * tolerance(), false);
}

// The slice would be far outside its tensor, and the index after it is read from what it leaves.
TEST_P(OnBackend, ACountThatBreaksARequirementStopsTheKernelsThatRelyOnIt) {
  Example example([](Maker& m) -> Values {
    const Dim n = count_up_to(m, 1 << 20);
    const Dim later = count_up_to(m, 4);
    const Value x = m.input({8}, DType::I64, 0, 7);
    m.builder.require().nonnegative(8 - n, {"cannot take {} of 8", n});
    const Value part = slice(x, 0, 0, n);
    return {m.builder.add(Gather({n}, {{true, 1}}), {x, part}), slice(x, 0, 0, later)};
  });
  Session session(engine_borrowing(backend(), example));
  EXPECT_EQ(error_of(Code::InvalidInput, [&] { session.run(feed_of(example)); }),
            "node \"example\" (Test): cannot take 1048576 of 8");
  example.inputs[0].set(0, Scalar::of_integer(5));
  const std::vector<Tensor> outputs = session.run(feed_of(example));
  EXPECT_EQ(outputs[0].shape(), Extents{5});
  EXPECT_EQ(outputs[1].shape(), Extents{4});
}

TEST_P(OnBackend, AStageMayHoldCountsThatALoopAfterItUses) {
  Example example([](Maker& m) {
    const Dim n = count_up_to(m, 6);
    const Value x = slice(m.input({6}, DType::I32), 0, 0, n);
    return loop(m.builder, truth(true), n, {x}, [&](const Dim&, const Values& carried) {
      return Iteration{truth(true), {carried[0] + x}, {}};
    });
  });
  Session session(engine_borrowing(backend(), example));
  for (const int64_t n : {3, 0, 6}) {
    example.inputs[0].set(0, Scalar::of_integer(n));
    const Tensor sums = session.run(feed_of(example)).front();
    ASSERT_EQ(sums.shape(), Extents{n});
    for (int64_t i = 0; i < n; ++i) EXPECT_EQ(sums.real(i), (n + 1) * example.inputs[1].real(i));
  }
  EXPECT_TRUE(session.engine().variant_for(feed_of(example))->staged.holds_counts());
}

TEST(HeldCounts, ASizeIsBoundedUnlessItCanFallAsACountRises) {
  const Dim n = Dim::symbol(0, "n");
  const Dim other = Dim::symbol(1, "other");
  HeldCounts held;
  held.add(0, 100);
  held.add(1, 2 * n);
  EXPECT_EQ(held.capacity(min(other, 150) + n), 250);
  for (const Dim& size : {n * other, max(n - 1, 0), n - min(n, 3), ceil_div(n, 8)})
    EXPECT_TRUE(held.is_bounded(size)) << to_string(size);
  for (const Dim& size : {100 - n, mod(n, 8), floor_div(64, n), broadcast(n, other)})
    EXPECT_FALSE(held.is_bounded(size)) << to_string(size);
}

TEST(HeldCounts, APauseStaysWhereCapacityWouldNotDo) {
  const auto taken = [](Maker& m, const Dim& size) -> Values {
    return {slice(m.input({8}), 0, 0, size)};
  };
  EXPECT_EQ(pauses_left([&](Maker& m) { return taken(m, count_up_to(m, 8)); }), 0);
  EXPECT_EQ(pauses_left([&](Maker& m) { return taken(m, 8 - count_up_to(m, 8)); }), 1);
  EXPECT_EQ(pauses_left([&](Maker& m) {
              const Expr root = apply(Op::Sqrt, real_value(count_up_to(m, 8)));
              return taken(m, m.builder.size_from(root));
            }),
            1);
  EXPECT_EQ(pauses_left([](Maker& m) -> Values {
              const Value image = slice(m.input({1, 2, 8, 8}), 2, 0, count_up_to(m, 8));
              return {conv(m, image, 2, window(3))};
            }),
            1);
}

// `yes` is for a count of zero.
using Side = std::function<Values(Value rows, Value x)>;
Example guarded(const Side& yes, const Side& no) {
  return Example([&](Maker& m) {
    const Dim n = count_up_to(m, 4);
    const Value x = m.input({4}, DType::I32);
    const Value rows = slice(x, 0, 0, n);
    return branch(
        m.builder, nonnegative(-n), [&] { return yes(rows, x); }, [&] { return no(rows, x); });
  });
}

TEST(HeldCounts, ABranchThatOnlyGuardsAgainstAnEmptyTensorIsGone) {
  Example example = guarded(
      [](Value rows, Value) -> Values {
        return {rows.builder().add_constant(Tensor(DType::I32, {0})),
                reshape(scalar(rows.builder(), -1, DType::I32), {1})};
      },
      [](Value rows, Value) -> Values { return {rows + rows, reduce(rows, Op::Max, {0})}; });
  EXPECT_EQ(example.graph.pauses.size(), 1);
  Session session(engine_for(example, make_cpu_backend(1)));
  example.inputs[0].set(0, Scalar::of_integer(0));
  EXPECT_EQ(session.run(feed_of(example))[0].count(), 0);
  EXPECT_EQ(session.run(feed_of(example))[1].real(0), -1);
  example.inputs[0].set(0, Scalar::of_integer(1));
  EXPECT_EQ(session.run(feed_of(example))[0].real(0), 2 * example.inputs[1].real(0));
  EXPECT_EQ(session.run(feed_of(example))[1].real(0), example.inputs[1].real(0));
}

TEST(HeldCounts, ABranchStaysIfItsOtherSideWouldFailOnAnEmptyTensor) {
  const auto whole_input = [](Value, Value x) -> Values { return {x}; };
  const auto divided = [](Value rows, Value x) -> Values {
    return {x / reduce(rows, Op::Add, {0})};
  };
  const auto first_added = [](Value rows, Value x) -> Values {
    rows.builder().require().nonnegative(rows.size(0) - 1, "it is empty");
    return {x + slice(rows, 0, 0, 1)};
  };
  for (const Side& side : {Side(divided), Side(first_added)}) {
    Example example = guarded(whole_input, side);
    EXPECT_EQ(example.graph.pauses.size(), 4);
    example.inputs[0].set(0, Scalar::of_integer(0));
    Session session(engine_for(example, make_cpu_backend(1)));
    EXPECT_EQ(difference(session.run(feed_of(example)), {example.inputs[1]}, 0), "");
  }
}

Values outer_product(Maker& m, int64_t most) {
  const Dim n = count_up_to(m, most);
  const Value x = slice(m.input({most}), 0, 0, n);
  return {insert_axis(x, 1) * x};
}

TEST(HeldCounts, AnEnginePausesIfCapacityExceedsItsBudget) {
  Example example([](Maker& m) { return outer_product(m, 256); });
  example.inputs[0].set(0, Scalar::of_integer(3));
  for (const int64_t budget : {1 << 20, 1 << 16}) {
    Session session(engine_for(example, make_cpu_backend(1), budget));
    EXPECT_EQ(session.run(feed_of(example)).front().shape(), (Extents{3, 3}));
    EXPECT_EQ(is_one_stage(session.engine(), example), budget == 1 << 20);
    EXPECT_LE(session.engine().allocator().usage().peak_bytes, budget);
  }
}

TEST(HeldCounts, AnEnginePausesIfCapacityIsFarLargerThanTheRestOfTheRun) {
  const FakeDriver fake;
  for (const int64_t most : {1 << 10, 1 << 14}) {
    const Example example([&](Maker& m) { return outer_product(m, most); });
    const auto engine = engine_for(example, make_cuda_backend(0, Precision::Fp32, &fake.table));
    engine->forecast(feed_of(example));
    EXPECT_EQ(is_one_stage(*engine, example), most == 1 << 10);
  }
}

TEST(HeldCounts, AWarmRunOnAGpuIsOneGraphLaunchAndOneWait) {
  FakeDriver fake;
  const Example example = with_counts(Example([](Maker& m) -> Values {
    const Value x = m.dynamic({40, 8}, {0});
    return {softmax(x + m.dynamic({40, 8}, {0}), 0), reduce(x, Op::Add, {1})};
  }));
  Session session(engine_for(example, make_cuda_backend(0, Precision::Fp32, &fake.table)));
  for (int run = 0; run < 3; ++run) {
    fake.counts.clear();
    session.run(feed_of(example));
  }
  EXPECT_EQ(fake.counts["cuGraphLaunch"], 1);
  EXPECT_EQ(fake.counts["cuStreamSynchronize"], 1);
  for (const char* call : {"cuMemAlloc", "cuModuleLoadData", "cuLaunchKernelEx"})
    EXPECT_EQ(fake.counts[call], 0) << call;
}

}  // namespace
}  // namespace keel::core::test
