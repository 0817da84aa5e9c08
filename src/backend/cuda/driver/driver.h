// The CUDA driver's entry points, and one GPU with its primary context.
#pragma once

#include <cuda.h>

#include <memory>
#include <type_traits>

#include "backend/cuda/driver/library.h"
#include "backend/cuda/driver/requirements.h"
#include "platform/fork.h"

// cuda.h maps these names to versions that only recent drivers export, and whose additions Keel
// does not use. Every driver from CUDA 11.3 on has the versions declared here.
#undef cuEventElapsedTime
#undef cuStreamGetCaptureInfo
#undef cuStreamUpdateCaptureDependencies
#define cuStreamGetCaptureInfo cuStreamGetCaptureInfo_v2
extern "C" {
CUresult CUDAAPI cuEventElapsedTime(float*, CUevent, CUevent);
CUresult CUDAAPI cuStreamGetCaptureInfo(CUstream, CUstreamCaptureStatus*, cuuint64_t*, CUgraph*,
                                        const CUgraphNode**, size_t*);
CUresult CUDAAPI cuStreamUpdateCaptureDependencies(CUstream, CUgraphNode*, size_t, unsigned);
}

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
  X(cuLinkCreate)                      \
  X(cuLinkAddData)                     \
  X(cuLinkComplete)                    \
  X(cuLinkDestroy)                     \
  X(cuModuleLoadData)                  \
  X(cuModuleUnload)                    \
  X(cuModuleGetFunction)               \
  X(cuFuncSetAttribute)                \
  X(cuLaunchKernel)                    \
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
  X(cuEventQuery)                      \
  X(cuEventSynchronize)                \
  X(cuStreamWaitEvent)                 \
  X(cuGraphGetNodes)                   \
  X(cuGraphKernelNodeGetParams)        \
  X(cuGraphExecKernelNodeSetParams)    \
  X(cuGraphInstantiateWithFlags)       \
  X(cuGraphDestroy)                    \
  X(cuGraphExecDestroy)                \
  X(cuGraphLaunch)

// Functions that are used only on Hopper and later cards, each with the CUDA version that added it.
// With an older driver, its pointer is null.
#define KEEL_LATER_DRIVER_FUNCTIONS(X) \
  X(cuLaunchKernelEx, 11080)           \
  X(cuTensorMapEncodeTiled, 12000)     \
  X(cuTensorMapEncodeIm2col, 12000)

struct Driver {
  KEEL_DRIVER_FUNCTIONS(KEEL_DECLARE)
#define KEEL_DECLARE_LATER(name, version) KEEL_DECLARE(name)
  KEEL_LATER_DRIVER_FUNCTIONS(KEEL_DECLARE_LATER)
#undef KEEL_DECLARE_LATER

  // The name of the first function that a driver of this version should export but does not, or
  // null. Device's constructor refuses such a driver.
  const char* missing_function = nullptr;

  // Loads the driver's library on the first call. Throws `device_unavailable` if it cannot.
  static const Driver& installed();
  // Starts CUDA in this process, or throws `device_unavailable` with what would help.
  void start() const;
  // Throws unless `result` is success: `device_lost` for a sticky error, which breaks the context
  // for good, and otherwise `out_of_memory` or `internal`.
  void check(CUresult result, const char* call) const;
};

#define KEEL_CU(driver, call, ...) (driver).check((driver).call(__VA_ARGS__), #call)

// The GPU's primary context, which Keel shares with any other CUDA user in the process.
class Device : public CardAndDriver {
 public:
  // Makes the context current for a scope, and then restores the caller's. It also relaxes the
  // thread's stream capture mode, or a capture in any other thread would forbid many of Keel's
  // calls.
  class Current {
   public:
    explicit Current(const Device& device);
    Current(const Current&) = delete;
    Current& operator=(const Current&) = delete;
    ~Current();

   private:
    const Device& device_;
    CUstreamCaptureMode mode_ = CU_STREAM_CAPTURE_MODE_RELAXED;
  };

  // Measuring `context_bytes` is slow, so it is done only if `measures_context` is set.
  Device(const Driver& table, int index, bool measures_context = false);
  Device(const Device&) = delete;
  Device& operator=(const Device&) = delete;
  ~Device();

  // For destructors: calls `work` in the context, and ignores failure.
  template <typename Work>
  void try_in_context(const Work& work) const noexcept {
    if (is_inherited()) return;
    CUcontext former = nullptr;
    const bool pushed = driver.cuCtxPushCurrent(context_) == CUDA_SUCCESS;
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    work();
    driver.cuThreadExchangeStreamCaptureMode(&mode);
    if (pushed) driver.cuCtxPopCurrent(&former);
  }

  std::string name() const;
  int attribute(CUdevice_attribute which) const;

  const Driver& driver;
  int ordinal;
  double seconds_to_start = 0;
  // The GPU memory that creating the context took. 0 if another library created it, or without
  // NVML.
  int64_t context_bytes = 0;

 private:
  void retain_context(bool measures);
  // Whether this is a forked child's copy, in which the driver must not be called.
  bool is_inherited() const { return generation_ != os::fork_generation(); }

  CUdevice device_ = 0;
  CUcontext context_ = nullptr;
  uint32_t generation_ = os::fork_generation();
};

template <typename Handle>
struct Destroy {
  const Device* device = nullptr;
  CUresult (*destroy)(Handle) = nullptr;
  void operator()(Handle handle) const noexcept {
    device->try_in_context([&] { destroy(handle); });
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
