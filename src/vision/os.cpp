#include "vision/os.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#include <array>
#include <atomic>
#include <csignal>
#include <filesystem>
#include <system_error>

#include "vision/text.h"

namespace keel::vision::os {
namespace {

[[noreturn]] void cannot(const char* action, const std::string& path, int error = errno) {
  fail(KEEL_IO, "cannot {} \"{}\": {}", action, path, std::generic_category().message(error));
}

// Above the numbers that a child's streams take, so that moving one there overwrites no other.
File adopt(int descriptor, const char* mode) {
  constexpr int kFirstFree = 4;
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, kFirstFree);
  close(descriptor);
  File file(fdopen(moved, mode));
  if (!file) cannot("open", "a pipe");
  return file;
}

struct Pipe {
  Pipe() {
    constexpr int kBytes = 1 << 20;
    std::array<int, 2> ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) cannot("open", "a pipe");
    fcntl(ends[0], F_SETPIPE_SZ, kBytes);
    reader = adopt(ends[0], "r");
    writer = adopt(ends[1], "w");
  }

  File reader;
  File writer;
};

}  // namespace

File open_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) cannot("read", path);
  if (!S_ISREG(status.st_mode)) fail(KEEL_IO, "cannot read \"{}\": it is not a file", path);
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) cannot("read", path);
  return file;
}

std::string read_file(const std::string& path, size_t most_bytes) {
  const File file = open_file(path);
  struct stat status{};
  fstat(fileno(file.get()), &status);
  if (static_cast<size_t>(status.st_size) > most_bytes)
    fail(KEEL_INVALID_INPUT, "\"{}\" has {} bytes; the limit is {}", path, status.st_size,
         most_bytes);
  std::string bytes(status.st_size, '\0');
  bytes.resize(std::fread(bytes.data(), 1, bytes.size(), file.get()));
  if (std::ferror(file.get()) != 0) cannot("read", path);
  return bytes;
}

Draft::Draft(std::string path) : final_(std::move(path)) {
  static std::atomic<int> count;
  struct stat status{};
  if (stat(final_.c_str(), &status) == 0 && !S_ISREG(status.st_mode))
    fail(KEEL_IO, "cannot write \"{}\": it is not a file", final_);
  hidden_ = std::filesystem::path(final_).replace_filename(
      format(".keel-{}-{}{}", getpid(), count++, extension_of(final_)));
  if (!File(std::fopen(hidden_.c_str(), "wxe"))) cannot("write", final_);
}

Draft::~Draft() { unlink(hidden_.c_str()); }

void Draft::publish() {
  if (std::rename(hidden_.c_str(), final_.c_str()) != 0) cannot("write", final_);
}

void write_file(const std::string& path, std::string_view bytes) {
  Draft draft(path);
  File file(std::fopen(draft.path().c_str(), "wbe"));
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fclose(file.release()) != 0)
    cannot("write", path);
  draft.publish();
}

Process::Process(const std::vector<std::string>& command, const std::string& if_missing)
    : errors_(adopt(memfd_create("errors", MFD_CLOEXEC), "r")) {
  Pipe input;
  Pipe output;
  Pipe side;
  std::vector<char*> arguments(command.size() + 1);
  for (size_t i = 0; i < command.size(); ++i) arguments[i] = const_cast<char*>(command[i].c_str());

  posix_spawn_file_actions_t actions;
  posix_spawn_file_actions_init(&actions);
  int number = 0;
  for (const File* stream : {&input.reader, &output.writer, &errors_, &side.writer})
    posix_spawn_file_actions_adddup2(&actions, fileno(stream->get()), number++);
  // In a group of its own it misses the terminal's interrupt, which would look like an early end.
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETPGROUP);
  const int error =
      posix_spawnp(&id_, arguments[0], &actions, &attributes, arguments.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&actions);
  if (error == ENOENT) throw Error(KEEL_UNSUPPORTED, if_missing);
  if (error != 0) cannot("start", command[0], error);
  input_ = std::move(input.writer);
  output_ = std::move(output.reader);
  side_ = std::move(side.reader);
}

Process::~Process() {
  if (id_ == 0) return;
  kill(id_, SIGKILL);
  wait();
}

bool Process::write(std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), input_.get()) == bytes.size();
}

bool Process::read(std::span<char> bytes) {
  return std::fread(bytes.data(), 1, bytes.size(), output_.get()) == bytes.size();
}

std::string Process::read_all() {
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output_.get())) != EOF;)
    text += static_cast<char>(letter);
  return text;
}

std::string Process::read_side_line() {
  std::array<char, 1024> line{};
  return std::fgets(line.data(), line.size(), side_.get()) ? line.data() : "";
}

bool Process::wait() {
  if (id_ == 0) return false;
  input_.reset();
  int status = -1;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  return status == 0;
}

std::string Process::complaints() const {
  std::string text(400, '\0');
  text.resize(std::max<ssize_t>(pread(fileno(errors_.get()), text.data(), text.size(), 0), 0));
  return joined(split(trimmed(text), "\n"), "; ");
}

int available_cores() {
  cpu_set_t mask;
  return sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : 1;
}

bool is_terminal(std::FILE* stream) { return isatty(fileno(stream)) == 1; }

}  // namespace keel::vision::os
