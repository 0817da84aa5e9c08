#include "vision/pipelines/fitting_sizes.h"

#include "vision/text.h"

namespace keel::vision {
namespace {

bool fits(Size size, int64_t channels, const ModelCall& call) {
  Graph graph;
  const Value pixels = graph.input("image", KEEL_FLOAT32, {1, channels, size.height, size.width});
  const Value mask = graph.input("mask", KEEL_FLOAT32, {size.height, size.width});
  graph.output(call({pixels, mask}).front());
  try {
    graph.finish();
    return true;
  } catch (const Error& error) {
    if (error.code() != KEEL_INVALID_MODEL && error.code() != KEEL_INVALID_INPUT) throw;
    return false;
  }
}

// Each side is an odd multiple in one of the two, which a model with a larger step cannot take.
std::pair<Size, Size> multiples_around(Size size, int64_t step) {
  const Size smaller{std::max<int64_t>(size.width / step, 1) * step,
                     std::max<int64_t>(size.height / step, 1) * step};
  return {smaller, {smaller.width + step, smaller.height + step}};
}

}  // namespace

std::optional<int64_t> fitting_multiple(Size size, int64_t channels, const ModelCall& call) {
  constexpr int64_t kLargest = 256;
  // Some sizes that are no multiple fit by the luck of their roundings, so one that follows a large
  // multiple must fit too.
  const Size round = multiples_around(size, kLargest).second;
  for (int64_t step = 1; step <= kLargest; step *= 2)
    if (const auto [smaller, larger] = multiples_around(size, step);
        fits({round.width + step, round.height + step}, channels, call) &&
        fits(smaller, channels, call) && fits(larger, channels, call))
      return step;
  return std::nullopt;
}

void require_fitting_size(Size size, int64_t channels, const ModelCall& call) {
  if (fits(size, channels, call)) return;
  const std::optional<int64_t> step = fitting_multiple(size, channels, call);
  if (!step) return;
  const auto [smaller, larger] = multiples_around(size, *step);
  fail(KEEL_INVALID_INPUT,
       "the model cannot take {}x{} pixels; give a --size whose sides are multiples of {}, such as "
       "{}x{} or {}x{}",
       size.width, size.height, *step, smaller.width, smaller.height, larger.width, larger.height);
}

}  // namespace keel::vision
