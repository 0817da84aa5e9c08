// Windows has no C streams over memory, so temporary files stand in for them.
#include <new>

#include "platform/native.h"
#include "platform/stream.h"
#include "platform/windows/win32.h"

namespace keel::core::os {
namespace {

File temporary_stream() {
  File file = stream_over(temporary_file(), "w+b");
  if (!file) throw std::bad_alloc();
  return file;
}

}  // namespace

File open_memory(std::span<char> bytes) {
  File file = temporary_stream();
  if (std::fwrite(bytes.data(), 1, bytes.size(), file.get()) != bytes.size() ||
      !seek(file.get(), 0))
    win32_failure("write", "a temporary file");
  return file;
}

MemoryStream::MemoryStream() : stream_(temporary_stream().release()) {}

MemoryStream::~MemoryStream() { std::fclose(stream_); }

std::string MemoryStream::bytes() {
  const bool is_whole = std::fflush(stream_) == 0 && std::ferror(stream_) == 0;
  std::string all(is_whole ? _ftelli64(stream_) : 0, '\0');
  if (!is_whole || !seek(stream_, 0) ||
      std::fread(all.data(), 1, all.size(), stream_) != all.size())
    win32_failure("write", "a temporary file");
  seek(stream_, std::ssize(all));
  return all;
}

}  // namespace keel::core::os
