#include <cstdlib>
#include <new>

#include "platform/stream.h"

namespace keel::core::os {

File open_memory(std::span<char> bytes) {
  File file(fmemopen(bytes.data(), bytes.size(), "rb"));
  if (!file) throw std::bad_alloc();
  return file;
}

MemoryStream::MemoryStream() : stream_(open_memstream(&buffer_.first, &buffer_.second)) {
  if (!stream_) throw std::bad_alloc();
}

MemoryStream::~MemoryStream() {
  std::fclose(stream_);
  std::free(buffer_.first);
}

std::string MemoryStream::bytes() {
  if (std::fflush(stream_) != 0 || std::ferror(stream_) != 0) throw std::bad_alloc();
  return {buffer_.first, buffer_.second};
}

}  // namespace keel::core::os
