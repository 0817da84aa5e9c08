#include "backend/cuda/driver/requirements.h"

#include "backend/cuda/driver/library.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

constexpr int kLeastDriverVersion = 11040;
constexpr int kLeastArchitecture = 60;
constexpr int kTuring = 75;

bool is_jetson(int architecture) {
  return architecture == 72 || architecture == 87 || architecture == 110;
}

}  // namespace

void CardAndDriver::check() const {
  if (architecture < kLeastArchitecture)
    fail(Code::DeviceUnavailable,
         "it has compute capability {}.{}, and Keel needs 6.0; nothing that can be installed helps",
         architecture / 10, architecture % 10);
  if (driver_version >= kLeastDriverVersion) return;
  const char* const remedy =
      is_jetson(architecture)  ? "install JetPack 5 or later"
      : architecture < kTuring ? "install NVIDIA's driver 470 to 580, the last series for this card"
                               : "install NVIDIA's driver 470 or later";
  fail(Code::DeviceUnavailable, "the driver is for CUDA {}, and Keel needs one for {}; {}",
       version_text(driver_version), version_text(kLeastDriverVersion), remedy);
}

// The pip command names NVRTC 12 even for a CUDA 13 driver. That is the version in the Python
// package's `cuda` extra, and it suits every card and all drivers from 525 on.
std::string CardAndDriver::how_to_install_nvrtc() const {
  const std::string command =
      is_jetson(architecture)
          ? "`sudo apt install nvidia-cuda`"
          : format("`pip install nvidia-cuda-nvrtc-cu{}`", std::min(toolkit(), 12));
  return format(
      "For this driver and card, run {}, or install NVIDIA's NVRTC package for CUDA {}; if it is "
      "still not found, name its folder in KEEL_CUDA_LIBRARY_PATH",
      command, toolkit());
}

std::string no_gpu_found() {
  if (const auto visible = os::environment("CUDA_VISIBLE_DEVICES"))
    return format("the driver finds no GPU with CUDA_VISIBLE_DEVICES=\"{}\"", *visible);
  return "the driver finds no GPU; see that `nvidia-smi` lists one, and in a container pass "
         "`--gpus all`";
}

}  // namespace keel::core::cuda
