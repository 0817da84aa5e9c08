#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <vector>

#include "base/box.h"
#include "base/scalar.h"

namespace keel::core {

// Memory holding a window of a tensor. It is indexed in the whole tensor's coordinates, so tiled
// and whole runs do the same arithmetic.
struct TensorView {
  void* data = nullptr;  // The window's first element.
  DType dtype = DType::F32;
  Extents shape;  // Of the whole tensor.
  Box window;
  Extents strides;  // In elements.

  int64_t offset(const Point& at) const {
    int64_t sum = 0;
    for (size_t axis = 0; axis < at.size(); ++axis)
      sum += (at[axis] - window[axis].begin) * strides[axis];
    return sum;
  }
  Scalar get(const Point& at) const { return load(data, dtype, offset(at)); }
  void set(const Point& at, Scalar value) const { store(data, dtype, offset(at), value); }
  double real(const Point& at) const { return to_real(get(at), dtype); }
  void set_real(const Point& at, double value) const { set(at, from_real(value, dtype)); }
};

// Copies `to`'s window from `from`, converting the element type.
void copy_window(const TensorView& from, const TensorView& to);
// The same of elements that lie side by side.
void convert_elements(const void* from, DType from_type, void* to, DType to_type, int64_t count);

// Of `count` elements of each, from `a_at` along `a_axis` and from `b_at` along `b_axis`.
double inner_product(const TensorView& a, const Point& a_at, size_t a_axis, const TensorView& b,
                     const Point& b_at, size_t b_axis, int64_t count);

// A dense row-major array in host memory. Copies share the elements.
class Tensor {
 public:
  Tensor() = default;
  // Zeros.
  Tensor(DType dtype, Extents shape);
  // Over memory that `data` keeps alive; it need not be aligned.
  Tensor(DType dtype, Extents shape, std::shared_ptr<std::byte> data);
  static Tensor of_integers(const std::vector<int64_t>& values);
  static Tensor of_scalar(DType dtype, Scalar value);

  DType dtype() const { return dtype_; }
  const Extents& shape() const { return shape_; }
  int64_t count() const { return element_count(shape_); }
  int64_t bytes() const;
  std::byte* data() const { return data_.get(); }

  Scalar get(int64_t index) const { return load(data(), dtype_, index); }
  void set(int64_t index, Scalar value) const { store(data(), dtype_, index, value); }
  double real(int64_t index) const { return to_real(get(index), dtype_); }

  TensorView view() const;
  Tensor reshaped(Extents shape) const { return {dtype_, std::move(shape), data_}; }
  // Always a copy.
  Tensor converted(DType dtype) const;

 private:
  friend class WeakTensor;

  DType dtype_ = DType::F32;
  Extents shape_{0};
  std::shared_ptr<std::byte> data_;
};

// Remembers a tensor without keeping its elements alive.
class WeakTensor {
 public:
  explicit WeakTensor(const Tensor& tensor)
      : dtype_(tensor.dtype_), shape_(tensor.shape_), data_(tensor.data_) {}

  std::optional<Tensor> lock() const {
    std::shared_ptr<std::byte> data = data_.lock();
    if (data.use_count() == 0) return std::nullopt;
    return Tensor(dtype_, shape_, std::move(data));
  }

 private:
  DType dtype_;
  Extents shape_;
  std::weak_ptr<std::byte> data_;
};

}  // namespace keel::core
