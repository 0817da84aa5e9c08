#include "platform/os.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <climits>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <system_error>

#include "base/error.h"
#include "platform/descriptor.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#endif

namespace keel::core::os {
namespace {

[[noreturn]] void io_failure(const char* action, const std::string& path) {
  fail(Code::Io, "cannot {} \"{}\": {}", action, path, std::generic_category().message(errno));
}

constexpr size_t kHugePage = 2 << 20;

// Touching small pages for the first time takes longer than filling them.
void prefer_huge_pages(void* memory, size_t bytes) {
  if (std::align(kHugePage, kHugePage, memory, bytes))
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

size_t huge_page_of(const void* byte) { return reinterpret_cast<uintptr_t>(byte) / kHugePage; }

// The deleter of divisible bytes. It holds one piece for each huge page that they touch.
struct Pieces {
  size_t first_page = 0;
  std::vector<std::shared_ptr<std::byte>> held;

  void operator()(std::byte*) { held.clear(); }
};

}  // namespace

// The block is aligned by hand, as only calloc leaves large blocks untouched until they are used.
std::shared_ptr<std::byte> allocate_zeroed(int64_t bytes) {
  constexpr size_t kCacheLine = 64;
  size_t room = static_cast<size_t>(bytes) + kCacheLine;
  void* const block = could_be_backed(bytes) ? std::calloc(room, 1) : nullptr;
  if (!block) fail(Code::OutOfMemory, "the host cannot provide {} bytes", bytes);
  void* start = block;
  auto* const data = static_cast<std::byte*>(std::align(kCacheLine, bytes, start, room));
#ifdef __SANITIZE_ADDRESS__
  ASAN_POISON_MEMORY_REGION(data + bytes, room - bytes);
#endif
  prefer_huge_pages(data, bytes);
  return {data, [block](std::byte*) { std::free(block); }};
}

Bytes allocate_divisible(int64_t bytes) {
  const std::shared_ptr<std::byte> block = allocate_zeroed(bytes);
  Pieces pieces{huge_page_of(block.get()), {}};
  std::byte* const end = block.get() + std::max<int64_t>(bytes, 1);
  for (std::byte* piece = block.get(); piece != end;) {
    const size_t size =
        std::min<size_t>(end - piece, kHugePage - reinterpret_cast<uintptr_t>(piece) % kHugePage);
    // The pages at the two ends may hold others' memory too, and go with the block.
    pieces.held.emplace_back(piece, [block, size](std::byte* first) {
      if (size == kHugePage) madvise(first, size, MADV_DONTNEED);
    });
    piece += size;
  }
  return {{block.get(), std::move(pieces)}, bytes};
}

std::shared_ptr<std::byte> Bytes::share(std::string_view part) const {
  std::byte* const first = data.get() + (part.data() - text().data());
  const auto* all = std::get_deleter<Pieces>(data);
  if (!all) return {data, first};
  Pieces needed{huge_page_of(first), {}};
  if (!part.empty())
    for (size_t page = needed.first_page; page <= huge_page_of(&part.back()); ++page)
      needed.held.push_back(all->held.at(page - all->first_page));
  return {first, std::move(needed)};
}

void* map_pages(int64_t bytes) {
  if (!could_be_backed(bytes)) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  prefer_huge_pages(pages, bytes);
  return pages;
}

void unmap_pages(void* pages, int64_t bytes) { munmap(pages, bytes); }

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
  const std::string target = real_path(path).value_or(path);
  const std::string partial = format("{}.keel-{}.partial", target.substr(0, target.rfind('/') + 1),
                                     int64_t{std::random_device()()});
  struct stat replaced{};
  const bool replaces = stat(path.c_str(), &replaced) == 0;
  if (replaces && !S_ISREG(replaced.st_mode))
    fail(Code::Io, "cannot write \"{}\": it is not a file", path);
  const Descriptor file(partial, O_WRONLY | O_CREAT | O_EXCL, replaces ? 0600 : 0666);
  if (file.number() < 0) io_failure("write", path);
  if (replaces) {
    // If the group cannot be kept, its rights must not pass to another.
    const bool keeps_group = fchown(file.number(), replaced.st_uid, replaced.st_gid) == 0 ||
                             fchown(file.number(), -1, replaced.st_gid) == 0;
    fchmod(file.number(), replaced.st_mode & (keeps_group ? 0777 : 0707));
  }
  const auto append = [&](std::string_view part) { return file.write_all(part); };
  if (std::ranges::all_of(parts, append) && (!is_durable || fdatasync(file.number()) == 0) &&
      std::rename(partial.c_str(), target.c_str()) == 0)
    return;
  const int cause = errno;
  unlink(partial.c_str());
  errno = cause;
  io_failure("write", path);
}

std::optional<std::string> environment(const char* name) {
  const char* value = std::getenv(name);
  return value ? std::optional<std::string>(value) : std::nullopt;
}

void* open_library(const std::string& name, std::string& why_not) {
  void* library = dlopen(name.c_str(), RTLD_NOW | RTLD_LOCAL);
  if (!library) why_not = dlerror();
  return library;
}

void* find_symbol(void* library, const char* name) { return dlsym(library, name); }

}  // namespace keel::core::os
