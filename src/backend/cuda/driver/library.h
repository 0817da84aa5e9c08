// NVIDIA's libraries are loaded at run time, so that Keel starts on a machine that has none.
#pragma once

#include <string>
#include <vector>

#include "base/error.h"
#include "platform/path.h"

namespace keel::core::cuda {

constexpr const char* kDriverFile = os::kIsWindows ? "nvcuda.dll" : "libcuda.so.1";
constexpr const char* kNvmlFile = os::kIsWindows ? "nvml.dll" : "libnvidia-ml.so.1";

class Library {
 public:
  // Loads the first of `files` that is found. Each is sought in KEEL_CUDA_LIBRARY_PATH, then on the
  // system's search path, then in the usual install folders. On Windows, the driver's DLL and
  // NVML's are taken only from the system folder. If none loads, this throws `device_unavailable`,
  // and the message calls the library `what`.
  Library(const std::vector<std::string>& files, std::string what);

  void* handle() const { return handle_; }
  template <typename Function>
  void find(Function*& function, const char* name) const {
    function = reinterpret_cast<Function*>(address_of(name));
  }

 private:
  void* address_of(const char* name) const;

  std::string file_;
  std::string what_;
  void* handle_ = nullptr;
};

// "13.0" for 13000, as CUDA numbers its versions.
inline std::string version_text(int version) {
  return format("{}.{}", version / 1000, version % 1000 / 10);
}

// For tables of function pointers. CUDA's headers map a name to its current version with a macro,
// such as cuMemAlloc to cuMemAlloc_v2. Passing it through KEEL_STRING expands that macro first, so
// the versioned symbol is looked up.
#define KEEL_STRING(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
#define KEEL_FIND(name) library.find(table.name, KEEL_STRING(name));

}  // namespace keel::core::cuda
