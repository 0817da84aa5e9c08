#include "backend/cuda/diagnosis.h"

#include <algorithm>
#include <array>
#include <functional>
#include <optional>

#include "backend/cuda/driver/nvml.h"
#include "backend/cuda/driver/nvrtc.h"
#include "backend/cuda/vendor/library_provider.h"
#include "base/byte_size.h"
#include "platform/folder.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

std::string describe_card(const Driver& driver, int ordinal) {
  CUdevice card = 0;
  std::array<char, 256> name{};
  size_t bytes = 0;
  if (!driver.cuDeviceGetName || !driver.cuDeviceTotalMem) return "";
  KEEL_CU(driver, cuDeviceGet, &card, ordinal);
  KEEL_CU(driver, cuDeviceGetName, name.data(), name.size() - 1, card);
  KEEL_CU(driver, cuDeviceTotalMem, &bytes, card);
  return format("{}, {}", name.data(), describe_bytes(static_cast<int64_t>(bytes)));
}

}  // namespace

std::vector<Finding> diagnose() {
  std::vector<Finding> findings;
  const auto look = [&](std::string name, const std::string& advice,
                        const std::function<void(std::string&)>& find) {
    Finding& finding = findings.emplace_back(Finding{std::move(name)});
    try {
      find(finding.found);
    } catch (const Error& error) {
      finding.problem = error.what();
      finding.advice = advice;
    }
  };
  int count = 0;
  const char* const without_driver =
      "Without an NVIDIA GPU nothing is needed. With one, install driver 470 or later; in a "
      "container, pass `--gpus all`";
  look("driver", without_driver, [&](std::string& found) {
    const Driver& driver = Driver::installed();
    int version = 0;
    KEEL_CU(driver, cuDriverGetVersion, &version);
    found = "for CUDA " + version_text(version);
    driver.start();
    KEEL_CU(driver, cuDeviceGetCount, &count);
  });
  std::optional<Device> usable;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    look(format("cuda:{}", ordinal), "", [&](std::string& found) {
      found = describe_card(Driver::installed(), ordinal);
      const Device device(Driver::installed(), ordinal);
      found +=
          format(", compute capability {}.{}", device.architecture / 10, device.architecture % 10);
      if (!usable) usable.emplace(device.driver, ordinal);
    });
  if (!usable) return findings;
  look("nvrtc", usable->how_to_install_nvrtc(), [&](std::string& found) {
    found = version_text(
        Compiler(Card::of_architecture(usable->architecture), usable->driver_version).version());
  });
  // Doing without one is no problem.
  Providers providers;
  for (const auto& [name, version, why_not] : add_library_providers(providers, *usable))
    findings.push_back({name, version.empty() ? "not used, and not needed: " + why_not : version});
  return findings;
}

bool has_driver() {
  // A container that was not given the GPU has the kernel's part, but not the library.
  if (os::is_file("/proc/driver/nvidia/version")) return true;
  try {
    int version = 0;
    return Driver::installed().cuDriverGetVersion(&version) != CUDA_ERROR_STUB_LIBRARY;
  } catch (const Error&) {
    return false;
  }
}

void require_likely_gpu() {
  CardAndDriver machine;
  if (Driver::installed().cuDriverGetVersion(&machine.driver_version) != CUDA_SUCCESS)
    fail(Code::DeviceUnavailable, "the {} that was found is not NVIDIA's driver", kDriverFile);
  // Without NVML the card is unknown, and is taken for one that every NVRTC supports.
  constexpr int kAmpere = 80;
  const std::vector<int> cards = Nvml().architectures().value_or(std::vector{kAmpere});
  const std::string visible = os::environment("CUDA_VISIBLE_DEVICES").value_or("0");
  if (cards.empty() || visible.empty() || visible.starts_with('-'))
    throw Error(Code::DeviceUnavailable, no_gpu_found());
  machine.architecture = std::ranges::max(cards);
  machine.check();
  machine.with_install_advice([&] {
    return Compiler(Card::of_architecture(machine.architecture), machine.driver_version);
  });
}

}  // namespace keel::core::cuda
