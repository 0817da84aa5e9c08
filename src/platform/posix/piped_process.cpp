#include "platform/piped_process.h"

#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <csignal>
#include <cstring>
#include <utility>

#include "platform/posix/descriptor.h"
#include "platform/posix/spawn.h"

namespace keel::core::os {
namespace {

// Above the numbers that a child's streams take, so that moving one there overwrites no other.
File adopt(int descriptor, const char* mode) {
  constexpr int kFirstFree = 4;
  const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, kFirstFree);
  close(descriptor);
  File file(fdopen(moved, mode));
  if (!file) io_failure("open", "a pipe");
  return file;
}

struct Pipe {
  Pipe() {
    constexpr int kBytes = 1 << 20;
    std::array<int, 2> ends{-1, -1};
    if (pipe2(ends.data(), O_CLOEXEC) != 0) io_failure("open", "a pipe");
    fcntl(ends[0], F_SETPIPE_SZ, kBytes);
    reader = adopt(ends[0], "r");
    writer = adopt(ends[1], "w");
  }

  File reader;
  File writer;
};

// A pipe is locked while either side copies, and a socket is not, so it passes raw video faster.
struct SocketPair {
  SocketPair() {
    constexpr int kBytes = 4 << 20;  // The system gives what it allows of that.
    std::array<int, 2> ends{-1, -1};
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
      io_failure("open", "a pipe");
    setsockopt(ends[1], SOL_SOCKET, SO_SNDBUF, &kBytes, sizeof kBytes);
    reader = adopt(ends[0], "r");
    writer = adopt(ends[1], "w");
  }

  File reader;
  File writer;
};

}  // namespace

PipedProcess::PipedProcess(const std::vector<std::string>& command, const std::string& if_missing)
    : program_(command[0]), errors_(adopt(memfd_create("errors", MFD_CLOEXEC), "r")) {
  Pipe input;
  SocketPair output;
  Pipe side;
  std::vector<Redirection> redirections;
  for (const File* stream : {&input.reader, &output.writer, &errors_, &side.writer})
    redirections.push_back({fileno(stream->get()), static_cast<int>(redirections.size())});
  int id = 0;
  const int error = spawn(id, command, redirections);
  process_ = id;
  if (error == ENOENT) throw Error(Code::Unsupported, if_missing);
  if (error != 0) io_failure("start", program_, error);
  input_ = std::move(input.writer);
  output_ = std::move(output.reader);
  side_ = std::move(side.reader);
}

PipedProcess::~PipedProcess() {
  if (process_ != 0) end_child(static_cast<int>(process_));
}

bool PipedProcess::wait() {
  if (process_ == 0) return false;
  input_.reset();
  const std::optional<int> status = wait_for_child(static_cast<int>(std::exchange(process_, 0)));
  if (status && WIFSIGNALED(*status))
    fail(Code::Io, "`{}` was killed by signal {} ({}){}", program_, WTERMSIG(*status),
         strsignal(WTERMSIG(*status)),
         WTERMSIG(*status) == SIGKILL ? ", as happens when the system runs out of memory" : "");
  return status == 0;
}

void PipedProcess::kill() const {
  if (process_ != 0) ::kill(static_cast<int>(process_), SIGKILL);
}

std::string PipedProcess::errors_from(size_t offset, size_t most_bytes) const {
  std::string text(most_bytes, '\0');
  const ssize_t size =
      pread(fileno(errors_.get()), text.data(), text.size(), static_cast<off_t>(offset));
  text.resize(std::max<ssize_t>(size, 0));
  return text;
}

// The child writes at this descriptor's position.
void PipedProcess::discard_errors() {
  if (ftruncate(fileno(errors_.get()), 0) == 0) lseek(fileno(errors_.get()), 0, SEEK_SET);
}

}  // namespace keel::core::os
