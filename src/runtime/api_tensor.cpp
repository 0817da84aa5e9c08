#include <algorithm>
#include <cstring>

#include "backend/cuda/cuda_backend.h"
#include "graph/primitive.h"
#include "runtime/handles.h"

using namespace keel::core;

namespace {

// Gives the caller a host tensor that owns its memory, unless the result is then marked otherwise.
keel_tensor& give_tensor(NamedTensor made, keel_tensor** tensor) {
  keel_tensor*& result = required(tensor, "tensor");
  return *(result = new keel_tensor{std::move(made)});
}

keel_tensor& give_borrowed(keel_dtype dtype, const int64_t* shape, size_t rank, void* data,
                           size_t bytes, keel_tensor** tensor) {
  auto* first = static_cast<std::byte*>(data);
  if (bytes > 0) required(first, "data");
  Tensor borrowed(checked_dtype(dtype), checked_shape(shape, rank), {first, [](std::byte*) {}});
  if (static_cast<size_t>(borrowed.bytes()) != bytes)
    fail(Code::InvalidInput, "a {} tensor of shape {} takes {} bytes, not {}", borrowed.dtype(),
         borrowed.shape(), borrowed.bytes(), bytes);
  keel_tensor& given = give_tensor({"", std::move(borrowed)}, tensor);
  given.is_borrowed = true;
  return given;
}

}  // namespace

const keel_tensor& keel::core::on_host(const keel_tensor* tensor) {
  if (required(tensor, "tensor").is_on_device)
    fail(Code::InvalidInput, "the tensor is in GPU memory, and must be copied to the host first");
  return *tensor;
}

int keel::core::checked_gpu(int gpu) {
  if (gpu < 0) fail(Code::InvalidInput, "{} is not the number of a GPU", gpu);
  return gpu;
}

DType keel::core::checked_dtype(keel_dtype number) {
  const std::optional<DType> dtype = dtype_from_number(number);
  if (!dtype) fail(Code::InvalidInput, "{} is not an element type", static_cast<int>(number));
  return *dtype;
}

Extents keel::core::checked_shape(const int64_t* shape, size_t rank) {
  if (rank > kMaxRank)
    fail(Code::InvalidInput, "{} axes are given; the limit is {}", rank, kMaxRank);
  if (rank > 0) required(shape, "shape");
  Extents extents(shape, shape + rank);
  if (std::ranges::any_of(extents, [](int64_t size) { return size < 0; }))
    fail(Code::InvalidInput, "shape {} has a negative size", extents);
  return extents;
}

keel_tensor& keel::core::give_allocated(keel_dtype dtype, const int64_t* shape, size_t rank,
                                        const Allocate& allocate, keel_tensor** tensor) {
  const Tensor type(checked_dtype(dtype), checked_shape(shape, rank), nullptr);
  return give_tensor({"", {type.dtype(), type.shape(), allocate(type.bytes())}}, tensor);
}

const char* keel_dtype_name(keel_dtype dtype) {
  const std::optional<DType> known = dtype_from_number(dtype);
  return known ? name_of(*known) : nullptr;
}

keel_status* keel_tensor_create(keel_dtype dtype, const int64_t* shape, size_t rank,
                                keel_tensor** tensor) {
  return guarded(
      [&] { give_tensor({"", {checked_dtype(dtype), checked_shape(shape, rank)}}, tensor); });
}

keel_status* keel_tensor_borrow(keel_dtype dtype, const int64_t* shape, size_t rank, void* data,
                                size_t bytes, keel_tensor** tensor) {
  return guarded([&] { give_borrowed(dtype, shape, rank, data, bytes, tensor); });
}

keel_status* keel_tensor_borrow_device(keel_dtype dtype, const int64_t* shape, size_t rank,
                                       void* data, size_t bytes, keel_tensor** tensor) {
  return guarded(
      [&] { give_borrowed(dtype, shape, rank, data, bytes, tensor).is_on_device = true; });
}

keel_status* keel_tensor_create_device(int gpu, keel_dtype dtype, const int64_t* shape, size_t rank,
                                       keel_tensor** tensor) {
  return guarded_work([&] {
    const auto allocate = [&](int64_t bytes) { return allocate_on_gpu(checked_gpu(gpu), bytes); };
    give_allocated(dtype, shape, rank, allocate, tensor).is_on_device = true;
  });
}

keel_status* keel_tensor_create_pinned_for(int gpu, keel_dtype dtype, const int64_t* shape,
                                           size_t rank, keel_tensor** tensor) {
  return guarded_work([&] {
    const auto allocate = [&](int64_t bytes) {
      return allocate_pinned_for_gpu(checked_gpu(gpu), bytes);
    };
    give_allocated(dtype, shape, rank, allocate, tensor);
  });
}

keel_status* keel_await_device(int gpu) {
  return guarded_work([&] { await_gpu(checked_gpu(gpu)); });
}

bool keel_tensor_is_on_device(const keel_tensor* tensor) { return tensor->is_on_device; }

keel_status* keel_tensor_copy(const keel_tensor* from, keel_tensor* to) {
  return guarded_work([&] {
    const Tensor& source = required(from, "from").tensor;
    const Tensor& target = required(to, "to").tensor;
    if (source.dtype() != target.dtype() || source.shape() != target.shape())
      fail(Code::InvalidInput, "cannot copy {} {} into {} {}", source.dtype(), source.shape(),
           target.dtype(), target.shape());
    if (from->is_on_device || to->is_on_device)
      copy_through_gpu(target.data(), to->is_on_device, source.data(), from->is_on_device,
                       source.bytes());
    else if (source.bytes() > 0)
      std::memmove(target.data(), source.data(), source.bytes());
  });
}

keel_status* keel_tensor_load(const char* path, keel_tensor** tensor) {
  return guarded([&] {
    NamedTensor loaded = read_tensor(&required(path, "path"));
    // The caller gets a typed pointer, and elements in a file need not be aligned.
    const DType dtype = loaded.tensor.dtype();
    if (reinterpret_cast<uintptr_t>(loaded.tensor.data()) % size_of(dtype) != 0)
      loaded.tensor = loaded.tensor.converted(dtype);
    give_tensor(std::move(loaded), tensor);
  });
}

keel_status* keel_tensor_save(const keel_tensor* tensor, const char* path) {
  return guarded([&] { write_npy(on_host(tensor).tensor, &required(path, "path")); });
}

keel_status* keel_tensor_cast(const keel_tensor* tensor, keel_dtype dtype, keel_tensor** copy) {
  return guarded([&] {
    const keel_tensor& source = on_host(tensor);
    give_tensor({source.name, source.tensor.converted(checked_dtype(dtype))}, copy);
  });
}

const char* keel_tensor_name(const keel_tensor* tensor) { return tensor->name.c_str(); }
keel_dtype keel_tensor_dtype(const keel_tensor* tensor) {
  return static_cast<keel_dtype>(tensor->tensor.dtype());
}
size_t keel_tensor_rank(const keel_tensor* tensor) { return tensor->tensor.shape().size(); }
const int64_t* keel_tensor_shape(const keel_tensor* tensor) {
  return tensor->tensor.shape().data();
}
size_t keel_tensor_bytes(const keel_tensor* tensor) { return tensor->tensor.bytes(); }
void* keel_tensor_data(const keel_tensor* tensor) { return tensor->tensor.data(); }
void keel_tensor_free(keel_tensor* tensor) { delete tensor; }
