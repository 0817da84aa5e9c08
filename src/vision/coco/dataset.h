// COCO's files of annotations and of results. One that is not as it should be is `invalid_input`.
#pragma once

#include <array>
#include <cstdint>
#include <string>
#include <vector>

namespace keel::vision::coco {

constexpr double kLargestArea = 1e10;

// Images and categories are named by their positions in the Dataset.
struct Box {
  size_t image = 0;
  size_t category = 0;
  std::array<double, 4> bounds{};  // x, y, width and height.
  double area = 0;
  double score = 0;
  bool is_crowd = false;
};

struct Dataset {
  struct Entry {
    std::string id;    // As JSON.
    std::string name;  // An image's is that of its file.
  };

  explicit Dataset(const std::string& path);

  std::vector<Box> read_results(const std::string& path) const;
  std::string results_json(const std::vector<Box>& results) const;

  // In the order of their identifiers.
  std::vector<Entry> images;
  std::vector<Entry> categories;
  std::vector<Box> truths;
};

}  // namespace keel::vision::coco
