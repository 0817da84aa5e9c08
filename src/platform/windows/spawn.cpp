#include "platform/windows/spawn.h"

#include <cstring>

#include "base/error.h"
#include "platform/folder.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/process.h"

namespace keel::core::os {
namespace {

// Only an .exe file: a batch file would pass its arguments through a shell.
std::string find_program(const std::string& name) {
  std::string file = name.ends_with(kProgramSuffix) ? name : name + kProgramSuffix;
  if (!folder_of(name).empty()) return file;
  std::string list = own_folder() + kListSeparator + environment("PATH").value_or("");
  std::erase(list, '"');
  for (const std::string& folder : folders_in_list(list))
    if (const std::string path = joined_path(folder, file); is_absolute(path) && is_file(path))
      return path;
  return "";
}

// The C runtime takes backslashes literally, except before a quote.
std::wstring quoted(const std::wstring& word) {
  std::wstring text = L"\"";
  size_t backslashes = 0;
  for (const wchar_t letter : word) {
    if (letter == L'"') text.append(backslashes + 1, L'\\');
    backslashes = letter == L'\\' ? backslashes + 1 : 0;
    text += letter;
  }
  return text.append(backslashes, L'\\') + L"\" ";
}

// How a C runtime learns of descriptors beyond the standard three: their number, a byte of flags
// for each, and then their handles.
std::vector<BYTE> descriptor_table(const std::vector<HANDLE>& handles) {
  constexpr BYTE kOpen = 1;
  const auto count = static_cast<int>(handles.size());
  std::vector<BYTE> table(sizeof count + handles.size() * (1 + sizeof(HANDLE)));
  std::memcpy(table.data(), &count, sizeof count);
  for (size_t i = 0; i < handles.size(); ++i) {
    HANDLE handle = handles[i] ? handles[i] : INVALID_HANDLE_VALUE;
    table[sizeof count + i] = handles[i] ? kOpen : 0;
    std::memcpy(&table[sizeof count + handles.size() + i * sizeof handle], &handle, sizeof handle);
  }
  return table;
}

Handle inheritable_copy(HANDLE handle) {
  HANDLE copy = nullptr;
  if (handle && handle != INVALID_HANDLE_VALUE)
    DuplicateHandle(GetCurrentProcess(), handle, GetCurrentProcess(), &copy, 0, TRUE,
                    DUPLICATE_SAME_ACCESS);
  return Handle(copy);
}

// Windows closes it when this process ends, in whatever way, and that kills all that are in it.
HANDLE job_of_children() {
  static void* const kJob = [] {
    HANDLE job = CreateJobObjectW(nullptr, nullptr);
    JOBOBJECT_EXTENDED_LIMIT_INFORMATION limits{};
    limits.BasicLimitInformation.LimitFlags = JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE;
    SetInformationJobObject(job, JobObjectExtendedLimitInformation, &limits, sizeof limits);
    return job;
  }();
  return kJob;
}

}  // namespace

Handle spawn(const std::vector<std::string>& command, const std::vector<HANDLE>& descriptors,
             DWORD& error) {
  const std::string program = find_program(command[0]);
  error = ERROR_FILE_NOT_FOUND;
  if (program.empty()) return nullptr;
  const std::wstring native = native_path(program);
  std::wstring line;
  for (const std::string& word : command) line += quoted(widened(word));

  std::vector<Handle> copies;
  std::vector<HANDLE> by_number;
  by_number.reserve(descriptors.size());
  for (HANDLE descriptor : descriptors)
    by_number.push_back(copies.emplace_back(inheritable_copy(descriptor)).get());
  std::vector<HANDLE> inherited = by_number;
  std::erase(inherited, nullptr);
  std::vector<BYTE> table = descriptor_table(by_number);

  constexpr DWORD kAttributes = 2;
  SIZE_T list_bytes = 0;
  InitializeProcThreadAttributeList(nullptr, kAttributes, 0, &list_bytes);
  std::vector<std::byte> list(list_bytes);
  STARTUPINFOEXW startup{{.cb = sizeof startup,
                          .dwFlags = STARTF_USESTDHANDLES,
                          .cbReserved2 = static_cast<WORD>(table.size()),
                          .lpReserved2 = table.data(),
                          .hStdInput = by_number.at(0),
                          .hStdOutput = by_number.at(1),
                          .hStdError = by_number.at(2)},
                         reinterpret_cast<LPPROC_THREAD_ATTRIBUTE_LIST>(list.data())};
  InitializeProcThreadAttributeList(startup.lpAttributeList, kAttributes, 0, &list_bytes);
  UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_HANDLE_LIST,
                            inherited.data(), inherited.size() * sizeof(HANDLE), nullptr, nullptr);
  HANDLE job = job_of_children();
  UpdateProcThreadAttribute(startup.lpAttributeList, 0, PROC_THREAD_ATTRIBUTE_JOB_LIST,
                            static_cast<void*>(&job), sizeof job, nullptr, nullptr);
  // With a hidden console of its own it is spared a Ctrl-C, which the host program may mean to
  // survive, and it opens no window beside a host that has no console.
  PROCESS_INFORMATION started{};
  CreateProcessW(native.c_str(), line.data(), nullptr, nullptr, TRUE,
                 EXTENDED_STARTUPINFO_PRESENT | CREATE_NO_WINDOW, nullptr, nullptr,
                 &startup.StartupInfo, &started);
  error = GetLastError();
  DeleteProcThreadAttributeList(startup.lpAttributeList);
  const Handle thread(started.hThread);
  return Handle(started.hProcess);
}

DWORD wait_for_child(HANDLE process) {
  DWORD code = 0;
  WaitForSingleObject(process, INFINITE);
  GetExitCodeProcess(process, &code);
  return code;
}

DWORD end_child(HANDLE process) {
  TerminateProcess(process, EXIT_FAILURE);
  return wait_for_child(process);
}

std::string describe_exit(DWORD code) {
  return is_crash(code) ? format("was ended by exception {:#x}", uint32_t{code})
                        : format("exited with status {}", uint32_t{code});
}

}  // namespace keel::core::os
