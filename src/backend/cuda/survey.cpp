#include "backend/cuda/survey.h"

#include <array>
#include <functional>
#include <optional>

#include "backend/cuda/blas.h"
#include "backend/cuda/dnn.h"
#include "backend/cuda/nvrtc.h"
#include "base/byte_size.h"

namespace keel::core::cuda {
namespace {

std::string describe_card(const Driver& driver, int ordinal) {
  CUdevice card = 0;
  std::array<char, 256> name{};
  size_t bytes = 0;
  KEEL_CU(driver, cuDeviceGet, &card, ordinal);
  KEEL_CU(driver, cuDeviceGetName, name.data(), name.size() - 1, card);
  KEEL_CU(driver, cuDeviceTotalMem, &bytes, card);
  return format("{}, {}", name.data(), describe_bytes(static_cast<int64_t>(bytes)));
}

}  // namespace

std::vector<Finding> survey() {
  std::vector<Finding> findings;
  const auto look = [&](std::string name, const std::function<void(std::string&)>& find) {
    Finding& finding = findings.emplace_back(Finding{std::move(name), "", ""});
    try {
      find(finding.found);
    } catch (const Error& error) {
      finding.problem = error.what();
    }
  };
  int count = 0;
  look("driver", [&](std::string& found) {
    const Driver& driver = Driver::installed();
    int version = 0;
    KEEL_CU(driver, cuDriverGetVersion, &version);
    found = "for CUDA " + version_text(version);
    KEEL_CU(driver, cuInit, 0);
    KEEL_CU(driver, cuDeviceGetCount, &count);
  });
  std::optional<Device> usable;
  for (int ordinal = 0; ordinal < count; ++ordinal)
    look(format("cuda:{}", ordinal), [&](std::string& found) {
      found = describe_card(Driver::installed(), ordinal);
      const Device device(Driver::installed(), ordinal);
      found +=
          format(", compute capability {}.{}", device.architecture / 10, device.architecture % 10);
      if (!usable) usable.emplace(device.driver, ordinal);
    });
  if (!usable) return findings;
  look("nvrtc", [&](std::string& found) {
    found = version_text(Compiler(usable->architecture, usable->driver_version).version());
  });
  look("cublas", [&](std::string& found) {
    const Blas loaded(*usable);
    found = Blas::version();
  });
  look("cudnn", [&](std::string& found) {
    const Dnn loaded(*usable);
    found = Dnn::version();
  });
  return findings;
}

}  // namespace keel::core::cuda
