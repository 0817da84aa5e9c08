// Annotations in YOLO's format: a text file for each image, with a line for each object.
#pragma once

#include "vision/coco/dataset.h"

namespace keel::vision::coco {

// A line has a class's number, and then shares of the image's sides: a box's centre and size, with
// any keypoints after them, or a polygon's corners. One that does not is `invalid_input`.
class YoloLabels {
 public:
  // The folder of labels that goes with a folder of images, if there is one.
  static std::optional<std::string> find(const std::string& images);

  // `names` are the images' paths within their folder. One that has no file shows no object.
  // `keypoints` is how many an object has, or 0 if the labels are to say.
  YoloLabels(const std::string& folder, const std::vector<std::string>& names, size_t keypoints);

  // Throws unless all classes' numbers are below `count`.
  void require_classes(size_t count) const;
  size_t classes() const { return classes_; }
  // Gives a data set of those images its truths, once it has their sizes. Of the `wanted` parts,
  // says which the labels have.
  Parts annotate(Dataset& dataset, Parts wanted) const;

 private:
  struct Label {
    Object object;
    std::vector<double> polygon;
  };

  Label parse(const std::vector<double>& numbers, const std::string& place);

  std::vector<Label> labels_;
  size_t keypoints_;
  size_t classes_ = 0;
  std::string place_of_last_class_;
};

}  // namespace keel::vision::coco
