#include "platform/console.h"

#include <fcntl.h>
#include <io.h>

#include <atomic>

#include "base/error.h"
#include "platform/folder.h"
#include "platform/path.h"
#include "platform/windows/win32.h"

// These need the types of windows.h.
#include <shellapi.h>

namespace keel::core::os {
namespace {

std::atomic<void (*)()> stop_handler;

// Returning false ends the process.
BOOL WINAPI handle_stop(DWORD) {
  void (*const handler)() = stop_handler.exchange(nullptr);
  if (handler) handler();
  return handler != nullptr;
}

// Null unless the stream goes to a console.
HANDLE console_of(std::FILE* stream, DWORD& mode) {
  auto* const handle = reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(stream)));
  return GetConsoleMode(handle, &mode) ? handle : nullptr;
}

// In any case of letters. The system's own matching would also try each file's 8.3 name.
bool matches(std::wstring_view pattern, std::wstring_view name) {
  size_t after_star = std::wstring_view::npos;
  size_t retry = 0;
  size_t at = 0;
  for (size_t i = 0; i < name.size();) {
    if (at < pattern.size() && pattern[at] == L'*') {
      after_star = ++at;
      retry = i;
    } else if (at < pattern.size() &&
               (pattern[at] == L'?' ||
                CompareStringOrdinal(&pattern[at], 1, &name[i], 1, TRUE) == CSTR_EQUAL)) {
      ++at;
      ++i;
    } else if (after_star != std::wstring_view::npos) {
      at = after_star;
      i = ++retry;
    } else {
      return false;
    }
  }
  return pattern.find_first_not_of(L'*', at) == std::wstring_view::npos;
}

// As a POSIX shell does: in order, without names that start with a dot, and unchanged if nothing
// matches. No file's name can have either wildcard.
void add_expanded(const std::string& word, std::vector<std::string>& words) {
  const std::string folder = folder_of(word);
  const std::string pattern = word.substr(folder.size());
  const size_t before = words.size();
  if (pattern.find_first_of("*?") != std::string::npos)
    for (const auto& [name, status] : list_folder_if_there(folder.empty() ? "." : folder))
      if ((pattern.starts_with('.') || !name.starts_with('.')) &&
          matches(widened(pattern), widened(name)))
        words.push_back(folder + name);
  if (words.size() == before) words.push_back(word);
}

}  // namespace

std::vector<std::string> command_line(int, char**) {
  int count = 0;
  const std::unique_ptr<wchar_t*, decltype(&LocalFree)> wide(
      CommandLineToArgvW(GetCommandLineW(), &count), LocalFree);
  if (!wide) throw std::bad_alloc();
  std::vector<std::string> words{narrowed(wide.get()[0])};
  for (int i = 1; i < count; ++i) add_expanded(narrowed(wide.get()[i]), words);
  return words;
}

bool is_terminal(std::FILE* stream) {
  DWORD mode = 0;
  HANDLE console = console_of(stream, mode);
  return console && SetConsoleMode(console, mode | ENABLE_VIRTUAL_TERMINAL_PROCESSING);
}

// A console takes UTF-16 whatever its code page is. A file or a pipe gets the bytes as they are.
bool write_text(std::FILE* stream, std::string_view text) {
  DWORD mode = 0;
  if (HANDLE console = console_of(stream, mode)) {
    const std::wstring wide = widened(text);
    DWORD written = 0;
    return WriteConsoleW(console, wide.data(), wide.size(), &written, nullptr);
  }
  _setmode(_fileno(stream), _O_BINARY);
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

size_t read_standard_input(std::span<char> bytes) {
  DWORD size = 0;
  ReadFile(GetStdHandle(STD_INPUT_HANDLE), bytes.data(), bytes.size(), &size, nullptr);
  return size;
}

void ignore_write_signals() {}

void on_stop_request(void (*handler)()) {
  if (!stop_handler.exchange(handler)) SetConsoleCtrlHandler(handle_stop, TRUE);
}

}  // namespace keel::core::os
