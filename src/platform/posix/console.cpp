#include "platform/console.h"

#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <csignal>

namespace keel::core::os {
namespace {

std::atomic<void (*)()> stop_handler;

void handle_stop(int number) {
  std::signal(number, SIG_DFL);
  stop_handler.load()();
}

}  // namespace

std::vector<std::string> command_line(int argc, char** argv) { return {argv, argv + argc}; }

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

bool write_text(std::FILE* stream, std::string_view text) {
  return std::fwrite(text.data(), 1, text.size(), stream) == text.size() &&
         std::fflush(stream) == 0;
}

size_t read_standard_input(std::span<char> bytes) {
  ssize_t size = 0;
  while ((size = read(STDIN_FILENO, bytes.data(), bytes.size())) < 0 && errno == EINTR) continue;
  return size < 0 ? 0 : size;
}

void ignore_write_signals() {
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
}

void on_stop_request(void (*handler)()) {
  stop_handler = handler;
  for (const int number : {SIGINT, SIGTERM, SIGHUP})
    if (std::signal(number, handle_stop) == SIG_IGN) std::signal(number, SIG_IGN);
}

}  // namespace keel::core::os
