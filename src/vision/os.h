// The pipelines' calls into the operating system: files and other programs. Failures are `io`.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace keel::vision::os {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

// Only a regular file, as a pipe might never end.
File open_file(const std::string& path);
// Throws `invalid_input` past `most_bytes`, before it reads anything.
std::string read_file(const std::string& path, size_t most_bytes);

// A hidden file beside `path`, with the same ending, that takes its name once it is whole.
class Draft {
 public:
  explicit Draft(std::string path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::string& path() const { return hidden_; }
  void publish();

 private:
  std::string final_;
  std::string hidden_;
};

// Whole or not at all.
void write_file(const std::string& path, std::string_view bytes);

// Another program, found on PATH and given its arguments with no shell. It is killed unless it has
// been waited for.
class Process {
 public:
  // Throws `unsupported` with `if_missing`.
  Process(const std::vector<std::string>& command, const std::string& if_missing);
  Process(const Process&) = delete;
  Process& operator=(const Process&) = delete;
  ~Process();

  // These two say whether all of the bytes passed.
  bool write(std::string_view bytes);
  bool read(std::span<char> bytes);
  std::string read_all();
  // A line from its file descriptor 3. Empty at the end.
  std::string read_side_line();
  // Ends its input, and says whether it then succeeds.
  bool wait();
  // The start of what it has written to standard error.
  std::string complaints() const;

 private:
  int id_ = 0;
  File input_;
  File output_;
  File side_;
  File errors_;
};

int available_cores();
bool is_terminal(std::FILE* stream);

}  // namespace keel::vision::os
