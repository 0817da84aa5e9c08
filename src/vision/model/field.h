// Reads users' JSON files. Whatever is not as expected is `invalid_input`, with its file and key.
#pragma once

#include <cstdint>
#include <memory>
#include <nlohmann/json_fwd.hpp>
#include <string>
#include <vector>

namespace keel::vision {

// A value in a file, or the place where one is missing.
class Field {
 public:
  Field() = default;
  // `file` names the text in messages. Python's NaN and Infinity are read as null.
  static Field parse(std::string text, std::string file);
  static Field read(const std::string& path);

  // Of anything but an object, all members are missing.
  Field operator[](const std::string& key) const;
  std::vector<std::string> keys() const;
  // Of a list.
  size_t size() const;
  Field at(size_t index) const;

  bool is_present() const { return value_ != nullptr; }
  // Present, and not null.
  explicit operator bool() const;
  bool is_number() const;
  bool is_text() const;
  bool is_list() const;
  bool is_object() const;

  // True or false, also as 1 or 0 and in quotes. Null and missing are false.
  bool flag() const;
  double number() const;
  int64_t whole_number(int64_t least, int64_t most) const;
  std::string text() const;
  std::string json() const;

  // Such as: "size.height" in "config.json".
  std::string place() const;
  [[noreturn]] void refuse(const std::string& expected) const;

 private:
  struct Document;

  Field child(const nlohmann::json* value, std::string path) const;

  std::shared_ptr<const Document> document_;
  const nlohmann::json* value_ = nullptr;
  std::string path_;
};

}  // namespace keel::vision
