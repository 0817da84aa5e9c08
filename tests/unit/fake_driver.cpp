#include "unit/fake_driver.h"

#include <algorithm>
#include <cstring>
#include <utility>

namespace keel::core::test {
namespace {

FakeDriver* fake = nullptr;

void require_context(const std::string& name) {
  if (fake->pushed_contexts == 0) fake->misuses.push_back(name + " with no context");
  if (fake->capture_mode == CU_STREAM_CAPTURE_MODE_GLOBAL)
    fake->misuses.push_back(name + " would spoil a capture in another thread");
}

// Says whether the call goes ahead.
bool enter(const std::string& name) {
  const bool can_be_captured = name.starts_with("cuLaunch") || name.find("Capture") != name.npos;
  const bool needs_context =
      !name.starts_with("cuDevice") && !name.starts_with("cuCtx") && !name.starts_with("cuDriver");
  ++fake->counts[name];
  if (fake->capturing && !can_be_captured) fake->misuses.push_back(name + " in a capture");
  if (needs_context && name != "cuInit") require_context(name);
  return fake->calls++ != fake->failing && !fake->is_broken;
}

template <typename Handle>
void create(Handle* handle, size_t bytes = 1) {
  std::vector<std::byte> memory(bytes);
  *handle = reinterpret_cast<Handle>(memory.data());
  fake->live[memory.data()] = std::move(memory);
}

// Nothing can be done about a failure to free, so none is made.
template <typename Handle>
CUresult destroy(Handle handle) {
  const std::scoped_lock lock(fake->mutex);
  if (fake->live.erase(reinterpret_cast<void*>(handle)) == 0)
    fake->misuses.emplace_back("a handle is freed twice");
  return CUDA_SUCCESS;
}

void* pointer(CUdeviceptr address) { return reinterpret_cast<void*>(address); }

void queue_copy(CUdeviceptr to, CUdeviceptr from, size_t bytes, CUstream stream) {
  fake->queued[stream].emplace_back([=] { std::memcpy(pointer(to), pointer(from), bytes); });
}

CUresult queue_pitched_copy(const CUDA_MEMCPY2D* copy, CUstream stream) {
  const std::scoped_lock lock(fake->mutex);
  if (!enter("cuMemcpy2DAsync")) return fake->failure;
  if (std::max(copy->srcPitch, copy->dstPitch) > fake->largest_pitch)
    return CUDA_ERROR_INVALID_VALUE;
  for (size_t row = 0; row < copy->Height; ++row)
    queue_copy(copy->dstDevice + row * copy->dstPitch, copy->srcDevice + row * copy->srcPitch,
               copy->WidthInBytes, stream);
  return CUDA_SUCCESS;
}

// What is queued ends even if the wait reports a failure.
CUresult synchronize(CUstream stream) {
  const std::scoped_lock lock(fake->mutex);
  for (const auto& work : std::exchange(fake->queued[stream], {})) work();
  return enter("cuStreamSynchronize") ? CUDA_SUCCESS : fake->failure;
}

void describe_pointer(unsigned count, CUpointer_attribute* asked, void** answers,
                      CUdeviceptr address) {
  for (auto& [start, memory] : fake->live) {
    if (address - cuda::address_of(memory.data()) >= memory.size()) continue;
    for (unsigned i = 0; i < count; ++i) {
      if (asked[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
        *static_cast<unsigned*>(answers[i]) =
            fake->pinned.contains(start) ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
      if (asked[i] == CU_POINTER_ATTRIBUTE_DEVICE_POINTER)
        *static_cast<CUdeviceptr*>(answers[i]) = address;
      if (asked[i] == CU_POINTER_ATTRIBUTE_RANGE_START_ADDR)
        *static_cast<void**>(answers[i]) = start;
      if (asked[i] == CU_POINTER_ATTRIBUTE_RANGE_SIZE)
        *static_cast<size_t*>(answers[i]) = memory.size();
    }
  }
}

// That a block can opt in to.
int shared_kib() {
  switch (fake->architecture) {
    case 70:
    case 72: return 96;
    case 75: return 64;
    case 80:
    case 87: return 163;
    case 90:
    case 100: return 227;
    default: return fake->architecture < 70 ? 48 : 99;
  }
}

// All but the shared memory is that of an H100.
int attribute(CUdevice_attribute which) {
  switch (which) {
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR: return fake->architecture / 10;
    case CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR: return fake->architecture % 10;
    case CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH: return fake->architecture >= 90;
    case CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT: return 132;
    case CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR: return 64 << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: return shared_kib() << 10;
    case CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR: return (shared_kib() + 1) << 10;
    case CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE: return 50 << 20;
    case CU_DEVICE_ATTRIBUTE_INTEGRATED: return fake->is_integrated;
    case CU_DEVICE_ATTRIBUTE_CLOCK_RATE: return 1'980'000;
    case CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE: return 2'619'000;
    case CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH: return 5120;
    default: return 0;
  }
}

template <typename Function>
struct Faked;

template <typename... Args>
struct Faked<CUresult (*)(Args...)> {
  template <typename Name, typename Body>
  static CUresult call(Args... args) {
    const std::scoped_lock lock(fake->mutex);
    if (!enter(Name()())) return fake->failure;
    Body()(args...);
    return CUDA_SUCCESS;
  }
  template <typename Name, typename Body>
  static auto with(Name, Body) {
    return &call<Name, Body>;
  }
};

}  // namespace

#define FAKE(name, ...) \
  table.name = Faked<decltype(table.name)>::with([] { return #name; }, __VA_ARGS__)

FakeDriver::FakeDriver() {
  fake = this;
#define DOES_NOTHING(name) FAKE(name, [](auto...) {});
  KEEL_DRIVER_FUNCTIONS(DOES_NOTHING)
#define DOES_NOTHING_LATER(name, since) DOES_NOTHING(name)
  KEEL_LATER_DRIVER_FUNCTIONS(DOES_NOTHING_LATER)
  table.cuGetErrorName = [](CUresult, const char** name) {
    *name = "FAKE_ERROR";
    return CUDA_SUCCESS;
  };
  FAKE(cuDriverGetVersion, [](int* number) { *number = fake->version; });
  FAKE(cuDeviceGetCount, [](int* count) { *count = 1; });
  table.cuDeviceGetAttribute = [](int* value, CUdevice_attribute which, CUdevice) {
    const std::scoped_lock lock(fake->mutex);
    if (!enter("cuDeviceGetAttribute")) return fake->failure;
    *value = attribute(which);
    const bool is_unknown = which >= CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH && fake->version < 11080;
    return is_unknown ? CUDA_ERROR_INVALID_VALUE : CUDA_SUCCESS;
  };
  FAKE(cuDevicePrimaryCtxRetain, [](auto...) {
    if (fake->retains++ == 0) fake->live[nullptr] = {};
  });
  table.cuDevicePrimaryCtxRelease = [](CUdevice) {
    const std::scoped_lock lock(fake->mutex);
    return --fake->retains > 0 ? CUDA_SUCCESS : destroy<void*>(nullptr);
  };
  FAKE(cuCtxPushCurrent, [](CUcontext) { ++fake->pushed_contexts; });
  table.cuCtxPopCurrent = [](CUcontext*) {
    --fake->pushed_contexts;
    return CUDA_SUCCESS;
  };
  table.cuThreadExchangeStreamCaptureMode = [](CUstreamCaptureMode* mode) {
    std::swap(*mode, fake->capture_mode);
    return CUDA_SUCCESS;
  };
  FAKE(cuMemAlloc, [](CUdeviceptr* memory, size_t bytes) { create(memory, bytes); });
  FAKE(cuMemGetInfo, [](size_t* free, size_t* total) { *free = *total = fake->free_bytes; });
  FAKE(cuMemHostAlloc, [](void** memory, size_t bytes, unsigned) {
    create(memory, bytes);
    fake->pinned.insert(*memory);
  });
  table.cuMemFreeHost = [](void* memory) {
    const std::scoped_lock lock(fake->mutex);
    fake->pinned.erase(memory);
    return destroy(memory);
  };
  FAKE(cuPointerGetAttributes, [](auto... all) { describe_pointer(all...); });
  FAKE(cuMemcpyAsync, [](auto... all) { queue_copy(all...); });
  table.cuMemcpy2DAsync = queue_pitched_copy;
  table.cuStreamSynchronize = synchronize;
  FAKE(cuEventRecord, [](CUevent event, CUstream stream) { fake->recorded[event] = stream; });
  FAKE(cuEventSynchronize, [](CUevent event) {
    for (const auto& work : std::exchange(fake->queued[fake->recorded[event]], {})) work();
  });
  FAKE(cuStreamIsCapturing, [](CUstream stream, CUstreamCaptureStatus* status) {
    if (stream && stream == fake->callers_capture) *status = CU_STREAM_CAPTURE_STATUS_ACTIVE;
  });
  FAKE(cuMemcpyDtoHAsync, [](void* to, CUdeviceptr from, size_t bytes, CUstream) {
    std::memcpy(to, pointer(from), bytes);
  });
  FAKE(cuMemsetD32Async, [](CUdeviceptr to, unsigned word, size_t count, CUstream) {
    std::fill_n(static_cast<unsigned*>(pointer(to)), count, word);
  });
  const auto creates = [](auto* handle, auto...) { create(handle); };
  FAKE(cuModuleLoadData, creates);
  FAKE(cuLinkCreate, [](unsigned, CUjit_option*, void**, CUlinkState* link) { create(link); });
  FAKE(cuLinkAddData, [](CUlinkState, CUjitInputType, void* ptx, auto...) {
    fake->assembled.emplace_back(static_cast<const char*>(ptx));
  });
  FAKE(cuLinkComplete, [](CUlinkState link, void** image, size_t* bytes) {
    *image = link;
    *bytes = 1;
  });
  FAKE(cuStreamCreate, creates);
  FAKE(cuEventCreate, creates);
  FAKE(cuGraphInstantiateWithFlags, creates);
  FAKE(cuLaunchKernelEx, [](const CUlaunchConfig* config, auto...) {
    for (unsigned i = 0; i < config->numAttrs; ++i)
      fake->dependent_launches +=
          config->attrs[i].id == CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
  });
  FAKE(cuEventElapsedTime, [](float* milliseconds, auto...) { *milliseconds = 1; });
  FAKE(cuStreamBeginCapture, [](CUstream, CUstreamCaptureMode mode) {
    if (mode == CU_STREAM_CAPTURE_MODE_GLOBAL) fake->misuses.emplace_back("a global capture");
    fake->capturing = true;
  });
  table.cuStreamEndCapture = [](CUstream, CUgraph* graph) {
    const std::scoped_lock lock(fake->mutex);
    const bool succeeds = enter("cuStreamEndCapture");
    fake->capturing = false;
    if (succeeds) create(graph);
    return succeeds ? CUDA_SUCCESS : fake->failure;
  };
  table.cuMemFree = destroy;
  table.cuModuleUnload = destroy;
  table.cuLinkDestroy = destroy;
  table.cuStreamDestroy = destroy;
  table.cuEventDestroy = destroy;
  table.cuGraphDestroy = destroy;
  table.cuGraphExecDestroy = destroy;
}

FakeDriver::~FakeDriver() { fake = nullptr; }

}  // namespace keel::core::test
