#include "vision/coco/yolo_labels.h"

#include <algorithm>
#include <charconv>
#include <cmath>
#include <set>

#include "platform/os.h"
#include "vision/files.h"
#include "vision/image/mask.h"
#include "vision/text.h"

namespace keel::vision::coco {
namespace {

constexpr size_t kBoxNumbers = 5;

// labelImg keeps the classes' names among the labels.
bool is_label_file(const os::FolderEntry& entry) {
  return entry.is_file() && entry.name.ends_with(".txt") && !entry.name.starts_with('.') &&
         !is_among(lower_case(entry.name), {"classes.txt", "labels.txt"}) &&
         !mentions(entry.name, {"readme"});
}

std::vector<double> numbers_on(const std::string& line, const std::string& place) {
  std::vector<double> numbers;
  for (const std::string& word : split(line.substr(0, line.find('#')), " \t")) {
    if (word.empty()) continue;
    const char* end = word.data() + word.size();
    double number = NAN;
    if (std::from_chars(word.data(), end, number).ptr != end || !std::isfinite(number))
      fail(KEEL_INVALID_INPUT, "{} has \"{}\"; expected numbers with blanks between them", place,
           word.substr(0, 40));
    numbers.push_back(number);
  }
  return numbers;
}

struct Line {
  size_t image;
  std::vector<double> numbers;
  std::string place;
};

// Whether a line reads as a box and then points of two numbers, and not as a polygon. A pose's
// points lie in its box. So may a small polygon's, but its first two pairs are corners like the
// others: the second lies in that box too, and the first is not amid the rest.
bool has_points_in_box(const std::vector<double>& numbers) {
  constexpr double kReach = 0.6;  // From the centre, in sides. A point may be just outside.
  constexpr double kMiddle = 0.3;
  bool is_amid_points = true;
  bool is_size_inside = true;
  for (const size_t axis : {0, 1}) {
    const double centre = numbers[1 + axis];
    const auto is_inside = [&](double at) {
      return std::abs(at - centre) <= kReach * numbers[3 + axis];
    };
    double least = INFINITY;
    double most = -least;
    for (size_t i = kBoxNumbers; i < numbers.size(); i += 2) {
      if (numbers[i] <= 0 && numbers[i + 1] <= 0) continue;  // It is not labelled.
      if (!is_inside(numbers[i + axis])) return false;
      least = std::min(least, numbers[i + axis]);
      most = std::max(most, numbers[i + axis]);
    }
    is_amid_points =
        is_amid_points && std::abs(centre - (least + most) / 2) <= kMiddle * (most - least);
    is_size_inside = is_size_inside && is_inside(numbers[3 + axis]);
  }
  return is_amid_points || !is_size_inside;
}

// How many keypoints the lines have, or 0. A pose's line can be as long as a polygon's, but all
// poses are equally long.
size_t keypoints_on(const std::vector<Line>& lines) {
  const size_t length = lines.front().numbers.size();
  if (length <= kBoxNumbers ||
      std::ranges::any_of(lines, [&](const Line& line) { return line.numbers.size() != length; }))
    return 0;
  const size_t rest = length - kBoxNumbers;
  bool has_visibilities = rest % 3 == 0;
  size_t poses = 0;
  for (const auto& [image, numbers, place] : lines) {
    for (size_t i = kBoxNumbers + 2; i < length; i += 3)
      has_visibilities = has_visibilities && numbers[i] == std::floor(numbers[i]);
    if (rest % 2 == 0 && has_points_in_box(numbers)) ++poses;
  }
  return has_visibilities ? rest / 3 : 2 * poses > lines.size() ? rest / 2 : 0;
}

}  // namespace

std::optional<std::string> YoloLabels::find(const std::string& images) {
  constexpr std::string_view kImages = "/images/";
  std::vector<std::string> places{os::joined_path(images, "labels")};
  std::string beside = os::real_path(images).value_or("") + '/';
  if (const size_t at = beside.rfind(kImages); at != std::string::npos)
    places.push_back(beside.replace(at, kImages.size(), "/labels/"));
  for (const std::string& place : places)
    if (os::is_folder(place)) return place;
  if (std::ranges::any_of(os::list_folder_if_there(images), is_label_file)) return images;
  return std::nullopt;
}

YoloLabels::YoloLabels(const std::string& folder, const std::vector<std::string>& names,
                       size_t keypoints)
    : keypoints_(keypoints) {
  std::set<std::string> paths;
  std::set<std::string> folders;
  std::vector<Line> lines;
  for (size_t image = 0; image < names.size(); ++image) {
    const std::string& name = names[image];
    const std::string path =
        os::joined_path(folder, name.substr(0, name.size() - os::suffix_of(name).size()) + ".txt");
    paths.insert(os::comparable_path(path));
    folders.insert(os::folder_of(path));
    if (!os::status_of(path)) continue;
    size_t number = 0;
    for (const std::string& line : lines_of(read_file(path, size_t{1} << 26), path)) {
      const std::string place = format("line {} of \"{}\"", ++number, path);
      if (std::vector<double> numbers = numbers_on(line, place); !numbers.empty())
        lines.push_back({image, std::move(numbers), place});
    }
  }
  for (const std::string& place : folders)
    for (const os::FolderEntry& entry : os::list_folder_if_there(place))
      if (const std::string path = os::joined_path(place, entry.name);
          is_label_file(entry) && !paths.contains(os::comparable_path(path)))
        fail(KEEL_INVALID_INPUT, "\"{}\" labels no image; add the image, or remove the file", path);
  if (lines.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" has no labels for these images", folder);
  if (keypoints_ == 0) keypoints_ = keypoints_on(lines);
  for (const auto& [image, numbers, place] : lines)
    labels_.emplace_back(parse(numbers, place)).object.image = image;
}

YoloLabels::Label YoloLabels::parse(const std::vector<double>& numbers, const std::string& place) {
  constexpr double kMostClasses = 1 << 20;
  if (numbers[0] < 0 || numbers[0] >= kMostClasses || numbers[0] != std::floor(numbers[0]))
    fail(KEEL_INVALID_INPUT, "{} begins with {}; expected a class's number", place, numbers[0]);
  const auto share = [&](size_t i) {
    if (numbers[i] < -1 || numbers[i] > 2)
      fail(KEEL_INVALID_INPUT, "{} has {}; expected a share of the image's side, from 0 to 1",
           place, numbers[i]);
    return numbers[i];
  };
  Label label;
  Object& object = label.object;
  object.category = static_cast<size_t>(numbers[0]);
  if (object.category >= classes_) place_of_last_class_ = place;
  classes_ = std::max(classes_, object.category + 1);

  const size_t rest = std::max(numbers.size(), kBoxNumbers) - kBoxNumbers;
  if (keypoints_ == 0 && rest > 0 && rest % 2 == 0) {
    for (size_t i = 1; i < numbers.size(); ++i) label.polygon.push_back(share(i));
    for (const size_t axis : {0, 1}) {
      double most = object.bounds[axis] = label.polygon[axis];
      for (size_t i = axis; i < label.polygon.size(); i += 2) {
        object.bounds[axis] = std::min(object.bounds[axis], label.polygon[i]);
        most = std::max(most, label.polygon[i]);
      }
      object.bounds[axis + 2] = most - object.bounds[axis];
    }
    return label;
  }
  const size_t each = keypoints_ > 0 && rest == 2 * keypoints_ ? 2 : 3;
  if (numbers.size() < kBoxNumbers || rest % each != 0 ||
      (rest > 0 && keypoints_ > 0 && rest != each * keypoints_))
    fail(KEEL_INVALID_INPUT, "{} has {} numbers; expected a class, and a box{}", place,
         numbers.size(), keypoints_ > 0 ? format(" with {} keypoints", keypoints_) : " or polygon");
  if (share(3) < 0 || share(4) < 0) fail(KEEL_INVALID_INPUT, "{} has a negative size", place);
  object.bounds = {share(1) - share(3) / 2, share(2) - share(4) / 2, share(3), share(4)};
  for (size_t i = kBoxNumbers; i < numbers.size(); i += each) {
    const double is_inside = numbers[i] >= 0 && numbers[i + 1] >= 0 ? 1 : 0;
    object.keypoints.push_back({share(i), share(i + 1), each == 3 ? numbers[i + 2] : is_inside});
  }
  return label;
}

void YoloLabels::require_classes(size_t count) const {
  if (classes_ > count)
    fail(KEEL_INVALID_INPUT, "{} has the class {}, but the model's end at {}", place_of_last_class_,
         classes_ - 1, count - 1);
}

Parts YoloLabels::annotate(Dataset& dataset, Parts wanted) const {
  // What a person typically fills of their box, by which Ultralytics scales keypoints' errors.
  constexpr double kFilledShare = 0.53;
  Parts parts{wanted.has_masks &&
              std::ranges::none_of(labels_, [](const Label& own) { return own.polygon.empty(); })};
  for (auto [object, polygon] : labels_) {
    const Size size = dataset.images[object.image].size;
    const std::array sides{static_cast<double>(size.width), static_cast<double>(size.height)};
    for (size_t i = 0; i < 4; ++i) object.bounds[i] *= sides[i % 2];
    for (size_t i = 0; i < polygon.size(); ++i) polygon[i] *= sides[i % 2];
    for (std::array<double, 3>& point : object.keypoints)
      point = {point[0] * sides[0], point[1] * sides[1], point[2]};
    object.area = object.bounds[2] * object.bounds[3];
    if (parts.has_masks) {
      const Runs runs = Runs::of_polygons(size, {polygon});
      object.mask = runs.mask();
      object.area = static_cast<double>(runs.area());
    }
    if (!object.keypoints.empty() && wanted.keypoints > 0) {
      parts.keypoints = wanted.keypoints;
      object.area *= kFilledShare;
    }
    dataset.truths.push_back(std::move(object));
  }
  return parts;
}

}  // namespace keel::vision::coco
