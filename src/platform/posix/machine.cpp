// Pages, and how much memory and how many cores the machine and the process's container allow.
#include <malloc.h>
#include <sched.h>
#include <sys/auxv.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/sysinfo.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <fstream>
#include <functional>

#include "platform/native.h"
#include "platform/os.h"
#include "platform/processor.h"

namespace keel::core::os {
namespace {

// The number that follows a word, or with no word the file's first.
std::optional<int64_t> number_in(const std::string& path, std::string_view word = "") {
  std::ifstream file(path);
  for (std::string read; read != word && file >> read;) continue;
  int64_t number = 0;
  return file >> number ? std::optional(number) : std::nullopt;
}

// Visits the folder of each control group that limits the process: its own, and all above it. In a
// container the topmost is the container's. Version 1 has a tree for each controller.
void for_each_group(const std::string& root, const std::string& controller,
                    const std::function<void(const std::string&)>& visit) {
  std::ifstream groups(root + "/proc/self/cgroup");
  for (std::string line; std::getline(groups, line);) {
    const size_t first = line.find(':') + 1;
    const size_t last = line.find(':', first);
    if (last == std::string::npos) continue;
    const std::string listed = line.substr(first, last - first);
    if (!listed.empty() && (',' + listed + ',').find(',' + controller + ',') == std::string::npos)
      continue;
    const std::string top = root + "/sys/fs/cgroup" + (listed.empty() ? "" : '/' + controller);
    // Not std::filesystem: libstdc++ 12 crashes if an allocation fails while it joins paths.
    for (std::string group = line.substr(last + 1);; group.resize(group.rfind('/'))) {
      visit(top + group + '/');
      if (group.find('/') == std::string::npos) break;
    }
  }
}

struct MemoryFiles {
  const char* limit;
  const char* usage;
  std::array<const char*, 2> reclaimable;
};

constexpr MemoryFiles kMemoryFiles[] = {
    {"memory.max", "memory.current", {"inactive_file", "active_file"}},
    {"memory.limit_in_bytes",
     "memory.usage_in_bytes",
     {"total_inactive_file", "total_active_file"}}};

}  // namespace

int64_t free_memory(const std::string& root) {
  constexpr int64_t kUnknownKibibytes = int64_t{1} << 40;
  int64_t left =
      number_in(root + "/proc/meminfo", "MemAvailable:").value_or(kUnknownKibibytes) * 1024;
  for_each_group(root, "memory", [&](const std::string& folder) {
    for (const MemoryFiles& files : kMemoryFiles) {
      const std::optional<int64_t> limit = number_in(folder + files.limit);
      if (!limit) continue;
      int64_t used = number_in(folder + files.usage).value_or(0);
      for (const char* cache : files.reclaimable)
        used -= number_in(folder + "memory.stat", cache).value_or(0);
      left = std::min(left, *limit - std::max<int64_t>(used, 0));
    }
  });
  return std::max<int64_t>(left, 0);
}

int available_cores(const std::string& root) {
  cpu_set_t mask;
  int64_t cores = sched_getaffinity(0, sizeof mask, &mask) == 0 ? CPU_COUNT(&mask) : get_nprocs();
  for_each_group(root, "cpu", [&](const std::string& folder) {
    int64_t quota = number_in(folder + "cpu.cfs_quota_us").value_or(0);
    int64_t period = number_in(folder + "cpu.cfs_period_us").value_or(0);
    std::ifstream(folder + "cpu.max") >> quota >> period;
    if (quota > 0 && period > 0) cores = std::min(cores, (quota - 1) / period + 1);
  });
  return static_cast<int>(cores);
}

int64_t cache_bytes() {
  constexpr int64_t kUsualKibibytes = 8 << 10;
  const std::string caches = "/sys/devices/system/cpu/cpu0/cache/";
  const std::optional<int64_t> third = number_in(caches + "index3/size");
  return (third ? *third : number_in(caches + "index2/size").value_or(kUsualKibibytes)) << 10;
}

// Touching small pages for the first time takes longer than filling them.
void prefer_huge_pages(void* memory, size_t bytes) {
  if (std::align(kHugePage, kHugePage, memory, bytes))
    madvise(memory, bytes / kHugePage * kHugePage, MADV_HUGEPAGE);
}

void discard_pages(void* pages, size_t bytes) { madvise(pages, bytes, MADV_DONTNEED); }

void* map_pages(int64_t bytes) {
  if (!could_be_backed(bytes)) return nullptr;
  void* pages = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (pages == MAP_FAILED) return nullptr;
  prefer_huge_pages(pages, bytes);
  return pages;
}

void unmap_pages(void* pages, int64_t bytes) { munmap(pages, bytes); }

void release_free_heap() { malloc_trim(0); }

// Linux refuses if a thread's signal stack is too small for the tiles.
bool enable_amx() {
#if defined(__x86_64__)
  constexpr int kRequestPermission = 0x1023;  // Older headers lack ARCH_REQ_XCOMP_PERM.
  constexpr int kTileData = 18;
  return syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
#else
  return false;
#endif
}

bool has_arm_dot_products() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace keel::core::os
