#include "vision/files.h"

#include "platform/os.h"
#include "vision/platform_call.h"
#include "vision/text.h"

namespace keel::vision {

size_t file_size(const std::string& path) {
  return call_platform([&] { return os::file_size(path); });
}

std::vector<os::FolderEntry> list_folder(const std::string& path) {
  return call_platform([&] { return os::list_folder(path); });
}

void create_folders(const std::string& path) {
  call_platform([&] { os::create_folders(path); });
}

os::File open_file(const std::string& path) {
  return call_platform([&] { return os::open_file(path); });
}

std::string read_part(const std::string& path, size_t offset, size_t bytes) {
  return call_platform([&] { return os::read_part(path, offset, bytes); });
}

void write_part(const std::string& path, size_t offset, std::string_view bytes) {
  call_platform([&] { os::write_part(path, offset, bytes); });
}

std::string read_file(const std::string& path, size_t most_bytes) {
  const size_t size = file_size(path);
  if (size > most_bytes)
    fail(KEEL_INVALID_INPUT, "\"{}\" has {} bytes; the limit is {}", path, size, most_bytes);
  return read_part(path, 0, size);
}

PendingFile::PendingFile(const std::string& path)
    : file_(call_platform([&] { return os::AtomicFile(path, extension_of(path)); })) {}

void PendingFile::edit(const std::function<void(const std::string&)>& change) {
  try {
    change(path());
  } catch (const Error& error) {
    std::string message = error.what();
    if (const size_t at = message.find(path()); at != std::string::npos)
      message.replace(at, path().size(), file_.path());
    throw Error(error.code(), message);
  }
}

void PendingFile::write(std::string_view bytes) {
  edit([&](const std::string& hidden) { write_part(hidden, 0, bytes); });
}

void PendingFile::publish() {
  call_platform([&] { file_.commit(); });
}

}  // namespace keel::vision
