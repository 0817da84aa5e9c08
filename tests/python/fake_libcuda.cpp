// The fake driver as a libcuda.so.1, for whole programs. FAKE_CUDA_VERSION and
// FAKE_CUDA_ARCHITECTURE describe the machine.
#include <unistd.h>

#include <cstdlib>

#include "unit/fake_driver.h"

namespace {

pid_t started_in = 0;

int setting(const char* name, int fallback) {
  const char* const text = std::getenv(name);
  return text ? std::atoi(text) : fallback;
}

const keel::core::cuda::Driver& table() {
  static const auto* const kFake = [] {
    auto* const fake = new keel::core::test::FakeDriver;
    fake->version = setting("FAKE_CUDA_VERSION", fake->version);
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

// The loader calls an indirect function's resolver for its address.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define EXPORT_RENAMED(name)                                           \
  extern "C" decltype(&name) resolve_##name() { return table().name; } \
  extern "C" decltype(name) name __attribute__((ifunc("resolve_" #name), visibility("default")));
#define EXPORT(name) EXPORT_RENAMED(name)
KEEL_DRIVER_FUNCTIONS(EXPORT)
// NOLINTEND(bugprone-macro-parentheses)

// NVRTC asks for the driver's cache through this, and does without.
extern "C" __attribute__((visibility("default"))) CUresult cuGetExportTable(const void**,
                                                                            const CUuuid*) {
  return CUDA_ERROR_NOT_SUPPORTED;
}
