#include "backend/cuda/driver/nvrtc.h"

#include <nvrtc.h>

#include <algorithm>
#include <memory>
#include <vector>

#include "backend/cuda/driver/embedded_files.h"
#include "backend/cuda/driver/library.h"

namespace keel::core::cuda {

#define KEEL_NVRTC_FUNCTIONS(X) \
  X(nvrtcVersion)               \
  X(nvrtcGetNumSupportedArchs)  \
  X(nvrtcGetSupportedArchs)     \
  X(nvrtcGetErrorString)        \
  X(nvrtcCreateProgram)         \
  X(nvrtcDestroyProgram)        \
  X(nvrtcAddNameExpression)     \
  X(nvrtcGetLoweredName)        \
  X(nvrtcCompileProgram)        \
  X(nvrtcGetProgramLogSize)     \
  X(nvrtcGetProgramLog)         \
  X(nvrtcGetPTXSize)            \
  X(nvrtcGetPTX)                \
  X(nvrtcGetCUBINSize)          \
  X(nvrtcGetCUBIN)

struct Nvrtc {
  KEEL_NVRTC_FUNCTIONS(KEEL_DECLARE)
  int version = 0;
  std::vector<int> architectures;
  std::string problem;  // Why it is not loaded.

  void check(nvrtcResult result, const std::string& log = "") const {
    if (result != NVRTC_SUCCESS)
      fail(result == NVRTC_ERROR_OUT_OF_MEMORY ? Code::OutOfMemory : Code::Internal,
           "compiling a kernel gave {} {}", nvrtcGetErrorString(result), log);
  }
};

namespace {

Nvrtc load(int major) {
  const std::string what = format("NVRTC {}", major);
  // Every release from 11.2 on has that one's name.
  const std::string file = os::kIsWindows
                               ? format("nvrtc64_{}{}_0.dll", major, major == 11 ? 2 : 0)
                               : format("libnvrtc.so.{}{}", major, major == 11 ? ".2" : "");
  const Library library({file}, what);
  Nvrtc table;
  KEEL_NVRTC_FUNCTIONS(KEEL_FIND)
  int minor = 0;
  table.check(table.nvrtcVersion(&major, &minor));
  table.version = major * 1000 + minor * 10;
  if (table.version < 11040) fail(Code::DeviceUnavailable, "NVRTC 11.{} is too old", minor);
  // NVRTC looks for this only on the loader's path, unless it is loaded already.
  const Library builtins(
      {format(os::kIsWindows ? "nvrtc-builtins64_{}{}.dll" : "libnvrtc-builtins.so.{}.{}", major,
              minor)},
      "all of " + what);
  int count = 0;
  table.check(table.nvrtcGetNumSupportedArchs(&count));
  table.architectures.resize(count);
  table.check(table.nvrtcGetSupportedArchs(table.architectures.data()));
  return table;
}

std::string first_error_of(const std::string& log) {
  const size_t error = log.find("error");
  const size_t start = error == std::string::npos ? 0 : log.rfind('\n', error) + 1;
  return log.substr(start, log.find('\n', start) - start);
}

// Each major version is looked for only once, whether or not it is found.
template <int Major>
const Nvrtc& installed() {
  static const Nvrtc loaded = [] {
    try {
      return load(Major);
    } catch (const Error& error) {
      if (error.code() != Code::DeviceUnavailable) throw;
      return Nvrtc{.problem = error.what()};
    }
  }();
  return loaded;
}

}  // namespace

Compiler::Compiler(const Card& card, int driver_version) : card_(card) {
  std::string problem;
  // A driver loads the cubins of its own major version, but only PTX that is no newer than itself.
  const auto find_for = [&](int architecture, bool for_ptx) {
    for (const auto& [major, find] :
         {std::pair{13, &installed<13>}, {12, &installed<12>}, {11, &installed<11>}}) {
      // CUDA 13 dropped the cards before Turing.
      if (major > driver_version / 1000 || (major == 13 && architecture < 75)) continue;
      nvrtc_ = &find();
      if (std::ranges::count(nvrtc_->architectures, architecture) > 0 &&
          (!for_ptx || version() <= driver_version))
        return true;
      if (for_ptx || !problem.empty()) continue;
      problem = nvrtc_->problem.empty()
                    ? format("NVRTC {} does not know this GPU's architecture, {}",
                             version_text(version()), architecture)
                    : nvrtc_->problem;
    }
    return false;
  };
  makes_ptx_ = card.architecture != card.gpu_architecture && find_for(card.architecture, true);
  if (!makes_ptx_ && !find_for(card.gpu_architecture, false))
    throw Error(Code::DeviceUnavailable, problem);
  card_.has_wgmma &= version() >= 12000;
  card_.has_fp8 &= card_.has_wgmma || version() >= 12040;
}

int Compiler::version() const { return nvrtc_->version; }

std::vector<std::string> Compiler::options() const {
  const std::string target =
      makes_ptx_ ? format("compute_{}", card_.architecture)
                 : format("sm_{}{}", card_.gpu_architecture, card_.has_wgmma ? "a" : "");
  return {"--gpu-architecture=" + target, format("-DKEEL_ARCH={}0", card_.architecture),
          format("-DKEEL_DEPENDENT_LAUNCH={}", int{card_.has_dependent_launch}), "--std=c++17",
          // A fused multiply-add would round a sampling position differently from other backends.
          "--fmad=false", "-default-device", "-w"};
}

std::string Compiler::identity() const {
  return format("NVRTC {} {} on sm_{}", version(), options(), card_.gpu_architecture);
}

Cubin Compiler::compile(const KernelSource& source, std::string* resources) const {
  const Nvrtc& api = *nvrtc_;
  std::vector<const char*> paths;
  std::vector<const char*> files;
  for (const EmbeddedFile& file : embedded_files()) {
    paths.push_back(file.path);
    files.push_back(file.text);
  }
  nvrtcProgram program = nullptr;
  api.check(api.nvrtcCreateProgram(&program, source.text.c_str(), "kernel.cu",
                                   static_cast<int>(files.size()), files.data(), paths.data()));
  const std::unique_ptr<nvrtcProgram, decltype(api.nvrtcDestroyProgram)> owner(
      &program, api.nvrtcDestroyProgram);
  api.check(api.nvrtcAddNameExpression(program, source.entry.c_str()));
  std::vector<std::string> given = options();
  if (resources) given.emplace_back("--ptxas-options=-v");
  std::vector<const char*> texts(given.size());
  std::ranges::transform(given, texts.begin(), &std::string::c_str);
  const nvrtcResult result =
      api.nvrtcCompileProgram(program, static_cast<int>(texts.size()), texts.data());

  size_t size = 0;
  api.check(api.nvrtcGetProgramLogSize(program, &size));
  std::string log(size, '\0');
  api.check(api.nvrtcGetProgramLog(program, log.data()));
  api.check(result, first_error_of(log));
  if (resources) *resources = log;
  const char* symbol = nullptr;
  api.check(api.nvrtcGetLoweredName(program, source.entry.c_str(), &symbol));
  api.check((makes_ptx_ ? api.nvrtcGetPTXSize : api.nvrtcGetCUBINSize)(program, &size));
  Cubin cubin{symbol, std::string(size, '\0')};
  api.check((makes_ptx_ ? api.nvrtcGetPTX : api.nvrtcGetCUBIN)(program, cubin.image.data()));
  return cubin;
}

}  // namespace keel::core::cuda
