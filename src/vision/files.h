// The pipelines' reading and writing of files. Failures are keel::Error, with the code `io`.
#pragma once

#include <functional>
#include <string>

#include "platform/atomic_file.h"
#include "platform/folder.h"
#include "platform/path.h"
#include "platform/stream.h"

namespace keel::vision {

namespace os = core::os;

// These are as in src/platform.
size_t file_size(const std::string& path);
std::vector<os::FolderEntry> list_folder(const std::string& path);
void create_folders(const std::string& path);
os::File open_file(const std::string& path);
std::string read_part(const std::string& path, size_t offset, size_t bytes);
void write_part(const std::string& path, size_t offset, std::string_view bytes);

// Throws `invalid_input` past `most_bytes`, before it reads anything.
std::string read_file(const std::string& path, size_t most_bytes);

// An output that appears under its name whole, or not at all. Until then it is a hidden file with
// the same extension, from which other programs can tell its format.
class PendingFile {
 public:
  explicit PendingFile(const std::string& path);

  const std::string& path() const { return file_.temporary_path(); }
  // Calls `change` with the hidden path. Its errors are reworded to name the final one.
  void edit(const std::function<void(const std::string&)>& change);
  void write(std::string_view bytes);
  void publish();

 private:
  os::AtomicFile file_;
};

}  // namespace keel::vision
