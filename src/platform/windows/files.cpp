// What platform/os.h, folder.h, file_metadata.h and native.h say of files and folders.
#include <io.h>

#include <algorithm>
#include <optional>

#include "base/error.h"
#include "platform/file_metadata.h"
#include "platform/folder.h"
#include "platform/native.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/windows/win32.h"

namespace keel::core::os {
namespace {

uint64_t from_halves(DWORD high, DWORD low) { return uint64_t{high} << 32 | low; }

// Enough to ask about a file or a folder, and no more, so that no lock on it is in the way.
Handle open_to_ask(const std::string& path) {
  return open_handle(path, 0, OPEN_EXISTING, FILE_FLAG_BACKUP_SEMANTICS);
}

// NTFS keeps these as further streams of the file.
std::string stream_name(const std::string& path, const char* attribute) {
  return path + ':' + attribute;
}

}  // namespace

std::string from_system_path(const PathLetter* path) { return narrowed(path); }

std::string comparable_path(const std::string& path) {
  std::wstring wide = widened(path);
  LCMapStringEx(LOCALE_NAME_INVARIANT, LCMAP_UPPERCASE, wide.data(), wide.size(), wide.data(),
                wide.size(), nullptr, nullptr, 0);
  return narrowed(wide);
}

std::optional<FileStatus> status_of(const std::string& path) {
  constexpr int64_t kNanosecondsATick = 100;
  constexpr int64_t kTicksBefore1970 = 116'444'736'000'000'000;
  const Handle file = open_to_ask(path);
  if (!file) return std::nullopt;
  BY_HANDLE_FILE_INFORMATION found{};
  if (GetFileType(file.get()) != FILE_TYPE_DISK || !GetFileInformationByHandle(file.get(), &found))
    return FileStatus{FileStatus::Kind::Other};
  const FILETIME& time = found.ftLastWriteTime;
  const uint64_t ticks = from_halves(time.dwHighDateTime, time.dwLowDateTime) - kTicksBefore1970;
  return FileStatus{
      found.dwFileAttributes & FILE_ATTRIBUTE_DIRECTORY ? FileStatus::Kind::Folder
                                                        : FileStatus::Kind::File,
      static_cast<int64_t>(from_halves(found.nFileSizeHigh, found.nFileSizeLow)),
      static_cast<int64_t>(ticks * kNanosecondsATick),
      {found.dwVolumeSerialNumber, from_halves(found.nFileIndexHigh, found.nFileIndexLow)}};
}

std::optional<std::string> real_path(const std::string& path) {
  const Handle file = open_to_ask(path);
  if (!file) return std::nullopt;
  const std::wstring real = text_from(
      [&](wchar_t* to, DWORD room) { return GetFinalPathNameByHandleW(file.get(), to, room, 0); });
  // Some drivers, as of RAM disks, cannot say. They have no links either.
  return portable_path(real.empty() ? native_path(path) : real);
}

std::vector<std::string> names_in(const std::string& folder) {
  WIN32_FIND_DATAW entry{};
  const std::wstring pattern = native_path(joined_path(folder, "*"));
  HANDLE search = FindFirstFileW(pattern.c_str(), &entry);
  if (search == INVALID_HANDLE_VALUE) {
    if (GetLastError() == ERROR_FILE_NOT_FOUND) return {};  // An empty drive has not even ".".
    win32_failure("list", folder);
  }
  const std::unique_ptr<void, decltype(&FindClose)> closer(search, FindClose);
  std::vector<std::string> names{narrowed(entry.cFileName)};
  while (FindNextFileW(search, &entry)) names.push_back(narrowed(entry.cFileName));
  return names;
}

bool create_one_folder(const std::string& path, Privacy) {
  return CreateDirectoryW(native_path(path).c_str(), nullptr);
}

bool remove_file(const std::string& path) { return DeleteFileW(native_path(path).c_str()); }

std::string temporary_folder() {
  return portable_path(text_from([](wchar_t* to, DWORD room) { return GetTempPathW(room, to); }));
}

void set_attribute(const std::string& path, const char* name, std::string_view value) {
  BY_HANDLE_FILE_INFORMATION before{};
  if (!GetFileInformationByHandle(open_to_ask(path).get(), &before)) return;
  const Handle stream = open_handle(stream_name(path, name), GENERIC_WRITE, OPEN_ALWAYS);
  if (!stream) return;
  DWORD written = 0;
  WriteFile(stream.get(), value.data(), value.size(), &written, nullptr);
  SetEndOfFile(stream.get());
  // Writing any stream has changed the file's time.
  SetFileTime(stream.get(), nullptr, nullptr, &before.ftLastWriteTime);
}

std::string attribute(const std::string& path, const char* name) {
  std::string value(kLongestAttribute, '\0');
  DWORD size = 0;
  if (const Handle stream = open_handle(stream_name(path, name), GENERIC_READ))
    ReadFile(stream.get(), value.data(), value.size(), &size, nullptr);
  return value.substr(0, size);
}

File open_stream(const std::string& path, Access access) {
  const bool writes = access == Access::Write;
  return stream_over(open_handle(path, writes ? GENERIC_WRITE : GENERIC_READ),
                     writes ? "wb" : "rb");
}

bool seek(std::FILE* file, int64_t offset) { return _fseeki64(file, offset, SEEK_SET) == 0; }

bool flush_to_disk(std::FILE* file) {
  return std::fflush(file) == 0 && _commit(_fileno(file)) == 0;
}

}  // namespace keel::core::os
