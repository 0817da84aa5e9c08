// NVIDIA's libraries are loaded at run time, so that Keel starts on a machine that has none.
#pragma once

#include <string>

#include "base/error.h"

namespace keel::core::cuda {

class Library {
 public:
  // Looks in KEEL_CUDA_LIBRARY_PATH, on the loader's path, and where the build found them, in that
  // order. Throws `device_unavailable`, which names the library as `what`.
  Library(std::string file, std::string what);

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

// For tables of functions. CUDA's headers rename a function to its current version with a macro.
#define KEEL_STRING(name) #name
// NOLINTNEXTLINE(bugprone-macro-parentheses)
#define KEEL_DECLARE(name) decltype(&::name) name = nullptr;
#define KEEL_FIND(name) library.find(table.name, KEEL_STRING(name));

}  // namespace keel::core::cuda
