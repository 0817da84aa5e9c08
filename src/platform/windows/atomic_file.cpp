#include "platform/atomic_file.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "base/error.h"
#include "platform/native.h"
#include "platform/windows/win32.h"

namespace keel::core::os {
namespace {

// A security descriptor with the file's access list. Empty if it has none, or is not there.
std::vector<std::byte> permissions_of(const std::string& path) {
  const std::wstring native = native_path(path);
  DWORD size = 0;
  GetFileSecurityW(native.c_str(), DACL_SECURITY_INFORMATION, nullptr, 0, &size);
  std::vector<std::byte> descriptor(size);
  if (!GetFileSecurityW(native.c_str(), DACL_SECURITY_INFORMATION, descriptor.data(), size, &size))
    descriptor.clear();
  return descriptor;
}

// As POSIX does: a program that has the old file open, and allows that, goes on reading it. This
// needs NTFS and Windows 10.
bool rename_over_open_file(const std::string& from, const std::string& to) {
  constexpr auto kFileRenameInfoEx = static_cast<FILE_INFO_BY_HANDLE_CLASS>(22);
  constexpr DWORD kReplaceWithPosixSemantics = 3;
  struct Request {
    DWORD flags;
    HANDLE root;
    DWORD name_bytes;
    wchar_t name[1];
  };
  const std::wstring name = native_path(to);
  std::vector<Request> room(2 + name.size() * sizeof(wchar_t) / sizeof(Request));
  room.front() = {kReplaceWithPosixSemantics, nullptr,
                  static_cast<DWORD>(name.size() * sizeof(wchar_t))};
  auto* const bytes = reinterpret_cast<std::byte*>(room.data());
  std::ranges::copy(name, reinterpret_cast<wchar_t*>(bytes + offsetof(Request, name)));
  const Handle file = open_handle(from, DELETE);
  return file && SetFileInformationByHandle(file.get(), kFileRenameInfoEx, bytes,
                                            room.size() * sizeof(Request));
}

}  // namespace

void AtomicFile::create_temporary(bool /*replaces*/) const {
  std::vector<std::byte> permissions = permissions_of(target_);
  SECURITY_ATTRIBUTES security{sizeof security, permissions.empty() ? nullptr : permissions.data()};
  const std::wstring native = native_path(temporary_);
  if (!own(CreateFileW(native.c_str(), GENERIC_WRITE, 0, &security, CREATE_NEW, 0, nullptr)))
    win32_failure("write", path_);
}

// Virus scanners and indexers open a new file for a moment, so a refusal is tried again.
void AtomicFile::commit() {
  constexpr DWORD kLongestPauseMilliseconds = 512;
  const std::wstring from = native_path(temporary_);
  const std::wstring to = native_path(target_);
  for (DWORD pause = 1; !MoveFileExW(from.c_str(), to.c_str(), MOVEFILE_REPLACE_EXISTING);
       pause *= 2) {
    const DWORD error = GetLastError();
    if (error != ERROR_ACCESS_DENIED && error != ERROR_SHARING_VIOLATION)
      win32_failure("write", path_, error);
    if (rename_over_open_file(temporary_, target_)) return;
    if (pause > kLongestPauseMilliseconds)
      fail(Code::Io, "cannot replace \"{}\": another program has it open, or it is read-only",
           path_);
    Sleep(pause);
  }
}

}  // namespace keel::core::os
