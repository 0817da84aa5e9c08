// How much memory the machine and the process's container have left.
#include <malloc.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <fstream>
#include <limits>
#include <mutex>

#include "base/os.h"

namespace keel::core::os {
namespace {

// The number that follows a word, or with no word the file's first.
std::optional<int64_t> number_in(const std::string& path, std::string_view word = "") {
  std::ifstream file(path);
  for (std::string read; read != word && file >> read;) continue;
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct Controller {
  std::string_view listed;  // In /proc/self/cgroup, ahead of the group's path.
  const char* root;
  const char* limit;
  const char* usage;
  std::array<const char*, 2> reclaimable;
};

constexpr Controller kControllers[] = {
    {"0::", "/sys/fs/cgroup", "memory.max", "memory.current", {"inactive_file", "active_file"}},
    {":memory:",
     "/sys/fs/cgroup/memory",
     "memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_inactive_file", "total_active_file"}}};

// Every group above the process's limits it too. In a container the root is the container's own.
int64_t left_in_groups(const std::string& root, const Controller& controller, std::string group) {
  int64_t left = std::numeric_limits<int64_t>::max();
  // Not std::filesystem: libstdc++ 12 crashes if an allocation fails while it joins paths.
  for (;; group.resize(group.rfind('/'))) {
    const std::string folder = root + controller.root + group + '/';
    if (const std::optional<int64_t> limit = number_in(folder + controller.limit)) {
      int64_t used = number_in(folder + controller.usage).value_or(0);
      for (const char* cache : controller.reclaimable)
        used -= number_in(folder + "memory.stat", cache).value_or(0);
      left = std::min(left, *limit - std::max<int64_t>(used, 0));
    }
    if (group.find('/') == std::string::npos) return left;
  }
}

}  // namespace

int64_t free_memory(const std::string& root) {
  constexpr int64_t kUnknownKibibytes = int64_t{1} << 40;
  int64_t left =
      number_in(root + "/proc/meminfo", "MemAvailable:").value_or(kUnknownKibibytes) * 1024;
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);)
    for (const Controller& controller : kControllers)
      if (const size_t at = line.find(controller.listed); at != std::string::npos)
        left = std::min(
            left, left_in_groups(root, controller, line.substr(at + controller.listed.size())));
  return std::max<int64_t>(left, 0);
}

// One reading answers for a second, until half of what it found has been asked for.
bool could_be_backed(int64_t bytes) {
  using Clock = std::chrono::steady_clock;
  constexpr int64_t kSmall = int64_t{1} << 26;
  static std::mutex mutex;
  static Clock::time_point expiry;
  static int64_t allowance = 0;
  if (bytes < kSmall) return true;
  const std::scoped_lock lock(mutex);
  if (bytes > allowance || Clock::now() > expiry) {
    const int64_t free = free_memory();
    if (bytes > free) return false;
    allowance = free / 2;
    expiry = Clock::now() + std::chrono::seconds(1);
  }
  allowance -= bytes;
  return true;
}

void release_free_heap() { malloc_trim(0); }

}  // namespace keel::core::os
