// The fake driver as a libcuda.so.1 or an nvcuda.dll, for whole programs. FAKE_CUDA_VERSION and
// FAKE_CUDA_ARCHITECTURE describe the machine. It hides the entry points that such a driver lacks.
#include <unistd.h>

#include <cstdlib>

#include "unit/fake_driver.h"

namespace {

pid_t started_in = 0;

int setting(const char* name, int fallback) {
  const char* const text = std::getenv(name);
  return text ? std::atoi(text) : fallback;
}

int version() { return setting("FAKE_CUDA_VERSION", 13000); }

// As cudaTypedefs.h dates them. All the others are older than CUDA 11.
[[maybe_unused]] int first_version_with(std::string_view symbol) {
  if (symbol.find("KernelNode") != symbol.npos) return 12000;
  if (symbol == "cuGraphInstantiateWithFlags") return 11040;
  return symbol == "cuStreamGetCaptureInfo_v2" || symbol == "cuStreamUpdateCaptureDependencies"
             ? 11030
             : 0;
}

const keel::core::cuda::Driver& table() {
  static const auto* const kFake = [] {
    auto* const fake = new keel::core::test::FakeDriver;
    fake->version = version();
    fake->architecture = setting("FAKE_CUDA_ARCHITECTURE", fake->architecture);
    // As the real one does, it refuses a child whose parent had started it.
    fake->table.cuInit = [](unsigned) {
      if (started_in == 0) started_in = getpid();
      return started_in == getpid() ? CUDA_SUCCESS : CUDA_ERROR_NOT_INITIALIZED;
    };
    return fake;
  }();
  return kFake->table;
}

}  // namespace

// NOLINTBEGIN(bugprone-macro-parentheses)
#ifdef _WIN32
// Windows has no indirect functions. Each of these is a jump through a pointer, and none is hidden.
#define EXPORT_AS(symbol, name, since)                                                \
  decltype(&name) target_##symbol asm("target_" #symbol) = table().name;              \
  extern "C" __attribute__((naked, dllexport)) void exported_##symbol() asm(#symbol); \
  void exported_##symbol() { asm("jmp *target_" #symbol "(%rip)"); }
#define EXPORTED __declspec(dllexport)
#else
// The loader calls an indirect function's resolver for its address.
#define EXPORT_AS(symbol, name, since)                     \
  extern "C" decltype(&name) resolve_##symbol() {          \
    return version() >= (since) ? table().name : nullptr;  \
  }                                                        \
  extern "C" decltype(name) exported_##symbol asm(#symbol) \
      __attribute__((ifunc("resolve_" #symbol), visibility("default")));
#define EXPORTED __attribute__((visibility("default")))
#endif
#define EXPORT_SINCE(name, since) EXPORT_AS(name, name, since)
#define EXPORT(name) EXPORT_SINCE(name, first_version_with(KEEL_STRING(name)))
KEEL_DRIVER_FUNCTIONS(EXPORT)
KEEL_LATER_DRIVER_FUNCTIONS(EXPORT_SINCE)
EXPORT_AS(cuGraphKernelNodeGetParams, cuGraphKernelNodeGetParams_v2, 0)
EXPORT_AS(cuGraphExecKernelNodeSetParams, cuGraphExecKernelNodeSetParams_v2, 0)
// NOLINTEND(bugprone-macro-parentheses)

// NVRTC asks for the driver's cache through this, and does without.
extern "C" EXPORTED CUresult cuGetExportTable(const void**, const CUuuid*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
