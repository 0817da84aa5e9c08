// A socket here is two named pipes, one each way, as only a whole pipe can be closed.
#include "platform/process.h"

#include <io.h>

#include <algorithm>
#include <array>

#include "base/cancellation.h"
#include "base/error.h"
#include "platform/native.h"
#include "platform/windows/spawn.h"

namespace keel::core::os {

struct Socket::State {
  Handle in;
  Handle out;
  // Both ends of a pair share this. It is the process that one of them was given to.
  std::shared_ptr<Handle> child = std::make_shared<Handle>();
};

namespace {

constexpr int kInheritedIn = 3;
constexpr int kInheritedOut = 4;
constexpr DWORD kPollMilliseconds = 5;
constexpr size_t kLargestTransfer = 1 << 24;

[[noreturn]] void lacks_resources(const char* action, DWORD error = GetLastError()) {
  fail(Code::OutOfMemory, "cannot {}: {}", action, describe(error));
}

[[noreturn]] void other_has_gone() { fail(Code::DeviceLost, "the other process has gone"); }

// It has one instance, so if any other program connects first, this fails.
void open_pipe(Handle& reader, Handle& writer) {
  constexpr DWORD kBytes = 1 << 20;
  const std::wstring name = widened(R"(\\.\pipe\)" + unique_name(""));
  reader = own(CreateNamedPipeW(
      name.c_str(), PIPE_ACCESS_INBOUND | FILE_FLAG_OVERLAPPED | FILE_FLAG_FIRST_PIPE_INSTANCE,
      PIPE_TYPE_BYTE | PIPE_REJECT_REMOTE_CLIENTS, 1, 0, kBytes, 0, nullptr));
  if (reader)
    writer = own(CreateFileW(name.c_str(), GENERIC_WRITE, 0, nullptr, OPEN_EXISTING,
                             FILE_FLAG_OVERLAPPED, nullptr));
  if (!writer) lacks_resources("open a pipe");
}

// Starts a read or a write, waits for it unless the call is cancelled, and returns its bytes.
template <typename Start>
size_t transfer(HANDLE pipe, const Start& start) {
  check_cancelled();
  if (!pipe) other_has_gone();
  const Handle done(CreateEventW(nullptr, TRUE, FALSE, nullptr));
  if (!done) lacks_resources("reach the other process");
  OVERLAPPED operation{.hEvent = done.get()};
  DWORD moved = 0;
  if (start(&operation) || GetLastError() == ERROR_IO_PENDING) {
    try {
      while (WaitForSingleObject(done.get(),
                                 CancellationScope::current() ? kPollMilliseconds : INFINITE) ==
             WAIT_TIMEOUT)
        check_cancelled();
    } catch (...) {
      CancelIoEx(pipe, &operation);
      GetOverlappedResult(pipe, &operation, &moved, TRUE);
      throw;
    }
    if (GetOverlappedResult(pipe, &operation, &moved, TRUE)) return moved;
  }
  const DWORD error = GetLastError();
  if (error == ERROR_BROKEN_PIPE || error == ERROR_NO_DATA || error == ERROR_PIPE_NOT_CONNECTED)
    other_has_gone();
  lacks_resources("reach the other process", error);
}

// Empty once the other end has gone.
std::optional<DWORD> bytes_waiting(const Handle& pipe) {
  DWORD bytes = 0;
  return PeekNamedPipe(pipe.get(), nullptr, 0, nullptr, &bytes, nullptr) ? std::optional(bytes)
                                                                         : std::nullopt;
}

Handle inherited_handle(int descriptor) {
  return own(reinterpret_cast<HANDLE>(_get_osfhandle(descriptor)));
}

}  // namespace

Socket::Socket(State state) : state_(std::make_unique<State>(std::move(state))) {}
Socket::Socket(Socket&&) noexcept = default;
Socket::~Socket() = default;

std::pair<Socket, Socket> Socket::make_pair() {
  State first;
  State second{.child = first.child};
  open_pipe(first.in, second.out);
  open_pipe(second.in, first.out);
  return {Socket(std::move(first)), Socket(std::move(second))};
}

// A crash must end the worker at once, and not wait for someone to close a dialog.
Socket Socket::inherited() {
  SetErrorMode(SEM_FAILCRITICALERRORS | SEM_NOGPFAULTERRORBOX);
  return Socket({inherited_handle(kInheritedIn), inherited_handle(kInheritedOut)});
}

void Socket::send(std::string_view bytes) const {
  HANDLE pipe = state_->out.get();
  while (!bytes.empty())
    bytes.remove_prefix(transfer(pipe, [&](OVERLAPPED* operation) {
      return WriteFile(pipe, bytes.data(), std::min(bytes.size(), kLargestTransfer), nullptr,
                       operation);
    }));
}

void Socket::receive(void* to, size_t bytes) const {
  HANDLE pipe = state_->in.get();
  std::array<char, 4096> dropped;
  for (size_t done = 0; done < bytes;)
    done += transfer(pipe, [&](OVERLAPPED* operation) {
      return ReadFile(pipe, to ? static_cast<char*>(to) + done : dropped.data(),
                      std::min(bytes - done, to ? kLargestTransfer : dropped.size()), nullptr,
                      operation);
    });
}

// The handles are copied into the child, and their numbers there are sent.
void Socket::send_socket(const Socket& passed) const {
  std::array<HANDLE, 2> handles{passed.state_->in.get(), passed.state_->out.get()};
  for (HANDLE& handle : handles)
    if (!DuplicateHandle(GetCurrentProcess(), handle, state_->child->get(), &handle, 0, FALSE,
                         DUPLICATE_SAME_ACCESS))
      other_has_gone();
  // Half of the numbers would be taken for the start of the next two.
  const CancellationScope uninterrupted(nullptr);
  send({reinterpret_cast<const char*>(handles.data()), sizeof handles});
}

Socket Socket::receive_socket() const {
  std::array<HANDLE, 2> handles{};
  receive(static_cast<void*>(handles.data()), sizeof handles);
  return Socket({Handle(handles[0]), Handle(handles[1])});
}

void Socket::stop_sending() const noexcept { state_->out.reset(); }

// Windows cannot wait for the end of a pipe without reading it, so this polls. The parent's end of
// this socket goes with the parent.
std::optional<size_t> Socket::await(const std::vector<const Socket*>& watched) const {
  for (;; Sleep(kPollMilliseconds)) {
    for (size_t i = 0; i < watched.size(); ++i)
      if (!bytes_waiting(watched[i]->state_->in)) return i;
    const std::optional<DWORD> waiting = bytes_waiting(state_->in);
    if (!waiting) other_has_gone();
    if (*waiting > 0) return std::nullopt;
  }
}

Child::Child(const std::vector<std::string>& command, const Socket& socket) {
  const Socket::State& end = *socket.state_;
  DWORD error = 0;
  Handle process = spawn(command,
                         {nullptr, GetStdHandle(STD_OUTPUT_HANDLE), GetStdHandle(STD_ERROR_HANDLE),
                          end.in.get(), end.out.get()},
                         error);
  if (!process)
    fail(error == ERROR_NOT_ENOUGH_MEMORY ? Code::OutOfMemory : Code::DeviceUnavailable,
         "cannot start \"{}\": {}", command[0], describe(error));
  HANDLE shared = nullptr;
  DuplicateHandle(GetCurrentProcess(), process.get(), GetCurrentProcess(), &shared,
                  PROCESS_DUP_HANDLE, FALSE, 0);
  end.child->reset(shared);
  process_ = reinterpret_cast<intptr_t>(process.release());
}

void Child::end() noexcept {
  if (const Handle process(reinterpret_cast<HANDLE>(std::exchange(process_, 0))); process)
    status_ = static_cast<int>(end_child(process.get()));
}

std::string Child::fate() const { return status_ ? describe_exit(*status_) : "has ended"; }

}  // namespace keel::core::os
