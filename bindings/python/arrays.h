// Arrays pass between Python and Keel by the buffer protocol or DLPack, without copies.
#pragma once

#include <nanobind/nanobind.h>
#include <nanobind/ndarray.h>

#include "keel/keel.hpp"

namespace keel::python {

namespace nb = nanobind;

// Keeps alive the arrays that tensors are borrowed from. It needs the GIL, but they do not.
class Borrower {
 public:
  // A GPU array's pending work is ordered before that CUDA stream.
  explicit Borrower(uintptr_t stream = 0) : stream_(stream) {}

  // One that is not dense is copied.
  Tensor input(nb::handle array);
  // Empty for None.
  std::optional<Tensor> output(nb::handle array);
  // A NumPy array or a DeviceArray over the same memory, which keeps that alive by itself.
  nb::object view(nb::handle array) const;

 private:
  // Of the dense arrays that need no call into Python, which takes longer than a small run.
  template <typename... Access>
  std::optional<Tensor> borrow_directly(nb::handle array);
  nb::object exported(nb::handle array, bool may_copy) const;

  uintptr_t stream_;
  std::vector<nb::ndarray<nb::ro>> held_;
};

// A NumPy array, or a DeviceArray if it is on that GPU.
nb::object to_python(const Tensor& tensor, int gpu = -1);

void bind_arrays(nb::module_& module);
void bind_pipelines(nb::module_& module);
void bind_videos(nb::module_& module);

}  // namespace keel::python
