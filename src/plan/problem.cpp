#include "plan/problem.h"

#include "graph/primitives/conv.h"
#include "graph/primitives/pool.h"

namespace keel::core {
namespace {

OperandLayout layout_of(const Access& access, const Box& box, const Bindings& bindings) {
  OperandLayout operand{{}, bindings(access.strides), 0};
  Index corner;
  for (const Interval& range : box) {
    corner.emplace_back(range.begin);
    operand.shape.push_back(range.size());
  }
  operand.offset = bindings(access.address(corner));
  return operand;
}

}  // namespace

std::optional<Problem> localise(const Step& step, const Bindings& bindings) {
  const Box out = step.output.window(bindings);
  const auto* conv = step.node->as<Conv>();
  const auto* pool = step.node->as<Pool>();
  const Windows* windows = conv ? &conv->windows : pool ? &pool->windows : nullptr;
  const size_t channels = windows ? 1 : out.size() - 1;
  if (out[channels].size() != bindings(step.output.type.shape[channels])) return std::nullopt;

  Problem problem{.dtype = step.output.type.dtype, .out = layout_of(step.output, out, bindings)};
  std::vector<Box> boxes = footprints(step, out, bindings);
  const Box positions = conv ? conv->sums_of(out) : out;
  for (size_t i = 0; windows && i < windows->size(); ++i) {
    const Window& window = (*windows)[i];
    Interval& read = boxes[0][i + 2];
    const int64_t first = bindings(window.source(positions[i + 2].begin, 0));
    const int64_t end = bindings(window.source(positions[i + 2].end - 1, window.size - 1)) + 1;
    // Libraries are fastest on dense inputs with even padding, so what the last stride skips stays.
    const int64_t slack = end + window.stride - 1;
    read.end = std::min(slack, step.inputs[0].window(bindings)[i + 2].end);
    const int64_t before = read.begin - first;
    const int64_t least = std::max<int64_t>(end - read.end, 0);
    if (read.size() <= 0 || before < 0 || end <= read.begin) return std::nullopt;
    problem.before.push_back(before);
    problem.after.push_back(std::clamp(before, least, slack - read.end));
  }
  for (size_t i = 0; i < boxes.size(); ++i) {
    problem.in.push_back(layout_of(step.inputs[i], boxes[i], bindings));
    if (element_count(problem.in.back().shape) == 0) return std::nullopt;
  }
  // Libraries know a dense image by its strides, even that of a batch of one.
  if (conv && out.size() > 2 && out[0].size() == 1) {
    for (OperandLayout* operand : {&problem.out, &problem.in.front()})
      operand->strides[0] = operand->shape[2] * operand->strides[2];
    if (conv->epilogue.residual)
      problem.in.back().strides[0] = out[2].size() * problem.in.back().strides[2];
  }
  return problem;
}

}  // namespace keel::core
