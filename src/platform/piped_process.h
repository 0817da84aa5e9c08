#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "platform/stream.h"

namespace keel::core::os {

// Another program, with pipes to its standard input and output and from its descriptor 3. It is
// killed unless it has been waited for.
class PipedProcess {
 public:
  // Throws `unsupported` with `if_missing` if the program is not on PATH, and otherwise `io`.
  PipedProcess(const std::vector<std::string>& command, const std::string& if_missing);
  PipedProcess(const PipedProcess&) = delete;
  PipedProcess& operator=(const PipedProcess&) = delete;
  ~PipedProcess();

  // These two say whether all of the bytes passed.
  bool write(std::string_view bytes);
  bool read(std::span<char> bytes);
  std::string read_all();
  // A line from its output, and from its descriptor 3. Empty at the end.
  std::string read_line();
  std::string read_side_line();
  // For a thread that may outlive this. Closing it ends the input.
  File take_input() { return std::move(input_); }
  // Any thread may call it, but not while `wait` runs.
  void kill() const;
  // Ends its input, and says whether it then succeeds. Throws `io` if a signal or a crash has ended
  // it.
  bool wait();
  // The start of what it has written to standard error.
  std::string errors(size_t most_bytes) const;
  // What it has written there since the last call. That is then discarded from time to time, so a
  // program that complains for months fills no memory.
  std::string new_errors();

 private:
  std::string errors_from(size_t offset, size_t most_bytes) const;
  void discard_errors();

  std::string program_;
  intptr_t process_ = 0;  // Its id or its handle, until it has been waited for.
  File input_;
  File output_;
  File side_;
  File errors_;
  size_t errors_read_ = 0;
};

}  // namespace keel::core::os
