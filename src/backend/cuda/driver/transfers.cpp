#include "backend/cuda/driver/transfers.h"

#include <algorithm>
#include <array>

namespace keel::core::cuda {

namespace {

// Returns false if the driver refuses: it limits pitches, and may refuse any device-to-device copy.
bool enqueue_pitched(const Driver& driver, const Transfer& transfer, CUstream stream) {
  const CUDA_MEMCPY2D request{.srcMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .srcDevice = address_of(transfer.from),
                              .srcPitch = static_cast<size_t>(transfer.from_pitch),
                              .dstMemoryType = CU_MEMORYTYPE_UNIFIED,
                              .dstDevice = address_of(transfer.to),
                              .dstPitch = static_cast<size_t>(transfer.to_pitch),
                              .WidthInBytes = static_cast<size_t>(transfer.bytes),
                              .Height = static_cast<size_t>(transfer.count)};
  const CUresult result = driver.cuMemcpy2DAsync(&request, stream);
  if (result == CUDA_ERROR_INVALID_VALUE) return false;
  driver.check(result, "cuMemcpy2DAsync");
  return true;
}

}  // namespace

// Addresses are unified, so the driver knows which way each copy goes.
void enqueue_copy(const Device& device, const Transfer& transfer, CUstream stream) {
  const auto& [to, from, bytes, count, to_pitch, from_pitch] = transfer;
  if (bytes == 0 || (count > 1 && enqueue_pitched(device.driver, transfer, stream))) return;
  for (int64_t i = 0; i < count; ++i)
    KEEL_CU(device.driver, cuMemcpyAsync, address_of(to + i * to_pitch),
            address_of(from + i * from_pitch), bytes, stream);
}

std::shared_ptr<std::byte> allocate_pinned(const Device& device, int64_t bytes) {
  // The memory may outlive the backend, so its deleter keeps the context alive.
  const auto holder = std::make_shared<Device>(device.driver, device.ordinal);
  const Device::Current current(device);
  void* pinned = nullptr;
  const CUresult result = os::could_be_backed(bytes)
                              ? device.driver.cuMemHostAlloc(&pinned, std::max<int64_t>(bytes, 1),
                                                             CU_MEMHOSTALLOC_PORTABLE)
                              : CUDA_ERROR_OUT_OF_MEMORY;
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail(Code::OutOfMemory, "the host cannot provide {} bytes of page-locked memory", bytes);
  device.driver.check(result, "cuMemHostAlloc");
  std::fill_n(static_cast<std::byte*>(pinned), bytes, std::byte());
  return {static_cast<std::byte*>(pinned), [holder](std::byte* memory) {
            holder->try_in_context([&] { holder->driver.cuMemFreeHost(memory); });
          }};
}

std::shared_ptr<std::byte> allocate_for_caller(const Device& device, int64_t bytes) {
  const auto holder = std::make_shared<Device>(device.driver, device.ordinal);
  const Device::Current current(device);
  CUdeviceptr address = 0;
  const CUresult result = device.driver.cuMemAlloc(&address, std::max<int64_t>(bytes, 1));
  if (result == CUDA_ERROR_OUT_OF_MEMORY)
    fail(Code::OutOfMemory, "GPU {} cannot provide {} bytes for a tensor", device.ordinal, bytes);
  device.driver.check(result, "cuMemAlloc");
  return {reinterpret_cast<std::byte*>(address), [holder](std::byte* memory) {
            holder->try_in_context([&] { holder->driver.cuMemFree(address_of(memory)); });
          }};
}

void check_callers_memory(const Device& device, const std::byte* memory, int64_t bytes) {
  if (bytes == 0) return;
  const Device::Current current(device);
  unsigned type = 0;
  int ordinal = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, asked.size()> answers{&type, &ordinal, &start, &size};
  // For an address that CUDA does not know, the type stays 0.
  const CUresult result = device.driver.cuPointerGetAttributes(asked.size(), asked.data(),
                                                               answers.data(), address_of(memory));
  if (result != CUDA_ERROR_INVALID_CONTEXT) device.driver.check(result, "cuPointerGetAttributes");
  // A Jetson's GPU reads page-locked host memory as fast as its own, so that needs no copy.
  const bool is_shared =
      type == CU_MEMORYTYPE_HOST && device.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  if (type != CU_MEMORYTYPE_DEVICE && !is_shared)
    fail(Code::InvalidInput, "its address is not on a GPU");
  if (ordinal != device.ordinal)
    fail(Code::InvalidInput, "it is on GPU {}, and the engine on GPU {}", ordinal, device.ordinal);
  if (const size_t left = start + size - address_of(memory); static_cast<size_t>(bytes) > left)
    fail(Code::InvalidInput, "it has {} bytes, but its allocation ends after {}", bytes, left);
}

bool is_mapped(const Device& device, const std::byte* memory, int64_t bytes) {
  const Device::Current current(device);
  // For an address that CUDA does not know, they all stay 0.
  CUdeviceptr on_device = 0;
  CUdeviceptr start = 0;
  size_t size = 0;
  std::array asked{CU_POINTER_ATTRIBUTE_DEVICE_POINTER, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
                   CU_POINTER_ATTRIBUTE_RANGE_SIZE};
  std::array<void*, asked.size()> answers{&on_device, &start, &size};
  device.driver.cuPointerGetAttributes(asked.size(), asked.data(), answers.data(),
                                       address_of(memory));
  return on_device == address_of(memory) && on_device + bytes <= start + size;
}

bool is_being_captured(const Device& device, CUstream stream) {
  CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
  const CUresult result = device.driver.cuStreamIsCapturing(stream, &status);
  if (result == CUDA_ERROR_STREAM_CAPTURE_IMPLICIT)
    fail(Code::InvalidInput, "the default stream cannot be used while another is being captured");
  if (status == CU_STREAM_CAPTURE_STATUS_INVALIDATED)
    fail(Code::InvalidInput, "the stream's capture has failed, and must be ended");
  if (result == CUDA_ERROR_INVALID_HANDLE || result == CUDA_ERROR_INVALID_VALUE)
    fail(Code::InvalidInput, "the driver does not know the stream");
  device.driver.check(result, "cuStreamIsCapturing");
  return status == CU_STREAM_CAPTURE_STATUS_ACTIVE;
}

void await_callers_stream(const Device& device, CUstream stream) {
  const Device::Current current(device);
  // Waiting would spoil the capture.
  if (is_being_captured(device, stream))
    fail(Code::InvalidInput,
         "the stream is being captured, which only an enqueued run can be, and only if it is not "
         "tiled, does not pause, and the data decide no output's shape");
  KEEL_CU(device.driver, cuStreamSynchronize, stream);
}

void copy_callers(const Driver& driver, std::byte* to, bool is_to_gpu, const std::byte* from,
                  bool is_from_gpu, int64_t bytes) {
  // An address that the driver does not know is refused by the check that follows.
  const auto gpu_of = [&](const std::byte* memory) {
    int ordinal = 0;
    CUpointer_attribute asked = CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL;
    void* answer = &ordinal;
    driver.cuPointerGetAttributes(1, &asked, &answer, address_of(memory));
    return std::max(ordinal, 0);
  };
  const Device device(driver, gpu_of(is_from_gpu ? from : to));
  if (is_from_gpu) check_callers_memory(device, from, bytes);
  if (is_to_gpu) check_callers_memory({driver, gpu_of(to)}, to, bytes);
  await_callers_stream(device, nullptr);
  const Device::Current current(device);
  enqueue_copy(device, {to, from, bytes}, nullptr);
  KEEL_CU(driver, cuStreamSynchronize, nullptr);
}

}  // namespace keel::core::cuda
