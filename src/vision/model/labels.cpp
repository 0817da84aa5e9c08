#include "vision/model/labels.h"

#include <filesystem>

#include "vision/model/configuration.h"
#include "vision/os.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

// The categories of COCO (Lin et al., 2014).
constexpr std::string_view kCocoNames =
    "person,bicycle,car,motorcycle,airplane,bus,train,truck,boat,traffic light,fire hydrant,"
    "stop sign,parking meter,bench,bird,cat,dog,horse,sheep,cow,elephant,bear,zebra,giraffe,"
    "backpack,umbrella,handbag,tie,suitcase,frisbee,skis,snowboard,sports ball,kite,baseball bat,"
    "baseball glove,skateboard,surfboard,tennis racket,bottle,wine glass,cup,fork,knife,spoon,bowl,"
    "banana,apple,sandwich,orange,broccoli,carrot,hot dog,pizza,donut,cake,chair,couch,"
    "potted plant,bed,dining table,toilet,tv,laptop,mouse,remote,keyboard,cell phone,microwave,"
    "oven,toaster,sink,refrigerator,book,clock,vase,scissors,teddy bear,hair drier,toothbrush";
constexpr size_t kCocoClasses = 80;
// Some models number them as COCO's files do, up to 90 and without these.
constexpr int64_t kCocoGaps[] = {0, 12, 26, 29, 30, 45, 66, 68, 69, 71, 83};

std::vector<std::string> read_labels(const std::string& path) {
  if (extension_of(path) == ".json") return labels_in_json(path);
  constexpr size_t kMostBytes = 1 << 26;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  std::string text = os::read_file(path, kMostBytes);
  require_utf8(text, path);
  if (text.starts_with(kByteOrderMark)) text.erase(0, kByteOrderMark.size());
  std::vector<std::string> lines = split(text, text.find('\n') == text.npos ? "\r" : "\n");
  while (!lines.empty() && lines.back().empty()) lines.pop_back();
  return lines;
}

// Ultralytics writes a Python dictionary: {0: 'person', 1: "yellow lady's slipper"}.
std::vector<std::string> quoted_in(std::string_view text) {
  std::vector<std::string> names;
  for (size_t start = 0; (start = text.find_first_of("'\"", start)) != text.npos;) {
    const size_t end = text.find(text[start], start + 1);
    if (end == text.npos) break;
    ++start;
    if (text.substr(end + 1, 1) != ":") names.emplace_back(text.substr(start, end - start));
    start = end + 1;
  }
  return names;
}

}  // namespace

bool is_background(const std::string& name) {
  return name.empty() || mentions(name, {"background", "???", "n/a", "unlabeled"});
}

Labels::Labels(const Network& network, Choices& choices) {
  if (const std::optional<std::string> given = choices.find("labels")) {
    source_ = *given;
    if (source_ == "numbers") return;
    names_ = source_ == "coco" ? split(kCocoNames, ",") : read_labels(source_);
    if (names_.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" has no names", source_);
    return;
  }
  source_ = network.file;
  if (network.metadata.contains("names")) names_ = quoted_in(network.metadata.at("names"));
  const std::string stem = std::filesystem::path(network.file).stem();
  for (const std::string& name : {stem + ".names", {"config.json"}, {"labels.txt"}})
    if (const auto path = file_beside(network, name); path && names_.empty())
      names_ = read_labels(source_ = *path);
}

void Labels::guess_coco(Choices& choices) {
  if (!names_.empty() || choices.is_given("labels")) return;
  choices.guess({{"labels", source_ = "coco"}});
  choices.find("labels");
  names_ = split(kCocoNames, ",");
}

void Labels::fit(int64_t classes, bool counts_from_one) {
  const int64_t count = std::ssize(names_);
  if (count == 0 && counts_from_one) names_ = {"background"};
  if (count == 0 || count == classes) return;
  const bool has_background = is_background(names_.front());
  const bool lacks_zero = classes == 0 && counts_from_one && !has_background;
  if (names_.size() == kCocoClasses && (classes == 91 || lacks_zero))
    for (const int64_t gap : kCocoGaps) names_.insert(names_.begin() + gap, "");
  else if (lacks_zero || (classes == count + 1 && (counts_from_one || count == 1000)))
    names_.insert(names_.begin(), "background");
  else if (classes == count - 1 && has_background)
    names_.erase(names_.begin());
  else if (classes > 0)
    fail(
        KEEL_INVALID_INPUT,
        "\"{}\" has {} names, but the model has {} classes; give --labels FILE or --labels numbers",
        source_, count, classes);
}

std::string Labels::operator[](int64_t index) const {
  const bool is_named = index >= 0 && index < std::ssize(names_) && !names_[index].empty();
  return is_named ? names_[index] : std::to_string(index);
}

}  // namespace keel::vision
