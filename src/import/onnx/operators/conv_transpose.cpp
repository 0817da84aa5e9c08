#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "import/onnx/operators/window.h"

namespace keel::core::onnx {
namespace {

// The output sizes of a ConvTranspose. Settles how much each window crops.
Shape transposed_sizes(const Call& call, Windows& windows) {
  const size_t rank = windows.size();
  const Extents extra = call.integers("output_padding", rank, 0);
  Extents wanted = call.integers("output_shape");
  if (wanted.size() == rank + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty()) expect_count("sizes in output_shape", wanted.size(), rank);
  Shape sizes;
  for (size_t i = 0; i < rank; ++i) {
    Window& window = windows[i];
    const Dim input = call[0].shape()[i + 2];
    const Dim full = (input - 1) * window.stride + window.span() + extra[i];
    if (wanted.empty() && auto_pad(call) < AutoPad::SameUpper) {
      sizes.push_back(full - window.before - window.after);
    } else {
      sizes.push_back(wanted.empty() ? input * window.stride : wanted[i]);
      split_padding(call, max(full - sizes[i], 0), window);
    }
    call.require().nonnegative(min(sizes[i], input) - 1,
                               {"an input of shape {} leaves no output", call[0].shape()});
  }
  return sizes;
}

// The number whose product with `x` is 1, modulo `modulus`. The two must be coprime.
int64_t modular_inverse(int64_t x, int64_t modulus) {
  int64_t inverse = 1;
  for (int64_t other = 0, rest = modulus; rest != 0;) {
    inverse = std::exchange(other, inverse - x / rest * other);
    x = std::exchange(rest, x % rest);
  }
  return inverse < 0 ? inverse + modulus : inverse;
}

// One axis of a ConvTranspose. Input i reaches position i * stride + tap * dilation, so positions
// that are a stride apart take the same taps. Each such set is a phase, numbered by its first tap.
struct Phases {
  Phases(const Window& given, const Dim& input, const Dim& output)
      : window(given),
        spacing(std::gcd(given.stride, given.dilation)),
        period(given.stride / spacing),
        count(std::min(period, given.size)),
        first(min(floor_div(given.before, given.stride), least_reach())),
        after(max(floor_div(given.before + output - 1, given.stride) + 1 - input,
                  delay(count - 1))) {}

  int64_t taps(int64_t phase) const { return ceil_div(window.size - phase, period); }
  // By how many strides a phase's first tap is ahead of its input.
  int64_t delay(int64_t phase) const { return checked_mul(phase, window.dilation) / window.stride; }
  bool are_alike() const { return taps(0) == taps(count - 1) && delay(count - 1) == 0; }

  // A phase as an ordinary convolution, with its taps reversed. All give as many positions.
  Window plain(int64_t phase) const {
    Window result{.size = taps(phase), .dilation = window.dilation / spacing};
    result.before = result.span() - 1 + delay(phase) - first;
    result.after = after - delay(phase);
    return result;
  }

  // The phase of an output position. Appends what is negative if no tap reaches the position.
  Dim phase_of(const Dim& position, std::vector<Dim>& conditions) const {
    // The first tap solves tap * dilation = position, modulo the stride.
    const int64_t inverse = modular_inverse(window.dilation / spacing, period);
    const Dim phase = mod(floor_div(position + window.before, spacing) * inverse, period);
    conditions.insert(conditions.end(),
                      {-mod(position + window.before, spacing), count - 1 - phase});
    return phase;
  }
  Dim place_in_phase(const Dim& position) const {
    return floor_div(position + window.before, window.stride) - first;
  }

  Window window;
  int64_t spacing;  // Between positions that some tap reaches.
  int64_t period;   // Between the taps of one phase.
  int64_t count;    // Of the phases that have any.
  Dim first;        // How many leading positions of each phase are cropped before they are made.
  Dim after;

 private:
  // No phase's padding may be negative, and none has fewer taps than the last.
  int64_t least_reach() const {
    return checked_mul(taps(count - 1) - 1, window.dilation / spacing);
  }
};

// The convolution of `count` phases along each axis, from `first` on, which must be alike. The
// phases are the innermost part of its channels.
Value convolve_phases(const Call& call, const std::vector<Phases>& axes, const Point& first,
                      const Shape& count, Value bias) {
  const size_t rank = axes.size();
  const Shape w = call[1].shape();
  const int64_t groups = call.integer("group", 1);
  const Dim per_group = floor_div(w[0], groups);
  Windows plain;
  for (size_t i = 0; i < rank; ++i) plain.push_back(axes[i].plain(first[i]));
  const Value split =
      view(call[1], Shape{groups, w[1]} + count + Shape{per_group} + tap_counts(plain),
           [&](const Index& at) {
             Index source{at[0] * per_group + at[2 + rank], at[1]};
             for (size_t i = 0; i < rank; ++i)
               source.push_back(at[2 + i] + first[i] +
                                (plain[i].size - 1 - at[3 + rank + i]) * axes[i].period);
             return source;
           });
  Builder& builder = call.builder();
  const Dim channels = w[1] * groups * product(count);
  if (bias)
    bias = builder.materialized(view(
        bias, {channels}, [&](const Index& k) { return Index{floor_div(k[0], product(count))}; }));
  return add_conv(
      plain, groups, call[0],
      reshape(builder.materialized(split), Shape{channels, per_group} + tap_counts(plain)), bias);
}

}  // namespace

// Each phase is an ordinary convolution, and a View interleaves them. Phases of different sizes are
// not padded to one, as a weight of zero would spread a NaN beyond its window.
Results conv_transpose(const Call& call) {
  const Value x = call[0];
  const Shape w = call[1].shape();
  Windows windows = declared_windows(call, kernel_of(call, call[1]));
  expect_rank(x, w.size(), w.size());
  const size_t rank = windows.size();
  const int64_t groups = call.integer("group", 1);
  const Complaint misfit{"weights of shape {} with group = {} do not fit an input of shape {}", w,
                         groups, x.shape()};
  call.require().nonnegative(Dim(groups) - 1, misfit);
  call.require().equal(x.size(1), w[0], misfit);
  call.require().equal(mod(w[0], groups), 0, misfit);
  const Dim channels = w[1] * groups;
  const Shape shape = Shape{x.size(0), channels} + transposed_sizes(call, windows);

  std::vector<Phases> axes;
  Extents counts;
  Index source = axis_variables(shape);
  std::vector<Dim> conditions;
  Dim phase = 0;
  for (size_t i = 0; i < rank; ++i) {
    const Phases& axis = axes.emplace_back(windows[i], x.shape()[i + 2], shape[i + 2]);
    counts.push_back(axis.count);
    phase = phase * axis.count + axis.phase_of(source[i + 2], conditions);
    source[i + 2] = axis.place_in_phase(source[i + 2]);
  }
  // A position that no tap reaches has the bias too.
  const bool has_gaps = !std::ranges::all_of(conditions, provably_nonnegative);
  const Value bias = call.optional(2) ? reshape(call[2], {channels}) : Value();
  const Value early_bias = has_gaps ? Value() : bias;

  Values parts;
  if (std::ranges::all_of(axes, &Phases::are_alike)) {
    parts = {convolve_phases(call, axes, Point(rank), to_shape(counts), early_bias)};
    source[1] = source[1] * element_count(counts) + phase;
  } else {
    for_each_point(whole(counts), [&](const Point& each) {
      parts.push_back(convolve_phases(call, axes, each, Shape(rank, 1), early_bias));
    });
    source[1] = phase * channels + source[1];
  }
  const Value y =
      masked_view(parts.size() == 1 ? parts[0] : concat(parts, 1), shape, source, conditions);
  return bias && has_gaps ? y + along_axis(bias, 1, rank + 2) : y;
}

}  // namespace keel::core::onnx
