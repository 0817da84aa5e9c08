#include "backend/cuda/driver/driver.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver/nvml.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

// Sticky errors: after one of these, every CUDA call in the process fails.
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

// CUDA 12 appended fields to a kernel node's parameters, and added _v2 to the calls that take them.
// With an older driver, the old calls are used with the new struct. That is safe, because they read
// and write only the fields that they know.
std::string symbol_for(std::string name, int driver_version) {
  if (driver_version < 12000 && name.find("KernelNode") != std::string::npos)
    name.erase(name.rfind("_v2"));
  return name;
}

}  // namespace

const Driver& Driver::installed() {
  static const Driver loaded = [] {
    const Library library({kDriverFile}, "NVIDIA's driver, version 470 or later,");
    Driver table;
    // Even the oldest drivers have these, which are enough to say what is wrong.
    KEEL_FIND(cuInit)
    KEEL_FIND(cuDriverGetVersion)
    KEEL_FIND(cuGetErrorName)
    KEEL_FIND(cuDeviceGetCount)
    KEEL_FIND(cuDeviceGet)
    KEEL_FIND(cuDeviceGetAttribute)
    int version = 0;
    table.cuDriverGetVersion(&version);
    const auto find = [&]<typename Function>(Function*& function, const char* name, int since = 0) {
      function = reinterpret_cast<Function*>(
          os::find_symbol(library.handle(), symbol_for(name, version).c_str()));
      if (!function && version >= since && !table.missing_function) table.missing_function = name;
    };
#define KEEL_FIND_IF_THERE(name) find(table.name, KEEL_STRING(name));
#define KEEL_FIND_LATER(name, since) find(table.name, #name, since);
    KEEL_DRIVER_FUNCTIONS(KEEL_FIND_IF_THERE)
    KEEL_LATER_DRIVER_FUNCTIONS(KEEL_FIND_LATER)
#undef KEEL_FIND_IF_THERE
#undef KEEL_FIND_LATER
    return table;
  }();
  return loaded;
}

void Driver::start() const {
  const CUresult result = cuInit(0);
  // cuInit returns this in a forked child whose parent had already initialised CUDA.
  if (result == CUDA_ERROR_NOT_INITIALIZED) throw gpu_lost_to_fork();
  if (result == CUDA_ERROR_NO_DEVICE) throw Error(Code::DeviceUnavailable, no_gpu_found());
  if (result == CUDA_ERROR_SYSTEM_DRIVER_MISMATCH ||
      result == CUDA_ERROR_COMPAT_NOT_SUPPORTED_ON_DEVICE)
    fail(
        Code::DeviceUnavailable,
        "the driver's library and its kernel module are of different versions; restart the machine "
        "after an update, or remove any cuda-compat package");
  check(result, "cuInit");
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
  if (device.is_inherited()) throw gpu_lost_to_fork();
  KEEL_CU(device.driver, cuCtxPushCurrent, device.context_);
  device.driver.cuThreadExchangeStreamCaptureMode(&mode_);
}

Device::Current::~Current() {
  device_.driver.cuThreadExchangeStreamCaptureMode(&mode_);
  CUcontext former = nullptr;
  device_.driver.cuCtxPopCurrent(&former);
}

Device::Device(const Driver& table, int index, bool measures_context)
    : driver(table), ordinal(index) {
  const auto start = std::chrono::steady_clock::now();
  try {
    driver.start();
    KEEL_CU(driver, cuDriverGetVersion, &driver_version);
    int count = 0;
    KEEL_CU(driver, cuDeviceGetCount, &count);
    if (count == 0) throw Error(Code::DeviceUnavailable, no_gpu_found());
    if (ordinal >= count) fail(Code::DeviceUnavailable, "the driver finds {} GPUs", count);
    KEEL_CU(driver, cuDeviceGet, &device_, ordinal);
    architecture = attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR) * 10;
    architecture += attribute(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR);
    check();
    if (driver.missing_function)
      fail(Code::DeviceUnavailable, "{} has no {}; install NVIDIA's driver again", kDriverFile,
           driver.missing_function);
    retain_context(measures_context);
  } catch (const Error& error) {
    fail(error.code() == Code::Internal ? Code::DeviceUnavailable : error.code(),
         "cannot use GPU {}: {}", ordinal, error.what());
  }
  seconds_to_start =
      std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

Device::~Device() {
  if (!is_inherited()) driver.cuDevicePrimaryCtxRelease(device_);
}

std::string Device::name() const {
  std::array<char, 256> text{};
  KEEL_CU(driver, cuDeviceGetName, text.data(), text.size() - 1, device_);
  return text.data();
}

int Device::attribute(CUdevice_attribute which) const {
  int value = 0;
  KEEL_CU(driver, cuDeviceGetAttribute, &value, which, device_);
  return value;
}

// CUDA reports free memory only once a context exists, so it cannot measure the context itself.
// NVML can, if it is asked before and after. Later engines share the context, and reuse that
// figure.
void Device::retain_context(bool measures) {
  static std::array<std::atomic<int64_t>, 64> measured;
  std::atomic<int64_t>& known = measured[ordinal % measured.size()];
  std::optional<Nvml> nvml;
  std::string bus_id;
  if (measures && known == 0 && nvml.emplace().is_started())
    bus_id = format("{:08x}:{:02x}:{:02x}.0", attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                    attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                    attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID));
  const std::optional<int64_t> before = nvml ? nvml->used_bytes(bus_id) : std::nullopt;
  KEEL_CU(driver, cuDevicePrimaryCtxRetain, &context_, device_);
  if (before) known = std::max<int64_t>(nvml->used_bytes(bus_id).value_or(0) - *before, 0);
  context_bytes = known;
}

}  // namespace keel::core::cuda
