#include "backend/cuda/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <array>
#include <memory>
#include <vector>

#include "backend/cuda/library.h"

namespace keel::core::cuda {
namespace {

#define KEEL_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)               \
  X(nvrtcGetNumSupportedArchs)  \
  X(nvrtcGetSupportedArchs)     \
  X(nvrtcGetErrorString)        \
  X(nvrtcCreateProgram)         \
  X(nvrtcDestroyProgram)        \
  X(nvrtcCompileProgram)        \
  X(nvrtcGetProgramLogSize)     \
  X(nvrtcGetProgramLog)         \
  X(nvrtcGetCUBINSize)          \
  X(nvrtcGetCUBIN)

struct Nvrtc {
  KEEL_NVRTC_FUNCTIONS(KEEL_DECLARE)

  void check(nvrtcResult result, const std::string& log = "") const {
    if (result != NVRTC_SUCCESS)
      fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? Code::OutOfMemory : Code::Internal,
           "compiling a kernel gave {} {}", nvrtcGetErrorString(result), log);
  }
};

const Nvrtc& nvrtc() {
  static const Nvrtc loaded = [] {
    const Library library("libnvrtc.so.13", "NVRTC 13");
    Nvrtc table;
    KEEL_NVRTC_FUNCTIONS(KEEL_FIND)
    // NVRTC looks for this only on the loader's path, unless it is loaded already.
    int major = 0;
    int minor = 0;
    table.check(table.nvrtcVersion(&major, &minor));
    const Library builtins(format("libnvrtc-builtins.so.{}.{}", major, minor), "all of NVRTC 13");
    return table;
  }();
  return loaded;
}

}  // namespace

void require_nvrtc(int architecture) {
  const Nvrtc& api = nvrtc();
  int count = 0;
  api.check(api.nvrtcGetNumSupportedArchs(&count));
  std::vector<int> known(count);
  api.check(api.nvrtcGetSupportedArchs(known.data()));
  if (std::ranges::count(known, architecture) == 0)
    fail(Code::DeviceUnavailable,
         "the GPU has architecture {}, and this NVRTC knows only {}; install a newer one",
         architecture, known);
}

std::string compile(const std::string& source, int architecture) {
  const Nvrtc& api = nvrtc();
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.c_str(), "kernel.cu", 0, nullptr, nullptr));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  // Warpgroup products are of that one architecture alone.
  const std::string target =
      format("--gpu-architecture=sm_{}{}", architecture, architecture == 90 ? "a" : "");
  // A fused multiply-add would round a sampling position differently from the other backends.
  const std::array options{target.c_str(), "--std=c++17", "--fmad=false", "-default-device", "-w"};
  const nvrtcResult result = api.nvrtcCompileProgram(program, options.size(), options.data());

  size_t size = 0;
  api.check(api.nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  api.check(api.nvrtcGetProgramLog(program, log.data()));
  api.check(result, log.substr(0, log.find('\n')));
  api.check(api.nvrtcGetCUBINSize(program, &size));
  std::string cubin(size, '\0');
  api.check(api.nvrtcGetCUBIN(program, cubin.data()));
  return cubin;
}

}  // namespace keel::core::cuda
