// The table of functions that a client gets, and how a lambda becomes one of them.
#pragma once

#include <array>
#include <string>
#include <string_view>
#include <type_traits>

#include "onnxruntime/abi.h"
#include "platform/path.h"

namespace keel::ort {

struct Status {
  int code;
  std::string message;
};

[[noreturn]] void fail(ErrorCode code, const std::string& message);
// For the exception that is being handled.
Status* current_status() noexcept;
void release(Status* status) noexcept;

// How a type is passed: "v" for void, "p" for a pointer, and otherwise its size.
template <typename T>
constexpr char passing() {
  if constexpr (std::is_void_v<T>)
    return 'v';
  else if constexpr (std::is_pointer_v<T>)
    return 'p';
  else
    return static_cast<char>('0' + sizeof(T));
}

template <typename Result, typename... Args>
std::string signature_of(Result (*)(Args...)) {
  return {passing<Result>(), passing<Args>()...};
}

// A lambda takes a reference or a string_view for a pointer that must not be null.
template <typename T>
struct Argument {
  using Raw = T;
  static T from(T raw) { return raw; }
};

template <typename T>
struct Argument<T&> {
  using Raw = T*;
  static T& from(T* raw) {
    if (!raw) fail(kInvalidArgument, "an argument is null that must not be");
    return *raw;
  }
};

template <>
struct Argument<std::string_view> {
  using Raw = const char*;
  static std::string_view from(const char* raw) { return &Argument<const char&>::from(raw); }
};

// ORTCHAR_T: a path is UTF-16 on Windows, and bytes elsewhere.
struct Path {
  const core::os::PathLetter* letters;

  std::string utf8() const { return core::os::from_system_path(letters); }
};

template <>
struct Argument<Path> {
  using Raw = const core::os::PathLetter*;
  static Path from(Raw raw) { return {&Argument<const core::os::PathLetter&>::from(raw)}; }
};

template <typename Body, typename... Args>
auto guarded(void (Body::*)(Args...) const) {
  return +[](typename Argument<Args>::Raw... raw) -> Status* {
    try {
      Body()(Argument<Args>::from(raw)...);
      return nullptr;
    } catch (...) {
      return current_status();
    }
  };
}

// `Body` throws for a failure, which the entry returns as a status.
template <typename Body>
auto entry_of(Body) {
  return guarded<Body>(&Body::operator());
}

class Table {
 public:
  // Newer versions than there are names for have added no more than this.
  static constexpr size_t kSlots = 448;

  explicit Table(uint32_t its_version);

  template <typename Body>
  void add(std::string_view name, Body body) {
    add_plain(name, entry_of(body));
  }
  // For an entry that returns no status.
  template <typename Result, typename... Args>
  void add_plain(std::string_view name, Result (*function)(Args...)) {
    set(name, reinterpret_cast<void*>(function), signature_of(function));
  }
  // For settings that mean nothing to Keel, of an object that must be given.
  template <typename... Args>
  void ignore(std::initializer_list<std::string_view> names) {
    for (const std::string_view name : names) add(name, [](const char&, Args...) {});
  }
  template <typename T>
  void add_release(std::string_view name) {
    add_plain(name, +[](T* object) { delete object; });
  }

  uint32_t version;
  std::array<void*, kSlots> slots{};
  std::array<std::string, kSlots> signatures;  // Empty for what Keel lacks.

 private:
  void set(std::string_view name, void* function, std::string signature);
};

const Table& table(uint32_t version = kNewestVersion);

// One for each file of entries.
void add_environment_entries(Table& table);
void add_option_entries(Table& table);
void add_memory_entries(Table& table);
void add_value_entries(Table& table);
void add_model_entries(Table& table);
void add_run_entries(Table& table);
void add_device_entries(Table& table);
void add_current_gpu_entries(Table& table);
void add_other_table_entries(Table& table);

}  // namespace keel::ort
