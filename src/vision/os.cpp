#include "vision/os.h"

#include <fcntl.h>
#include <sched.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <sys/xattr.h>
#include <unistd.h>

#include <array>
#include <csignal>
#include <cstring>
#include <filesystem>
#include <random>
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

MemoryStream::MemoryStream() : stream_(open_memstream(&bytes_, &size_)) {
  if (!stream_) throw std::bad_alloc();
}

MemoryStream::~MemoryStream() {
  std::fclose(stream_);
  std::free(bytes_);
}

std::string MemoryStream::bytes() {
  if (std::fflush(stream_) != 0 || std::ferror(stream_) != 0) throw std::bad_alloc();
  return {bytes_, size_};
}

File open_file(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) cannot("read", path);
  if (!S_ISREG(status.st_mode)) fail(KEEL_IO, "cannot read \"{}\": it is not a file", path);
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) cannot("read", path);
  return file;
}

File open_memory(std::span<char> bytes) {
  File file(fmemopen(bytes.data(), bytes.size(), "rb"));
  if (!file) throw std::bad_alloc();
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

std::string read_part(const std::string& path, size_t offset, size_t bytes) {
  const File file = open_file(path);
  std::string part(bytes, '\0');
  fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET);
  part.resize(std::fread(part.data(), 1, bytes, file.get()));
  if (std::ferror(file.get()) != 0) cannot("read", path);
  return part;
}

void write_part(const std::string& path, size_t offset, std::string_view bytes) {
  File file(std::fopen(path.c_str(), "r+be"));
  if (!file || fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fclose(file.release()) != 0)
    cannot("write", path);
}

std::pair<uint64_t, uint64_t> identity_of(const std::string& path) {
  struct stat status{};
  stat(path.c_str(), &status);
  return {status.st_dev, status.st_ino};
}

void set_attribute(const std::string& path, const char* name, std::string_view value) {
  setxattr(path.c_str(), name, value.data(), value.size(), 0);
}

std::string attribute(const std::string& path, const char* name) {
  std::string value(256, '\0');
  value.resize(std::max<ssize_t>(getxattr(path.c_str(), name, value.data(), value.size()), 0));
  return value;
}

Draft::Draft(std::string path) : name_(std::move(path)), final_(name_) {
  struct stat old{};
  const bool replaces = stat(name_.c_str(), &old) == 0;
  if (replaces && !S_ISREG(old.st_mode))
    fail(KEEL_IO, "cannot write \"{}\": it is not a file", name_);
  if (replaces) final_ = std::filesystem::canonical(name_);
  std::random_device random;
  hidden_ = std::filesystem::path(final_).replace_filename(
      format(".keel-{:08x}{:08x}{}", random(), random(), extension_of(name_)));
  // What replaces a private file is private from the start.
  const int descriptor =
      open(hidden_.c_str(), O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, replaces ? 0600 : 0666);
  if (descriptor < 0) cannot("write", name_);
  close(descriptor);
}

Draft::~Draft() { unlink(hidden_.c_str()); }

void Draft::edit(const std::function<void(const std::string&)>& change) {
  try {
    change(hidden_);
  } catch (const Error& error) {
    std::string message = error.what();
    if (const size_t at = message.find(hidden_); at != std::string::npos)
      message.replace(at, hidden_.size(), name_);
    throw Error(error.code(), message);
  }
}

void Draft::write(std::string_view bytes) {
  edit([&](const std::string& path) { write_part(path, 0, bytes); });
}

void Draft::publish() {
  if (struct stat old{}; stat(final_.c_str(), &old) == 0) {
    // Only root may give a file away. If the group cannot be kept, another must not get its rights.
    const bool keeps_group = chown(hidden_.c_str(), old.st_uid, old.st_gid) == 0 ||
                             chown(hidden_.c_str(), geteuid(), old.st_gid) == 0;
    chmod(hidden_.c_str(), old.st_mode & (keeps_group ? ACCESSPERMS : S_IRWXU | S_IRWXO));
  }
  if (std::rename(hidden_.c_str(), final_.c_str()) != 0) cannot("write", name_);
}

Process::Process(const std::vector<std::string>& command, const std::string& if_missing)
    : program_(command[0]), errors_(adopt(memfd_create("errors", MFD_CLOEXEC), "r")) {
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
  reap();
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

int Process::reap() {
  input_.reset();
  int status = -1;
  while (waitpid(id_, &status, 0) < 0 && errno == EINTR) continue;
  id_ = 0;
  return status;
}

bool Process::wait() {
  if (id_ == 0) return false;
  const int status = reap();
  if (status > 0 && WIFSIGNALED(status))
    fail(KEEL_IO, "`{}` was killed by signal {} ({}){}", program_, WTERMSIG(status),
         strsignal(WTERMSIG(status)),
         WTERMSIG(status) == SIGKILL ? ", as happens when the system runs out of memory" : "");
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
