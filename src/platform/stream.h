// C streams over files and memory, which is what codecs read and write. Failures are `io`.
#pragma once

#include <cstdio>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <utility>

namespace keel::core::os {

struct CloseFile {
  void operator()(std::FILE* file) const { std::fclose(file); }
};
using File = std::unique_ptr<std::FILE, CloseFile>;

// To read. Only a regular file, as a pipe might never end.
File open_file(const std::string& path);
// To write a file that exists, from its start.
File open_to_write(const std::string& path);
// Throws if anything that was written to the file at `path` has not reached the system.
void flush(std::FILE* file, const std::string& path);
// To read the bytes, which must outlive it.
File open_memory(std::span<char> bytes);

// Fewer bytes if the file ends first.
std::string read_part(const std::string& path, size_t offset, size_t bytes);
// Into a file that exists.
void write_part(const std::string& path, size_t offset, std::string_view bytes);

// To a device or a pipe, which has no position.
void write_to_device(const std::string& path, std::string_view bytes);

// Collects what is written to it.
class MemoryStream {
 public:
  MemoryStream();
  MemoryStream(const MemoryStream&) = delete;
  MemoryStream& operator=(const MemoryStream&) = delete;
  ~MemoryStream();

  std::FILE* get() const { return stream_; }
  std::string bytes();

 private:
  std::pair<char*, size_t> buffer_;  // For open_memstream.
  std::FILE* stream_;
};

}  // namespace keel::core::os
