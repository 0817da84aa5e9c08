#include "platform/stream.h"

#include <cstdlib>
#include <tuple>

#include "platform/descriptor.h"
#include "platform/os.h"

namespace keel::core::os {

File open_file(const std::string& path) {
  std::ignore = file_size(path);  // Refuses all but a regular file, before opening could block.
  File file(std::fopen(path.c_str(), "rbe"));
  if (!file) io_failure("read", path);
  return file;
}

File open_memory(std::span<char> bytes) {
  File file(fmemopen(bytes.data(), bytes.size(), "rb"));
  if (!file) throw std::bad_alloc();
  return file;
}

int next_byte(std::FILE* file) { return getc_unlocked(file); }

std::string read_part(const std::string& path, size_t offset, size_t bytes) {
  const File file = open_file(path);
  std::string part(bytes, '\0');
  fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET);
  part.resize(std::fread(part.data(), 1, bytes, file.get()));
  if (std::ferror(file.get()) != 0) io_failure("read", path);
  return part;
}

void write_part(const std::string& path, size_t offset, std::string_view bytes) {
  File file(std::fopen(path.c_str(), "r+be"));
  if (!file || fseeko(file.get(), static_cast<off_t>(offset), SEEK_SET) != 0 ||
      std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      std::fclose(file.release()) != 0)
    io_failure("write", path);
}

MemoryStream::MemoryStream() : stream_(open_memstream(&bytes_, &size_)) {
  if (!stream_) throw std::bad_alloc();
}

MemoryStream::~MemoryStream() {
  std::fclose(stream_);
  std::free(bytes_);
}

std::string MemoryStream::bytes() {
  if (std::fflush(stream_) != 0 || std::ferror(stream_) != 0) throw std::bad_alloc();
  return {bytes_, size_};
}

}  // namespace keel::core::os
