// The CPU backend on each instruction set, at sizes that cross its blocks, panels and slabs.
#include "backend/cpu/cpu_backend.h"

#include <gtest/gtest.h>

#include <cstdlib>
#include <random>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/gather.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/row.h"
#include "support/environment.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

std::unique_ptr<Backend> backend_capped_at(const char* isa) {
  const support::ScopedVariable cap("KEEL_CPU_ISA", isa);
  return make_cpu_backend(3);
}

class CpuBackend : public testing::Test {
 protected:
  void expect_reference_answer(const std::function<Values(Maker&)>& outputs) {
    const Example example(outputs);
    const std::vector<Tensor> expected = run_reference(example);
    for (const auto& [isa, backend] : backends_)
      EXPECT_EQ(difference(run_guarded(example, *backend), expected, 2e-5), "") << isa;
  }

  void expect_on_random_graphs(int count, const std::function<Values(Maker&)>& outputs) {
    for (int seed = 0; seed < count; ++seed) {
      SCOPED_TRACE(seed);
      random_.seed(seed);
      expect_reference_answer(outputs);
    }
  }

  int64_t below(int64_t end) { return static_cast<int64_t>(random_() % end); }
  int64_t one_of(const Extents& choices) { return choices[below(std::ssize(choices))]; }

  Window random_window() {
    return {one_of({1, 2, 3, 3}), one_of({1, 1, 2}), one_of({1, 1, 1, 2}), below(3), below(3)};
  }

  Value with_random_epilogue(Maker& m, Value x) {
    if (below(2)) x = x + m.input(*fixed(x.shape()));
    const int64_t kind = below(4);
    return map(
        [&](const Expr& v) {
          if (kind == 0) return clamp(select(v < 0, v * 0.1, v), -0.05, 1);
          return kind == 1 ? v * apply(Op::Sigmoid, v) : v;
        },
        x);
  }

  Value randomly_transposed(Value x) {
    const size_t first = below(x.rank());
    return swap_axes(x, first, below(x.rank()));
  }

  // One axis is long, and it may be any of them.
  Extents random_shape() {
    Extents shape{one_of({1, 2, 3}), one_of({2, 3, 4, 17}), one_of({37, 96, 530})};
    std::ranges::rotate(shape, shape.begin() + below(3));
    return shape;
  }

  std::mt19937 random_;
  std::pair<const char*, std::unique_ptr<Backend>> backends_[3] = {
      {"baseline", backend_capped_at("baseline")},
      {"avx2", backend_capped_at("avx2")},
      {"avx512", backend_capped_at("avx512")}};
};

TEST_F(CpuBackend, RefusesAnUnknownInstructionSet) {
  EXPECT_THROW(backend_capped_at("sse9"), Error);
}

TEST_F(CpuBackend, ComputesTheSharedCases) {
  for (const auto& [name, outputs] : all_cases()) {
    SCOPED_TRACE(name);
    expect_reference_answer(outputs);
  }
}

TEST_F(CpuBackend, ComputesRandomConvolutions) {
  expect_on_random_graphs(60, [&](Maker& m) -> Values {
    const bool is_depthwise = below(4) == 0;
    const int64_t groups = is_depthwise ? one_of({5, 16, 43}) : one_of({1, 1, 2, 3});
    Extents weights{groups * (is_depthwise ? 1 : one_of({1, 7, 16, 48, 70})),
                    is_depthwise ? 1 : one_of({1, 3, 18})};
    Extents input{1 + below(2), groups * weights[1]};
    Windows windows(one_of({1, 2, 2}));
    for (Window& window : windows) {
      window = random_window();
      weights.push_back(window.size);
      input.push_back(5 + below(windows.size() == 1 ? 300 : 6));
    }
    const Values operands{m.input(input), below(4) ? m.weights(weights, 20) : m.input(weights),
                          m.weights({weights[0]})};
    return {
        with_random_epilogue(m, m.builder.add(Conv(windows, groups, {.bias = true}), operands))};
  });
}

TEST_F(CpuBackend, ComputesRandomDepthwiseFiltersAndPoolsOfTheirResults) {
  expect_on_random_graphs(40, [&](Maker& m) -> Values {
    Windows windows(one_of({1, 2, 2, 2, 3}));
    const int64_t channels = windows.size() == 3 ? 9 : one_of({3, 8, 20, 270});
    Extents weights{channels, 1};
    Extents input{1 + below(2), channels};
    for (Window& window : windows) {
      window = {one_of({2, 3, 3, 5, 7}), 1 + below(2), one_of({1, 1, 1, 2}), 3 + below(2), 3};
      weights.push_back(window.size);
      input.push_back(7 + below(&window == &windows.back() && channels < 100 ? 30 : 3));
    }
    const Value x =
        m.builder.add(Conv(windows, channels, {}), {m.input(input), m.weights(weights)});
    for (Window& window : windows) window = {2 + below(2), 1 + below(2), 1, 1, 1};
    const auto kind = static_cast<Pool::Kind>(below(4));
    return {m.builder.add(Pool(kind, windows), {with_random_epilogue(m, x)})};
  });
}

TEST_F(CpuBackend, ComputesConvolutionsByWinogradsMethod) {
  expect_on_random_graphs(12, [&](Maker& m) -> Values {
    const Extents weights{one_of({32, 70}), one_of({24, 40}), 3, 3};
    const Window window{3, 1, one_of({1, 1, 2}), below(3), below(3)};
    const Values operands{m.input({1 + below(2), weights[1], 15 + below(4), 17 + below(4)}),
                          m.weights(weights, 9 * weights[1]), m.weights({weights[0]})};
    return {with_random_epilogue(
        m, m.builder.add(Conv({window, window}, 1, {.bias = true}), operands))};
  });
}

TEST_F(CpuBackend, ComputesFiltersAlongOneAxisByWinogradsMethod) {
  expect_on_random_graphs(16, [&](Maker& m) -> Values {
    Windows windows(one_of({1, 2, 2, 3}));
    Window& filter = windows[below(std::ssize(windows))];
    filter = {one_of({3, 5}), 1, one_of({1, 1, 2}), below(3), below(3)};
    Extents weights{one_of({48, 70}), one_of({44, 64})};
    Extents input{1 + below(2), weights[1]};
    for (const Window& window : windows) {
      weights.push_back(window.size);
      input.push_back(&window == &filter ? 29 + below(4) : 2 + below(2));
    }
    const Values operands{m.input(input), m.weights(weights, filter.size * weights[1]),
                          m.weights({weights[0]})};
    return {with_random_epilogue(m, m.builder.add(Conv(windows, 1, {.bias = true}), operands))};
  });
}

TEST_F(CpuBackend, ComputesGroupsByWinogradsMethod) {
  expect_on_random_graphs(4, [&](Maker& m) -> Values {
    const int64_t groups = one_of({2, 3});
    const Extents weights{groups * one_of({16, 32, 48}), one_of({20, 24}), 3, 3};
    const Window window{3, 1, one_of({1, 2}), 1, 1};
    const Values operands{m.input({1, groups * weights[1], 17, 25}),
                          m.weights(weights, 9 * weights[1]), m.weights({weights[0]})};
    return {with_random_epilogue(
        m, m.builder.add(Conv({window, window}, groups, {.bias = true}), operands))};
  });
}

TEST_F(CpuBackend, SlidesLongAndDilatedWindowsOverANaN) {
  expect_on_random_graphs(30, [&](Maker& m) -> Values {
    const int64_t channels = one_of({3, 8, 19});
    const Window window{one_of({1, 4, 5, 7, 11}), one_of({1, 1, 2, 3}), one_of({1, 1, 2, 3}),
                        below(9), below(9)};
    const Value x = m.input({1, channels, 40 + below(30)});
    m.inputs.back().set(below(31), Scalar::of_real(std::nan("")));
    const Value y =
        m.builder.add(Conv({window}, channels, {}), {x, m.weights({channels, 1, window.size})});
    const Window pooled{one_of({2, 3, 5}), 1 + below(2), one_of({1, 2}), below(2), below(2)};
    const Value z = with_random_epilogue(m, y);
    return {z, m.builder.add(Pool(Pool::Kind::Max, {pooled}), {z})};
  });
}

TEST_F(CpuBackend, KeepsAnInfinityOrNaNToTheWindowsThatHoldIt) {
  for (const double odd : {HUGE_VAL, std::nan("")})
    expect_reference_answer([&](Maker& m) -> Values {
      const Value x = m.input({1, 32, 20, 20});
      m.inputs.back().set(7 * 20 + 9, Scalar::of_real(odd));
      const Windows windows(2, {3, 1, 1, 1, 1});
      const Value y = m.builder.add(Conv(windows, 1, {}), {x, m.weights({32, 32, 3, 3}, 288)});
      const Windows along_lines{{}, {5, 1, 1, 2, 2}};
      return {y, m.builder.add(Conv(along_lines, 1, {}), {x, m.weights({32, 32, 1, 5}, 160)}),
              m.builder.add(Pool(Pool::Kind::Max, Windows(2, {3, 2, 1, 1, 1})), {y})};
    });
}

TEST_F(CpuBackend, AddsTheBiasAfterTheSum) {
  // Each term is under half of the bias's last bit.
  const Example example([](Maker& m) -> Values {
    const auto filled = [&](const Extents& shape, double value) {
      return m.builder.materialized(
          broadcast_to(scalar(m.builder, value, DType::F32), to_shape(shape)));
    };
    const Value x = map([](const Expr& v) { return v * v; }, m.input({1, 16, 9, 9}));
    const auto layer = [&](int64_t groups) {
      return m.builder.add(Conv(Windows(2, {7}), groups, {.bias = true}),
                           {x, filled({16, 16 / groups, 7, 7}, 5.9e-8), filled({16}, 1)});
    };
    return {layer(1), layer(16)};
  });
  for (const auto& [isa, backend] : backends_)
    EXPECT_EQ(difference(run_guarded(example, *backend), run_reference(example), 2e-7), "") << isa;
}

TEST_F(CpuBackend, KeepsSubnormalSumsAndEpsilons) {
  expect_reference_answer([](Maker& m) -> Values {
    const Value dead_channels = m.weights({16, 16});
    for (int64_t i = 0; i < 256; i += 4) dead_channels.constant()->set(i, Scalar::of_real(1e-40));
    const Value tiny = map([](const Expr& v) { return v * 1e-20 * 1e-19; }, m.input({9, 16}));
    return {matmul(tiny, m.weights({16, 16})),
            map([](const Expr& v) { return apply(Op::Log, maximum(v, 1e-30) * 1e-9); },
                matmul(m.input({9, 16}), dead_channels))};
  });
}

TEST_F(CpuBackend, ComputesConvolutionsDeeperThanASlab) {
  expect_on_random_graphs(6, [&](Maker& m) -> Values {
    const Extents weights{70, one_of({300, 1100}), 5};
    const Values operands{m.input({1, weights[1], 8}),
                          below(2) ? m.weights(weights, 1000) : m.input(weights)};
    return {with_random_epilogue(m, m.builder.add(Conv({{5, 1, 1, 2, 2}}, 1, {}), operands))};
  });
}

TEST_F(CpuBackend, ComputesRandomMatrixProducts) {
  expect_on_random_graphs(40, [&](Maker& m) -> Values {
    const auto matrix = [&](int64_t rows, int64_t columns) {
      return below(2) ? m.input({2, rows, columns}) : swap_axes(m.input({2, columns, rows}), 1, 2);
    };
    const int64_t depth = one_of({1, 9, 33, 1030});
    const int64_t columns = one_of({1, 15, 64, 130});
    const Value a = matrix(depth > 100 ? 7 : one_of({1, 11, 250}), depth);
    const int64_t kind = below(3);
    const Value b = kind == 0   ? matrix(depth, columns)
                    : kind == 1 ? m.weights({2, depth, columns}, depth)
                                : m.weights({depth, columns}, depth);
    return {with_random_epilogue(m, m.builder.add(MatMul(), {a, b}))};
  });
}

TEST_F(CpuBackend, CoversEveryCountOfRowsWithTiles) {
  for (int64_t rows = 1; rows <= 19; ++rows)
    expect_reference_answer([&](Maker& m) -> Values {
      const Value a = m.input({rows, 7});
      Values products;
      for (const int64_t columns : {5, 24, 37, 64, 210})
        products.push_back(
            with_random_epilogue(m, m.builder.add(MatMul(), {a, m.weights({7, columns}, 7)})));
      return products;
    });
}

TEST_F(CpuBackend, SkipsTapsThatLieInThePaddingForAWholeTile) {
  expect_reference_answer([&](Maker& m) -> Values {
    const Windows windows(2, {3, 1, 12, 12, 12});
    return {m.builder.add(Conv(windows, 1, {}),
                          {m.input({1, 16, 13, 19}), m.weights({20, 16, 3, 3}, 144)})};
  });
}

TEST_F(CpuBackend, ComputesAttentionWhosePanelsOfQueriesShareTheirKeys) {
  expect_on_random_graphs(4, [&](Maker& m) -> Values {
    const int64_t queries = one_of({49, 135, 280});
    const auto heads_of = [&](int64_t tokens, int64_t depth) {
      return swap_axes(m.input({2, tokens, 6, depth}), 1, 2);
    };
    Values operands{heads_of(queries, 3), heads_of(101, 3), heads_of(101, 2)};
    if (below(2)) operands.push_back(m.input({1, 1, queries, 101}));
    return {m.builder.add(Attention(2), operands)};
  });
}

TEST_F(CpuBackend, ComputesAttentionOverSeveralBlocksOfKeys) {
  expect_on_random_graphs(6, [&](Maker& m) -> Values {
    const int64_t queries = one_of({1, 19, 70});
    Values operands{m.input({1, 2, queries, 5}), swap_axes(m.input({1, 2, 5, 200}), 2, 3),
                    m.input({1, 2, 200, 7})};
    const Value masked_off =
        map([](const Expr& v) { return v - HUGE_VAL; }, m.input({1, 1, queries, 120}));
    if (below(2)) operands.push_back(concat({masked_off, m.input({1, 1, queries, 80})}, 3));
    return {m.builder.add(Attention(3), operands)};
  });
}

TEST_F(CpuBackend, ComputesRandomMovements) {
  expect_on_random_graphs(60, [&](Maker& m) -> Values {
    const auto type = static_cast<DType>(one_of({1, 1, 1, 2, 7, 9, 10}));
    Value x = randomly_transposed(m.input(random_shape(), type, 0, 1));
    if (below(2)) x = pad(x, {below(2), below(2), below(3)}, {0, below(2), below(3)});
    if (below(2)) x = reshape(x, {x.size(2), x.size(0), x.size(1)});
    if (below(2)) x = concat({x, m.input(*fixed(x.shape()), type, 0, 1)}, below(3));
    return {randomly_transposed(x)};
  });
}

TEST_F(CpuBackend, ComputesRandomReductions) {
  expect_on_random_graphs(60, [&](Maker& m) -> Values {
    const Value x = randomly_transposed(m.input(random_shape()));
    Axes axes;
    for (int64_t axis = 0, chosen = 1 + below(7); axis < 3; ++axis)
      if (chosen >> axis & 1) axes.push_back(axis);
    const Value wide = cast(x * scalar(m.builder, 1000, DType::F32), DType::I64);
    return {m.builder.add(Softmax(axes), {x}), m.builder.add(Norm(axes, 0.1), {x}),
            m.builder.add(Reduce(Op::Max, axes, false), {x}),
            m.builder.add(Reduce(Op::Add, axes, false), {wide})};
  });
}

TEST_F(CpuBackend, ComputesRandomPools) {
  expect_on_random_graphs(20, [&](Maker& m) -> Values {
    Value x = m.input({1, one_of({3, 8, 24}), 9, one_of({9, 24, 90})});
    if (below(2)) x = swap_axes(x, 1, 3);
    const Windows windows{{3, 1 + below(2), 1, below(2), 1}, {3, 1 + below(2), 1, 1, below(2)}};
    return {m.builder.add(Pool(below(2) ? Pool::Kind::Max : Pool::Kind::Mean, windows), {x})};
  });
}

TEST_F(CpuBackend, ComputesAFormulaWithTooManyRegistersForTheStack) {
  expect_reference_answer([](Maker& m) -> Values {
    // Every term is live from the first product until the second.
    const auto formula = [](const Expr& x) {
      std::vector<Expr> rising(1024);
      for (size_t i = 0; i < rising.size(); ++i) rising[i] = x * (i / 1e6) + 1;
      std::vector<Expr> both = rising;
      both.insert(both.end(), rising.rbegin(), rising.rend());
      for (size_t i = 0; i + 1 < both.size(); i += 2) both.push_back(both[i] * both[i + 1]);
      return both.back();
    };
    return {map(formula, m.input({37}))};
  });
}

TEST_F(CpuBackend, ReportsAnIndexOutOfRangeFromAnyThread) {
  const Example example([](Maker& m) -> Values {
    return {m.builder.add(Gather({4000, 64}, {{true, 1}, {false, 1}}),
                          {m.input({7, 64}), m.input({4000, 1}, DType::I64, 0, 6)})};
  });
  example.inputs[1].set(3999, Scalar::of_integer(7));
  try {
    run_guarded(example, *backends_[0].second);
    FAIL() << "no error";
  } catch (const Error& error) {
    EXPECT_EQ(error.code(), Code::InvalidInput) << error.what();
  }
}

}  // namespace
}  // namespace keel::core::test
