// The files of kernels/, which embed_kernels.cmake compiles into the library as text.
#pragma once

#include <span>

namespace keel::core::cuda {

struct EmbeddedFile {
  const char* path;  // As an #include names it.
  const char* text;
};

std::span<const EmbeddedFile> embedded_files();

}  // namespace keel::core::cuda
