#include "onnxruntime/table.h"

#include <algorithm>
#include <utility>

#include "keel/keel.hpp"

namespace keel::ort {
namespace {

struct Slot {
  std::string_view name;
  bool returns_status;
};

constexpr Slot kNamed[] = {
#define ENTRY(name) {#name, true},
#define PLAIN(name) {#name, false},
#include "onnxruntime/slots.inc"
#undef ENTRY
#undef PLAIN
};

struct Failure : std::runtime_error {
  Failure(ErrorCode its_code, const std::string& message)
      : std::runtime_error(message), code(its_code) {}
  ErrorCode code;
};

ErrorCode code_of(const Error& error) {
  switch (error.code()) {
    case KEEL_INVALID_MODEL:
      return std::string_view(error.what()).ends_with("ONNX format") ? kInvalidProtobuf
                                                                     : kInvalidGraph;
    case KEEL_UNSUPPORTED: return kNotImplemented;
    case KEEL_INVALID_INPUT: return kInvalidArgument;
    case KEEL_DEVICE_UNAVAILABLE:
    case KEEL_DEVICE_LOST: return kProviderFail;
    case KEEL_IO: return kNoSuchFile;
    default: return kFail;
  }
}

// Short enough to take no memory of its own.
Status no_memory{kFail, "out of memory"};

[[gnu::noinline]] Status* lacking(size_t slot) noexcept {
  if (slot < std::size(kNamed) && !kNamed[slot].returns_status) return nullptr;
  try {
    const std::string name =
        slot < std::size(kNamed) ? std::string(kNamed[slot].name) : "entry " + std::to_string(slot);
    fail(kNotImplemented, "Keel's ONNX Runtime library does not implement " + name);
  } catch (...) {
    return current_status();
  }
}

// The caller removes its own arguments, so a stub need not declare them. Null is also 0 and false.
template <size_t Position>
Status* stub() {
  return lacking(Position);
}

}  // namespace

void fail(ErrorCode code, const std::string& message) { throw Failure(code, message); }

Status* current_status() noexcept {
  try {
    try {
      throw;
    } catch (const Failure& failure) {
      return new Status{failure.code, failure.what()};
    } catch (const Error& error) {
      return new Status{code_of(error),
                        std::string("keel: ") + keel_code_name(error.code()) + ": " + error.what()};
    } catch (const std::bad_alloc&) {
      return &no_memory;
    } catch (const std::exception& error) {
      return new Status{kFail, error.what()};
    }
  } catch (...) {
    return &no_memory;
  }
}

void release(Status* status) noexcept {
  if (status != &no_memory) delete status;
}

Table::Table(uint32_t its_version) : version(its_version) {
  [&]<size_t... Position>(std::index_sequence<Position...>) {
    slots = {reinterpret_cast<void*>(&stub<Position>)...};
  }(std::make_index_sequence<kSlots>());
  for (const auto add_entries :
       {add_environment_entries, add_option_entries, add_memory_entries, add_value_entries,
        add_model_entries, add_run_entries, add_device_entries, add_current_gpu_entries,
        add_other_table_entries})
    add_entries(*this);
}

void Table::set(std::string_view name, void* function, std::string signature) {
  const size_t slot = std::ranges::find(kNamed, name, &Slot::name) - kNamed;
  if (slot == std::size(kNamed)) throw std::logic_error("no slot is named " + std::string(name));
  slots[slot] = function;
  signatures[slot] = std::move(signature);
}

// They are never destroyed, as clients release their objects from global destructors.
const Table& table(uint32_t version) {
  static const Table* const kTables[] = {new Table(kFirstWithStreams - 1),
                                         new Table(kFirstWithTensorRtOptions - 1),
                                         new Table(kNewestVersion)};
  return *kTables[(version >= kFirstWithStreams) + (version >= kFirstWithTensorRtOptions)];
}

}  // namespace keel::ort
