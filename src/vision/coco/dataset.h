// COCO's files of annotations and of results. One that is not as it should be is `invalid_input`.
#pragma once

#include <optional>

#include "vision/image/image.h"
#include "vision/model/field.h"

namespace keel::vision::coco {

constexpr double kLargestArea = 1e10;

// An annotation or a result. Images and categories are named by their positions in the Dataset.
struct Object {
  size_t image = 0;
  size_t category = 0;
  std::array<double, 4> bounds{};  // x, y, width and height.
  double area = 0;
  double score = 0;
  bool is_crowd = false;
  std::optional<Mask> mask;
  // x, y, and a score. An annotation's is above 0 if the point is labelled.
  std::vector<std::array<double, 3>> keypoints;
};

// What there is to measure besides boxes.
struct Parts {
  bool has_masks = false;
  size_t keypoints = 0;  // For each object.
};

struct Dataset {
  struct Entry {
    std::string id;    // As JSON.
    std::string name;  // An image's is that of its file.
    Size size;         // An image's, if it is known.
  };

  Dataset() = default;
  // Reads the boxes.
  explicit Dataset(const Field& file);
  // Adds those of the `wanted` parts that the file has, and says which those are.
  Parts read_parts(const Field& file, Parts wanted);

  std::vector<Object> read_results(const Field& list) const;
  std::string results_json(const std::vector<Object>& results) const;

  // In the order of their identifiers.
  std::vector<Entry> images;
  std::vector<Entry> categories;
  std::vector<Object> truths;
};

// Those that the first of a file's results has.
Parts parts_of_results(const Field& list);

}  // namespace keel::vision::coco
