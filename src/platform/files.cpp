// The whole files of platform/os.h.
#include <algorithm>

#include "base/error.h"
#include "platform/atomic_file.h"
#include "platform/native.h"
#include "platform/os.h"

namespace keel::core::os {
namespace {

// Some C runtimes count a transfer in 32 bits.
constexpr size_t kLargestPart = 1 << 30;

}  // namespace

int64_t file_size(const std::string& path) {
  const std::optional<FileStatus> status = status_of(path);
  if (!status) last_failure("read", path);
  if (status->kind != FileStatus::Kind::File)
    fail(Code::Io, "cannot read \"{}\": it is not a file", path);
  return status->bytes;
}

Bytes read_file(const std::string& path, int64_t offset, int64_t size) {
  const File file = open_stream(path, Access::Read);
  if (!file || !seek(file.get(), offset)) last_failure("read", path);
  Bytes bytes = allocate_divisible(size);
  for (int64_t done = 0; done < size; done += kLargestPart) {
    const size_t part = std::min<size_t>(size - done, kLargestPart);
    if (std::fread(bytes.data.get() + done, 1, part, file.get()) == part) continue;
    if (std::ferror(file.get()) != 0) last_failure("read", path);
    fail(Code::Io, "cannot read \"{}\": it shrank while being read", path);
  }
  return bytes;
}

Bytes read_file(const std::string& path) { return read_file(path, 0, file_size(path)); }

void write_file(const std::string& path, const std::vector<std::string_view>& parts,
                bool is_durable) {
  AtomicFile replacement(path, ".partial");
  File file = open_stream(replacement.temporary_path(), Access::Write);
  const auto append = [&](std::string_view bytes) {
    for (size_t done = 0; done < bytes.size(); done += kLargestPart)
      if (const std::string_view part = bytes.substr(done, kLargestPart);
          std::fwrite(part.data(), 1, part.size(), file.get()) != part.size())
        return false;
    return true;
  };
  if (!file || !std::ranges::all_of(parts, append) || (is_durable && !flush_to_disk(file.get())) ||
      std::fclose(file.release()) != 0)
    last_failure("write", path);
  replacement.commit();
}

}  // namespace keel::core::os
