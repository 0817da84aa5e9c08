// The devices that a client may choose among, and the lists of keys and values that describe them.
#include <algorithm>
#include <nlohmann/json.hpp>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

class KeyValuePairs {
 public:
  explicit KeyValuePairs(Entries entries = {}) : entries_(std::move(entries)) { list(); }
  KeyValuePairs(const KeyValuePairs&) = delete;
  KeyValuePairs& operator=(const KeyValuePairs&) = delete;

  const Entries& entries() const { return entries_; }
  // A null `value` removes the key.
  void set(const char* key, const char* value) {
    if (value)
      entries_[key] = value;
    else
      entries_.erase(key);
    list();
  }

  std::vector<const char*> keys;
  std::vector<const char*> values;

 private:
  void list() {
    keys.clear();
    values.clear();
    for (const auto& [key, value] : entries_) {
      keys.push_back(key.c_str());
      values.push_back(value.c_str());
    }
  }

  Entries entries_;
};

// Each has one provider, so one struct is both OrtEpDevice and OrtHardwareDevice.
struct Device {
  // Negative for the CPU.
  Device(int its_gpu, const std::string& description)
      : gpu(its_gpu),
        memory(memory_of_gpu(gpu)),
        pinned{"CudaPinned", kDeviceAllocator, gpu, kCpuOutputMemory},
        hardware(Entries{{"Description", description}}),
        about(Entries{{"version", keel_version()}}),
        options(gpu < 0 ? Entries() : Entries{{"device_id", std::to_string(gpu)}}) {}

  const char* provider() const { return gpu < 0 ? kCpuProvider : kCudaProvider; }

  int gpu;
  MemoryInfo memory;
  MemoryInfo pinned;
  KeyValuePairs hardware;
  KeyValuePairs about;
  KeyValuePairs options;
};

std::vector<const Device*> find_devices() {
  std::vector<const Device*> found{new Device(-1, "CPU")};
  if (available_providers().names.size() == 1) return found;
  const nlohmann::json system = nlohmann::json::parse(inspect_system());
  for (const nlohmann::json& part : system.at("cuda")) {
    const std::string name = part.at("name"), problem = part.at("problem");
    if (name.starts_with("cuda:") && problem.empty())
      found.push_back(new Device(std::stoi(name.substr(5)), part.at("found")));
  }
  return found;
}

// The CPU is first. They are never destroyed, as clients keep them without releasing them.
const std::vector<const Device*>& devices() {
  static const auto* const kAll = new std::vector(find_devices());
  return *kAll;
}

const Device* device_of(const LoadedSession& session) {
  const auto found = std::ranges::find(devices(), session.inference.gpu(), &Device::gpu);
  return found == devices().end() ? nullptr : *found;
}

// An entry that returns no status can only leave its work undone if there is no memory.
template <typename Work>
void attempt(const Work& work) noexcept {
  try {
    work();
  } catch (...) {
    release(current_status());
  }
}

void add_pair_entries(Table& table) {
  table.add_plain(
      "CreateKeyValuePairs", +[](KeyValuePairs** out) {
        if (out) *out = new (std::nothrow) KeyValuePairs;
      });
  table.add_release<KeyValuePairs>("ReleaseKeyValuePairs");
  table.add_plain(
      "AddKeyValuePair", +[](KeyValuePairs* pairs, const char* key, const char* value) {
        if (pairs && key && value) attempt([&] { pairs->set(key, value); });
      });
  table.add_plain(
      "RemoveKeyValuePair", +[](KeyValuePairs* pairs, const char* key) {
        if (pairs && key) attempt([&] { pairs->set(key, nullptr); });
      });
  table.add_plain(
      "GetKeyValue", +[](const KeyValuePairs* pairs, const char* key) -> const char* {
        for (size_t i = 0; pairs && key && i < pairs->keys.size(); ++i)
          if (std::string_view(key) == pairs->keys[i]) return pairs->values[i];
        return nullptr;
      });
  table.add_plain(
      "GetKeyValuePairs", +[](const KeyValuePairs* pairs, const char* const** keys,
                              const char* const** values, size_t* count) {
        if (!pairs || !keys || !values || !count) return;
        *keys = pairs->keys.data();
        *values = pairs->values.data();
        *count = pairs->keys.size();
      });
  table.add("GetSessionOptionsConfigEntries",
            [](const SessionOptions& options, KeyValuePairs*& out) {
              out = new KeyValuePairs(options.config);
            });
}

bool is_gpu(const Device* device) { return device && device->gpu >= 0; }

template <KeyValuePairs Device::* List>
const KeyValuePairs* pairs_of(const Device* device) {
  return device ? &(device->*List) : nullptr;
}

void add_property_entries(Table& table) {
  table.add_plain(
      "HardwareDevice_Type",
      +[](const Device* device) { return is_gpu(device) ? kGpuDevice : kCpuDevice; });
  table.add_plain(
      "HardwareDevice_VendorId",
      +[](const Device* device) { return is_gpu(device) ? kNvidia : 0; });
  table.add_plain(
      "HardwareDevice_Vendor",
      +[](const Device* device) { return is_gpu(device) ? "NVIDIA" : ""; });
  table.add_plain("HardwareDevice_Metadata", pairs_of<&Device::hardware>);
  table.add_plain(
      "EpDevice_EpName", +[](const Device* device) { return device ? device->provider() : ""; });
  table.add_plain("EpDevice_EpVendor", +[](const Device*) { return "Keel"; });
  table.add_plain("EpDevice_EpMetadata", pairs_of<&Device::about>);
  table.add_plain("EpDevice_EpOptions", pairs_of<&Device::options>);
  table.add_plain("EpDevice_Device", +[](const Device* device) { return device; });
  table.add_plain(
      "EpDevice_MemoryInfo", +[](const Device* device, int access) -> const MemoryInfo* {
        if (access == kHostAccessible) return is_gpu(device) ? &device->pinned : nullptr;
        return device ? &device->memory : nullptr;
      });
}

// All of a session's inputs and outputs belong on its one device.
template <std::vector<Port> Description::* List>
void add_placement_entries(Table& table, const std::string& kind) {
  static constexpr auto kFill = []<typename T>(const LoadedSession& session, T* out, size_t count,
                                               T value) {
    if (const size_t needed = (session.inference.description().*List).size(); count < needed)
      fail(kInvalidArgument, "the array needs " + std::to_string(needed) + " entries");
    std::ranges::fill(list_of(out, count), value);
  };
  table.add("SessionGetMemoryInfoFor" + kind,
            [](const LoadedSession& session, const MemoryInfo** out, size_t count) {
              kFill(session, out, count, &session.memory);
            });
  table.add("SessionGetEpDeviceFor" + kind,
            [](const LoadedSession& session, const Device** out, size_t count) {
              kFill(session, out, count, device_of(session));
            });
}

}  // namespace

void add_device_entries(Table& table) {
  add_pair_entries(table);
  add_property_entries(table);
  add_placement_entries<&Description::inputs>(table, "Inputs");
  add_placement_entries<&Description::outputs>(table, "Outputs");
  table.add("GetEpDevices", [](const Env&, const Device* const*& first, size_t& count) {
    first = devices().data();
    count = devices().size();
  });
  table.add("GetNumHardwareDevices", [](const Env&, size_t& count) { count = devices().size(); });
  table.add("GetHardwareDevices", [](const Env&, const Device** out, size_t room) {
    std::copy_n(devices().begin(), std::min(room, devices().size()), list_of(out, room).begin());
  });
  table.add("SessionOptionsAppendExecutionProvider_V2",
            [](SessionOptions& options, Env&, const Device* const* chosen, size_t count,
               const char* const* keys, const char* const* values, size_t option_count) {
              if (count != 1) fail(kInvalidArgument, "a session of Keel's runs on one device");
              const Device& device = Argument<const Device&>::from(list_of(chosen, 1).front());
              Entries entries = device.options.entries();
              update(entries, keys, values, option_count);
              append(options, device.provider(), entries);
            });
  table.add("SessionOptionsSetEpSelectionPolicy", [](SessionOptions& options, int policy) {
    options.prefers_gpu = policy == kPreferGpu || policy == kMaxPerformance;
  });
}

}  // namespace keel::ort
