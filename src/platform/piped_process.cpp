#include "platform/piped_process.h"

#include <array>

namespace keel::core::os {
namespace {

std::string line_from(std::FILE* file) {
  std::array<char, 1024> line{};
  return std::fgets(line.data(), line.size(), file) ? line.data() : "";
}

}  // namespace

bool PipedProcess::write(std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), input_.get()) == bytes.size();
}

bool PipedProcess::read(std::span<char> bytes) {
  return std::fread(bytes.data(), 1, bytes.size(), output_.get()) == bytes.size();
}

std::string PipedProcess::read_all() {
  std::string text;
  std::string chunk(1 << 16, '\0');
  while (const size_t size = std::fread(chunk.data(), 1, chunk.size(), output_.get()))
    text.append(chunk, 0, size);
  return text;
}

std::string PipedProcess::read_line() { return line_from(output_.get()); }
std::string PipedProcess::read_side_line() { return line_from(side_.get()); }

std::string PipedProcess::errors(size_t most_bytes) const {
  std::string text = errors_from(0, most_bytes);
  std::erase(text, '\r');
  return text;
}

std::string PipedProcess::new_errors() {
  constexpr size_t kChunkBytes = 4096;
  constexpr size_t kMostKept = 1 << 18;
  std::string text;
  for (std::string more; !(more = errors_from(errors_read_, kChunkBytes)).empty(); text += more)
    errors_read_ += more.size();
  if (errors_read_ > kMostKept) {
    discard_errors();
    errors_read_ = 0;
  }
  return text;
}

}  // namespace keel::core::os
