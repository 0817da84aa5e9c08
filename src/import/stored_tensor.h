// What every file format checks of a tensor that it stores.
#pragma once

#include <algorithm>

#include "base/checked.h"
#include "graph/tensor.h"
#include "platform/os.h"

namespace keel::core {

// Throws `invalid_model` for a shape that no file could hold.
inline int64_t stored_bytes(DType dtype, const Extents& shape) {
  int64_t bytes = size_of(dtype);
  for (const int64_t size : shape)
    if (size < 0 || __builtin_mul_overflow(bytes, std::max<int64_t>(size, 1), &bytes))
      fail(Code::InvalidModel, "shape {} is impossible", shape);
  return element_count(shape) == 0 ? 0 : bytes;
}

// Over little-endian `elements`, which must be exactly enough.
inline Tensor stored_tensor(DType dtype, const Extents& shape, const os::Bytes& elements) {
  if (const int64_t needed = stored_bytes(dtype, shape); elements.size != needed)
    fail(Code::InvalidModel, "{} {} needs {} bytes, but there are {}", dtype, shape, needed,
         elements.size);
  // Kernels count on a bool being 0 or 1.
  if (dtype == DType::Bool) return Tensor(DType::U8, shape, elements.data).converted(dtype);
  return {dtype, shape, elements.data};
}

}  // namespace keel::core
