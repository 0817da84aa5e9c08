// What the pipelines share that give a number for each of an image's pixels.
#pragma once

#include "vision/pipelines/one_image.h"

namespace keel::vision {

class ImageMap : public OneImage {
 public:
  using OneImage::OneImage;

  // [height, width]
  Tensor map_of(const Image& image);

 protected:
  // An output that has a grid over the model's input.
  struct Grid {
    size_t output = 0;
    int64_t channels = 1;
    bool has_channels_last = false;
  };

  // The first whose name has one of the words, or else the first. Throws `unsupported` for none.
  static Grid find_grid(const Network& network, const Layout& layout,
                        std::initializer_list<std::string_view> words);
  // Makes sure that the model sees all of an image, and guesses the rest of its preprocessing.
  void read_geometry(const Layout& layout);
  // As float32 [1, channels, height, width].
  static Value planes_of(const Network& network, const Grid& grid, const Values& outputs);
  // Such planes at the image's pixels, by one of GridSample's modes. It may be called only once.
  static Value at_pixels(const Value& planes, const char* mode);

  bool aligns_corners_ = false;  // The centres of the corner pixels, and not their edges.

 private:
  static std::optional<Grid> grid_of(const Port& port, const Layout& layout);
  void feed_decoder(const Framing& framing, const Image& image, Tensors& inputs) const final;
};

}  // namespace keel::vision
