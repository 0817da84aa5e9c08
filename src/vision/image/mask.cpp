#include "vision/image/mask.h"

#include <algorithm>
#include <cmath>

#include "vision/text.h"

namespace keel::vision {
namespace {

// A length is written from its low end, five bits to a character, in two's complement. From the
// fourth on, it is the difference from the last length of its kind.
constexpr char kFirstDigit = '0';
constexpr int kDigitBits = 5;
constexpr int64_t kContinues = 1 << kDigitBits;
constexpr int64_t kSignBit = kContinues / 2;
constexpr size_t kWholeLengths = 3;

[[noreturn]] void refuse_counts(Size size) {
  fail(KEEL_INVALID_INPUT, "a mask's counts do not describe {}x{} pixels", size.width, size.height);
}

std::vector<int64_t> lengths_in(const Mask& mask) {
  constexpr int kMostBits = 30;
  std::vector<int64_t> lengths;
  int64_t length = 0;
  int bits = 0;
  for (const char letter : mask.counts) {
    const int64_t digit = letter - kFirstDigit;
    if (digit < 0 || digit >= 2 * kContinues || bits > kMostBits)
      refuse_counts({mask.width, mask.height});
    length |= digit % kContinues << bits;
    bits += kDigitBits;
    if (digit >= kContinues) continue;
    if (digit >= kSignBit) length -= int64_t{1} << bits;
    if (lengths.size() >= kWholeLengths) length += lengths.rbegin()[1];
    if (length < 0 || length > kMostPixels) refuse_counts({mask.width, mask.height});
    lengths.push_back(length);
    length = bits = 0;
  }
  return lengths;
}

// The pixels at which a polygon's edges cross the middles of the columns. COCO defines them by
// tracing each edge on a grid that is five times as fine.
std::vector<int64_t> crossings_of(const std::vector<double>& polygon, Size size) {
  constexpr int64_t kFine = 5;
  using Point = std::array<int64_t, 2>;
  const auto nearest = [](double value) { return static_cast<int64_t>(std::trunc(value + 0.5)); };
  const auto vertex = [&](size_t i) {
    i %= polygon.size();
    return Point{nearest(kFine * polygon[i]), nearest(kFine * polygon[i + 1])};
  };
  std::vector<int64_t> crossings;
  for (size_t i = 0; i < polygon.size(); i += 2) {
    Point from = vertex(i);
    Point to = vertex(i + 2);
    const size_t major = std::abs(to[0] - from[0]) >= std::abs(to[1] - from[1]) ? 0 : 1;
    const size_t minor = 1 - major;
    if (from[major] > to[major]) std::swap(from, to);
    const int64_t steps = to[major] - from[major];
    if (steps == 0) continue;
    const double slope = static_cast<double>(to[minor] - from[minor]) / static_cast<double>(steps);
    Point last = from;
    for (int64_t step = 0; step <= steps; ++step) {
      Point next{};
      next[major] = from[major] + step;
      next[minor] = nearest(static_cast<double>(from[minor]) + slope * static_cast<double>(step));
      const int64_t left = std::min(last[0], next[0]);
      if (last[0] != next[0] && left % kFine == kFine / 2 && left / kFine < size.width) {
        const int64_t row = (std::min(last[1], next[1]) + kFine / 2) / kFine;
        crossings.push_back(left / kFine * size.height + std::clamp<int64_t>(row, 0, size.height));
      }
      last = next;
    }
  }
  std::ranges::sort(crossings);
  return crossings;
}

}  // namespace

Runs::Runs(const Mask& mask) : Runs({mask.width, mask.height}, lengths_in(mask)) {}

Runs::Runs(Size size, std::span<const int64_t> lengths) : size_(size) {
  require_pixels(size);
  int64_t position = 0;
  for (size_t i = 0; i < lengths.size(); position += lengths[i++])
    if (i % 2 == 1) add(position, position + lengths[i]);
  if (size.width < 0 || size.height < 0 || position != size.width * size.height)
    refuse_counts(size);
}

Runs Runs::of_polygons(Size size, const std::vector<std::vector<double>>& polygons) {
  std::vector<std::pair<int64_t, int64_t>> insides;
  for (const std::vector<double>& polygon : polygons) {
    const std::vector<int64_t> crossings = crossings_of(polygon, size);
    for (size_t i = 0; i + 1 < crossings.size(); i += 2)
      insides.emplace_back(crossings[i], crossings[i + 1]);
  }
  std::ranges::sort(insides);
  Runs runs(size);
  for (const auto& [begin, end] : insides) runs.add(begin, end);
  return runs;
}

void Runs::add(int64_t begin, int64_t end) {
  if (!runs_.empty() && begin <= runs_.back().second)
    runs_.back().second = std::max(runs_.back().second, end);
  else if (begin < end)
    runs_.emplace_back(begin, end);
}

Mask Runs::mask() const {
  std::vector<int64_t> lengths;
  lengths.reserve(2 * runs_.size() + 1);
  int64_t position = 0;
  for (const auto& [begin, end] : runs_) {
    lengths.push_back(begin - position);
    lengths.push_back(end - begin);
    position = end;
  }
  if (const int64_t rest = size_.width * size_.height - position; rest > 0) lengths.push_back(rest);

  Mask mask{size_.height, size_.width, {}};
  for (size_t i = 0; i < lengths.size(); ++i) {
    int64_t rest = lengths[i] - (i >= kWholeLengths ? lengths[i - 2] : 0);
    for (bool continues = true; continues;) {
      const int64_t digit = rest & (kContinues - 1);
      rest >>= kDigitBits;
      continues = rest != (digit >= kSignBit ? -1 : 0);
      mask.counts += static_cast<char>(kFirstDigit + digit + (continues ? kContinues : 0));
    }
  }
  return mask;
}

int64_t Runs::area() const {
  int64_t area = 0;
  for (const auto& [begin, end] : runs_) area += end - begin;
  return area;
}

int64_t Runs::area_in_common(const Runs& other) const {
  int64_t area = 0;
  for (auto a = runs_.begin(), b = other.runs_.begin(); a != runs_.end() && b != other.runs_.end();
       ++(a->second < b->second ? a : b))
    area += std::max<int64_t>(std::min(a->second, b->second) - std::max(a->first, b->first), 0);
  return area;
}

std::array<double, 4> Runs::bounds() const {
  if (runs_.empty()) return {};
  int64_t highest = size_.height;
  int64_t lowest = 0;
  for_each_column([&](int64_t, int64_t top, int64_t bottom) {
    highest = std::min(highest, top);
    lowest = std::max(lowest, bottom);
  });
  const int64_t left = runs_.front().first / size_.height;
  const int64_t right = (runs_.back().second - 1) / size_.height + 1;
  return {static_cast<double>(left), static_cast<double>(highest),
          static_cast<double>(right - left), static_cast<double>(lowest - highest)};
}

Tensor Mask::pixels() const {
  const Runs runs(*this);
  Tensor image = Tensor::zeros(KEEL_BOOL, {height, width});
  const std::span<uint8_t> inside = image.data<uint8_t>();
  runs.for_each_column([&](int64_t x, int64_t top, int64_t bottom) {
    for (int64_t y = top; y < bottom; ++y) inside[y * width + x] = 1;
  });
  return image;
}

std::string json_of(const Mask& mask) {
  std::string json = format(R"({{"size":[{},{}],"counts":")", mask.height, mask.width);
  for (const char letter : mask.counts) {
    if (letter == '\\') json += letter;
    json += letter;
  }
  return json + "\"}";
}

}  // namespace keel::vision
