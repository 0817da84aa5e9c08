#include "backend/cuda/driver/requirements.h"

#include "backend/cuda/driver/library.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

constexpr int kLeastDriverVersion = 12030;
constexpr int kLeastArchitecture = 60;
constexpr int kTuring = 75;
constexpr int kXavier = 72;

}  // namespace

void Platform::check() const {
  if (architecture < kLeastArchitecture)
    fail(Code::DeviceUnavailable,
         "it has compute capability {}.{}, and Keel needs 6.0; nothing that can be installed helps",
         architecture / 10, architecture % 10);
  if (driver_version >= kLeastDriverVersion) return;
  const char* const remedy =
      architecture == kXavier  ? "there is no such driver for Jetson Xavier"
      : architecture < kTuring ? "install NVIDIA's driver 545 to 580, the last series for this card"
                               : "install NVIDIA's driver 545 or later, or on a Jetson JetPack 6.1";
  fail(Code::DeviceUnavailable, "the driver is for CUDA {}, and Keel needs one for {}; {}",
       version_text(driver_version), version_text(kLeastDriverVersion), remedy);
}

std::string Platform::how_to_install(Component component) const {
  // For CUDA 13, only cuDNN's wheel has the version in its name.
  const char* const suffix = toolkit() == 13 ? "" : "-cu12";
  std::string wheels = format("nvidia-cuda-nvrtc{}", suffix);
  if (component == Component::Cublas) wheels = format("nvidia-cublas{}", suffix);
  if (component == Component::Cudnn)
    wheels = format("'nvidia-cudnn-cu{}>=9.5,<{}' nvidia-cuda-runtime{}", toolkit(),
                    architecture < kTuring ? "9.11" : "10", suffix);
  return format(
      "For this driver and card, run `pip install {}`, or install NVIDIA's package for CUDA {}; if "
      "it is still not found, name its folder in KEEL_CUDA_LIBRARY_PATH",
      wheels, toolkit());
}

std::string no_gpu_found() {
  if (const auto visible = os::environment("CUDA_VISIBLE_DEVICES"))
    return format("the driver finds no GPU with CUDA_VISIBLE_DEVICES=\"{}\"", *visible);
  return "the driver finds no GPU; see that `nvidia-smi` lists one, and in a container pass "
         "`--gpus all`";
}

}  // namespace keel::core::cuda
