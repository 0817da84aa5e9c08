// The pipelines' calls into the operating system: files and other programs. Failures are `io`.
#pragma once

#include <cstdint>
#include <cstdio>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <vector>

namespace keel::vision::os {

struct Close {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, Close>;

// For libraries that write to a FILE.
class MemoryStream {
 public:
  MemoryStream();
  MemoryStream(const MemoryStream&) = delete;
  MemoryStream& operator=(const MemoryStream&) = delete;
  ~MemoryStream();

  std::FILE* get() const { return stream_; }
  std::string bytes();

 private:
  char* bytes_ = nullptr;
  size_t size_ = 0;
  std::FILE* stream_;
};

// Only a regular file, as a pipe might never end.
File open_file(const std::string& path);
// To read the bytes, which must outlive it.
File open_memory(std::span<char> bytes);
// Throws `invalid_input` past `most_bytes`, before it reads anything.
std::string read_file(const std::string& path, size_t most_bytes);

// Fewer bytes if the file ends first.
std::string read_part(const std::string& path, size_t offset, size_t bytes);
void write_part(const std::string& path, size_t offset, std::string_view bytes);

// The device and inode, which are the same by any name or link. Zeros if there is no such file.
std::pair<uint64_t, uint64_t> identity_of(const std::string& path);

// Extended attributes. On a file system that has none, nothing is set and each is empty.
void set_attribute(const std::string& path, const char* name, std::string_view value);
std::string attribute(const std::string& path, const char* name);

// A hidden file beside `path`, with the same ending, that takes its name once it is whole. It keeps
// the mode of a file that it replaces, and writes through a symbolic link.
class Draft {
 public:
  explicit Draft(std::string path);
  Draft(const Draft&) = delete;
  Draft& operator=(const Draft&) = delete;
  ~Draft();

  const std::string& path() const { return hidden_; }
  // Calls `change` with the hidden path. Its errors are reworded to name the final one.
  void edit(const std::function<void(const std::string&)>& change);
  void write(std::string_view bytes);
  void publish();

 private:
  std::string name_;   // As the caller gave it.
  std::string final_;  // With links resolved.
  std::string hidden_;
};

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
  // Ends its input, and says whether it then succeeds. Throws if a signal has ended it.
  bool wait();
  // The start of what it has written to standard error.
  std::string complaints() const;

 private:
  int reap();

  std::string program_;
  int id_ = 0;
  File input_;
  File output_;
  File side_;
  File errors_;
};

int available_cores();
bool is_terminal(std::FILE* stream);

}  // namespace keel::vision::os
