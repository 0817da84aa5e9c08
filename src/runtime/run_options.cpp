#include "runtime/run_options.h"

#include <algorithm>

namespace keel::core {
namespace {

bool share_bytes(const Tensor* a, const Tensor* b) {
  const auto start = [](const Tensor* x) { return reinterpret_cast<uintptr_t>(x->data()); };
  return a && b &&
         std::max(start(a), start(b)) < std::min(start(a) + a->bytes(), start(b) + b->bytes());
}

}  // namespace

Tensor RunOptions::tensor_for(size_t index, DType dtype, const Extents& shape,
                              Backend* backend) const {
  const Tensor* given = index < outputs.size() ? outputs[index].tensor : nullptr;
  if (!given && is_on_device(index))
    return {dtype, shape, backend->allocate_for_caller(Tensor(dtype, shape, nullptr).bytes())};
  if (!given) return {dtype, shape};
  if (given->dtype() != dtype || given->shape() != shape)
    fail(Code::InvalidInput, "output {} is {} {}, but the tensor given for it is {} {}", index,
         dtype, shape, given->dtype(), given->shape());
  return *given;
}

bool RunOptions::needs_gpu(const Feed& feed) const {
  return stream || std::ranges::any_of(outputs, &Argument::is_on_device) ||
         std::ranges::any_of(feed, [](const auto& input) { return input.second.is_on_device; });
}

void RunOptions::check_apart(const Feed& feed) const {
  for (size_t i = 0; i < outputs.size(); ++i) {
    if (!outputs[i].tensor) continue;
    for (const auto& [name, fed] : feed)
      if (share_bytes(outputs[i].tensor, fed.tensor))
        fail(Code::InvalidInput, "output {} shares memory with input \"{}\"", i, name);
    for (size_t other = 0; other < i; ++other)
      if (share_bytes(outputs[i].tensor, outputs[other].tensor))
        fail(Code::InvalidInput, "outputs {} and {} share memory", other, i);
  }
}

}  // namespace keel::core
