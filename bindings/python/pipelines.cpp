// keel._native: the vision pipelines.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>

#include "python/arrays.h"
#include "python/guarded.h"
#include "vision/video/reader.h"

namespace keel::python {
namespace {

template <typename Pipeline>
nb::class_<Guarded<Pipeline>> bind_pipeline(nb::module_& module, const char* name) {
  using Self = Guarded<Pipeline>;
  return nb::class_<Self>(module, name)
      .def(nb::init<const std::string&, const vision::Settings&>(), nb::call_guard<Unlocked>())
      .def(nb::init<const std::string&, const vision::Settings&, const Budget&>(),
           nb::call_guard<Unlocked>())
      .def("assumed", [](Self& self) { return self.use(std::mem_fn(&Pipeline::assumed)); })
      .def("concurrency", [](Self& self) { return self.use(std::mem_fn(&Pipeline::concurrency)); })
      .def("statistics", [](Self& self) { return self.use(std::mem_fn(&Pipeline::statistics)); });
}

template <typename Pipeline, typename... Rest>
auto call(Guarded<Pipeline>& self, const Tensor& image, const Rest&... rest) {
  return self.use([&](Pipeline& pipeline) { return pipeline(image, rest...); });
}

// `method` takes an Image, which is an array or a video's frame.
template <typename Pipeline, typename Method>
auto call_on(Guarded<Pipeline>& self, nb::handle given, const Method& method) {
  Borrower borrower;
  const vision::Image image = nb::isinstance<vision::Frame>(given)
                                  ? nb::cast<const vision::Frame&>(given).image()
                                  : borrower.input(given);
  return self.share([&](Pipeline& pipeline) { return std::invoke(method, pipeline, image); });
}

template <typename Pipeline>
auto call_on(Guarded<Pipeline>& self, nb::handle given) {
  return call_on(self, given,
                 [](Pipeline& pipeline, const vision::Image& image) { return pipeline(image); });
}

// An Instance as Python has it: number, label, score, box, mask, keypoints, corners and track.
using MaskFields = std::tuple<int64_t, int64_t, std::string>;
using InstanceFields =
    std::tuple<int64_t, std::string, float, std::array<float, 4>, std::optional<MaskFields>,
               std::vector<std::tuple<float, float, float>>, decltype(vision::Instance::corners),
               int64_t>;

vision::Mask mask_of(const MaskFields& fields) {
  const auto& [height, width, counts] = fields;
  return {height, width, counts};
}

std::vector<InstanceFields> fields_of(const std::vector<vision::Instance>& instances) {
  std::vector<InstanceFields> all(instances.size());
  for (size_t i = 0; i < all.size(); ++i) {
    const vision::Instance& own = instances[i];
    all[i] = {own.index, own.label, own.score, own.box, {}, {}, own.corners, own.track};
    if (own.mask) std::get<4>(all[i]).emplace(own.mask->height, own.mask->width, own.mask->counts);
    for (const auto& [x, y, score] : own.keypoints) std::get<5>(all[i]).emplace_back(x, y, score);
  }
  return all;
}

std::vector<vision::Instance> instances_of(const std::vector<InstanceFields>& all) {
  std::vector<vision::Instance> instances;
  for (const auto& [index, label, score, box, mask, keypoints, corners, track] : all) {
    instances.push_back({{index, label, score, box}, {}, {}, corners, track});
    if (mask) instances.back().mask = mask_of(*mask);
    for (const auto& [x, y, own] : keypoints) instances.back().keypoints.push_back({x, y, own});
  }
  return instances;
}

template <typename Pipeline>
auto bind_array_pipeline(nb::module_& module, const char* name) {
  return bind_pipeline<Pipeline>(module, name)
      .def("run", [](Guarded<Pipeline>& self, nb::handle image) {
        return to_python(call_on(self, image));
      });
}

}  // namespace

void bind_pipelines(nb::module_& module) {
  using namespace vision;
  module.def("read_image", [](const std::string& path, bool is_unchanged) {
    const Tensor image = (Unlocked(), is_unchanged ? read_image_unchanged(path) : read_image(path));
    return to_python(image);
  });
  module.def("decode_image", [](const nb::bytes& data, bool is_unchanged) {
    std::string bytes(data.c_str(), data.size());
    const Tensor image = [&] {
      const Unlocked unlocked;
      const Tensor pixels = decode_picture(bytes, "the image's bytes").pixels;
      return is_unchanged ? pixels : converted(pixels, KEEL_UINT8, 3);
    }();
    return to_python(image);
  });
  bind_videos(module);
  module.def("write_image",
             [](nb::handle array, const std::string& path, const std::string& original) {
               Borrower borrower;
               const Tensor image = borrower.input(array);
               const Unlocked unlocked;
               original.empty() ? write_image(image, path) : write_image(image, path, original);
             });
  bind_pipeline<Classifier>(module, "Classifier")
      .def("run", [](Guarded<Classifier>& self, nb::handle image) {
        nb::list list;
        for (const auto& [index, label, score] : call_on(self, image))
          list.append(nb::make_tuple(index, label, score));
        return list;
      });
  bind_pipeline<Detector>(module, "Detector")
      .def("labels",
           [](Guarded<Detector>& self) { return self.use(std::mem_fn(&Detector::labels)); })
      .def("run", [](Guarded<Detector>& self, nb::handle image) {
        return fields_of(call_on(self, image, &Detector::instances));
      });
  nb::class_<Tracker>(module, "Tracker")
      .def(nb::init<float>())
      .def("run", [](Tracker& self, const std::vector<InstanceFields>& found) {
        return fields_of(self(instances_of(found)));
      });
  module.def("mask_pixels",
             [](const MaskFields& mask) { return to_python(mask_of(mask).pixels()); });
  module.def("draw", [](nb::handle array, const std::vector<InstanceFields>& found,
                        const std::string& font) {
    Borrower borrower;
    const Tensor image = borrower.input(array);
    const Unlocked unlocked;
    draw(image, instances_of(found), font);
  });
  bind_array_pipeline<Segmenter>(module, "Segmenter").def("labels", [](Guarded<Segmenter>& self) {
    return self.use(std::mem_fn(&Segmenter::labels));
  });
  bind_array_pipeline<DepthEstimator>(module, "DepthEstimator");
  bind_array_pipeline<Embedder>(module, "Embedder");
  bind_pipeline<Matcher>(module, "Matcher")
      .def("run", [](Guarded<Matcher>& self, nb::handle a, nb::handle b) {
        nb::list list;
        for (const auto& [first, second, score] :
             call(self, Borrower().input(a), Borrower().input(b)))
          list.append(
              nb::make_tuple(nb::tuple(nb::cast(first)), nb::tuple(nb::cast(second)), score));
        return list;
      });
  bind_pipeline<Interpolator>(module, "Interpolator")
      .def("run",
           [](Guarded<Interpolator>& self, nb::handle first, nb::handle second, double time) {
             return to_python(call(self, Borrower().input(first), Borrower().input(second), time));
           });
  bind_pipeline<Upscaler>(module, "Upscaler")
      .def("run", [](Guarded<Upscaler>& self, nb::handle image) {
        return to_python(call(self, Borrower().input(image)));
      });
}

}  // namespace keel::python
