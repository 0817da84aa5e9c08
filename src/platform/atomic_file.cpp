#include "platform/atomic_file.h"

#include <random>

#include "base/error.h"
#include "platform/native.h"
#include "platform/os.h"
#include "platform/path.h"

namespace keel::core::os {

std::string unique_name(std::string_view suffix) {
  std::random_device random;
  return format(".keel-{:08x}{:08x}{}", random(), random(), suffix);
}

AtomicFile::AtomicFile(std::string path, std::string_view suffix)
    : path_(std::move(path)),
      target_(real_path(path_).value_or(path_)),
      temporary_(folder_of(target_) + unique_name(suffix)) {
  const std::optional<FileStatus> replaced = status_of(path_);
  if (replaced && replaced->kind != FileStatus::Kind::File)
    fail(Code::Io, "cannot write \"{}\": it is not a file", path_);
  create_temporary(replaced.has_value());
}

AtomicFile::~AtomicFile() {
  try {
    remove_file(temporary_);
  } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only a hidden file is left.
  }
}

}  // namespace keel::core::os
