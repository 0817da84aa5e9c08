// The library's only symbols. A client asks for them in the version of the release that it was
// linked with, so each is exported in every one.
#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

const void* get_api(uint32_t version) {
  try {
    return version >= 1 && version <= kNewestVersion ? table(version).slots.data() : nullptr;
  } catch (const std::bad_alloc&) {
    return nullptr;
  }
}

const char* get_version_string() { return KEEL_NEWEST_RELEASE; }

constexpr ApiBase kBase{get_api, get_version_string};

}  // namespace

extern "C" {
KEEL_API const ApiBase* keel_OrtGetApiBase() { return &kBase; }
KEEL_API Status* keel_OrtSessionOptionsAppendExecutionProvider_CPU(SessionOptions* options, int) {
  return append_provider(options, kCpuProvider, 0);
}
KEEL_API Status* keel_OrtSessionOptionsAppendExecutionProvider_CUDA(SessionOptions* options,
                                                                    int device) {
  return append_provider(options, kCudaProvider, device);
}
KEEL_API Status* keel_OrtSessionOptionsAppendExecutionProvider_Tensorrt(SessionOptions* options,
                                                                        int device) {
  return append_provider(options, kTensorRtProvider, device);
}
}

}  // namespace keel::ort

#include "symbol_versions.inc"
