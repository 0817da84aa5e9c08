#include "import/darknet/config.h"

#include <charconv>
#include <cmath>

#include "base/error.h"
#include "base/limits.h"

namespace keel::core::darknet {
namespace {

constexpr int64_t kLargestNumber = 1 << 24;

// Removes and returns what comes before the first of the separators, which goes too.
std::string_view take_until(std::string_view& text, std::string_view separators) {
  const std::string_view part = text.substr(0, text.find_first_of(separators));
  const size_t width = text.substr(part.size()).starts_with("\r\n") ? 2 : 1;
  text.remove_prefix(std::min(part.size() + width, text.size()));
  return part;
}

}  // namespace

std::string Section::text(const std::string& key, const char* otherwise) const {
  return values.contains(key) ? values.at(key) : otherwise;
}

std::vector<double> Section::reals(const std::string& key) const {
  const std::string list = text(key, "");
  std::vector<double> numbers;
  for (std::string_view rest = list; !rest.empty();) {
    std::string_view item = take_until(rest, ",");
    if (item.starts_with('+')) item.remove_prefix(1);
    const auto [end, error] =
        std::from_chars(item.data(), item.data() + item.size(), numbers.emplace_back());
    if (error != std::errc() || end != item.data() + item.size() ||
        !(std::fabs(numbers.back()) <= kLargestNumber))
      fail(Code::InvalidModel, "{}={} is not a number up to {}, or a list of them", key, list,
           kLargestNumber);
  }
  return numbers;
}

Extents Section::integers(const std::string& key) const {
  Extents numbers;
  for (const double number : reals(key)) {
    if (number != std::floor(number))
      fail(Code::InvalidModel, "{}={} must be whole", key, values.at(key));
    numbers.push_back(static_cast<int64_t>(number));
  }
  return numbers;
}

int64_t Section::integer(const std::string& key, std::optional<int64_t> otherwise,
                         int64_t least) const {
  if (!values.contains(key) && otherwise) return *otherwise;
  const Extents numbers = integers(key);
  if (numbers.size() != 1 || numbers[0] < least)
    fail(Code::InvalidModel, "{} must be one number of at least {}, not \"{}\"", key, least,
         text(key, ""));
  return numbers[0];
}

double Section::real(const std::string& key, double otherwise) const {
  if (!values.contains(key)) return otherwise;
  const std::vector<double> numbers = reals(key);
  if (numbers.size() != 1)
    fail(Code::InvalidModel, "{} must be one number, not \"{}\"", key, values.at(key));
  return numbers[0];
}

std::vector<Section> parse_config(std::string_view text) {
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  constexpr const char* kNoNet = "the first entry must be [net]";
  if (text.find('\0') != std::string_view::npos)
    fail(Code::InvalidModel, "it is not UTF-8 text; if it is UTF-16, save it as UTF-8");
  if (text.starts_with(kByteOrderMark)) text.remove_prefix(kByteOrderMark.size());

  std::vector<Section> sections;
  for (int number = 1; !text.empty(); ++number) {
    std::string_view whole = take_until(text, "\r\n");
    whole = whole.substr(0, whole.find("//"));
    std::string line(take_until(whole, "#;"));
    std::erase_if(line, [](char c) { return c == ' ' || c == '\t'; });
    if (line.empty()) continue;
    if (sections.empty() && line != "[net]" && line != "[network]")
      fail(Code::InvalidModel, "line {}: {}", number, kNoNet);
    const size_t equals = line.find('=');
    const auto is_plain = [](char c) { return c > ' ' && c <= '~'; };
    if (!std::ranges::all_of(line.substr(0, equals), is_plain))
      fail(Code::InvalidModel, "line {} has an invisible or non-ASCII character in a name", number);
    if (line.front() == '[' && line.back() == ']')
      sections.push_back({line.substr(1, line.size() - 2), number});
    else if (equals != std::string::npos)
      sections.back().values.emplace(line.substr(0, equals), line.substr(equals + 1));
    else
      fail(Code::InvalidModel, "line {} is neither a [section] nor a key=value", number);
    if (std::ssize(sections) > limits::kNodes)
      fail(Code::Unsupported, "it has more than {} layers", limits::kNodes);
  }
  if (sections.empty()) throw Error(Code::InvalidModel, kNoNet);
  return sections;
}

}  // namespace keel::core::darknet
