#include "backend/cuda/driver/nvml.h"

#include "backend/cuda/driver/library.h"

namespace keel::core::cuda {
namespace {

// No wheel that Keel builds with has nvml.h. These are its declarations, whose ABI is fixed.
using Handle = struct OpaqueCard*;
struct MemoryUse {
  unsigned long long total, free, used;
};
constexpr int kSuccess = 0;
constexpr int kDriverNotLoaded = 9;

struct NvmlApi {
  int (*init)();
  int (*shutdown)();
  int (*count)(unsigned*);
  int (*card_at_index)(unsigned, Handle*);
  int (*card_at_bus_id)(const char*, Handle*);
  int (*compute_capability)(Handle, int*, int*);
  int (*memory_use)(Handle, MemoryUse*);
};

const std::optional<NvmlApi>& nvml() {
  static const std::optional<NvmlApi> loaded = []() -> std::optional<NvmlApi> {
    try {
      const Library library({kNvmlFile}, "NVML");
      NvmlApi api{};
      library.find(api.init, "nvmlInit_v2");
      library.find(api.shutdown, "nvmlShutdown");
      library.find(api.count, "nvmlDeviceGetCount_v2");
      library.find(api.card_at_index, "nvmlDeviceGetHandleByIndex_v2");
      library.find(api.card_at_bus_id, "nvmlDeviceGetHandleByPciBusId_v2");
      library.find(api.compute_capability, "nvmlDeviceGetCudaComputeCapability");
      library.find(api.memory_use, "nvmlDeviceGetMemoryInfo");
      return api;
    } catch (const Error&) {
      return std::nullopt;
    }
  }();
  return loaded;
}

}  // namespace

Nvml::Nvml() {
  if (!nvml()) return;
  const int status = nvml()->init();
  is_started_ = status == kSuccess;
  has_no_kernel_driver_ = status == kDriverNotLoaded;
}

Nvml::~Nvml() {
  if (is_started_) nvml()->shutdown();
}

std::optional<std::vector<int>> Nvml::architectures() const {
  std::vector<int> found;
  if (has_no_kernel_driver_) return found;
  unsigned count = 0;
  if (!is_started_ || nvml()->count(&count) != kSuccess) return std::nullopt;
  for (unsigned index = 0; index < count; ++index) {
    Handle card = nullptr;
    int major = 0;
    int minor = 0;
    if (nvml()->card_at_index(index, &card) != kSuccess ||
        nvml()->compute_capability(card, &major, &minor) != kSuccess)
      return std::nullopt;
    found.push_back(major * 10 + minor);
  }
  return found;
}

std::optional<int64_t> Nvml::used_bytes(const std::string& bus_id) const {
  Handle card = nullptr;
  MemoryUse use{};
  if (!is_started_ || nvml()->card_at_bus_id(bus_id.c_str(), &card) != kSuccess ||
      nvml()->memory_use(card, &use) != kSuccess)
    return std::nullopt;
  return static_cast<int64_t>(use.used);
}

}  // namespace keel::core::cuda
