#include "platform/piped_process.h"

#include <array>

namespace keel::core::os {

bool PipedProcess::write(std::string_view bytes) {
  return std::fwrite(bytes.data(), 1, bytes.size(), input_.get()) == bytes.size();
}

bool PipedProcess::read(std::span<char> bytes) {
  return std::fread(bytes.data(), 1, bytes.size(), output_.get()) == bytes.size();
}

std::string PipedProcess::read_all() {
  std::string text;
  for (int letter = 0; (letter = std::fgetc(output_.get())) != EOF;)
    text += static_cast<char>(letter);
  return text;
}

std::string PipedProcess::read_side_line() {
  std::array<char, 1024> line{};
  return std::fgets(line.data(), line.size(), side_.get()) ? line.data() : "";
}

}  // namespace keel::core::os
