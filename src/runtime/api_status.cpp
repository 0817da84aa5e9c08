#include <array>
#include <new>

#include "runtime/handles.h"

struct keel_status {
  keel_code code;
  std::string message;
};

namespace keel::core {
namespace {

// Returned when not even a status can be allocated. The message fits in the string itself.
keel_status* exhausted() {
  static keel_status status{KEEL_OUT_OF_MEMORY, "no host memory"};
  return &status;
}

}  // namespace

keel_status* current_status() noexcept {
  try {
    try {
      throw;
    } catch (const Error& error) {
      return new keel_status{static_cast<keel_code>(error.code()), error.what()};
    } catch (const std::bad_alloc&) {
      return exhausted();
    } catch (const std::exception& error) {
      return new keel_status{KEEL_INTERNAL, error.what()};
    } catch (...) {
      return new keel_status{KEEL_INTERNAL, "an unknown exception"};
    }
  } catch (...) {
    return exhausted();
  }
}

}  // namespace keel::core

const char* keel_version() { return KEEL_VERSION; }

const char* keel_code_name(keel_code code) {
  constexpr std::array kNames{"ok",
                              "invalid_model",
                              "unsupported",
                              "invalid_input",
                              "out_of_memory",
                              "device_unavailable",
                              "device_lost",
                              "cancelled",
                              "io",
                              "internal"};
  return static_cast<size_t>(code) < kNames.size() ? kNames[code] : "unknown";
}

keel_code keel_status_code(const keel_status* status) { return status ? status->code : KEEL_OK; }

const char* keel_status_message(const keel_status* status) {
  return status ? status->message.c_str() : "";
}

void keel_status_free(keel_status* status) {
  if (status != keel::core::exhausted()) delete status;
}
