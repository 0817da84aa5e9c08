#include "unit/random_graph.h"

#include <algorithm>

#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/row.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

// Every value has four axes, of which the second has a fixed size.
class RandomGraph {
 public:
  RandomGraph(Maker& maker, int seed, bool tall) : m_(maker), random_(seed), is_tall_(tall) {}

  Values build() {
    const Extents shape{one_of({1, 1, 2, 3}), channels(),
                        is_tall_ ? one_of({19, 32, 45, 70}) : one_of({1, 2, 5, 8}),
                        one_of({1, 3, 7, 12})};
    values_ = {m_.dynamic(shape, one_of<Axes>({{}, {}, {0}, {2, 3}, {0, 2, 3}}))};
    for (int steps = one_of({3, 6, 12}); steps > 0; --steps) {
      const Value x = one_of({true, true, false}) ? values_.back() : one_of(values_);
      const Value next = is_tall_ && random_() % 5 == 0 ? far_step(x) : step(x);
      if (elements(next) <= 20000) values_.push_back(next);
    }
    return {values_.back(), one_of(values_)};
  }

 private:
  template <typename T>
  T one_of(const std::vector<T>& options) {
    return options[random_() % options.size()];
  }
  template <typename T>
  T one_of(std::initializer_list<T> options) {
    return one_of(std::vector<T>(options));
  }

  int64_t channels() { return one_of({1, 3, 4, 8, 10, 16}); }

  int64_t elements(Value x) const {
    return m_.builder.graph().bind({m_.inputs[0].shape()})(product(x.shape()));
  }

  // An earlier value with the same sizes, but on one axis.
  Value partner(Value x, std::optional<size_t> but = std::nullopt) {
    Values fitting;
    for (const Value& other : values_) {
      Shape shape = other.shape();
      if (but) shape[*but] = x.shape()[*but];
      if (shape == x.shape()) fitting.push_back(other);
    }
    return one_of(fitting);
  }

  Window any_window() {
    const int size = one_of({1, 1, 3, 5});
    const int stride = one_of({1, 1, 2});
    return window(size, stride, one_of({1, 1, 2}));
  }

  Value step(Value x) {
    const int64_t count = x.size(1).constant();
    const size_t axis = random_() % 4;
    const Dim size = x.shape()[axis];
    switch (random_() % 20) {
      case 0:
      case 1:
      case 2: {
        const int64_t filters = channels();
        return conv(m_, x, filters, any_window());
      }
      case 3: return conv(m_, x, count, any_window(), count);
      case 4: return batch_norm(m_, x);
      case 5: return one_of({relu, leaky, gelu})(x);
      case 6: return x + partner(x);
      case 7: return x * apply(Op::Sigmoid, reduce(partner(x), Op::Add, {2, 3}, true));
      case 8: return concat({x, partner(x, axis)}, axis);
      case 9: return concat({conv(m_, x, 8, window(1)), conv(m_, x, 8, window(3))}, 1);
      case 10: return slice(x, axis, floor_div(size, 2), size - floor_div(size, 2));
      case 11: return slice(x, axis, size - 1, ceil_div(size, 2), -2);
      case 12: return pad(x, {0, one_of({0, 1}), 1, 0}, {0, 0, 0, 2});
      case 13: return transpose(x, one_of<Axes>({{0, 1, 3, 2}, {2, 1, 0, 3}}));
      case 14: return reshape(x, {x.size(0), count, x.size(3), x.size(2)});
      case 15: {
        const auto kind = one_of({Pool::Kind::Max, Pool::Kind::Mean});
        return pool(x, kind, window(3, one_of({1, 2})));
      }
      case 16: return resize(x, one_of({Filter::Kind::Nearest, Filter::Kind::Linear}), 2, 1);
      case 17: return softmax(x, axis);
      case 18: return x - reduce(x, Op::Max, {axis}) * constant_like(x, 0.5);
      default: return transpose(linear(m_, transpose(x, {0, 2, 3, 1}), channels()), {0, 3, 1, 2});
    }
  }

  // One whose result depends on elements far away.
  Value far_step(Value x) {
    const int64_t count = x.size(1).constant();
    const size_t axis = 2 + random_() % 2;
    const Dim size = x.shape()[axis];
    switch (random_() % 8) {
      case 4: {
        const Dim shift = floor_div(size, one_of({2, 9}));
        return concat({slice(x, axis, shift, size - shift), slice(x, axis, 0, shift)}, axis);
      }
      case 5:
      case 6: {
        const int64_t reach = one_of({1, 3});
        const Shape padded{x.size(0), count, x.size(2) + 2 * reach, x.size(3) + 2 * reach};
        const Value wrapped = view(x, padded, [&](Index at) {
          for (const size_t side : {2, 3}) at[side] = mod(at[side] - reach, x.shape()[side]);
          return at;
        });
        return conv(m_, wrapped, channels(), {.size = 3});
      }
      case 0: {
        const Value grid = transpose(conv(m_, x, 2, window(3)), {0, 2, 3, 1});
        const GridSample warp({Filter::Kind::Linear}, GridSample::Outside::Border, true);
        return m_.builder.add(warp, {partner(x), grid});
      }
      case 1: return m_.builder.add(Norm({2, 3}, 1), {x});
      case 2: return x + reduce(x, Op::Max, {1, 2, 3});
      default: {
        if (elements(x) > 256 * count) return x + reduce(x, Op::Add, {0, 2, 3}, true);
        const Value pixels = transpose(x, {0, 2, 3, 1});
        const Value tokens = reshape(pixels, {x.size(0), x.size(2) * x.size(3), count});
        return transpose(reshape(attention(m_, tokens, 1), pixels.shape()), {0, 3, 1, 2});
      }
    }
  }

  Maker& m_;
  std::mt19937 random_;
  bool is_tall_;
  Values values_;
};

}  // namespace

Case random_case(int seed) {
  return {"random", [seed](Maker& maker) { return RandomGraph(maker, seed, false).build(); }};
}

Case random_tall_case(int seed) {
  return {"tall", [seed](Maker& maker) { return RandomGraph(maker, seed, true).build(); }};
}

}  // namespace keel::core::test
