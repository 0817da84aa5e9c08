// The calling thread's GPU, as cudaSetDevice and cudaGetDevice have it. It steers the client's own
// CUDA calls: a session's GPU is an option of its provider.
#include "onnxruntime/objects.h"
#include "platform/os.h"

namespace keel::ort {
namespace {

template <typename... Args>
void call_driver(const char* name, Args... arguments) {
  std::string why_not;
  void* driver =
      core::os::open_library(core::os::kIsWindows ? "nvcuda.dll" : "libcuda.so.1", why_not);
  void* function = driver ? core::os::find_symbol(driver, name) : nullptr;
  if (!function) fail(kFail, std::string("NVIDIA's driver, or its ") + name + ", is missing");
  if (const int result = reinterpret_cast<int (*)(Args...)>(function)(arguments...); result != 0)
    fail(kFail, name + (" has failed with CUDA's error " + std::to_string(result)));
}

void set_current_gpu(int gpu) {
  int device = 0;
  void* context = nullptr;
  call_driver("cuInit", 0U);
  call_driver("cuDeviceGet", &device, gpu);
  call_driver("cuDevicePrimaryCtxRetain", &context, device);  // For good, as CUDA's runtime does.
  call_driver("cuCtxSetCurrent", context);
}

int current_gpu() {
  int device = 0;
  void* context = nullptr;
  call_driver("cuInit", 0U);
  call_driver("cuCtxGetCurrent", &context);
  if (context) call_driver("cuCtxGetDevice", &device);
  return device;
}

}  // namespace

void add_current_gpu_entries(Table& table) {
  table.add("SetCurrentGpuDeviceId", [](int gpu) { set_current_gpu(gpu); });
  table.add("GetCurrentGpuDeviceId", [](int& gpu) { gpu = current_gpu(); });
}

}  // namespace keel::ort
