// Runs a model from images to an image at any size, by padding to one that it takes.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

class AnySize {
 public:
  // From images [1, channels, height, width] of one size, to the model's inputs.
  using Arrange = std::function<Values(const Values& images)>;

  // Finds what the sides must be a multiple of, unless the setting `multiple` says, by trying
  // sizes.
  AnySize(const Network& network, const Layout& layout, Choices& choices, size_t images,
          int64_t channels, Arrange arrange);

  // `padding` is a mode of ONNX's Pad. The result is float32 [1, channels, height, width].
  Value apply(const Values& images, const std::string& padding) const;

  int64_t scale() const { return scale_; }
  int64_t result_channels() const { return result_channels_; }
  // If the model has its size built in.
  struct Limit {
    Size size;
    std::string reason;

    // Throws `unsupported` for a larger image.
    void check(Size image) const;
  };
  const std::optional<Limit>& limit() const { return limit_; }

 private:
  // Says why the model does not scale an image of this size by a whole number, if it does not.
  std::optional<std::string> try_size(Size size);
  Value call(const Values& images) const;

  const Network& network_;
  Layout layout_;
  size_t images_;
  int64_t channels_;
  Arrange arrange_;
  bool resizes_;
  int64_t multiple_ = 1;
  int64_t scale_ = 1;
  int64_t result_channels_ = 3;
  std::optional<Limit> limit_;
};

}  // namespace keel::vision
