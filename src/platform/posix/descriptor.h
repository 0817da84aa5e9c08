// An open file and its failures, for the POSIX sources of this folder alone.
#pragma once

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <string>
#include <string_view>
#include <system_error>

#include "base/error.h"

namespace keel::core::os {

[[noreturn]] inline void io_failure(const char* action, const std::string& path,
                                    int error = errno) {
  fail(Code::Io, "cannot {} \"{}\": {}", action, path, std::generic_category().message(error));
}

class Descriptor {
 public:
  explicit Descriptor(int number) : number_(number) {}
  Descriptor(const std::string& path, int flags, mode_t mode = 0)
      : number_(open(path.c_str(), flags | O_CLOEXEC, mode)) {}
  Descriptor(const Descriptor&) = delete;
  Descriptor& operator=(const Descriptor&) = delete;
  ~Descriptor() {
    if (number_ >= 0) close(number_);
  }

  // Negative if the file could not be opened.
  int number() const { return number_; }

  bool write_all(std::string_view bytes) const {
    while (!bytes.empty()) {
      const ssize_t written = write(number_, bytes.data(), bytes.size());
      if (written < 0 && errno != EINTR) return false;
      bytes.remove_prefix(std::max<ssize_t>(written, 0));
    }
    return true;
  }

 private:
  int number_;
};

}  // namespace keel::core::os
