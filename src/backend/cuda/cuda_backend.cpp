#include "backend/cuda/cuda_backend.h"

namespace keel::core {

std::unique_ptr<Backend> make_cuda_backend(int, Precision) {
  fail(Code::DeviceUnavailable, "this build has no GPU backend");
}

}  // namespace keel::core
