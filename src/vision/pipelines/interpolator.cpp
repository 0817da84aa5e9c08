#include <algorithm>
#include <cmath>

#include "vision/model/colours.h"
#include "vision/pipelines/any_depth.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr int64_t kMostChannels = 11;

// What the 11-channel form takes after the time: x and y from -1 to 1, and their steps.
Values coordinate_planes(const Value& frame, const Value& plane_shape) {
  Graph& graph = *frame.graph;
  Values planes(4);
  for (const int64_t axis : {3, 2}) {
    const Value count = reshape(sizes_of(frame, axis, axis + 1), {});
    const Value step = graph.number(2) / (cast(count, KEEL_FLOAT32) + -1.0);
    const Value indices = op("Range", {graph.integers({0}, {}), count, graph.integers({1}, {})});
    const Value line = cast(indices, KEEL_FLOAT32) * step + -1.0;
    planes[3 - axis] = op("Expand", {axis == 3 ? line : unsqueeze(line, {1}), plane_shape});
    planes[5 - axis] = op("Expand", {step, plane_shape});
  }
  return planes;
}

// How a model takes two frames and the time between them.
class Form {
 public:
  explicit Form(const Network& network) : inputs_(network.inputs) {
    const auto found = inputs_.empty() ? std::nullopt : Layout::of(inputs_[0], kMostChannels);
    const int64_t channels = found ? found->channels : 0;
    const bool is_known = inputs_.size() == 1
                              ? channels == 6 || channels == 7 || channels == 11
                              : channels == 3 && inputs_.size() <= 3 && Layout::of(inputs_[1]);
    if (!is_known)
      network.refuse(
          "does not take two frames, or one tensor of 6, 7 or 11 channels, as RIFE does");
    layout = *found;
    takes_time = inputs_.size() == 3 || channels > 6;
  }

  Values arrange(const Values& frames, const Value& time) const {
    Graph& graph = *time.graph;
    const Value plane_shape = concat({graph.integers({1, 1}), sizes_of(frames[0], 2, 4)}, 0);
    const Value time_plane = op("Expand", {time, plane_shape});
    Values parts = frames;
    if (inputs_.size() == 1) {
      if (takes_time) parts.push_back(time_plane);
      if (layout.channels == kMostChannels)
        std::ranges::copy(coordinate_planes(frames[0], plane_shape), std::back_inserter(parts));
      return {layout.to_model(concat(parts, 1))};
    }
    for (Value& part : parts) part = layout.to_model(part);
    if (!takes_time) return parts;
    const Port& port = inputs_.back();
    const bool is_plane = port.shape.size() == 4 && port.shape[2] != 1;
    parts.push_back(
        cast(is_plane ? layout.to_model(time_plane) : reshape(time, Shape(port.shape.size(), 1)),
             port.dtype));
    return parts;
  }

  Layout layout;
  bool takes_time = false;

 private:
  std::vector<Port> inputs_;
};

// As a grey image.
Tensor alpha_of(const Tensor& image) {
  Tensor grey = converted(image, image.dtype(), 3);
  with_samples(image, [&]<typename T>(std::span<T> samples) {
    const std::span<T> to = grey.data<T>();
    for (size_t i = 0; i < to.size(); ++i) to[i] = samples[i / 3 * 4 + 3];
  });
  return grey;
}

Tensor with_alpha(const Tensor& colours, const Tensor& grey) {
  Tensor image = converted(colours, colours.dtype(), 4);
  with_samples(grey, [&]<typename T>(std::span<T> samples) {
    const std::span<T> to = image.data<T>();
    for (size_t i = 0; i < samples.size(); i += 3)
      to[i / 3 * 4 + 3] = static_cast<T>((samples[i] + samples[i + 1] + samples[i + 2] + 1) / 3);
  });
  return image;
}

class InterpolatorState : public AnyDepth {
 public:
  InterpolatorState(const std::string& path, const Settings& settings,
                    const std::optional<Budget>& budget)
      : AnyDepth(path, settings, budget), form_(network_) {
    start();
  }

  bool takes_time() const { return form_.takes_time; }

  Tensor between(const Tensor& first, const Tensor& second, double time) {
    const keel_dtype dtype = first.dtype();
    if (time == 0 || time == 1) return (time == 0 ? first : second).cast(dtype);
    if (channels_of(first) == 4) {
      // An outline moves with its picture, so the model makes that too, unless it stands still.
      const Tensor colours = between(converted(first, dtype, 3), converted(second, dtype, 3), time);
      const auto [from, to] = std::pair(alpha_of(first), alpha_of(second));
      const bool is_still = std::ranges::equal(from.data<uint8_t>(), to.data<uint8_t>());
      return with_alpha(colours, is_still ? from : between(from, to, time));
    }
    Tensor made = runner.run(feed(first, second, time)).front();
    if (takes_time() || time == 0.5) return made;
    return time < 0.5 ? between(first, made, 2 * time) : between(made, second, 2 * time - 1);
  }

 private:
  void build(keel_dtype dtype, double white) final {
    const Colours colours(choices, form_.layout);

    Graph graph;
    Values frames;
    for (const char* name : {"first", "second"})
      frames.push_back(
          colours.encode(cast(graph.input(name, dtype, {-1, -1, 3}), KEEL_FLOAT32), white));
    const Value time = graph.input("time", KEEL_FLOAT32, {});
    const AnySize model(network_, form_.layout, choices, 2, 3, [&](const Values& padded) {
      Graph* const own = padded[0].graph;
      return form_.arrange(padded, own == &graph ? time : own->number(0.5));
    });
    if (model.scale() != 1 || model.result_channels() != 3)
      network_.refuse("does not give a frame like those that it takes");
    limit_ = model.limit();
    graph.output(
        cast(rounded(colours.decode(model.apply(frames, "constant"), white), white), dtype));
    runner.start(graph.finish(), choices, [&](const Tensor& first, const Tensor& second) {
      const Tensor& next = first.shape() == second.shape() ? second : first;
      return feed(converted(first, dtype, 3), converted(next, dtype, 3), 0.5);
    });
  }

  static Tensors feed(const Tensor& first, const Tensor& second, double time) {
    const Tensor when = Tensor::zeros(KEEL_FLOAT32, {});
    when.data<float>()[0] = static_cast<float>(time);
    return {first, second, when};
  }

  Form form_;
};

}  // namespace

Interpolator::Interpolator(const std::string& model, const Settings& settings)
    : Pipeline(std::make_unique<InterpolatorState>(model, settings, std::nullopt)) {}

Interpolator::Interpolator(const std::string& model, const Settings& settings, const Budget& budget)
    : Pipeline(std::make_unique<InterpolatorState>(model, settings, budget)) {}

Tensor Interpolator::operator()(const Tensor& first, const Tensor& second, double time) {
  constexpr double kFinestStep = 1.0 / 64;
  auto& own = static_cast<InterpolatorState&>(state());
  const Size size = size_of_pixels(first);
  if (const Size other = size_of_pixels(second); other != size)
    fail(KEEL_INVALID_INPUT, "the frames must have one size, but are {}x{} and {}x{}", size.width,
         size.height, other.width, other.height);
  if (!(time >= 0 && time <= 1))
    fail(KEEL_INVALID_INPUT, "the time must be from 0 to 1, not {}", time);
  if (!own.takes_time() && std::fmod(time, kFinestStep) != 0)
    fail(KEEL_INVALID_INPUT,
         "this model takes no time, so it gives only halves, quarters and so on, and not {:.3g}",
         time);
  const auto [from, to] = made_alike(first, second);
  own.prepare_for(from);
  return own.between(from, to, time);
}

}  // namespace keel::vision
