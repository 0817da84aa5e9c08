// From images to answers: the pipelines behind the commands that take pictures. Link with
// keel_vision. Failures throw keel::Error, and leave a pipeline usable.
//
// An image is a uint8 host tensor of shape [height, width, 3], in RGB order. It is only read during
// a call, and results belong to the caller. A pipeline takes one call at a time, from any thread.
// One that takes an Image takes several at once, after a first call has succeeded.
#ifndef KEEL_VISION_HPP
#define KEEL_VISION_HPP

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "keel/keel.hpp"

namespace keel::vision {

// The command's flags, without their dashes: {{"threshold", "0.5"}, {"precision", "fp16"}}.
using Settings = std::map<std::string, std::string>;

// A file of one picture, turned upright and without its alpha: JPEG or PNG, or with FFmpeg WebP,
// TIFF, BMP, AVIF or HEIC. Any thread may call these four.
KEEL_API Tensor read_image(const std::string& path);
// The same with all that the file has: uint16 if it has 16 bits, and any alpha as a fourth channel.
// Interpolator, Upscaler and write_image take such an image.
KEEL_API Tensor read_image_unchanged(const std::string& path);
// As PNG or JPEG, by the name's ending, and whole or not at all. Only PNG keeps 16 bits and alpha.
KEEL_API void write_image(const Tensor& image, const std::string& path);
// With the colour profile of the file `original`, from which the image was made.
KEEL_API void write_image(const Tensor& image, const std::string& path,
                          const std::string& original);

// The 8-bit planes of a video's frame: Y, Cb and then Cr, with no padding. The default is I420.
struct YuvFormat {
  enum class Matrix : std::uint8_t { Bt601, Bt709, Bt2020 };

  std::int64_t width = 0;
  std::int64_t height = 0;
  std::array<std::int64_t, 2> chroma_step{2, 2};  // The columns and rows that share a sample.
  Matrix matrix = Matrix::Bt601;
  bool is_full_range = false;
};

// RGB pixels, or planes that are converted on the device.
struct Image {
  Image(Tensor rgb) : samples(std::move(rgb)) {}
  // `planes` is a uint8 host tensor of any shape.
  Image(Tensor planes, const YuvFormat& format) : samples(std::move(planes)), yuv(format) {}

  Tensor samples;
  std::optional<YuvFormat> yuv;
};

// Each is made from a model's file, or from a Hugging Face folder that has one. Given a `budget`,
// it shares that with other pipelines and engines, and takes no `memory` setting.
class KEEL_API Pipeline {
 public:
  struct State;  // Not part of the API.

  Pipeline(Pipeline&&) noexcept;
  Pipeline& operator=(Pipeline&&) noexcept;

  // What neither the settings nor the model's files settled, and so was guessed.
  Settings assumed() const;
  // As Session::statistics. It is "{}" while an 8-bit precision awaits its first image.
  std::string statistics() const;
  // How many calls at once keep its device busy: the setting `concurrency`, or else a default,
  // which may grow in a long job.
  int concurrency() const;

 protected:
  [[gnu::visibility("hidden")]] explicit Pipeline(std::unique_ptr<State> state);
  ~Pipeline();
  [[gnu::visibility("hidden")]] State& state() const;

 private:
  std::unique_ptr<State> state_;
};

struct Class {
  std::int64_t index = 0;
  std::string label;  // The index, if it has no name.
  float score = 0;
};

class KEEL_API Classifier : public Pipeline {
 public:
  explicit Classifier(const std::string& model, const Settings& settings = {});
  Classifier(const std::string& model, const Settings& settings, const Budget& budget);
  // The likeliest first.
  std::vector<Class> operator()(const Tensor& image);
  std::vector<Class> operator()(const Image& image);
};

struct Detection {
  std::int64_t index = 0;
  std::string label;
  float score = 0;
  std::array<float, 4> box{};  // x0, y0, x1, y1 in the image's pixels. It is not clipped.
};

// An object's pixels in an image, as COCO's compressed run-length encoding.
struct KEEL_API Mask {
  // bool [height, width]
  Tensor pixels() const;

  std::int64_t height = 0;
  std::int64_t width = 0;
  std::string counts;
};

struct Keypoint {
  float x = 0;  // In the image's pixels, and clipped to it.
  float y = 0;
  float score = 0;
};

// A detection, with whatever else its model gives.
struct Instance : Detection {
  std::optional<Mask> mask;
  std::vector<Keypoint> keypoints;
  // x and y for an oriented box, around which `box` lies.
  std::optional<std::array<std::array<float, 2>, 4>> corners;
  std::int64_t track = 0;  // From 1, once a Tracker has seen it.
};

class KEEL_API Detector : public Pipeline {
 public:
  explicit Detector(const std::string& model, const Settings& settings = {});
  Detector(const std::string& model, const Settings& settings, const Budget& budget);
  // The likeliest first.
  std::vector<Detection> operator()(const Tensor& image);
  std::vector<Detection> operator()(const Image& image);
  // The same, with their masks, keypoints and oriented boxes.
  std::vector<Instance> instances(const Image& image);
  // By index, as far as the classes have names.
  std::vector<std::string> labels() const;
  bool gives_masks() const;
  std::int64_t keypoint_count() const;
};

// Follows objects through one video.
class KEEL_API Tracker {
 public:
  // Objects that score no more than `threshold` only keep tracks alive. It helps to give the
  // detector a lower one, such as 0.1.
  explicit Tracker(float threshold = 0.25F);
  Tracker(Tracker&&) noexcept;
  Tracker& operator=(Tracker&&) noexcept;
  ~Tracker();

  // Takes each frame's objects in turn. Gives those above the threshold, each with its `track`.
  std::vector<Instance> operator()(std::vector<Instance> instances);

 private:
  struct Track;

  float threshold_;
  std::int64_t last_id_ = 0;
  std::vector<Track> tracks_;
};

// Draws them on an image that write_image would take, as the command does. `font` names a TrueType
// or OpenType file, for letters that the built-in font lacks.
KEEL_API void draw(const Tensor& image, const std::vector<Instance>& instances,
                   const std::string& font = "");

class KEEL_API Segmenter : public Pipeline {
 public:
  explicit Segmenter(const std::string& model, const Settings& settings = {});
  Segmenter(const std::string& model, const Settings& settings, const Budget& budget);
  // [height, width]: each pixel's class in int32, or else a matte in float32 from 0 to 1.
  Tensor operator()(const Image& image);
  // It does if the model has one class, or the setting `classes` chooses some.
  bool gives_matte() const;
  std::vector<std::string> labels() const;
};

class KEEL_API DepthEstimator : public Pipeline {
 public:
  explicit DepthEstimator(const std::string& model, const Settings& settings = {});
  DepthEstimator(const std::string& model, const Settings& settings, const Budget& budget);
  // float32 [height, width], in the model's own units.
  Tensor operator()(const Image& image);
};

class KEEL_API Embedder : public Pipeline {
 public:
  explicit Embedder(const std::string& model, const Settings& settings = {});
  Embedder(const std::string& model, const Settings& settings, const Budget& budget);
  // float32 [features]
  Tensor operator()(const Image& image);
};

struct Match {
  std::array<float, 2> first{};  // x and y in the first image, whose corner pixel is at (0, 0).
  std::array<float, 2> second{};
  float score = 0;
};

class KEEL_API Matcher : public Pipeline {
 public:
  // An end-to-end model, or an extractor with the setting `matcher`.
  explicit Matcher(const std::string& model, const Settings& settings = {});
  Matcher(const std::string& model, const Settings& settings, const Budget& budget);
  std::vector<Match> operator()(const Tensor& first, const Tensor& second);
};

// These two also take uint16 images, and alpha as a fourth channel, and keep both. Their
// engine is built again when the type changes; the setting `depth`, 8 or 16, says which is first.
class KEEL_API Interpolator : public Pipeline {
 public:
  explicit Interpolator(const std::string& model, const Settings& settings = {});
  Interpolator(const std::string& model, const Settings& settings, const Budget& budget);
  // The frame at `time`, from 0 to 1. A model that takes no time gives only halves, quarters and
  // so on, down to a 64th.
  Tensor operator()(const Tensor& first, const Tensor& second, double time = 0.5);
};

class KEEL_API Upscaler : public Pipeline {
 public:
  explicit Upscaler(const std::string& model, const Settings& settings = {});
  Upscaler(const std::string& model, const Settings& settings, const Budget& budget);
  Tensor operator()(const Tensor& image);
  // Gives the result's rows in order, each time with its height, so that it is never held whole if
  // the run is tiled. They are only valid during that call.
  using RowSink = std::function<void(const Tensor& rows, int64_t height)>;
  void operator()(const Tensor& image, const RowSink& sink);
};

}  // namespace keel::vision

#endif
