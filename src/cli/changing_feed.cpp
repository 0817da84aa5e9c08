#include "cli/changing_feed.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>

namespace keel::cli {
namespace {

// A threshold, the scales of a Resize or a region of interest has no more elements than this.
constexpr int64_t kLargestSetting = 8;
constexpr double kLargestShift = 0.125;  // Of an axis.
// No factor is above 1, so values stay within a range that starts at 0 or is centred on it.
constexpr float kLeastGain = 0.8F;
constexpr float kLeastNoiseFactor = 0.98F;
// Drawing a number for each element would keep the device idle for longer than most runs take.
constexpr size_t kNoiseLength = 4096;

template <class Iterator>
int64_t product_of(Iterator first, Iterator last) {
  return std::accumulate(first, last, int64_t{1}, std::multiplies());
}

int64_t element_count(const Tensor& tensor) {
  const Shape shape = tensor.shape();
  return product_of(shape.begin(), shape.end());
}

bool is_byte(keel_dtype dtype) { return dtype == KEEL_UINT8 || dtype == KEEL_INT8; }

// Wider integers are sizes, counts and indices, of which only the model knows the valid values.
bool can_be_data(const Tensor& tensor) {
  switch (tensor.dtype()) {
    case KEEL_FLOAT16:
    case KEEL_BFLOAT16:
    case KEEL_FLOAT32:
    case KEEL_FLOAT64: return element_count(tensor) > 0;
    case KEEL_UINT8:
    case KEEL_INT8:
    case KEEL_BOOL: return element_count(tensor) > kLargestSetting;
    default: return false;
  }
}

// Rotates along the longest axis: an image's width or height, or the rows of a list of points.
// Inputs whose rows belong together, as keypoints and their descriptors do, move alike.
void copy_shifted(const Tensor& from, const Tensor& to, double shift) {
  const Shape shape = from.shape();
  if (shape.empty()) return from.copy_to(to);
  const auto longest = std::ranges::max_element(shape);
  const int64_t stride = product_of(longest + 1, shape.end());
  const int64_t block = *longest * stride;
  const int64_t offset = static_cast<int64_t>(shift * static_cast<double>(*longest)) * stride;
  const std::span source = from.data<float>();
  float* target = to.data<float>().data();
  for (auto first = source.begin(); first != source.end(); first += block)
    target = std::rotate_copy(first, first + offset, first + block, target);
}

}  // namespace

ChangingFeed::ChangingFeed(const Feed& feed, size_t given_count) : noise_(2 * kNoiseLength) {
  const auto is_large = [](const Tensor& tensor) {
    return element_count(tensor) > kLargestSetting;
  };
  const bool has_large_input = std::ranges::any_of(feed.tensors, is_large);
  for (size_t i = 0; i < feed.tensors.size(); ++i) {
    const Tensor& fed = feed.tensors[i];
    if (!can_be_data(fed) || (has_large_input && !is_large(fed))) continue;
    inputs_.push_back({feed.names[i], fed, fed.cast(KEEL_FLOAT32),
                       fed.dtype() == KEEL_FLOAT32 ? fed : fed.cast(KEEL_FLOAT32),
                       i >= given_count});
  }
  for (float& factor : noise_)
    factor = std::uniform_real_distribution(kLeastNoiseFactor, 1.F)(random_);
}

std::vector<std::string> ChangingFeed::names() const {
  std::vector<std::string> names(inputs_.size());
  std::ranges::transform(inputs_, names.begin(), &Input::name);
  return names;
}

void ChangingFeed::advance() {
  const double shift = std::uniform_real_distribution(0.0, kLargestShift)(random_);
  for (const Input& input : inputs_) change(input, shift);
}

void ChangingFeed::change(const Input& input, double shift) {
  const keel_dtype dtype = input.fed.dtype();
  const std::span values = input.scratch.data<float>();
  copy_shifted(input.original, input.scratch, shift);
  if (dtype != KEEL_BOOL) {
    const float gain = std::uniform_real_distribution(kLeastGain, 1.F)(random_);
    for (size_t first = 0; first < values.size(); first += kNoiseLength) {
      const float* noise = noise_.data() + random_() % kNoiseLength;
      for (float& value : values.subspan(first, std::min(kNoiseLength, values.size() - first)))
        value *= gain * *noise++;
    }
  } else if (input.is_generated) {
    // The model may depend on how many elements of the user's mask are true, but not of this one.
    for (float& value : values) value = static_cast<float>(random_() % 2);
  }
  // A cast would truncate, and so make a divisor of 1 a zero.
  if (is_byte(dtype))
    for (float& value : values) value = std::rint(value);
  if (dtype != KEEL_FLOAT32) input.scratch.cast(dtype).copy_to(input.fed);
}

}  // namespace keel::cli
