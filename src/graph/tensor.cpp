#include "graph/tensor.h"

#include <cstring>
#include <functional>
#include <utility>

#include "base/checked.h"
#include "base/narrowing.h"
#include "platform/os.h"

namespace keel::core {
namespace {

struct Run {
  const std::byte* from;
  int64_t from_step;
  std::byte* to;
  int64_t to_step;
  int64_t count;
};

// Elements need not be aligned.
template <typename From, typename To, typename Change = std::identity>
void change_run(const Run& run, Change change = {}) {
  const auto [from, from_step, to, to_step, count] = run;
  for (int64_t i = 0; i < count; ++i) {
    From given = 0;
    std::memcpy(&given, from + i * from_step * int64_t{sizeof(From)}, sizeof given);
    const To changed = change(given);
    std::memcpy(to + i * to_step * int64_t{sizeof(To)}, &changed, sizeof changed);
  }
}

void convert_run(const Run& run, DType from, DType to) {
  const bool is_dense = run.from_step == 1 && run.to_step == 1;
  if (from == to && is_dense) {
    std::memcpy(run.to, run.from, run.count * size_of(to));
  } else if (from == to && size_of(to) == 4) {
    change_run<uint32_t, uint32_t>(run);
  } else if (from == to && size_of(to) == 2) {
    change_run<uint16_t, uint16_t>(run);
  } else if (from == to && is_eight_bit(to)) {
    change_run<uint8_t, uint8_t>(run);
  } else if (from == DType::F32 && to == DType::F16 && is_dense) {
    change_run<uint32_t, uint16_t>({run.from, 1, run.to, 1, run.count},
                                   [](uint32_t bits) { return half_of(bits); });
  } else if (from == DType::I8 && to == DType::F32 && is_dense) {
    change_run<int8_t, float>({run.from, 1, run.to, 1, run.count});
  } else if (from == DType::U8 && to == DType::F32 && is_dense) {
    change_run<uint8_t, float>({run.from, 1, run.to, 1, run.count});
  } else {
    const bool store_rounds = is_float(from) && is_float(to);
    for (int64_t i = 0; i < run.count; ++i) {
      const Scalar value = load(run.from, from, i * run.from_step);
      store(run.to, to, i * run.to_step, store_rounds ? value : convert(value, from, to));
    }
  }
}

// One axis of a copy. Its steps are in elements.
struct Direction {
  int64_t count = 1;
  int64_t from_step = 1;
  int64_t to_step = 1;
};

// Takes out of `box` the axis that is nearest to contiguous by `strides`.
Direction take_axis(Box& box, const Extents& strides, const TensorView& from,
                    const TensorView& to) {
  size_t best = box.size();
  for (size_t axis = 0; axis < box.size(); ++axis)
    if (box[axis].size() > 1 && (best == box.size() || strides[axis] < strides[best])) best = axis;
  if (best == box.size()) return {};
  const Direction taken{box[best].size(), from.strides[best], to.strides[best]};
  box[best].end = box[best].begin + 1;
  return taken;
}

}  // namespace

// Runs go along the destination's best axis, and lie side by side along the source's. In a
// transposition they are short, so that the lines that one reads are still cached for the next.
void copy_window(const TensorView& from, const TensorView& to) {
  constexpr int64_t kShortRun = 128;
  Box starts = to.window;
  const Direction along = take_axis(starts, to.strides, from, to);
  const Direction across = take_axis(starts, from.strides, from, to);
  const int64_t length = along.from_step > across.from_step ? kShortRun : along.count;
  const int64_t from_size = size_of(from.dtype);
  const int64_t to_size = size_of(to.dtype);
  for_each_point(starts, [&](const Point& at) {
    const auto* source = static_cast<const std::byte*>(from.data) + from.offset(at) * from_size;
    auto* target = static_cast<std::byte*>(to.data) + to.offset(at) * to_size;
    for (int64_t i = 0; i < along.count; i += length)
      for (int64_t j = 0; j < across.count; ++j) {
        if (j % 256 == 255) check_cancelled();
        convert_run({source + (i * along.from_step + j * across.from_step) * from_size,
                     along.from_step, target + (i * along.to_step + j * across.to_step) * to_size,
                     along.to_step, std::min(length, along.count - i)},
                    from.dtype, to.dtype);
      }
  });
}

void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count) {
  convert_run({static_cast<const std::byte*>(from), 1, static_cast<std::byte*>(to), 1, count},
              from_type, to_type);
}

double inner_product(const TensorView& a, const Point& a_at, size_t a_axis, const TensorView& b,
                     const Point& b_at, size_t b_axis, int64_t count) {
  const int64_t a_first = a.offset(a_at);
  const int64_t b_first = b.offset(b_at);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i)
    sum += to_real(load(a.data, a.dtype, a_first + i * a.strides[a_axis]), a.dtype) *
           to_real(load(b.data, b.dtype, b_first + i * b.strides[b_axis]), b.dtype);
  return sum;
}

Tensor::Tensor(DType dtype, Extents shape) : dtype_(dtype), shape_(std::move(shape)) {
  data_ = os::allocate_zeroed(bytes());
}

Tensor::Tensor(DType dtype, Extents shape, std::shared_ptr<std::byte> data)
    : dtype_(dtype), shape_(std::move(shape)), data_(std::move(data)) {}

Tensor Tensor::of_integers(const std::vector<int64_t>& values) {
  Tensor tensor(DType::I64, {std::ssize(values)});
  for (int64_t i = 0; i < std::ssize(values); ++i) tensor.set(i, Scalar::of_integer(values[i]));
  return tensor;
}

Tensor Tensor::of_scalar(DType dtype, Scalar value) {
  Tensor tensor(dtype, {});
  tensor.set(0, value);
  return tensor;
}

int64_t Tensor::bytes() const { return checked_mul(count(), size_of(dtype_)); }

TensorView Tensor::view() const {
  return {data(), dtype_, shape_, whole(shape_), row_major_strides(shape_)};
}

Tensor Tensor::converted(DType dtype) const {
  const Tensor copy(dtype, {count()});
  copy_window(reshaped({count()}).view(), copy.view());
  return copy.reshaped(shape_);
}

}  // namespace keel::core
