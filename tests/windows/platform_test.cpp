// What Keel does on Windows in place of POSIX's signals, descriptors, renames and large stacks.
#include <fcntl.h>
#include <gtest/gtest.h>
#include <io.h>

#include <thread>

#include "api/helpers.h"
#include "base/error.h"
#include "platform/console.h"
#include "platform/file_cache.h"
#include "platform/folder.h"
#include "platform/native.h"
#include "platform/os.h"
#include "platform/path.h"
#include "platform/piped_process.h"
#include "platform/process.h"
#include "platform/stack.h"
#include "platform/windows/spawn.h"
#include "platform/windows/win32.h"

// This needs the types of windows.h.
#include <tlhelp32.h>

namespace keel::support {
namespace {

namespace os = core::os;

constexpr const char* kChildArgument = "--child";
constexpr const char* kParentArgument = "--parent";
constexpr const char* kSleeperArgument = "--sleeper";
constexpr int kSideDescriptor = 3;
constexpr DWORD kMinute = 60'000;

// Writes each later argument as a line to descriptor 3, and copies its input to its output.
int act_as_child(const std::vector<std::string>& words) {
  _setmode(kSideDescriptor, _O_BINARY);
  for (size_t i = 2; i < words.size(); ++i)
    _write(kSideDescriptor, (words[i] + '\n').c_str(), words[i].size() + 1);
  _setmode(0, _O_BINARY);
  for (int byte = 0; (byte = std::getchar()) != EOF;)
    os::write_text(stdout, std::string(1, static_cast<char>(byte)));
  os::write_text(stderr, "done\r\n");
  return 0;
}

// Starts a process that reads nothing, so that no closed pipe ends it, and writes its number.
int act_as_parent() {
  DWORD error = 0;
  const os::Handle sleeper = os::spawn({"keel_windows_tests", kSleeperArgument},
                                       {nullptr, nullptr, GetStdHandle(STD_ERROR_HANDLE)}, error);
  const std::string line = std::to_string(GetProcessId(sleeper.get())) + '\n';
  _write(kSideDescriptor, line.c_str(), line.size());
  return std::getchar();
}

std::string new_folder() {
  std::string folder = os::temporary_folder() + os::unique_name("-données 画像/");
  os::create_folders(folder);
  return folder;
}

std::string text_of(const std::string& path) { return std::string(os::read_file(path).text()); }

std::vector<DWORD> workers() {
  const os::Handle snapshot = os::own(CreateToolhelp32Snapshot(TH32CS_SNAPPROCESS, 0));
  std::vector<DWORD> ids;
  PROCESSENTRY32W entry{sizeof entry};
  for (bool more = Process32FirstW(snapshot.get(), &entry); more;
       more = Process32NextW(snapshot.get(), &entry))
    if (entry.th32ParentProcessID == GetCurrentProcessId() &&
        std::wstring_view(entry.szExeFile) == L"keel-worker.exe")
      ids.push_back(entry.th32ProcessID);
  return ids;
}

void on_a_default_thread(void (*work)()) {
  constexpr SIZE_T kDefaultStackBytes = 1 << 20;
  const auto start = [](void* function) -> DWORD {
    reinterpret_cast<void (*)()>(function)();
    return 0;
  };
  const os::Handle thread(CreateThread(nullptr, kDefaultStackBytes, start,
                                       reinterpret_cast<void*>(work),
                                       STACK_SIZE_PARAM_IS_A_RESERVATION, nullptr));
  WaitForSingleObject(thread.get(), INFINITE);
}

TEST(WindowsPaths, TakeEitherSlashAndDrives) {
  EXPECT_EQ(os::folder_of(R"(C:\models/yolo\a.onnx)"), R"(C:\models/yolo\)");
  EXPECT_EQ(os::file_name_of("C:a.onnx"), "a.onnx");
  EXPECT_EQ(os::suffix_of(R"(v1.2\model)"), "");
  EXPECT_EQ(os::joined_path(R"(a\)", R"(D:\b)"), R"(D:\b)");
  for (const char* outside : {R"(..\w.bin)", R"(a\..\..\w.bin)", "C:w.bin", R"(\\host\w.bin)"})
    EXPECT_TRUE(os::may_leave_its_folder(outside)) << outside;
  EXPECT_FALSE(os::may_leave_its_folder(R"(data\w..bin)"));
}

TEST(WindowsFiles, MayHaveLongNamesInAnyScript) {
  const std::string part(120, 'x');
  const std::string folder = new_folder() + part + '\\' + part + '/' + part;
  os::create_folders(folder);
  const std::string path = os::joined_path(folder, "модель.bin");
  os::write_file(path, {"a\n", "\x1a b"}, /*is_durable=*/true);
  EXPECT_EQ(text_of(path), "a\n\x1a b");
  const std::vector<os::FolderEntry> entries = os::list_folder(folder);
  ASSERT_EQ(entries.size(), 1);
  EXPECT_EQ(entries[0].name, "модель.bin");
  EXPECT_TRUE(entries[0].is_file());
  EXPECT_TRUE(os::real_path(path).value().ends_with('/' + part + "/модель.bin"));
  EXPECT_TRUE(os::remove_file(path));
}

TEST(WindowsFiles, OneThatIsLockedIsKeptWholeUntilItIsClosed) {
  const std::string folder = new_folder();
  const std::string path = folder + "engine.keel";
  os::write_file(path, {"old"});
  os::Handle lock = os::own(CreateFileW(os::native_path(path).c_str(), GENERIC_READ,
                                        FILE_SHARE_READ, nullptr, OPEN_EXISTING, 0, nullptr));
  try {
    os::write_file(path, {"new"});
    ADD_FAILURE() << "a locked file was replaced";
  } catch (const core::Error& error) {
    EXPECT_NE(std::string(error.what()).find("another program has it open"), std::string::npos);
  }
  EXPECT_EQ(text_of(path), "old");
  EXPECT_EQ(os::list_folder(folder).size(), 1);

  std::jthread scanner([&] { lock.reset(); });
  os::write_file(path, {"new"});
  EXPECT_EQ(text_of(path), "new");
}

TEST(WindowsFiles, TheCacheIsUnderLocalAppData) {
  const std::string folder = new_folder();
  SetEnvironmentVariableW(L"KEEL_CACHE_DIR", nullptr);
  SetEnvironmentVariableW(L"LOCALAPPDATA", os::widened(folder).c_str());
  core::FileCache cache;
  cache.write("key", "first");
  cache.write("key", "second");
  EXPECT_EQ(cache.read("key"), "second");
  EXPECT_EQ(os::list_folder(folder + "keel").size(), 1);
}

TEST(WindowsFiles, ACachedFileThatOthersMayWriteIsNotRead) {
  const std::string path = new_folder() + "kernel";
  os::write_private_file(path, "code");
  EXPECT_EQ(os::read_private_file(path, 4), "code");
  SECURITY_DESCRIPTOR open_to_all{};
  InitializeSecurityDescriptor(&open_to_all, SECURITY_DESCRIPTOR_REVISION);
  SetSecurityDescriptorDacl(&open_to_all, TRUE, nullptr, FALSE);
  ASSERT_TRUE(
      SetFileSecurityW(os::native_path(path).c_str(), DACL_SECURITY_INFORMATION, &open_to_all));
  EXPECT_EQ(os::read_private_file(path, 4), std::nullopt);
}

TEST(WindowsLibraries, AreNotTakenFromTheCurrentFolder) {
  const std::string folder = new_folder();
  os::write_file(folder + "planted.dll", {os::read_file(os::own_folder() + "keel.dll").text()});
  SetCurrentDirectoryW(os::native_path(folder).c_str());
  std::string why_not;
  EXPECT_EQ(os::open_library("planted.dll", why_not), nullptr);
  void* const by_path = os::open_library(folder + "planted.dll", why_not);
  EXPECT_TRUE(by_path && os::find_symbol(by_path, "keel_version")) << why_not;
}

TEST(WindowsProcesses, GetTheirArgumentsAsTheyAreAndADescriptorThree) {
  const std::vector<std::string> words{"", "two words", R"(C:\ends\)", R"(a\"b" & %PATH%)", "画像"};
  std::vector<std::string> command{"keel_windows_tests", kChildArgument};
  command.insert(command.end(), words.begin(), words.end());
  os::PipedProcess child(command, "it is missing");
  for (const std::string& word : words) EXPECT_EQ(child.read_side_line(), word + '\n');
  EXPECT_TRUE(child.write("\r\n\x1a"));
  EXPECT_TRUE(child.wait());
  EXPECT_EQ(child.read_all(), "\r\n\x1a");
  EXPECT_EQ(child.errors(100), "done\n");
  EXPECT_THROW(os::PipedProcess({"nonesuch"}, "it is missing"), core::Error);
}

TEST(WindowsProcesses, DieWithAParentThatIsKilled) {
  os::Handle sleeper;
  {
    os::PipedProcess parent({"keel_windows_tests", kParentArgument}, "it is missing");
    sleeper.reset(OpenProcess(SYNCHRONIZE, FALSE, std::stoul(parent.read_side_line())));
    ASSERT_EQ(WaitForSingleObject(sleeper.get(), 0), WAIT_TIMEOUT);
  }
  EXPECT_EQ(WaitForSingleObject(sleeper.get(), kMinute / 2), WAIT_OBJECT_0);
}

TEST(WindowsStack, ASmallOneIsLeftWithoutStartingAThread) {
  on_a_default_thread([] {
    EXPECT_FALSE(os::has_ample_stack());
    const DWORD caller = GetCurrentThreadId();
    const auto work = [&] {
      EXPECT_TRUE(os::has_ample_stack());
      EXPECT_EQ(GetCurrentThreadId(), caller);
      throw std::range_error("passed on");
    };
    for (int call = 0; call < 2; ++call) EXPECT_THROW(os::with_ample_stack(work), std::range_error);
    EXPECT_FALSE(IsThreadAFiber());
  });
}

TEST(WindowsIsolation, AWorkerThatCrashesIsOneError) {
  constexpr UINT kAccessViolation = 0xc0000005;
  Session session(Engine(model_of(negating_loop()), on("cpu", true)));
  const std::vector inputs{floats({1, 2}), integer(3)};
  EXPECT_EQ(answer(session, inputs), (Floats{-1, -2}));
  ASSERT_EQ(workers().size(), 1);
  const os::Handle worker(OpenProcess(PROCESS_TERMINATE | SYNCHRONIZE, FALSE, workers().front()));
  TerminateProcess(worker.get(), kAccessViolation);
  WaitForSingleObject(worker.get(), INFINITE);
  EXPECT_EQ(outcome_of([&] { session.run(inputs); }),
            "device_lost: the next run starts a new worker process, as this one was ended by "
            "exception 0xc0000005");
  EXPECT_EQ(answer(session, inputs), (Floats{-1, -2}));
}

}  // namespace
}  // namespace keel::support

int main(int argc, char** argv) {
  const std::vector<std::string> words = keel::core::os::command_line(argc, argv);
  if (words.size() > 1 && words[1] == keel::support::kChildArgument)
    return keel::support::act_as_child(words);
  if (words.size() > 1 && words[1] == keel::support::kParentArgument)
    return keel::support::act_as_parent();
  if (words.size() > 1 && words[1] == keel::support::kSleeperArgument)
    return static_cast<int>(SleepEx(keel::support::kMinute, FALSE));
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
