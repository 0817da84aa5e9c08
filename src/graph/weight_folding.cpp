#include "graph/weight_folding.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

namespace keel::core {
namespace {

constexpr int64_t kLargestArithmetic = 16;
constexpr int64_t kLongestRun = 1024;

bool is_read(const Expr& x) {
  return x->op == Op::Operand || (x->op == Op::Cast && x[0]->op == Op::Operand);
}

bool is_arithmetic(const Expr& x) {
  if (x->type != DType::F32 || (x->op == Op::Cast && x->stored != DType::F32)) return false;
  const bool combines =
      x->op == Op::Add || x->op == Op::Sub || x->op == Op::Mul || x->op == Op::Div;
  return combines ? is_arithmetic(x[0]) && is_arithmetic(x[1])
                  : x->op == Op::Constant || is_read(x);
}

// Some elements of an input, which lie side by side or are all the same one.
struct InputRun {
  const std::byte* first;
  DType dtype;
  bool repeats;
};

void evaluate_run(const Expr& x, std::span<const InputRun> inputs, std::span<float> out) {
  if (x->op == Op::Constant)
    return std::fill(out.begin(), out.end(), static_cast<float>(*x.number()));
  if (is_read(x)) {
    const InputRun& input = inputs[x->op == Op::Cast ? x[0]->slot : x->slot];
    convert_elements(input.first, input.dtype, out.data(), DType::F32,
                     input.repeats ? 1 : std::ssize(out));
    if (input.repeats) std::ranges::fill(out, float{out[0]});
    return;
  }
  float second[kLongestRun];
  evaluate_run(x[0], inputs, out);
  evaluate_run(x[1], inputs, {second, out.size()});
  const auto combine = [&](auto op) {
    std::transform(out.begin(), out.end(), second, out.begin(), op);
  };
  switch (x->op) {
    case Op::Add: return combine(std::plus());
    case Op::Sub: return combine(std::minus());
    case Op::Mul: return combine(std::multiplies());
    default: return combine(std::divides());
  }
}

// For each axis of `shape`, and 0 where the tensor is broadcast.
Extents broadcast_strides(const Tensor& tensor, const Extents& shape) {
  Extents strides = row_major_strides(tensor.shape());
  for (size_t axis = 0; axis < strides.size(); ++axis)
    if (tensor.shape()[axis] == 1) strides[axis] = 0;
  strides.insert(strides.begin(), shape.size() - strides.size(), 0);
  return strides;
}

Tensor evaluated(const Expr& formula, const std::vector<Tensor>& inputs, const Extents& shape) {
  std::vector<Extents> strides;
  std::vector<InputRun> runs;
  for (const Tensor& input : inputs) {
    strides.push_back(broadcast_strides(input, shape));
    runs.push_back({nullptr, input.dtype(), false});
  }
  // A line is the last axes, along all of which each input either repeats or goes on.
  Extents lines = shape;
  int64_t length = 1;
  for (size_t axis = shape.size(); axis-- > 0; length *= std::exchange(lines[axis], 1)) {
    bool continues = true;
    for (size_t i = 0; i < inputs.size(); ++i) {
      if (length == 1) runs[i].repeats = strides[i][axis] == 0;
      continues &= shape[axis] == 1 || runs[i].repeats == (strides[i][axis] == 0);
    }
    if (!continues) break;
  }

  Tensor result(DType::F32, shape);
  auto* out = reinterpret_cast<float*>(result.data());
  for_each_point(whole(lines), [&](const Point& at) {
    for (int64_t done = 0; done < length; done += kLongestRun) {
      for (size_t i = 0; i < inputs.size(); ++i) {
        const int64_t line =
            std::inner_product(at.begin(), at.end(), strides[i].begin(), int64_t{0});
        runs[i].first =
            inputs[i].data() + (line + (runs[i].repeats ? 0 : done)) * size_of(runs[i].dtype);
      }
      const int64_t count = std::min(kLongestRun, length - done);
      evaluate_run(formula, runs, std::span(std::exchange(out, out + count), count));
    }
  });
  return result;
}

}  // namespace

std::optional<Tensor> fold_weights(const Map& map, const std::vector<Tensor>& inputs) {
  const Extents shape = *fixed(map.result.shape);
  if (inputs.size() == 1 && inputs[0].shape() == shape &&
      map.formula == cast(operand(0, inputs[0].dtype()), map.result.dtype))
    return inputs[0].converted(map.result.dtype);
  if (map.result.dtype != DType::F32 || map.formula->size > kLargestArithmetic ||
      !is_arithmetic(map.formula))
    return std::nullopt;
  return evaluated(map.formula, inputs, shape);
}

}  // namespace keel::core
