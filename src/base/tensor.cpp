#include "base/tensor.h"

#include <cstring>
#include <utility>

#include "base/checked.h"
#include "base/os.h"

namespace keel::core {
namespace {

struct Run {
  const std::byte* from;
  int64_t from_step;
  std::byte* to;
  int64_t to_step;
  int64_t count;
};

template <size_t kBytes>
void copy_run(const Run& run) {
  constexpr int64_t kSize = kBytes;
  for (int64_t i = 0; i < run.count; ++i)
    std::memcpy(run.to + i * run.to_step * kSize, run.from + i * run.from_step * kSize, kBytes);
}

void convert_run(const Run& run, DType from, DType to) {
  if (from == to && run.from_step == 1 && run.to_step == 1) {
    std::memcpy(run.to, run.from, run.count * size_of(to));
  } else if (from == to && size_of(to) == 4) {
    copy_run<4>(run);
  } else if (from == to && size_of(to) == 2) {
    copy_run<2>(run);
  } else {
    const bool store_rounds = is_float(from) && is_float(to);
    for (int64_t i = 0; i < run.count; ++i) {
      const Scalar value = load(run.from, from, i * run.from_step);
      store(run.to, to, i * run.to_step, store_rounds ? value : convert(value, from, to));
    }
  }
}

}  // namespace

void copy_window(const TensorView& from, const TensorView& to) {
  // Runs go along the axis that is nearest to contiguous in the destination.
  Box starts = to.window;
  Run run{nullptr, 1, nullptr, 1, 1};
  size_t along = starts.size();
  for (size_t axis = 0; axis < starts.size(); ++axis)
    if (starts[axis].size() > 1 && (along == starts.size() || to.strides[axis] < to.strides[along]))
      along = axis;
  if (along < starts.size()) {
    run = {nullptr, from.strides[along], nullptr, to.strides[along], starts[along].size()};
    starts[along].end = starts[along].begin + 1;
  }
  for_each_point(starts, [&](const Point& at) {
    run.from = static_cast<const std::byte*>(from.data) + from.offset(at) * size_of(from.dtype);
    run.to = static_cast<std::byte*>(to.data) + to.offset(at) * size_of(to.dtype);
    convert_run(run, from.dtype, to.dtype);
  });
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
