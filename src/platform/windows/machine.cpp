// The pages and the limits of platform/os.h, and platform/processor.h.
#include <malloc.h>

#include <algorithm>
#include <bit>
#include <vector>

#include "platform/native.h"
#include "platform/os.h"
#include "platform/processor.h"
#include "platform/windows/win32.h"

namespace keel::core::os {

void* map_pages(int64_t bytes) {
  if (!could_be_backed(bytes)) return nullptr;
  return VirtualAlloc(nullptr, bytes, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
}

void unmap_pages(void* pages, int64_t) { VirtualFree(pages, 0, MEM_RELEASE); }

// Windows gives large pages only to a user with a special privilege.
void prefer_huge_pages(void*, size_t) {}

// Unlocking pages that are not locked takes them out of the working set.
void discard_pages(void* pages, size_t bytes) {
  VirtualAlloc(pages, bytes, MEM_RESET, PAGE_READWRITE);
  VirtualUnlock(pages, bytes);
}

void release_free_heap() { _heapmin(); }

// The second figure is what this process may still commit, which a job's limit lowers.
int64_t free_memory(const std::string&) {
  MEMORYSTATUSEX status{sizeof status};
  GlobalMemoryStatusEx(&status);
  return static_cast<int64_t>(std::min(status.ullAvailPhys, status.ullAvailPageFile));
}

// A process that already spans several groups of processors has no mask.
int available_cores(const std::string&) {
  DWORD_PTR allowed = 0;
  DWORD_PTR all = 0;
  GetProcessAffinityMask(GetCurrentProcess(), &allowed, &all);
  return allowed != 0 ? std::popcount(allowed)
                      : static_cast<int>(GetActiveProcessorCount(ALL_PROCESSOR_GROUPS));
}

int64_t cache_bytes() {
  constexpr int64_t kUsualBytes = 8 << 20;
  DWORD bytes = 0;
  GetLogicalProcessorInformation(nullptr, &bytes);
  std::vector<SYSTEM_LOGICAL_PROCESSOR_INFORMATION> parts(
      bytes / sizeof(SYSTEM_LOGICAL_PROCESSOR_INFORMATION));
  if (!GetLogicalProcessorInformation(parts.data(), &bytes)) return kUsualBytes;
  int64_t largest = 0;
  for (const auto& part : parts)
    if (part.Relationship == RelationCache) largest = std::max<int64_t>(largest, part.Cache.Size);
  return largest > 0 ? largest : kUsualBytes;
}

bool has_arm_dot_products() { return false; }

bool enable_amx() { return true; }

}  // namespace keel::core::os
