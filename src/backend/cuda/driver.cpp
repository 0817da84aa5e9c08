#include "backend/cuda/driver.h"

#include <algorithm>
#include <array>
#include <chrono>

namespace keel::core::cuda {
namespace {

constexpr const char* kNeededDriver = "NVIDIA's driver, version 545 or later";
constexpr int kLeastDriverVersion = 12030;
constexpr int kLeastArchitecture = 60;

// After these, every call in the process fails.
constexpr std::array kSticky{CUDA_ERROR_CONTAINED,
                             CUDA_ERROR_ECC_UNCORRECTABLE,
                             CUDA_ERROR_ILLEGAL_ADDRESS,
                             CUDA_ERROR_LAUNCH_TIMEOUT,
                             CUDA_ERROR_ASSERT,
                             CUDA_ERROR_HARDWARE_STACK_ERROR,
                             CUDA_ERROR_ILLEGAL_INSTRUCTION,
                             CUDA_ERROR_MISALIGNED_ADDRESS,
                             CUDA_ERROR_INVALID_ADDRESS_SPACE,
                             CUDA_ERROR_INVALID_PC,
                             CUDA_ERROR_LAUNCH_FAILED,
                             CUDA_ERROR_TENSOR_MEMORY_LEAK,
                             CUDA_ERROR_MPS_CLIENT_TERMINATED,
                             CUDA_ERROR_EXTERNAL_DEVICE};

}  // namespace

const Driver& Driver::installed() {
  static const Driver loaded = [] {
    const Library library({"libcuda.so.1"}, kNeededDriver);
    Driver table;
    KEEL_DRIVER_FUNCTIONS(KEEL_FIND)
    return table;
  }();
  return loaded;
}

void Driver::check(CUresult result, const char* call) const {
  if (result == CUDA_SUCCESS) return;
  const char* name = nullptr;
  if (cuGetErrorName(result, &name) != CUDA_SUCCESS) name = "an unknown error";
  if (std::ranges::count(kSticky, result) > 0)
    fail(Code::DeviceLost,
         "the GPU context is broken ({} from {}); only a new process can use the GPU, and the "
         "option `isolate` starts one",
         name, call);
  fail(result == CUDA_ERROR_OUT_OF_MEMORY ? Code::OutOfMemory : Code::Internal, "{} from {}", name,
       call);
}

Device::Current::Current(const Device& device) : device_(device) {
  KEEL_CU(device.driver, cuCtxPushCurrent, device.context_);
  device.driver.cuThreadExchangeStreamCaptureMode(&mode_);
}

Device::Current::~Current() {
  device_.driver.cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext former = nullptr;
  device_.driver.cuCtxPopCurrent(&former);
}

Device::Device(const Driver& table, int index) : driver(table), ordinal(index) {
  const auto start = std::chrono::steady_clock::now();
  try {
    KEEL_CU(driver, cuInit, 0);
    KEEL_CU(driver, cuDriverGetVersion, &driver_version);
    if (driver_version < kLeastDriverVersion)
      fail(Code::DeviceUnavailable, "the driver is for CUDA {}, and Keel needs {}",
           version_text(driver_version), kNeededDriver);
    int count = 0;
    KEEL_CU(driver, cuDeviceGetCount, &count);
    if (ordinal >= count) fail(Code::DeviceUnavailable, "the driver finds {} GPUs", count);
    KEEL_CU(driver, cuDeviceGet, &device_, ordinal);
    int major = 0;
    int minor = 0;
    KEEL_CU(driver, cuDeviceGetAttribute, &major, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            device_);
    KEEL_CU(driver, cuDeviceGetAttribute, &minor, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
            device_);
    KEEL_CU(driver, cuDeviceGetAttribute, &processors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT,
            device_);
    architecture = major * 10 + minor;
    if (architecture < kLeastArchitecture)
      fail(Code::DeviceUnavailable, "it has compute capability {}.{}, and Keel needs 6.0", major,
           minor);
    KEEL_CU(driver, cuDevicePrimaryCtxRetain, &context_, device_);
  } catch (const Error& error) {
    fail(error.code() == Code::Internal ? Code::DeviceUnavailable : error.code(),
         "cannot use GPU {}: {}", ordinal, error.what());
  }
  seconds_to_start =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Device::~Device() { driver.cuDevicePrimaryCtxRelease(device_); }

}  // namespace keel::core::cuda
