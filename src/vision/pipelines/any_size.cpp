#include "vision/pipelines/any_size.h"

#include <algorithm>

#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr int64_t kLargestMultiple = 128;

// An odd number of multiples each way, and larger than the model's own size, so that whatever has
// that size built in shows.
Size trial_size(int64_t multiple, std::optional<Size> own) {
  constexpr int64_t kLeast = 128;
  const int64_t side = own ? std::max({own->width * 2, own->height * 2, kLeast}) : kLeast;
  const int64_t count = (side / multiple + 1) | 1;
  return {multiple * (count + 2), multiple * count};
}

}  // namespace

AnySize::AnySize(const Network& network, const Layout& layout, Choices& choices, size_t images,
                 int64_t channels, Arrange arrange)
    : network_(network),
      layout_(layout),
      images_(images),
      channels_(channels),
      arrange_(std::move(arrange)),
      resizes_(layout.size.has_value()) {
  const bool is_given = choices.is_given("multiple");
  if (is_given) multiple_ = choices.whole_number("multiple", 1, 1024);
  std::optional<std::string> problem;
  while ((problem = try_size(trial_size(multiple_, layout.size))) && !is_given &&
         multiple_ < kLargestMultiple)
    multiple_ *= 2;
  if (problem && layout.size) {
    resizes_ = false;
    limit_ = {*layout.size, *problem};
    problem = try_size(*layout.size);
  }
  if (problem) network.refuse("does not turn an image into an image: " + *problem);
}

Value AnySize::call(const Values& images) const {
  return layout_.from_model(images[0].graph->call(network_.model, arrange_(images), resizes_)[0]);
}

std::optional<std::string> AnySize::try_size(Size size) {
  Graph graph;
  Values images;
  while (images.size() < images_)
    images.push_back(graph.input(format("image{}", images.size()), KEEL_FLOAT32,
                                 {1, channels_, size.height, size.width}));
  graph.output(call(images));
  try {
    const Port result = Network(graph.finish()).outputs.front();
    scale_ = result.from_end(0) / size.width;
    result_channels_ = result.from_end(2);
    const Shape expected{1, result_channels_ == 1 ? 1 : 3, size.height * scale_,
                         size.width * scale_};
    if (scale_ > 0 && result.shape == expected) return std::nullopt;
    return format("{}x{} pixels give {} channels of {}x{}", size.width, size.height,
                  result_channels_, result.from_end(0), result.from_end(1));
  } catch (const Error& error) {
    if (error.code() == KEEL_CANCELLED || error.code() == KEEL_OUT_OF_MEMORY) throw;
    return error.what();
  }
}

Value AnySize::apply(const Values& images, const std::string& padding) const {
  Graph& graph = *images[0].graph;
  const Value size = sizes_of(images[0], 2, 4);
  const Value step = graph.integers({multiple_});
  const Value padded_size = limit_ ? graph.integers({limit_->size.height, limit_->size.width})
                                   : (size + graph.integers({multiple_ - 1})) / step * step;
  Values padded = images;
  if (!limit_ && multiple_ == 1) return call(padded);
  for (Value& image : padded)
    image = op("Pad",
               {image, concat({graph.integers(Shape(6)), padded_size - sizes_of(image, 2, 4)}, 0)},
               {{"mode", padding}});
  return op("Slice", {call(padded), graph.integers({0, 0}), size * graph.integers({scale_}),
                      graph.integers({2, 3})});
}

void AnySize::Limit::check(Size image) const {
  if (image.width > size.width || image.height > size.height)
    fail(KEEL_UNSUPPORTED,
         "the image is {}x{}, but the model has {}x{} built in and must be exported for any size "
         "({})",
         image.width, image.height, size.width, size.height, reason);
}

}  // namespace keel::vision
