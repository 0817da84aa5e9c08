#include "platform/windows/win32.h"

#include <fcntl.h>
#include <io.h>

#include <algorithm>
#include <array>

#include "base/error.h"
#include "platform/folder.h"
#include "platform/native.h"

namespace keel::core::os {
namespace {

constexpr std::wstring_view kUnlimited = LR"(\\?\)";
constexpr std::wstring_view kUnlimitedShare = LR"(\\?\UNC\)";

}  // namespace

std::wstring widened(std::string_view text) {
  std::wstring wide(text.size(), L'\0');
  wide.resize(MultiByteToWideChar(CP_UTF8, 0, text.data(), text.size(), wide.data(), wide.size()));
  return wide;
}

std::string narrowed(std::wstring_view text) {
  constexpr int kMostBytesAUnit = 3;
  std::string narrow(text.size() * kMostBytesAUnit, '\0');
  narrow.resize(WideCharToMultiByte(CP_UTF8, 0, text.data(), text.size(), narrow.data(),
                                    narrow.size(), nullptr, nullptr));
  return narrow;
}

std::wstring native_path(const std::string& path) {
  constexpr size_t kLongestPlain = MAX_PATH - 13;  // A folder must leave room for an 8.3 name.
  const std::wstring given = widened(path);
  std::wstring full = text_from(
      [&](wchar_t* to, DWORD room) { return GetFullPathNameW(given.c_str(), room, to, nullptr); });
  if (full.size() <= kLongestPlain || full.starts_with(kUnlimited)) return full;
  return full.starts_with(LR"(\\)") ? std::wstring(kUnlimitedShare) + full.substr(2)
                                    : std::wstring(kUnlimited) + full;
}

std::string portable_path(std::wstring_view path) {
  std::string plain =
      path.starts_with(kUnlimitedShare)
          ? "//" + narrowed(path.substr(kUnlimitedShare.size()))
          : narrowed(path.substr(path.starts_with(kUnlimited) ? kUnlimited.size() : 0));
  std::ranges::replace(plain, '\\', '/');
  return plain;
}

Handle open_handle(const std::string& path, DWORD access, DWORD disposition, DWORD flags) {
  constexpr DWORD kShared = FILE_SHARE_READ | FILE_SHARE_WRITE | FILE_SHARE_DELETE;
  const std::wstring native = native_path(path);
  return own(CreateFileW(native.c_str(), access, kShared, nullptr, disposition, flags, nullptr));
}

File stream_over(Handle handle, const char* mode) {
  const int descriptor =
      handle ? _open_osfhandle(reinterpret_cast<intptr_t>(handle.get()), _O_BINARY) : -1;
  if (descriptor < 0) return nullptr;
  std::ignore = handle.release();
  File file(_fdopen(descriptor, mode));
  if (!file) _close(descriptor);
  return file;
}

Handle temporary_file() {
  const std::string path = temporary_folder() + unique_name(".tmp");
  Handle file = open_handle(path, GENERIC_READ | GENERIC_WRITE, CREATE_NEW,
                            FILE_ATTRIBUTE_TEMPORARY | FILE_FLAG_DELETE_ON_CLOSE);
  if (!file) win32_failure("write", path);
  return file;
}

std::string describe(DWORD error) {
  std::array<wchar_t, 512> text{};
  const DWORD size = FormatMessageW(FORMAT_MESSAGE_FROM_SYSTEM | FORMAT_MESSAGE_IGNORE_INSERTS,
                                    nullptr, error, 0, text.data(), text.size(), nullptr);
  const std::string message = narrowed({text.data(), size});
  return message.empty() ? format("Windows error {}", uint32_t{error})
                         : message.substr(0, message.find_last_not_of(" .\r\n") + 1);
}

void win32_failure(const char* action, const std::string& path, DWORD error) {
  fail(Code::Io, "cannot {} \"{}\": {}", action, path, describe(error));
}

void last_failure(const char* action, const std::string& path) { win32_failure(action, path); }

}  // namespace keel::core::os
