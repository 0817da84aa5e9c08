#include "platform/stream.h"

#include <tuple>

#include "platform/native.h"
#include "platform/os.h"

namespace keel::core::os {

File open_file(const std::string& path) {
  std::ignore = file_size(path);  // Refuses all but a regular file, before opening could block.
  File file = open_stream(path, Access::Read);
  if (!file) last_failure("read", path);
  return file;
}

File open_to_write(const std::string& path) {
  File file = open_stream(path, Access::Write);
  if (!file) last_failure("write", path);
  return file;
}

void flush(std::FILE* file, const std::string& path) {
  if (std::fflush(file) != 0 || std::ferror(file) != 0) last_failure("write", path);
}

std::string read_part(const std::string& path, size_t offset, size_t bytes) {
  const File file = open_file(path);
  std::string part(bytes, '\0');
  seek(file.get(), static_cast<int64_t>(offset));
  part.resize(std::fread(part.data(), 1, bytes, file.get()));
  if (std::ferror(file.get()) != 0) last_failure("read", path);
  return part;
}

void write_part(const std::string& path, size_t offset, std::string_view bytes) {
  File file = open_stream(path, Access::Write);
  if (!file || !seek(file.get(), static_cast<int64_t>(offset)) ||
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fclose(file.release()) != 0)
    last_failure("write", path);
}

void write_to_device(const std::string& path, std::string_view bytes) {
  const File file = open_stream(path, Access::Write);
  if (!file || std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fflush(file.get()) != 0)
    last_failure("write", path);
}

}  // namespace keel::core::os
