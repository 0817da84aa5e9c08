#include "platform/atomic_file.h"

#include <sys/stat.h>

#include <cstdio>
#include <random>

#include "platform/descriptor.h"
#include "platform/os.h"

namespace keel::core::os {

AtomicFile::AtomicFile(std::string path, std::string_view suffix)
    : path_(std::move(path)), target_(real_path(path_).value_or(path_)) {
  struct stat replaced{};
  const bool replaces = stat(path_.c_str(), &replaced) == 0;
  if (replaces && !S_ISREG(replaced.st_mode))
    fail(Code::Io, "cannot write \"{}\": it is not a file", path_);
  std::random_device random;
  temporary_ = format("{}.keel-{:08x}{:08x}{}", target_.substr(0, target_.rfind('/') + 1), random(),
                      random(), suffix);
  // What replaces a private file is private from the start.
  const Descriptor file(temporary_, O_WRONLY | O_CREAT | O_EXCL, replaces ? 0600 : 0666);
  if (file.number() < 0) io_failure("write", path_);
}

AtomicFile::~AtomicFile() { unlink(temporary_.c_str()); }

void AtomicFile::commit() {
  const char* const temporary = temporary_.c_str();
  if (struct stat replaced{}; stat(target_.c_str(), &replaced) == 0) {
    // Only root may give a file away. If the group cannot be kept, another must not get its rights.
    const bool keeps_group = chown(temporary, replaced.st_uid, replaced.st_gid) == 0 ||
                             chown(temporary, geteuid(), replaced.st_gid) == 0;
    chmod(temporary, replaced.st_mode & (keeps_group ? 0777 : 0707));
  }
  if (std::rename(temporary, target_.c_str()) != 0) io_failure("write", path_);
}

}  // namespace keel::core::os
