#include "platform/process.h"

#include <dirent.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <system_error>

#include "base/cancellation.h"
#include "base/error.h"
#include "platform/posix/spawn.h"

namespace keel::core::os {

struct Socket::State {
  explicit State(int descriptor) : number(descriptor) {}
  State(State&& other) noexcept : number(std::exchange(other.number, -1)) {}
  State& operator=(State&&) = delete;
  ~State() {
    if (number >= 0) close(number);
  }

  int number;
};

namespace {

constexpr int kInheritedNumber = 3;
constexpr int kMillisecondsBetweenChecks = 5;
// A parent's sockets stay open after its death, for as long as a child that it forked lives.
constexpr int kMillisecondsBetweenParentChecks = 1000;
const pid_t kFirstParent = getppid();

[[noreturn]] void out_of_resources(const char* action) {
  fail(Code::OutOfMemory, "cannot {}: {}", action, std::generic_category().message(errno));
}

// Repeats a call that does not block until it has moved some bytes, and returns how many.
template <typename Call>
size_t transfer(int socket, short awaited, const Call& call) {
  for (;;) {
    check_cancelled();
    const ssize_t moved = call();
    if (moved > 0) return moved;
    if (moved == 0 || errno == EPIPE || errno == ECONNRESET)
      fail(Code::DeviceLost, "the other process has gone");
    if (errno != EAGAIN && errno != EINTR) out_of_resources("reach the other process");
    pollfd request{socket, awaited, 0};
    poll(&request, 1, CancellationScope::current() ? kMillisecondsBetweenChecks : -1);
  }
}

// One byte, with room beside it for a descriptor.
struct Envelope {
  char byte = 0;
  iovec content{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> room{};
  msghdr message{.msg_iov = &content,
                 .msg_iovlen = 1,
                 .msg_control = room.data(),
                 .msg_controllen = room.size()};
};

}  // namespace

std::pair<Socket, Socket> Socket::make_pair() {
  std::array<int, 2> ends{};
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0)
    out_of_resources("open a socket");
  State first(ends[0]);
  State second(ends[1]);
  return {Socket(std::move(first)), Socket(std::move(second))};
}

// The host program's other files would stay open for as long as this process lives. Before glibc
// 2.34, posix_spawn cannot close them.
Socket Socket::inherited() {
  if (DIR* const files = opendir("/proc/self/fd")) {
    while (const dirent* entry = readdir(files))
      if (const int number = std::atoi(entry->d_name);
          number > kInheritedNumber && number != dirfd(files))
        close(number);
    closedir(files);
  }
  return Socket(State(kInheritedNumber));
}

Socket::Socket(State state) : state_(std::make_unique<State>(std::move(state))) {}
Socket::Socket(Socket&&) noexcept = default;
Socket::~Socket() = default;

void Socket::send(std::string_view bytes) const {
  while (!bytes.empty())
    bytes.remove_prefix(transfer(state_->number, POLLOUT, [&] {
      return ::send(state_->number, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    }));
}

void Socket::receive(void* to, size_t bytes) const {
  std::array<char, 4096> dropped;
  for (size_t done = 0; done < bytes;)
    done += transfer(state_->number, POLLIN, [&] {
      return to ? recv(state_->number, static_cast<char*>(to) + done, bytes - done, MSG_DONTWAIT)
                : recv(state_->number, dropped.data(), std::min(bytes - done, dropped.size()),
                       MSG_DONTWAIT);
    });
}

void Socket::send_socket(const Socket& passed) const {
  Envelope envelope;
  cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  header->cmsg_len = CMSG_LEN(sizeof(int));
  header->cmsg_level = SOL_SOCKET;
  header->cmsg_type = SCM_RIGHTS;
  std::memcpy(CMSG_DATA(header), &passed.state_->number, sizeof(int));
  transfer(state_->number, POLLOUT,
           [&] { return sendmsg(state_->number, &envelope.message, MSG_DONTWAIT | MSG_NOSIGNAL); });
}

Socket Socket::receive_socket() const {
  Envelope envelope;
  transfer(state_->number, POLLIN, [&] {
    return recvmsg(state_->number, &envelope.message, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
  });
  const cmsghdr* header = CMSG_FIRSTHDR(&envelope.message);
  if (!header || header->cmsg_len != CMSG_LEN(sizeof(int)))
    fail(Code::OutOfMemory, "the process has too many open files");
  int number = 0;
  std::memcpy(&number, CMSG_DATA(header), sizeof number);
  return Socket(State(number));
}

void Socket::stop_sending() const noexcept { shutdown(state_->number, SHUT_WR); }

std::optional<size_t> Socket::await(const std::vector<const Socket*>& watched) const {
  std::vector<pollfd> requests{{state_->number, POLLIN, 0}};
  for (const Socket* each : watched) requests.push_back({each->state_->number, POLLRDHUP, 0});
  for (int ready = 0; ready <= 0;) {
    ready = poll(requests.data(), requests.size(), kMillisecondsBetweenParentChecks);
    if (ready < 0 && errno != EINTR) out_of_resources("wait for the other process");
    if (getppid() != kFirstParent) fail(Code::DeviceLost, "the other process has gone");
  }
  for (size_t i = 0; i < watched.size(); ++i)
    if (requests[i + 1].revents != 0) return i;
  return std::nullopt;
}

Child::Child(const std::vector<std::string>& command, const Socket& socket) {
  int id = 0;
  const int refusal =
      spawn(id, command, {{socket.state_->number, kInheritedNumber}, {-1, STDIN_FILENO}});
  if (refusal)
    fail(refusal == ENOMEM || refusal == EAGAIN ? Code::OutOfMemory : Code::DeviceUnavailable,
         "cannot start \"{}\": {}", command[0], std::generic_category().message(refusal));
  process_ = id;
}

void Child::end() noexcept {
  if (process_ != 0) status_ = end_child(static_cast<int>(std::exchange(process_, 0)));
}

std::string Child::fate() const {
  if (!status_) return "has ended";
  if (WIFSIGNALED(*status_)) return format("was killed by signal {}", WTERMSIG(*status_));
  return format("exited with status {}", WEXITSTATUS(*status_));
}

// dladdr would give the name that it was loaded by, which may be relative to a former directory.
std::string own_folder() {
  const auto code = reinterpret_cast<uintptr_t>(&own_folder);
  std::ifstream maps("/proc/self/maps");
  maps.exceptions(std::ios::badbit);  // A lack of memory would otherwise look like the end.
  for (std::string line; std::getline(maps, line);) {
    char* dash = nullptr;
    const uintptr_t begin = std::strtoull(line.c_str(), &dash, 16);
    const size_t path = line.find('/');
    if (path != std::string::npos && begin <= code && code < std::strtoull(dash + 1, nullptr, 16))
      return line.substr(path, line.rfind('/') + 1 - path);
  }
  fail(Code::DeviceUnavailable, "cannot find Keel's own file in /proc/self/maps");
}

}  // namespace keel::core::os
