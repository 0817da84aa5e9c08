// Tensors in files of their own.
#pragma once

#include <string>

#include "graph/tensor.h"
#include "platform/os.h"

namespace keel::core {

struct NamedTensor {
  std::string name;
  Tensor tensor;
};

// A NumPy .npy file or an ONNX TensorProto. A damaged one is `invalid_input`.
NamedTensor read_tensor(const std::string& path);
// The same, from the bytes of that file, which it may change.
NamedTensor parse_tensor(const os::Bytes& file, const std::string& path);
// NumPy has no bfloat16, which is widened to float32.
void write_npy(const Tensor& tensor, const std::string& path);

}  // namespace keel::core
