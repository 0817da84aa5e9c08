#include "platform/atomic_file.h"

#include <sys/stat.h>

#include <cstdio>

#include "platform/posix/descriptor.h"

namespace keel::core::os {

void AtomicFile::create_temporary(bool replaces) const {
  const Descriptor file(temporary_, O_WRONLY | O_CREAT | O_EXCL, replaces ? 0600 : 0666);
  if (file.number() < 0) io_failure("write", path_);
}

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
