// The CUDA driver, and one GPU of it.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "backend/cuda/library.h"

// CUDA 12 drivers before 12.8 have only the first version, which does as well.
#undef cuEventElapsedTime
extern "C" CUresult CUDAAPI cuEventElapsedTime(float*, CUevent, CUevent);

namespace keel::core::cuda {

#define KEEL_DRIVER_FUNCTIONS(X)       \
  X(cuInit)                            \
  X(cuDriverGetVersion)                \
  X(cuGetErrorName)                    \
  X(cuDeviceGetCount)                  \
  X(cuDeviceGet)                       \
  X(cuDeviceGetAttribute)              \
  X(cuDeviceGetName)                   \
  X(cuDeviceTotalMem)                  \
  X(cuDevicePrimaryCtxRetain)          \
  X(cuDevicePrimaryCtxRelease)         \
  X(cuCtxSynchronize)                  \
  X(cuCtxPushCurrent)                  \
  X(cuCtxPopCurrent)                   \
  X(cuThreadExchangeStreamCaptureMode) \
  X(cuMemGetInfo)                      \
  X(cuMemAlloc)                        \
  X(cuMemFree)                         \
  X(cuMemHostAlloc)                    \
  X(cuMemFreeHost)                     \
  X(cuPointerGetAttributes)            \
  X(cuMemcpyAsync)                     \
  X(cuMemcpy2DAsync)                   \
  X(cuMemcpyDtoHAsync)                 \
  X(cuMemsetD32Async)                  \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuModuleGetFunction)               \
  X(cuFuncSetAttribute)                \
  X(cuTensorMapEncodeTiled)            \
  X(cuTensorMapEncodeIm2col)           \
  X(cuLaunchKernelEx)                  \
  X(cuStreamCreate)                    \
  X(cuStreamDestroy)                   \
  X(cuStreamSynchronize)               \
  X(cuStreamIsCapturing)               \
  X(cuStreamBeginCapture)              \
  X(cuStreamEndCapture)                \
  X(cuStreamGetCaptureInfo)            \
  X(cuStreamUpdateCaptureDependencies) \
  X(cuEventCreate)                     \
  X(cuEventDestroy)                    \
  X(cuEventRecord)                     \
  X(cuEventElapsedTime)                \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphDestroy)                    \
  X(cuGraphExecDestroy)                \
  X(cuGraphLaunch)

struct Driver {
  KEEL_DRIVER_FUNCTIONS(KEEL_DECLARE)

  // Throws `device_unavailable`.
  static const Driver& installed();
  // Throws `device_lost` if the context is broken for good.
  void check(CUresult result, const char* call) const;
};

#define KEEL_CU(driver, call, ...) (driver).check((driver).call(__VA_ARGS__), #call)

// The GPU's primary context, which Keel shares with any other CUDA user in the process.
class Device {
 public:
  // Makes the context the thread's own for a scope, and then restores the caller's. The same for
  // the capture mode: in the default one, a capture in another thread forbids Keel's calls.
  class Current {
   public:
    explicit Current(const Device& device);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Device& device_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
  };

  Device(const Driver& table, int index);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // For destructors: calls `work` in the context, and ignores failure.
  template <typename Work>
  void quietly(const Work& work) const noexcept {
    CUcontext former = nullptr;
    const bool pushed = driver.cuCtxPushCurrent(context_) == CUDA_SUCCESS;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_THREAD_LOCAL;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    work();
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (pushed) driver.cuCtxPopCurrent(&former);
  }

  // The newest CUDA, 12 or 13, that has the card and runs on the driver.
  int toolkit() const { return architecture >= 75 && driver_version >= 13000 ? 13 : 12; }

  const Driver& driver;
  int ordinal;
  int architecture = 0;  // 90 for compute capability 9.0.
  int processors = 0;
  int driver_version = 0;  // 13000 for CUDA 13.0.
  double seconds_to_start = 0;

 private:
  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
};

template <typename Handle>
struct Destroy {
  const Device* device = nullptr;
  CUresult (*destroy)(Handle) = nullptr;
  void operator()(Handle handle) const noexcept {
    device->quietly([&] { destroy(handle); });
  }
};

// Must not outlive its device.
template <typename Handle>
using Owned = std::unique_ptr<std::remove_pointer_t<Handle>, Destroy<Handle>>;

template <typename Handle>
Owned<Handle> own(const Device& device, Handle handle, CUresult (*destroy)(Handle)) {
  return {handle, {&device, destroy}};
}

inline CUdeviceptr address_of(const std::byte* memory) {
  return reinterpret_cast<CUdeviceptr>(memory);
}

}  // namespace keel::core::cuda
