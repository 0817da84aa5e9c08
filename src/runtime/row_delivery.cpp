#include "runtime/row_delivery.h"

#include "base/error.h"
#include "platform/os.h"

namespace keel::core {

void RowDelivery::advance(size_t output, const Tensor& tensor, int64_t bytes) {
  if (tensor.bytes() == 0) return;
  const Extents& shape = tensor.shape();
  const auto axis = std::ranges::find_if(shape, [](int64_t size) { return size > 1; });
  const int64_t row_bytes = tensor.bytes() / (axis == shape.end() ? 1 : *axis);
  const int64_t first = delivered_[output];
  const int64_t end = bytes / row_bytes;
  if (end <= first) return;
  if (!sink_(context_, output, static_cast<keel_dtype>(tensor.dtype()), shape.data(), shape.size(),
             first, end - first, tensor.data() + first * row_bytes))
    fail(Code::Cancelled, "the receiver of its rows has ended the run");
  delivered_[output] = end;
  os::discard(tensor.data(), end * row_bytes);
}

}  // namespace keel::core
