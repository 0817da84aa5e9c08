#include "vision/model/labels.h"

#include <charconv>

#include "vision/files.h"
#include "vision/model/field.h"
#include "vision/model/ultralytics.h"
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

// From a config.json, a list, or an object whose keys are numbers.
std::vector<std::string> labels_in_json(Field names) {
  constexpr size_t kMostClasses = 1 << 20;
  const auto name_of = [](const Field& name) {
    // Keras lists a WordNet identifier before each name.
    const Field own = name.is_list() ? name.at(name.size() - 1) : name;
    return own.is_number() ? own.json() : own.text();
  };
  for (const char* key : {"id2label", "label_names"})
    if (names[key]) names = names[key];
  std::vector<std::string> labels;
  if (names.is_list()) {
    while (labels.size() < names.size()) labels.push_back(name_of(names.at(labels.size())));
    return labels;
  }
  for (const std::string& key : names.keys()) {
    size_t index = kMostClasses;
    const char* end = key.data() + key.size();
    if (std::from_chars(key.data(), end, index).ptr != end || index >= kMostClasses) continue;
    labels.resize(std::max(labels.size(), index + 1));
    labels[index] = name_of(names[key]);
  }
  return labels;
}

std::vector<std::string> labels_in(std::string text, const std::string& file) {
  if (extension_of(file) == ".json") return labels_in_json(Field::parse(std::move(text), file));
  return lines_of(std::move(text), file);
}

constexpr const char* kRemedy = "give --labels FILE or --labels numbers";

}  // namespace

bool is_background(const std::string& name) {
  std::string plain = lower_case(name);
  std::erase(plain, '_');
  return is_among(plain, {"", "background", "???", "n/a", "unlabeled"});
}

std::set<int64_t> classes_listed(const std::string& list, const std::vector<std::string>& names,
                                 int64_t count) {
  std::set<int64_t> classes;
  for (const std::string& word : split(list, ",")) {
    bool is_name = false;
    for (int64_t index = 0; index < std::ssize(names); ++index) {
      if (word.empty() || lower_case(split(names[index], ",").front()) != lower_case(word))
        continue;
      classes.insert(index);
      is_name = true;
    }
    if (is_name) continue;
    int64_t index = -1;
    const char* end = word.data() + word.size();
    if (std::from_chars(word.data(), end, index).ptr != end || index < 0 || index >= count)
      throw BadSetting(format("--classes has \"{}\"; expected a class's number{}", word,
                              names.empty() ? "" : ", or one of " + joined(names, ", ")));
    classes.insert(index);
  }
  return classes;
}

Labels::Labels(const Network& network, Choices& choices) {
  if (const std::optional<std::string> given = choices.find("labels")) {
    constexpr size_t kMostBytes = 1 << 26;
    if (given == "numbers") return;
    source_ = *given;
    names_ = source_ == "coco" ? split(kCocoNames, ",")
                               : labels_in(read_file(source_, kMostBytes), source_);
    if (names_.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" has no names", source_);
    return;
  }
  source_ = network.file;
  names_ = class_names_in_metadata(network);
  for (const char* name : {"model.names", "config.json", "labels.txt"})
    if (names_.empty())
      if (std::optional<std::string> text = network.model.attachment(name))
        names_ = labels_in(*std::move(text), source_ = name);
  if (names_.empty()) source_.clear();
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
    fail(KEEL_INVALID_INPUT, "\"{}\" has {} names, but the model has {} classes; {}", source_,
         count, classes, kRemedy);
}

void Labels::require_class(int64_t index) const {
  if (!source_.empty() && index >= std::ssize(names_))
    fail(KEEL_INVALID_INPUT,
         "the labels, \"{}\", end at class {}, but the model gives class {}; {}", source_,
         names_.size() - 1, index, kRemedy);
}

std::set<int64_t> Labels::chosen(Choices& choices, int64_t count) const {
  const std::optional<std::string> list = choices.find("classes");
  if (!list) return {};
  if (count == 0) count = source_.empty() ? kEnd : std::ssize(names_);
  return classes_listed(*list, names_, count);
}

std::string Labels::operator[](int64_t index) const {
  const bool is_named = index >= 0 && index < std::ssize(names_) && !names_[index].empty();
  return is_named ? names_[index] : std::to_string(index);
}

}  // namespace keel::vision
