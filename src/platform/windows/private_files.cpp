// The files of the cache on disk. Windows lets no other user into %LOCALAPPDATA%, and what is made
// there inherits that.
#include "platform/native.h"
#include "platform/os.h"
#include "platform/windows/win32.h"

namespace keel::core::os {

std::string user_cache_folder() { return environment("LOCALAPPDATA").value_or(""); }

std::optional<std::string> read_private_file(const std::string& path, int64_t most_bytes) {
  const Handle file = open_handle(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
  LARGE_INTEGER size{};
  if (!file || !GetFileSizeEx(file.get(), &size) || size.QuadPart > most_bytes) return std::nullopt;
  std::string content(size.QuadPart, '\0');
  DWORD read = 0;
  if (!ReadFile(file.get(), content.data(), content.size(), &read, nullptr) ||
      read != content.size())
    return std::nullopt;
  FILETIME now{};
  GetSystemTimeAsFileTime(&now);
  if (const Handle times = open_handle(path, FILE_WRITE_ATTRIBUTES))
    SetFileTime(times.get(), nullptr, nullptr, &now);
  return content;
}

void write_private_file(const std::string& path, std::string_view content) {
  const std::string partial = path + unique_name("");
  Handle file = open_handle(partial, GENERIC_WRITE, CREATE_NEW);
  if (!file) return;
  DWORD written = 0;
  const bool is_whole = WriteFile(file.get(), content.data(), content.size(), &written, nullptr) &&
                        written == content.size();
  file.reset();
  const std::wstring from = native_path(partial);
  if (!is_whole || !MoveFileExW(from.c_str(), native_path(path).c_str(), MOVEFILE_REPLACE_EXISTING))
    DeleteFileW(from.c_str());
}

}  // namespace keel::core::os
