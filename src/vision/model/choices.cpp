#include "vision/model/choices.h"

#include <algorithm>
#include <charconv>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

template <typename Number>
std::optional<Number> parse_between(std::string_view text, Number least, Number most) {
  Number value = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  const bool is_valid =
      error == std::errc() && end == text.data() + text.size() && value >= least && value <= most;
  return is_valid ? std::optional(value) : std::nullopt;
}

}  // namespace

void Choices::doubt(const std::string& key, std::initializer_list<std::string_view> values) {
  for (Settings* source : {&known_, &guessed_})
    if (source->contains(key) && is_among(source->at(key), values)) source->erase(key);
}

void Choices::leave_to_user(std::initializer_list<std::string_view> keys,
                            const std::string& reason) {
  for (const std::string_view key : keys) reasons_.emplace(key, reason);
}

void Choices::require_settled(std::initializer_list<std::string_view> keys) const {
  std::vector<std::string> flags;
  std::string reason;
  for (const std::string_view key : keys) {
    const auto open = reasons_.find(std::string(key));
    if (open == reasons_.end() || is_given(open->first)) continue;
    flags.push_back("--" + open->first);
    reason = open->second;
  }
  if (!flags.empty())
    fail(KEEL_UNSUPPORTED, "{}; say how to prepare images with {}", reason, joined(flags, ", "));
}

std::optional<std::string> Choices::find(const std::string& key) {
  asked_.insert(key);
  for (const Settings* source : {&given_, &known_})
    if (source->contains(key)) return source->at(key);
  if (guessed_.contains(key)) return assumed_[key] = guessed_.at(key);
  return defaults_.contains(key) ? std::optional(defaults_.at(key)) : std::nullopt;
}

std::string Choices::text(const std::string& key) {
  const std::optional<std::string> value = find(key);
  if (!value) fail(KEEL_INVALID_INPUT, "this model needs --{}", key);
  return lower_case(std::string(trimmed(*value)));
}

void Choices::refuse(const std::string& key, const std::string& expected) {
  const std::string message = format("--{} is \"{}\"; expected {}", key, text(key), expected);
  if (is_given(key)) throw BadSetting(message);
  fail(KEEL_INVALID_INPUT, "by the model's files, {}", message);
}

std::string Choices::one_of(const std::string& key, const std::vector<std::string>& words) {
  if (std::ranges::count(words, text(key)) == 0) refuse(key, "one of " + joined(words, ", "));
  return text(key);
}

bool Choices::flag(const std::string& key) {
  return find(key) && one_of(key, {"true", "false"}) == "true";
}

double Choices::number(const std::string& key, double least, double most) {
  const std::optional<double> value = parse_between(text(key), least, most);
  if (!value) refuse(key, format("a number from {} to {}", least, most));
  return *value;
}

int64_t Choices::whole_number(const std::string& key, int64_t least, int64_t most) {
  const std::optional<int64_t> value = parse_between(text(key), least, most);
  if (!value) refuse(key, format("a whole number from {} to {}", least, most));
  return *value;
}

std::vector<float> Choices::for_channels(const std::string& key) {
  std::vector<float> values;
  for (const std::string& part : split(text(key), ","))
    values.push_back(parse_between(part, -1e6F, 1e6F).value_or(NAN));
  if (values.size() == 1) values.resize(3, values.front());
  if (values.size() != 3 || std::ranges::any_of(values, [](float x) { return std::isnan(x); }))
    refuse(key, "one number, or three with commas between them");
  return values;
}

Size Choices::size(const std::string& key) {
  constexpr int64_t kLongest = 1 << 14;
  const std::vector<std::string> sides = split(text(key), "x");
  const auto width = parse_between<int64_t>(sides.front(), 1, kLongest);
  const auto height = parse_between<int64_t>(sides.back(), 1, kLongest);
  if (sides.size() > 2 || !width || !height)
    refuse(key, format("WIDTHxHEIGHT, each from 1 to {}", kLongest));
  return {*width, *height};
}

void Choices::require_all_used() const {
  for (const auto& [key, value] : given_)
    if (!asked_.contains(key))
      throw BadSetting(format("--{} has no effect here; this model and these settings take {}", key,
                              joined({asked_.begin(), asked_.end()}, ", ")));
}

}  // namespace keel::vision
