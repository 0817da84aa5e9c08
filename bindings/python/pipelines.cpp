// keel._native: the vision pipelines.
#include <nanobind/stl/array.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "keel/vision.hpp"
#include "python/arrays.h"
#include "python/guarded.h"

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
      .def("statistics", [](Self& self) { return self.use(std::mem_fn(&Pipeline::statistics)); });
}

template <typename Pipeline, typename... Rest>
auto call(Guarded<Pipeline>& self, const Tensor& image, const Rest&... rest) {
  return self.use([&](Pipeline& pipeline) { return pipeline(image, rest...); });
}

}  // namespace

void bind_pipelines(nb::module_& module) {
  using namespace vision;
  module.def("read_image", [](const std::string& path, bool is_unchanged) {
    const Tensor image = (Unlocked(), is_unchanged ? read_image_unchanged(path) : read_image(path));
    return to_python(image);
  });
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
        for (const auto& [index, label, score] : call(self, Borrower().input(image)))
          list.append(nb::make_tuple(index, label, score));
        return list;
      });
  bind_pipeline<Detector>(module, "Detector")
      .def("run", [](Guarded<Detector>& self, nb::handle image) {
        nb::list list;
        for (const auto& [index, label, score, box] : call(self, Borrower().input(image)))
          list.append(nb::make_tuple(index, label, score, nb::tuple(nb::cast(box))));
        return list;
      });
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
