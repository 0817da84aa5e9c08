// Child processes, and the sockets that lead to them.
#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace keel::core::os {

// One end of a stream of bytes. Waiting on it can be cancelled. Once the other end has gone, its
// calls throw `device_lost`, and raise no signal.
class Socket {
 public:
  static std::pair<Socket, Socket> make_pair();
  // In a process that Child started, the end that it was given.
  static Socket inherited();

  Socket(Socket&& other) noexcept;
  Socket& operator=(Socket&&) = delete;
  ~Socket();

  void send(std::string_view bytes) const;
  // Fills `to`, or drops the bytes if that is null.
  void receive(void* to, size_t bytes) const;
  void send_socket(const Socket& passed) const;
  Socket receive_socket() const;
  // The other end then finds this one gone, though this one can still receive.
  void stop_sending() const noexcept;

  // Waits until there is something to receive, or the other end of one of `watched` has gone.
  // Returns that one's index in the second case. It is for a process that Child started, and throws
  // `device_lost` once that process's parent has ended.
  std::optional<size_t> await(const std::vector<const Socket*>& watched) const;

 private:
  friend class Child;
  struct State;
  explicit Socket(State state);

  std::unique_ptr<State> state_;
};

// A program in a process of its own, which has no descriptor of ours but its socket and the
// standard output and error.
class Child {
 public:
  // Throws `device_unavailable` if the program cannot be started.
  Child(const std::vector<std::string>& command, const Socket& socket);
  Child(const Child&) = delete;
  Child& operator=(const Child&) = delete;
  ~Child() { end(); }

  // Kills it if it still runs, and waits until it is gone.
  void end() noexcept;
  // After that: "was killed by signal 9", for example.
  std::string fate() const;

 private:
  intptr_t process_ = 0;  // Its id or its handle, until it has ended.
  std::optional<int> status_;
};

// Of the library or program that Keel was linked into, with its closing slash.
std::string own_folder();

}  // namespace keel::core::os
