// What is behind the C API's handles, and the boundary that no exception crosses.
#pragma once

#include <exception>
#include <functional>
#include <string>

#include "base/cancellation.h"
#include "base/error.h"
#include "import/tensor_file.h"
#include "keel/keel.h"
#include "platform/fork.h"
#include "platform/stack.h"

struct keel_tensor : keel::core::NamedTensor {
  bool is_on_device = false;
  bool is_borrowed = false;
};

namespace keel::core {

// For the exception that is being handled.
keel_status* current_status() noexcept;

template <typename Body>
keel_status* guarded(const Body& body) noexcept {
  try {
    body();
    return nullptr;
  } catch (...) {
    return current_status();
  }
}

// The one that this thread was told to obey, or null.
const Cancellation* callers_cancellation();

// For the calls that work on a model: they can be cancelled, made from a small stack, and made
// while another thread forks.
template <typename Body>
keel_status* guarded_work(const Body& body) noexcept {
  return guarded([&] {
    const CancellationScope scope(callers_cancellation());
    check_cancelled();
    os::with_ample_stack([&] {
      const os::ForkScope forks(os::Forks::Forbidden);
      body();
    });
  });
}

template <typename T>
T& required(T* pointer, const char* argument) {
  if (!pointer) fail(Code::InvalidInput, "the argument `{}` is null", argument);
  return *pointer;
}

// These throw `invalid_input`: for GPU memory, a negative GPU, an unknown type, a negative size or
// too many axes.
const keel_tensor& on_host(const keel_tensor* tensor);
int checked_gpu(int gpu);
DType checked_dtype(keel_dtype number);
Extents checked_shape(const int64_t* shape, size_t rank);

// Gives the caller a tensor of that type and shape, in the memory that `allocate` returns.
using Allocate = std::function<std::shared_ptr<std::byte>(int64_t bytes)>;
keel_tensor& give_allocated(keel_dtype dtype, const int64_t* shape, size_t rank,
                            const Allocate& allocate, keel_tensor** tensor);

}  // namespace keel::core
