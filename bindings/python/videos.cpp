// keel._native: the frames of videos and streams.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/unlocked.h"
#include "vision/video/video.h"

namespace keel::python {
namespace {

// One thread at a time may ask it for a frame, as its generator ensures.
class Reader {
 public:
  Reader(const std::string& word, bool is_path, std::optional<bool> is_live,
         double reconnect_seconds, bool tolerates_damage) {
    const vision::VideoOptions options{tolerates_damage, is_live, reconnect_seconds,
                                       [this] { handle_signals(); },
                                       [this](std::string_view text) {
                                         const std::scoped_lock lock(mutex_);
                                         warnings_.emplace_back(text);
                                       }};
    const Waiting waiting(*this);
    const auto source = is_path ? std::nullopt : vision::Source::named(word);
    source ? video_.emplace(*source, options) : video_.emplace(word, options);
    video_->start({}, /*for_model=*/true);
  }

  bool is_live() const { return video_->stream().is_live; }

  // An interlaced frame is given as its first field.
  std::optional<vision::Frame> next() {
    const Waiting waiting(*this);
    std::optional<vision::Frame> frame = video_->next();
    if (!frame) return std::nullopt;
    if (video_->stream().first_field) video_->next();
    return frame;
  }

  std::vector<std::string> take_warnings() {
    const std::scoped_lock lock(mutex_);
    return std::exchange(warnings_, {});
  }

 private:
  struct Waiting {
    explicit Waiting(Reader& its_reader) : reader(its_reader) { reader.unlocked_.emplace(); }
    Waiting(const Waiting&) = delete;
    Waiting& operator=(const Waiting&) = delete;
    ~Waiting() { reader.unlocked_.reset(); }

    Reader& reader;
  };

  // So that Ctrl-C ends the wait for a silent source.
  void handle_signals() {
    unlocked_.reset();
    if (PyErr_CheckSignals() != 0) throw nb::python_error();
    unlocked_.emplace();
  }

  std::optional<Unlocked> unlocked_;
  std::mutex mutex_;
  std::vector<std::string> warnings_;
  std::optional<vision::Video> video_;
};

}  // namespace

void bind_videos(nb::module_& module) {
  nb::class_<vision::Frame>(module, "Frame")
      .def_prop_ro("time", [](const vision::Frame& self) { return self.seconds; })
      .def_prop_ro("dropped", [](const vision::Frame& self) { return self.dropped.value_or(0); })
      .def("rgb", [](const vision::Frame& self) {
        const Tensor rgb = (Unlocked(), self.rgb());
        return to_python(rgb);
      });
  nb::class_<Reader>(module, "Video")
      .def(nb::init<const std::string&, bool, std::optional<bool>, double, bool>(), nb::arg(),
           nb::arg(), nb::arg().none(), nb::arg(), nb::arg())
      .def("is_live", &Reader::is_live)
      .def("next", &Reader::next)
      .def("take_warnings", &Reader::take_warnings);
}

}  // namespace keel::python
