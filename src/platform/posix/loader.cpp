// The environment and the shared libraries of platform/os.h.
#include <dlfcn.h>

#include <cstdlib>

#include "platform/os.h"

namespace keel::core::os {

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

void* open_library(const std::string& name, std::string& why_not) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) why_not = dlerror();
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace keel::core::os
