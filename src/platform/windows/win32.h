// What the Windows sources of this folder share: handles, text, paths and failures.
#pragma once

#include <windows.h>

#include <cstdio>
#include <memory>
#include <string>
#include <string_view>

#include "platform/stream.h"

namespace keel::core::os {

struct CloseWin32Handle {
  void operator()(HANDLE handle) const { CloseHandle(handle); }
};
using Handle = std::unique_ptr<void, CloseWin32Handle>;
// Null for either of the values with which Windows reports a failure.
inline Handle own(HANDLE handle) {
  return Handle(handle == INVALID_HANDLE_VALUE ? nullptr : handle);
}

// Keel's text is UTF-8, and that of Windows is UTF-16.
std::wstring widened(std::string_view text);
std::string narrowed(std::wstring_view text);

// Absolute, and in the form that has no limit on its length if it needs that.
std::wstring native_path(const std::string& path);
// The reverse, with forward slashes.
std::string portable_path(std::wstring_view path);

// Calls a function that fills a buffer with text, and returns the size it needs if that is too
// small. Empty if it fails.
template <typename Call>
std::wstring text_from(const Call& call) {
  for (std::wstring text(MAX_PATH, L'\0');;) {
    const DWORD size = call(text.data(), static_cast<DWORD>(text.size()));
    const bool fits = size < text.size();
    text.resize(fits ? size : 2 * size_t{size});
    if (fits) return text;
  }
}

// Others may read, write, rename or delete the file meanwhile. Null on failure.
Handle open_handle(const std::string& path, DWORD access, DWORD disposition = OPEN_EXISTING,
                   DWORD flags = 0);
// The stream takes the handle over. Null on failure.
File stream_over(Handle handle, const char* mode);
// An empty file that has no name once it is closed, and that Windows keeps in memory if it can.
Handle temporary_file();

std::string describe(DWORD error);
[[noreturn]] void win32_failure(const char* action, const std::string& path,
                                DWORD error = GetLastError());

}  // namespace keel::core::os
