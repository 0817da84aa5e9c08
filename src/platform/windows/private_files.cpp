// The files of the cache on disk.
#include <cstddef>

#include "platform/native.h"
#include "platform/os.h"
#include "platform/windows/win32.h"

// This needs the types of windows.h.
#include <aclapi.h>

namespace keel::core::os {
namespace {

// The user as whom this process runs.
class User {
 public:
  User() {
    HANDLE opened = nullptr;
    OpenProcessToken(GetCurrentProcess(), TOKEN_QUERY, &opened);
    const Handle token(opened);
    DWORD size = 0;
    GetTokenInformation(token.get(), TokenUser, &found_, sizeof found_, &size);
  }
  User(const User&) = delete;
  User& operator=(const User&) = delete;

  // Null if Windows would not say.
  PSID id() const { return found_.user.User.Sid; }

  // The administrators and the system can take any file over, as root can.
  bool trusts(PSID other) const {
    return other && id() &&
           (EqualSid(other, id()) || IsWellKnownSid(other, WinLocalSystemSid) ||
            IsWellKnownSid(other, WinBuiltinAdministratorsSid));
  }

 private:
  struct {
    TOKEN_USER user;
    std::byte room_for_id[SECURITY_MAX_SID_SIZE];
  } found_{};
};

bool only_trusted_users_can_write(HANDLE file) {
  constexpr ACCESS_MASK kCanChange =
      FILE_WRITE_DATA | FILE_APPEND_DATA | WRITE_DAC | WRITE_OWNER | GENERIC_WRITE | GENERIC_ALL;
  PSID owner = nullptr;
  PACL list = nullptr;
  PSECURITY_DESCRIPTOR descriptor = nullptr;
  if (GetSecurityInfo(file, SE_FILE_OBJECT, OWNER_SECURITY_INFORMATION | DACL_SECURITY_INFORMATION,
                      &owner, nullptr, &list, nullptr, &descriptor) != ERROR_SUCCESS)
    return false;
  const std::unique_ptr<void, decltype(&LocalFree)> holder(descriptor, LocalFree);
  const User user;
  if (!user.trusts(owner) || !list) return false;  // With no list, everyone may do anything.
  for (DWORD i = 0; i < list->AceCount; ++i) {
    void* found = nullptr;
    if (!GetAce(list, i, &found)) return false;
    auto* const entry = static_cast<ACCESS_ALLOWED_ACE*>(found);
    if (entry->Header.AceType == ACCESS_DENIED_ACE_TYPE || (entry->Mask & kCanChange) == 0)
      continue;
    if (entry->Header.AceType != ACCESS_ALLOWED_ACE_TYPE || !user.trusts(&entry->SidStart))
      return false;
  }
  return true;
}

// It inherits none of its folder's permissions. Null on failure.
Handle create_for_user_alone(const std::string& path) {
  const User user;
  struct {
    ACL list;
    ACCESS_ALLOWED_ACE entry;
    std::byte room_for_id[SECURITY_MAX_SID_SIZE];
  } access{};
  SECURITY_DESCRIPTOR descriptor{};
  if (!user.id() || !InitializeAcl(&access.list, sizeof access, ACL_REVISION) ||
      !AddAccessAllowedAce(&access.list, ACL_REVISION, FILE_ALL_ACCESS, user.id()) ||
      !InitializeSecurityDescriptor(&descriptor, SECURITY_DESCRIPTOR_REVISION) ||
      !SetSecurityDescriptorDacl(&descriptor, TRUE, &access.list, FALSE) ||
      !SetSecurityDescriptorControl(&descriptor, SE_DACL_PROTECTED, SE_DACL_PROTECTED))
    return nullptr;
  SECURITY_ATTRIBUTES security{sizeof security, &descriptor};
  const std::wstring native = native_path(path);
  return own(CreateFileW(native.c_str(), GENERIC_WRITE, 0, &security, CREATE_NEW, 0, nullptr));
}

}  // namespace

std::string user_cache_folder() { return environment("LOCALAPPDATA").value_or(""); }

std::optional<std::string> read_private_file(const std::string& path, int64_t most_bytes) {
  const Handle file = open_handle(path, GENERIC_READ, OPEN_EXISTING, FILE_FLAG_OPEN_REPARSE_POINT);
  LARGE_INTEGER size{};
  if (!file || !GetFileSizeEx(file.get(), &size) || size.QuadPart > most_bytes ||
      !only_trusted_users_can_write(file.get()))
    return std::nullopt;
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
  Handle file = create_for_user_alone(partial);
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
