// Reads a tensor file: .npy if it starts as one, and otherwise a TensorProto.
#include "fuzz/fuzzing.h"
#include "import/tensor_file.h"

using namespace keel::core;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  return fuzz::allowing_refusal([&] {
    const os::Bytes file = fuzz::copy_of(data, size);
    parse_tensor(file, "tensor").tensor.converted(DType::F64);  // Reads every element.
  });
}
