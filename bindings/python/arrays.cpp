#include "python/arrays.h"

#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>

#include "python/exchange.h"

namespace keel::python {
namespace {

using Code = nb::dlpack::dtype_code;

struct Element {
  keel_dtype dtype;
  Code code;
  uint8_t bits;

  nb::dlpack::dtype foreign() const { return {static_cast<uint8_t>(code), bits, 1}; }
};

constexpr Element kElements[] = {{KEEL_FLOAT32, Code::Float, 32}, {KEEL_FLOAT16, Code::Float, 16},
                                 {KEEL_FLOAT64, Code::Float, 64}, {KEEL_BFLOAT16, Code::Bfloat, 16},
                                 {KEEL_BOOL, Code::Bool, 8},      {KEEL_UINT8, Code::UInt, 8},
                                 {KEEL_UINT16, Code::UInt, 16},   {KEEL_UINT32, Code::UInt, 32},
                                 {KEEL_UINT64, Code::UInt, 64},   {KEEL_INT8, Code::Int, 8},
                                 {KEEL_INT16, Code::Int, 16},     {KEEL_INT32, Code::Int, 32},
                                 {KEEL_INT64, Code::Int, 64}};

[[noreturn]] void refuse(const std::string& message) { throw Error(KEEL_INVALID_INPUT, message); }

Tensor borrowed(const nb::ndarray<nb::ro>& array) {
  const Element* element = std::ranges::find(kElements, array.dtype(), &Element::foreign);
  if (element == std::end(kElements)) refuse("an array has an element type that Keel lacks");
  const Shape shape(array.shape_ptr(), array.shape_ptr() + array.ndim());
  void* const data = const_cast<void*>(array.data());
  const int device = array.device_type();
  if (device == nb::device::cuda::value)
    return Tensor::borrow_device(element->dtype, shape, data, array.nbytes());
  if (device != nb::device::cpu::value && device != nb::device::cuda_host::value)
    refuse("an array is neither in the host's memory nor on a CUDA device");
  return Tensor::borrow(element->dtype, shape, {static_cast<std::byte*>(data), array.nbytes()});
}

// Also what keeps an array on the host alive.
struct DeviceArray {
  Tensor tensor;
  int gpu;
  nb::ndarray<nb::ro> lender;  // If the tensor is borrowed from another library's array.
};

template <typename... Framework>
nb::object shared(const DeviceArray& array) {
  const auto& [tensor, gpu, lender] = array;
  const Shape shape = tensor.shape();
  const std::vector<size_t> sizes(shape.begin(), shape.end());
  const nb::capsule owner(new DeviceArray(array),
                          [](void* held) noexcept { delete static_cast<DeviceArray*>(held); });
  return nb::ndarray<Framework...>(
             tensor.data<std::byte>().data(), sizes.size(), sizes.data(), owner, nullptr,
             std::ranges::find(kElements, tensor.dtype(), &Element::dtype)->foreign(),
             gpu < 0 ? nb::device::cpu::value : nb::device::cuda::value, std::max(gpu, 0))
      .cast(nb::rv_policy::reference);
}

// The caller keeps that memory alive.
nb::object at_address(uintptr_t address, const std::string& dtype, const Shape& shape, int gpu) {
  const Element* element = std::ranges::find(
      kElements, dtype, [](const Element& each) { return keel_dtype_name(each.dtype); });
  if (element == std::end(kElements) || (gpu < 0 && element->dtype == KEEL_BFLOAT16))
    refuse("that element type cannot be bound");
  size_t bytes = element->bits / 8;
  for (const int64_t size : shape) bytes *= size;
  auto* const data = reinterpret_cast<std::byte*>(address);
  return to_python(gpu < 0 ? Tensor::borrow(element->dtype, shape, {data, bytes})
                           : Tensor::borrow_device(element->dtype, shape, data, bytes),
                   gpu);
}

}  // namespace

nb::object Borrower::exported(nb::handle array, bool may_copy) const {
  nb::object own = nb::borrow(array);
  if (PyObject_CheckBuffer(array.ptr()) || !nb::hasattr(array, "__dlpack_device__")) return own;
  // PyTorch exports no tensor that is part of a gradient.
  if (nb::getattr(own, "requires_grad", nb::none()).is(Py_True)) own = own.attr("detach")();
  if (may_copy && nb::hasattr(own, "contiguous")) own = own.attr("contiguous")();
  if (nb::cast<int>(nb::int_(own.attr("__dlpack_device__")()[0])) != nb::device::cuda::value)
    return own;
  constexpr uintptr_t kDefaultStream = 1;  // As DLPack numbers it.
  return own.attr("__dlpack__")(nb::arg("stream") = stream_ != 0 ? stream_ : kDefaultStream);
}

template <typename... Access>
std::optional<Tensor> Borrower::borrow_directly(nb::handle array) {
  if (PyObject_CheckBuffer(array.ptr())) return std::nullopt;
  if (nb::isinstance<DeviceArray>(array)) return nb::cast<const DeviceArray&>(array).tensor;
  const nb::object capsule = exchanged(array, stream_);
  nb::ndarray<Access..., nb::c_contig> dense;
  if (!capsule.is_valid() || !nb::try_cast(capsule, dense, false)) return std::nullopt;
  return borrowed(held_.emplace_back(dense));
}

Tensor Borrower::input(nb::handle array) {
  if (std::optional<Tensor> tensor = borrow_directly<nb::ro>(array)) return *std::move(tensor);
  nb::ndarray<nb::ro, nb::c_contig> dense;
  if (!nb::try_cast(exported(array, true), dense)) {
    // NumPy's scalars, and its arrays in another byte order or with other strides.
    if (!nb::hasattr(array, "__array_interface__") ||
        !nb::try_cast(nb::module_::import_("keel._arrays").attr("plain")(array), dense))
      refuse(std::string("expected a dense array of numbers, but got ") +
             nb::inst_name(array).c_str());
  }
  return borrowed(held_.emplace_back(dense));
}

std::optional<Tensor> Borrower::output(nb::handle array) {
  if (array.is_none()) return std::nullopt;
  if (std::optional<Tensor> tensor = borrow_directly(array)) return tensor;
  nb::ndarray<nb::c_contig> dense;
  if (!nb::try_cast(exported(array, false), dense, false))
    refuse("an array for an output must be dense and writable");
  return borrowed(held_.emplace_back(dense));
}

nb::object Borrower::view(nb::handle array) const {
  nb::ndarray<nb::c_contig> dense;
  if (!nb::try_cast(exported(array, false), dense, false))
    refuse("an array that is to be shared must be dense and writable");
  const nb::ndarray<nb::ro> lender(dense);
  const Tensor tensor = borrowed(lender);
  if (tensor.is_on_device()) return nb::cast(DeviceArray{tensor, lender.device_id(), lender});
  if (tensor.dtype() == KEEL_BFLOAT16) refuse("NumPy has no bfloat16");
  return shared<nb::numpy>({tensor, -1, lender});
}

nb::object to_python(const Tensor& tensor, int gpu) {
  if (tensor.is_on_device()) return nb::cast(DeviceArray{tensor, gpu});
  return shared<nb::numpy>(
      {tensor.dtype() == KEEL_BFLOAT16 ? tensor.cast(KEEL_FLOAT32) : tensor, -1});
}

void bind_arrays(nb::module_& module) {
  nb::class_<DeviceArray>(module, "DeviceArray",
                          "An array on a GPU. `torch.from_dlpack` takes it without a copy.")
      .def(
          "__init__",
          [](DeviceArray* self, nb::handle array, int gpu) {
            Borrower borrower;
            const Tensor source = borrower.input(array);
            const Tensor copy = Tensor::on_device(gpu, source.dtype(), source.shape());
            source.copy_to(copy);
            new (self) DeviceArray{copy, gpu};
          },
          nb::arg("array"), nb::arg("gpu") = 0)
      .def_ro("gpu", &DeviceArray::gpu)
      .def_prop_ro("address",
                   [](const DeviceArray& self) {
                     return reinterpret_cast<uintptr_t>(self.tensor.data<std::byte>().data());
                   })
      .def_prop_ro("shape",
                   [](const DeviceArray& self) { return nb::tuple(nb::cast(self.tensor.shape())); })
      .def_prop_ro("dtype",
                   [](const DeviceArray& self) { return keel_dtype_name(self.tensor.dtype()); })
      .def("numpy",
           [](const DeviceArray& self) {
             const Tensor copy = Tensor::zeros(self.tensor.dtype(), self.tensor.shape());
             self.tensor.copy_to(copy);
             return to_python(copy);
           })
      // A run that made it has ended, or its caller has taken on the ordering by enqueueing it.
      .def("__dlpack__", [](const DeviceArray& self, const nb::kwargs&) { return shared<>(self); })
      .def("__dlpack_device__", [](const DeviceArray& self) {
        return nb::make_tuple(int{nb::device::cuda::value}, self.gpu);
      });
  module.def("at_address", at_address);
  module.def("view", [](nb::handle array) { return Borrower().view(array); });
  module.def("copy", [](nb::handle from, nb::handle to) {
    Borrower borrower;
    const std::optional<Tensor> target = borrower.output(to);
    if (!target) refuse("there is nothing to copy into");
    borrower.input(from).copy_to(*target);
  });
}

}  // namespace keel::python
