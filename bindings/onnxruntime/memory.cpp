// Kinds of memory, and allocators.
#include <algorithm>
#include <list>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

// Its blocks are tensors, so that it serves the host and a GPU alike.
class OwnAllocator : public Allocator {
 public:
  explicit OwnAllocator(MemoryInfo memory)
      : Allocator{kVersion, take, give_back, describe, take, nullptr, nullptr},
        memory_(std::move(memory)) {}

 private:
  static constexpr uint32_t kVersion = 18;  // The last before `get_stats`.

  static void* take(Allocator* base, size_t bytes) noexcept {
    auto& self = *static_cast<OwnAllocator*>(base);
    try {
      const Tensor block =
          self.memory_.make(KEEL_UINT8, {static_cast<int64_t>(std::max<size_t>(bytes, 1))});
      const BriefLock lock(self.mutex_);
      return self.blocks_.emplace(block.data<std::byte>().data(), block).first->first;
    } catch (const std::exception&) {
      return nullptr;
    }
  }
  static void give_back(Allocator* base, void* block) noexcept {
    auto& self = *static_cast<OwnAllocator*>(base);
    const BriefLock lock(self.mutex_);
    self.blocks_.erase(block);
  }
  static const MemoryInfo* describe(const Allocator* base) noexcept {
    return &static_cast<const OwnAllocator*>(base)->memory_;
  }

  MemoryInfo memory_;
  std::mutex mutex_;
  std::map<void*, Tensor> blocks_;
};

// They are never destroyed, as a client's tensors may outlive the allocator that it released.
Allocator* allocator_for(const MemoryInfo& memory) {
  static auto* const kAll = new std::list<OwnAllocator>;
  static std::mutex mutex;
  const BriefLock lock(mutex);
  const auto found = std::ranges::find_if(
      *kAll, [&](const Allocator& each) { return *each.info(&each) == memory; });
  return found != kAll->end() ? &*found : &kAll->emplace_back(memory);
}

MemoryInfo* new_memory(std::string_view name, int allocator_type, int id, int memory_type) {
  if (name != "Cpu" && name != "Cuda" && name != "CudaPinned")
    fail(kInvalidArgument, "Keel has no memory named " + std::string(name));
  return new MemoryInfo{std::string(name), allocator_type, id, memory_type};
}

void add_info_entries(Table& table) {
  table.add("CreateMemoryInfo",
            [](std::string_view name, int allocator_type, int id, int memory_type,
               MemoryInfo*& out) { out = new_memory(name, allocator_type, id, memory_type); });
  table.add("CreateCpuMemoryInfo", [](int allocator_type, int memory_type, MemoryInfo*& out) {
    out = new_memory("Cpu", allocator_type, 0, memory_type);
  });
  table.add("CreateMemoryInfo_V2", [](const char*, int device, uint32_t, int id, int access, size_t,
                                      int allocator_type, MemoryInfo*& out) {
    const char* name = device == kCpuDevice        ? "Cpu"
                       : device != kGpuDevice      ? "that"
                       : access == kHostAccessible ? "CudaPinned"
                                                   : "Cuda";
    out = new_memory(name, allocator_type, id, kDefaultMemory);
  });
  table.add_release<MemoryInfo>("ReleaseMemoryInfo");
  table.add("CompareMemoryInfo",
            [](const MemoryInfo& a, const MemoryInfo& b, int& out) { out = a == b ? 0 : -1; });
  table.add("MemoryInfoGetName",
            [](const MemoryInfo& memory, const char*& out) { out = memory.name.c_str(); });
  table.add("MemoryInfoGetId", [](const MemoryInfo& memory, int& out) { out = memory.id; });
  table.add("MemoryInfoGetMemType",
            [](const MemoryInfo& memory, int& out) { out = memory.memory_type; });
  table.add("MemoryInfoGetType",
            [](const MemoryInfo& memory, int& out) { out = memory.allocator_type; });
  table.add_plain(
      "MemoryInfoGetDeviceType", +[](const MemoryInfo* memory, int* out) {
        if (memory && out) *out = memory->is_on_device() ? kGpuDevice : kCpuDevice;
      });
  table.add_plain(
      "MemoryInfoGetDeviceMemType", +[](const MemoryInfo* memory) {
        return memory && memory->is_pinned() ? kHostAccessible : 0;
      });
  table.add_plain(
      "MemoryInfoGetVendorId",
      +[](const MemoryInfo* memory) { return memory && memory->name != "Cpu" ? kNvidia : 0; });
}

// Keel has no arena to configure, and packs no weights that sessions could share.
void add_arena_entries(Table& table) {
  static char nothing = 0;
  table.add("CreateArenaCfg", [](size_t, int, int, int, char*& out) { out = &nothing; });
  table.add("CreateArenaCfgV2",
            [](const void*, const void*, size_t, char*& out) { out = &nothing; });
  table.add("CreatePrepackedWeightsContainer", [](char*& out) { out = &nothing; });
  table.ignore<const void*, const void*>({"CreateAndRegisterAllocator"});
  table.ignore<const void*>({"RegisterAllocator", "UnregisterAllocator"});
}

}  // namespace

Tensor MemoryInfo::make(keel_dtype dtype, const Shape& shape) const {
  if (is_on_device()) return Tensor::on_device(id, dtype, shape);
  return is_pinned() ? Tensor::pinned_for(id, dtype, shape) : Tensor::zeros(dtype, shape);
}

MemoryInfo memory_of_gpu(int gpu) {
  return gpu < 0 ? MemoryInfo() : MemoryInfo{"Cuda", kDeviceAllocator, gpu};
}

void* allocate(Allocator& allocator, size_t bytes) {
  void* block = allocator.alloc(&allocator, bytes);
  if (!block && bytes > 0)
    fail(kFail, "the allocator cannot provide " + std::to_string(bytes) + " bytes");
  return block;
}

char* copy_text(Allocator& allocator, std::string_view text) {
  if (const MemoryInfo* memory = allocator.info ? allocator.info(&allocator) : nullptr;
      memory && memory->is_on_device())
    fail(kInvalidArgument, "text needs an allocator of the host's memory");
  char* copy = allocate_array<char>(allocator, text.size() + 1);
  *std::ranges::copy(text, copy).out = '\0';
  return copy;
}

void add_memory_entries(Table& table) {
  add_info_entries(table);
  add_arena_entries(table);
  table.add("GetAllocatorWithDefaultOptions", [](Allocator*& out) { out = allocator_for({}); });
  table.add("GetSharedAllocator",
            [](Env&, const MemoryInfo& memory, Allocator*& out) { out = allocator_for(memory); });
  table.add("CreateAllocator",
            [](const LoadedSession& session, const MemoryInfo& memory, Allocator*& out) {
              if (memory.is_on_device() && memory.id != session.inference.gpu())
                fail(kInvalidArgument, "the session is not on GPU " + std::to_string(memory.id));
              out = allocator_for(session.memory_for(memory));
            });
  table.add("AllocatorAlloc", [](Allocator& allocator, size_t bytes, void*& out) {
    out = allocate(allocator, bytes);
  });
  table.add("AllocatorFree",
            [](Allocator& allocator, void* block) { allocator.free(&allocator, block); });
  table.add("AllocatorGetInfo", [](const Allocator& allocator, const MemoryInfo*& out) {
    out = allocator.info(&allocator);
  });
}

}  // namespace keel::ort
