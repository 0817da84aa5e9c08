#include "graph/primitives/opaque.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

namespace keel::core {
namespace {

// Element [row][column] of a matrix, without the cost of a Point.
int64_t offset_in(const TensorView& x, int64_t row, int64_t column) {
  return (row - x.window[0].begin) * x.strides[0] + (column - x.window[1].begin) * x.strides[1];
}

Scalar get(const TensorView& x, int64_t row, int64_t column) {
  return load(x.data, x.dtype, offset_in(x, row, column));
}

void set(const TensorView& x, int64_t row, int64_t column, Scalar value) {
  if (x.window[0].contains(row) && x.window[1].contains(column))
    store(x.data, x.dtype, offset_in(x, row, column), value);
}

void require_defined(Op op, DType type) {
  if (!is_defined_for(op, type))
    fail(Code::InvalidModel, "{} is not defined for {} tensors", name_of(op), type);
}

// Integers that are in the order of the elements.
int64_t sort_key(Scalar value, DType type) {
  constexpr int64_t kLargest = std::numeric_limits<int64_t>::max();
  if (type == DType::U64) return value.integer() ^ ~kLargest;
  if (!is_float(type)) return value.integer();
  if (std::isnan(value.real())) return kLargest;
  const int64_t magnitude = value.integer() & kLargest;
  return value.integer() < 0 ? -magnitude : magnitude;
}

using Corners = std::array<float, 4>;

bool overlaps_more(const Corners& a, const Corners& b, float threshold) {
  const float height = std::min(a[2], b[2]) - std::max(a[0], b[0]);
  const float width = std::min(a[3], b[3]) - std::max(a[1], b[1]);
  if (!(height > 0 && width > 0)) return false;
  const auto area = [](const Corners& box) { return (box[2] - box[0]) * (box[3] - box[1]); };
  return height * width / (area(a) + area(b) - height * width) > threshold;
}

}  // namespace

TensorType Scan::infer(Inference& given) const {
  ensure(given.in[0].rank() == 2, "Scan has rows");
  require_defined(combine, given.in[0].dtype);
  return given.in[0];
}

void Scan::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const DType type = is_float(x.dtype) ? DType::F64 : x.dtype;
  for (int64_t row = io.out.window[0].begin; row < io.out.window[0].end; ++row) {
    check_cancelled();
    Scalar total = identity_of(combine, type);
    for (int64_t i = 0; i < io.out.window[1].end; ++i)
      set(io.out, row, i, total = compute(combine, type, total, get(x, row, i)));
  }
}

TensorType Scatter::infer(Inference& given) const {
  const TensorType& data = given.in[0];
  const TensorType& positions = given.in[1];
  const TensorType& updates = given.in[2];
  ensure(data.rank() == 2 && positions.rank() == 1 && positions.dtype == DType::I64 &&
             updates.rank() == 2,
         "Scatter has rows and their positions");
  if (data.dtype != updates.dtype)
    fail(Code::InvalidModel, "cannot update a {} tensor with a {} one", data.dtype, updates.dtype);
  if (combine) require_defined(*combine, data.dtype);
  const Complaint misfit{"the updates do not fit the indices"};
  given.requirements.equal(updates.shape[0], positions.shape[0], misfit);
  given.requirements.equal(updates.shape[1], data.shape[1], misfit);
  return data;
}

void Scatter::reference(const Operands& io) const {
  const TensorView& out = io.out;
  const TensorView& positions = io.in[1];
  copy_window(io.in[0], out);
  for (int64_t i = 0; i < positions.shape[0]; ++i) {
    const int64_t row = load(positions.data, DType::I64, i * positions.strides[0]).integer();
    if (!out.window[0].contains(row)) continue;
    check_cancelled();
    for (int64_t column = out.window[1].begin; column < out.window[1].end; ++column) {
      const Scalar update = get(io.in[2], i, column);
      set(out, row, column,
          combine ? compute(*combine, out.dtype, get(out, row, column), update) : update);
    }
  }
}

TensorType Sort::infer(Inference& given) const {
  ensure(given.in[0].rank() == 2, "Sort has rows");
  const Shape& x = given.in[0].shape;
  given.requirements.nonnegative(min(count, x[1] - count),
                                 {"cannot take the first {} of {} elements", count, x[1]});
  return {DType::I64, {x[0], count}};
}

void Sort::reference(const Operands& io) const {
  const TensorView& x = io.in[0];
  const int64_t wanted = io.out.window[1].end;
  std::vector<std::pair<int64_t, int64_t>> entries(x.shape[1]);
  for (int64_t row = io.out.window[0].begin; row < io.out.window[0].end; ++row) {
    check_cancelled();
    for (int64_t i = 0; i < x.shape[1]; ++i) {
      const int64_t key = sort_key(get(x, row, i), x.dtype);
      entries[i] = {descending ? ~key : key, i};
    }
    std::nth_element(entries.begin(), entries.begin() + wanted - 1, entries.end());
    std::sort(entries.begin(), entries.begin() + wanted);
    for (int64_t i = 0; i < wanted; ++i) set(io.out, row, i, Scalar::of_integer(entries[i].second));
  }
}

TensorType Compact::infer(Inference& given) const {
  ensure(given.in[0].rank() == 1 && given.in[0].dtype == DType::Bool, "Compact has flags");
  return {DType::I64, {1 + most}};
}

void Compact::reference(const Operands& io) const {
  const TensorView& flags = io.in[0];
  const auto set_within_window = [&](int64_t at, int64_t value) {
    if (io.out.window[0].contains(at)) io.out.set({at}, Scalar::of_integer(value));
  };
  int64_t count = 0;
  for (int64_t i = 0; i < flags.shape[0] && count + 1 < io.out.shape[0]; ++i)
    if (load(flags.data, DType::Bool, i * flags.strides[0]).integer() != 0)
      set_within_window(++count, i);
  set_within_window(0, count);
}

TensorType Suppress::infer(Inference& given) const {
  const std::vector<TensorType>& in = given.in;
  ensure(in.size() == 4 && in[0].dtype == DType::F32 && in[0].rank() == 3 && in[0].shape[2].is(4) &&
             in[1].dtype == DType::I64 && in[1].rank() == 3 && in[2] == TensorType{DType::F32} &&
             in[3] == TensorType{DType::I64},
         "Suppress has boxes, candidates and two limits");
  given.requirements.equal(in[0].shape[0], in[1].shape[0],
                           {"boxes of shape {} do not fit scores of {}", in[0].shape, in[1].shape});
  return {DType::Bool, in[1].shape};
}

void Suppress::reference(const Operands& io) const {
  const TensorView& boxes = io.in[0];
  const Box& window = io.out.window;
  const auto threshold = static_cast<float>(io.in[2].real({}));
  const int64_t most = io.in[3].get({}).integer();
  std::vector<Corners> kept;
  for_each_point({window[0], window[1], {0, window[2].end}}, [&](const Point& at) {
    if (at[2] == 0) kept.clear();
    const int64_t index = io.in[1].get(at).integer();
    bool keeps = index >= 0 && index < boxes.shape[1] && std::ssize(kept) < most;
    if (keeps) {
      Corners box{};
      for (int64_t i = 0; i < 4; ++i) box[i] = static_cast<float>(boxes.real({at[0], index, i}));
      keeps = std::ranges::none_of(
          kept, [&](const Corners& other) { return overlaps_more(box, other, threshold); });
      if (keeps) kept.push_back(box);
    }
    if (window[2].contains(at[2])) io.out.set(at, Scalar::of_integer(keeps));
  });
}

TensorType Recurrence::infer(Inference& given) const {
  const std::vector<TensorType>& in = given.in;
  const Shape& states = in[0].shape;
  const Shape& weights = in[1].shape;
  const Shape& terms = in[2].shape;
  ensure(
      states.size() == 4 && weights.size() == 4 && terms.size() == 5 &&
          states[2].is(std::ssize(formulas)) &&
          (states[2] + weights[2] + terms[3]).value().value_or(kMostOperands + 1) <= kMostOperands,
      "Recurrence has a few states, gates and terms");
  if (!is_float(in[0].dtype) || in[1].dtype != in[0].dtype || in[2].dtype != in[0].dtype)
    fail(Code::InvalidModel, "a recurrent layer takes floats of one type");
  const Complaint misfit{"states of shape {} do not fit weights of {}", states, weights};
  for (const Dim& directions : {weights[0], terms[0]})
    given.requirements.equal(directions, states[0], misfit);
  for (const Dim& size : {weights[1], weights[3], terms[4]})
    given.requirements.equal(size, states[3], misfit);
  given.requirements.equal(terms[2], states[1], misfit);
  return {in[0].dtype, {states[0], terms[1] + 1, states[1], states[2], states[3]}};
}

void Recurrence::reference(const Operands& io) const {
  const TensorView& weights = io.in[1];
  const TensorView& terms = io.in[2];
  const TensorView& out = io.out;
  const int64_t size = out.shape[4];
  const auto advanced = [&](const Tensor& states, int64_t direction, int64_t step, int64_t item) {
    const TensorView old = states.view();
    Tensor next(out.dtype, old.shape);
    std::vector<Scalar> operands;
    for_each_point({{0, size}}, [&](const Point& at) {
      const int64_t i = at[0];
      operands.clear();
      for (int64_t state = 0; state < old.shape[0]; ++state) operands.push_back(get(old, state, i));
      for (int64_t gate = 0; gate < weights.shape[2]; ++gate) {
        const double sum = inner_product(old, {0, 0}, 1, weights, {direction, 0, gate, i}, 1, size);
        operands.push_back(convert(Scalar::of_real(sum), DType::F64, out.dtype));
      }
      for (int64_t term = 0; term < terms.shape[3]; ++term)
        operands.push_back(terms.get({direction, step, item, term, i}));
      for (int64_t state = 0; state < old.shape[0]; ++state)
        next.set(state * size + i, evaluate(formulas[state], io.bindings, {}, operands));
    });
    return next;
  };

  for_each_point({out.window[0], out.window[2]}, [&](const Point& sequence) {
    const int64_t direction = sequence[0];
    const int64_t item = sequence[1];
    Tensor states(out.dtype, {out.shape[3], size});
    for (int64_t i = 0; i < states.count(); ++i)
      states.set(i, io.in[0].get({direction, item, i / size, i % size}));
    for (int64_t step = 0; step < out.window[1].end; ++step) {
      if (step > 0) states = advanced(states, direction, step - 1, item);
      if (!out.window[1].contains(step)) continue;
      for_each_point({out.window[3], out.window[4]}, [&](const Point& at) {
        out.set({direction, step, item, at[0], at[1]}, states.get(at[0] * size + at[1]));
      });
    }
  });
}

}  // namespace keel::core
