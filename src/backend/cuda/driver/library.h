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
  // Looks in KEEL_CUDA_LIBRARY_PATH, where the system looks, and where such libraries are usually
  // installed, in that order, for one file after another. On Windows the driver's own are taken
  // from the system folder alone. Throws `device_unavailable`, which names it as `what`.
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

// For tables of functions. CUDA's headers rename a function to its current version with a macro.
#define KEEL_STRING(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
#define KEEL_FIND(name) library.find(table.name, KEEL_STRING(name));

}  // namespace keel::core::cuda
