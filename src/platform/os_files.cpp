// The whole files of platform/os.h.
#include <sys/stat.h>

#include <climits>
#include <cstdlib>

#include "platform/atomic_file.h"
#include "platform/descriptor.h"
#include "platform/os.h"

namespace keel::core::os {

int64_t file_size(const std::string& path) {
  struct stat status{};
  if (stat(path.c_str(), &status) != 0) io_failure("read", path);
  if (!S_ISREG(status.st_mode)) fail(Code::Io, "cannot read \"{}\": it is not a file", path);
  return status.st_size;
}

Bytes read_file(const std::string& path, int64_t offset, int64_t size) {
  const Descriptor file(path, O_RDONLY);
  if (file.number() < 0) io_failure("read", path);
  Bytes bytes = allocate_divisible(size);
  for (int64_t done = 0; done < size;) {
    const ssize_t got = pread(file.number(), bytes.data.get() + done, size - done, offset + done);
    if (got == 0) fail(Code::Io, "cannot read \"{}\": it shrank while being read", path);
    if (got < 0 && errno != EINTR) io_failure("read", path);
    done += std::max<ssize_t>(got, 0);
  }
  return bytes;
}

Bytes read_file(const std::string& path) { return read_file(path, 0, file_size(path)); }

std::optional<std::string> real_path(const std::string& path) {
  std::string real(PATH_MAX, '\0');
  if (!realpath(path.c_str(), real.data())) return std::nullopt;
  return real.c_str();
}

void write_file(const std::string& path, const std::vector<std::string_view>& parts,
                bool is_durable) {
  AtomicFile replacement(path, ".partial");
  const Descriptor file(replacement.temporary_path(), O_WRONLY);
  const auto append = [&](std::string_view part) { return file.write_all(part); };
  if (file.number() < 0 || !std::ranges::all_of(parts, append) ||
      (is_durable && fdatasync(file.number()) != 0))
    io_failure("write", path);
  replacement.commit();
}

}  // namespace keel::core::os
