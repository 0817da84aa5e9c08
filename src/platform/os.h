// Calls into the operating system: memory, files and libraries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace keel::core::os {

// Aligned to 64 bytes, which clients of ONNX Runtime count on for every tensor.
std::shared_ptr<std::byte> allocate_zeroed(int64_t bytes);

// Zeroed pages, or null if the system will not or cannot provide them.
void* map_pages(int64_t bytes);
void unmap_pages(void* pages, int64_t bytes);

// What the process can take before the machine swaps or its container's limit is met. `root`
// is the folder that has proc and sys.
int64_t free_memory(const std::string& root = "");
// With overcommit a larger request may succeed, and the process is then killed for using it.
bool could_be_backed(int64_t bytes);
// Hands back the large pages among some bytes of `allocate_zeroed`'s, which may then hold anything.
void discard(std::byte* memory, int64_t bytes);
// Hands back the pages of the heap that nothing uses, which would otherwise stay resident.
void release_free_heap();

struct Bytes {
  std::shared_ptr<std::byte> data;
  int64_t size = 0;

  std::string_view text() const {
    return {reinterpret_cast<const char*>(data.get()), static_cast<size_t>(size)};
  }
  // A pointer that keeps `part` of these bytes alive, and may not be read outside it.
  std::shared_ptr<std::byte> share(std::string_view part) const;
};

// Zeroed bytes that go back to the system piece by piece, each when its last share ends. So a
// model's file shrinks as its weights are packed.
Bytes allocate_divisible(int64_t bytes);

// Files are read, not mapped: a mapped file that shrinks kills the process. Failures are `io`.
int64_t file_size(const std::string& path);
Bytes read_file(const std::string& path, int64_t offset, int64_t size);
Bytes read_file(const std::string& path);
// Absolute, and with every link followed. Empty if nothing is there.
std::optional<std::string> real_path(const std::string& path);
// The file appears whole under its name, or not at all. If it is durable, even after a power cut.
// It has the owner and permissions of any that it replaces, and a link to that stays a link.
void write_file(const std::string& path, const std::vector<std::string_view>& parts,
                bool is_durable = false);

// Those that the affinity mask allows, or the container's CPU quota, rounded up, if that is less.
int available_cores(const std::string& root = "");
// Of the processor's last cache.
int64_t cache_bytes();
std::optional<std::string> environment(const char* name);

// Libraries stay loaded until the process ends. Returns null, and says why, on failure.
void* open_library(const std::string& name, std::string& why_not);
void* find_symbol(void* library, const char* name);

}  // namespace keel::core::os
