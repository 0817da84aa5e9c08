// The environment and the shared libraries of platform/os.h, and Keel's own place.
#include "base/error.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/process.h"
#include "platform/windows/win32.h"

namespace keel::core::os {

std::optional<std::string> environment(const char* name) {
  const std::wstring wide = widened(name);
  if (GetEnvironmentVariableW(wide.c_str(), nullptr, 0) == 0) return std::nullopt;
  return narrowed(text_from(
      [&](wchar_t* to, DWORD room) { return GetEnvironmentVariableW(wide.c_str(), to, room); }));
}

// Neither the current folder nor PATH is searched, for the library or for those that it needs.
void* open_library(const std::string& name, std::string& why_not) {
  const bool has_folder = !folder_of(name).empty();
  const std::wstring native = has_folder ? native_path(name) : widened(name);
  DWORD outer_mode = 0;
  SetThreadErrorMode(SEM_FAILCRITICALERRORS, &outer_mode);  // Or a damaged file opens a dialog.
  const HMODULE library = LoadLibraryExW(
      native.c_str(), nullptr,
      LOAD_LIBRARY_SEARCH_SYSTEM32 | (has_folder ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0));
  const DWORD error = GetLastError();
  SetThreadErrorMode(outer_mode, nullptr);
  if (!library) why_not = format("{}: {}", name, describe(error));
  return library;
}

void* find_symbol(void* library, const char* name) {
  return reinterpret_cast<void*>(GetProcAddress(static_cast<HMODULE>(library), name));
}

std::string own_folder() {
  HMODULE module = nullptr;
  GetModuleHandleExW(
      GET_MODULE_HANDLE_EX_FLAG_FROM_ADDRESS | GET_MODULE_HANDLE_EX_FLAG_UNCHANGED_REFCOUNT,
      reinterpret_cast<const wchar_t*>(&own_folder), &module);
  return folder_of(portable_path(
      text_from([&](wchar_t* to, DWORD room) { return GetModuleFileNameW(module, to, room); })));
}

}  // namespace keel::core::os
