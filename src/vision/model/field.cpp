#include "vision/model/field.h"

#include <algorithm>
#include <cmath>
#include <nlohmann/json.hpp>

#include "vision/files.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

using Json = nlohmann::json;

// Python's json module writes NaN and Infinity, which JSON does not have.
std::string with_null_for_non_finite(std::string_view text) {
  std::string result;
  bool is_quoted = false;
  while (!text.empty()) {
    for (const std::string_view word : {"NaN", "Infinity", "-Infinity"})
      if (!is_quoted && text.starts_with(word)) {
        result += "null";
        text.remove_prefix(word.size());
      }
    const std::string_view next = text.substr(0, is_quoted && text.starts_with('\\') ? 2 : 1);
    if (next == "\"") is_quoted = !is_quoted;
    result += next;
    text.remove_prefix(next.size());
  }
  return result;
}

// Writing a value out takes stack for each level.
bool is_deeper_than(const Json& value, int levels) {
  return value.is_structured() &&
         (levels == 0 || std::any_of(value.begin(), value.end(), [&](const Json& part) {
            return is_deeper_than(part, levels - 1);
          }));
}

}  // namespace

struct Field::Document {
  std::string file;
  Json root;
};

Field Field::parse(std::string text, std::string file) {
  constexpr int kDeepest = 64;
  require_utf8(text, file);
  if (text.find("NaN") != text.npos || text.find("Infinity") != text.npos)
    text = with_null_for_non_finite(text);
  const auto document = std::make_shared<Document>();
  try {
    document->root =
        Json::parse(text, nullptr, /*allow_exceptions=*/true, /*ignore_comments=*/true);
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(KEEL_INVALID_INPUT, "\"{}\": {}", file, message.substr(message.find("] ") + 2));
  }
  if (is_deeper_than(document->root, kDeepest))
    fail(KEEL_INVALID_INPUT, "\"{}\" is nested too deeply", file);
  document->file = std::move(file);
  Field field;
  field.document_ = document;
  field.value_ = &document->root;
  return field;
}

Field Field::read(const std::string& path) {
  constexpr size_t kMostBytes = size_t{1} << 30;
  return parse(read_file(path, kMostBytes), path);
}

Field Field::child(const Json* value, std::string path) const {
  Field field;
  field.document_ = document_;
  field.value_ = value;
  field.path_ = std::move(path);
  return field;
}

Field Field::operator[](const std::string& key) const {
  const bool has = is_object() && value_->contains(key);
  return child(has ? &value_->at(key) : nullptr, path_.empty() ? key : path_ + '.' + key);
}

std::vector<std::string> Field::keys() const {
  if (!is_object()) refuse("an object");
  std::vector<std::string> keys;
  for (const auto& member : value_->items()) keys.push_back(member.key());
  return keys;
}

size_t Field::size() const {
  if (!is_list()) refuse("a list");
  return value_->size();
}

Field Field::at(size_t index) const {
  return child(index < size() ? &(*value_)[index] : nullptr,
               path_ + '[' + std::to_string(index) + ']');
}

Field::operator bool() const { return value_ && !value_->is_null(); }
bool Field::is_number() const { return value_ && value_->is_number(); }
bool Field::is_text() const { return value_ && value_->is_string(); }
bool Field::is_list() const { return value_ && value_->is_array(); }
bool Field::is_object() const { return value_ && value_->is_object(); }

bool Field::flag() const {
  if (!*this) return false;
  if (value_->is_boolean()) return value_->get<bool>();
  const std::string word = is_number() ? format("{}", number()) : is_text() ? text() : "";
  if (!is_among(lower_case(word), {"0", "1", "false", "true"})) refuse("true or false");
  return is_among(lower_case(word), {"1", "true"});
}

double Field::number() const {
  if (!is_number()) refuse("a number");
  return value_->get<double>();
}

int64_t Field::whole_number(int64_t least, int64_t most) const {
  const double value = is_number() ? number() : NAN;
  if (value != std::floor(value) || value < static_cast<double>(least) ||
      value > static_cast<double>(most))
    refuse(format("a whole number from {} to {}", least, most));
  return static_cast<int64_t>(value);
}

std::string Field::text() const {
  if (!is_text()) refuse("text in quotes");
  return value_->get<std::string>();
}

std::string Field::json() const { return value_ ? value_->dump(-1, ' ', true) : "missing"; }

std::string Field::place() const {
  const std::string file = format("\"{}\"", document_ ? document_->file : "");
  return path_.empty() ? file : format("\"{}\" in {}", path_, file);
}

void Field::refuse(const std::string& expected) const {
  constexpr size_t kLongestShown = 60;
  const std::string value = json();
  fail(KEEL_INVALID_INPUT, "{} is {}{}; expected {}", place(), value.substr(0, kLongestShown),
       value.size() > kLongestShown ? "..." : "", expected);
}

}  // namespace keel::vision
