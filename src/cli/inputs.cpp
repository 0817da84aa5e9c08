#include "cli/inputs.h"

#include <algorithm>
#include <charconv>
#include <map>
#include <random>
#include <utility>

#include "cli/terminal.h"
#include "platform/folder.h"
#include "vision/image/contents.h"

namespace keel::cli {
namespace {

std::string in_quotes(const std::string& name) { return '"' + name + '"'; }

std::string describe_inputs(const Model& model) {
  std::string names;
  for (const Model::Input& input : model.inputs())
    names += (names.empty() ? "" : ", ") + in_quotes(input.name);
  return names.empty() ? "the model takes no inputs" : "the model takes " + names;
}

bool feeds(const Feed& feed, const std::string& name) {
  return std::ranges::find(feed.names, name) != feed.names.end();
}

bool is_picture_or_folder(const std::string& path) {
  return core::os::is_folder(path) || vision::has_picture_name(path) ||
         (core::os::is_file(path) && vision::contents_of(path).is_native());
}

// Floats are uniform in [0, 1), with no more bits than their type holds, so that none rounds to 1.
// Bytes are taken for pixels. Wider integers are 1, which is valid as a divisor, count or size.
Tensor seeded_tensor(keel_dtype dtype, const Shape& shape, std::mt19937& random,
                     const std::function<void()>& poll) {
  const auto fraction = [&](int bits) {
    return static_cast<float>(random() >> (32 - bits)) / static_cast<float>(1 << bits);
  };
  const auto next = [&]() -> float {
    switch (dtype) {
      case KEEL_FLOAT32:
      case KEEL_FLOAT64: return fraction(24);
      case KEEL_FLOAT16: return fraction(11);
      case KEEL_BFLOAT16: return fraction(8);
      case KEEL_UINT8:
      case KEEL_INT8: return static_cast<float>(1 + random() % 127);
      case KEEL_BOOL: return static_cast<float>(random() % 2);
      default: return 1;
    }
  };
  const Tensor values = Tensor::zeros(KEEL_FLOAT32, shape);
  uint16_t made = 0;
  for (float& value : values.data<float>()) {
    if (++made == 0) poll();
    value = next();
  }
  return dtype == KEEL_FLOAT32 ? values : values.cast(dtype);
}

}  // namespace

std::optional<NamedShape> parse_shape(const std::string& text) {
  NamedShape result;
  const char* position = text.data();
  const char* const end = position + text.size();
  if (const size_t equals = text.rfind('='); equals != std::string::npos) {
    result.name = text.substr(0, equals);
    position += equals + 1;
  }
  while (true) {
    int64_t extent = 0;
    const auto [next, error] = std::from_chars(position, end, extent);
    if (error != std::errc() || extent < 0) return std::nullopt;
    result.shape.push_back(extent);
    if (next == end) return result;
    if (*next != 'x') return std::nullopt;
    position = next + 1;
  }
}

Feed load_feed(const Model& model, const std::vector<std::string>& arguments,
               std::vector<PictureInput>* pictures) {
  Feed feed;
  std::map<size_t, std::string> picture_paths;
  for (const std::string& argument : arguments) {
    const size_t equals = argument.find('=');
    // An address is kept whole, so that a message can still find its secrets and hide them.
    const bool named = equals < argument.find("://") && !core::os::status_of(argument);
    const std::string path = named ? argument.substr(equals + 1) : argument;
    std::string name = named ? argument.substr(0, equals) : "";
    if (pictures && is_picture_or_folder(path)) {
      picture_paths[feed.names.size()] = path;
    } else {
      feed.tensors.push_back(Tensor::load(path));
      if (!named) name = feed.tensors.back().name();
    }
    if (!name.empty() && feeds(feed, name))
      throw Error(KEEL_INVALID_INPUT, "input " + in_quotes(name) + " is given twice");
    feed.names.push_back(name);
  }

  const std::vector<Model::Input> inputs = model.inputs();
  for (size_t i = 0; i < arguments.size(); ++i) {
    if (!feed.names[i].empty()) continue;
    const auto unfed = std::ranges::find_if(
        inputs, [&](const Model::Input& input) { return !feeds(feed, input.name); });
    if (unfed == inputs.end())
      throw Error(KEEL_INVALID_INPUT,
                  "no input is left for " + arguments[i] + ": " + describe_inputs(model));
    feed.names[i] = unfed->name;
  }
  for (const auto& [position, path] : picture_paths) {
    require_input(model, feed.names[position]);
    pictures->push_back({std::exchange(feed.names[position], ""), path});
  }
  if (!picture_paths.empty()) std::erase(feed.names, "");
  return feed;
}

void require_input(const Model& model, const std::string& name) {
  const std::vector<Model::Input> inputs = model.inputs();
  if (std::ranges::find(inputs, name, &Model::Input::name) == inputs.end())
    throw Error(KEEL_INVALID_INPUT,
                "no input is named " + in_quotes(name) + ": " + describe_inputs(model));
}

std::vector<Shape> input_shapes(const Model& model, const Feed& feed,
                                const std::vector<NamedShape>& shapes) {
  const std::vector<Model::Input> inputs = model.inputs();
  std::map<std::string, Shape> given;
  for (size_t i = 0; i < feed.names.size(); ++i) given[feed.names[i]] = feed.tensors[i].shape();
  for (const NamedShape& flag : shapes) {
    if (flag.name.empty() && inputs.size() != 1)
      throw Error(KEEL_INVALID_INPUT,
                  "--shape needs a name, as in NAME=1x3x224x224: " + describe_inputs(model));
    const std::string& name = flag.name.empty() ? inputs[0].name : flag.name;
    require_input(model, name);
    const Shape& first = given.emplace(name, flag.shape).first->second;
    if (first != flag.shape)
      throw Error(KEEL_INVALID_INPUT, "input " + in_quotes(name) + " is given two shapes, " +
                                          shape_text(first) + " and " + shape_text(flag.shape));
  }

  std::vector<Shape> result;
  std::string missing;
  for (const Model::Input& input : inputs) {
    const auto found = given.find(input.name);
    result.push_back(found == given.end() ? input.usual_shape : found->second);
    if (std::ranges::count(result.back(), -1) == 0) continue;
    if (!missing.empty()) missing += "; ";
    missing += "input " + in_quotes(input.name) + " has the dynamic shape " +
               shape_text(input.shape) + ", so it needs --shape " + input.name + "=SHAPE";
  }
  if (!missing.empty())
    throw Error(KEEL_INVALID_INPUT, missing + " (a SHAPE is written as 1x3x224x224)");
  return result;
}

void complete_feed(const Model& model, const std::vector<NamedShape>& shapes, Feed& feed,
                   const std::function<void()>& poll) {
  const std::vector<Model::Input> inputs = model.inputs();
  const std::vector<Shape> resolved = input_shapes(model, feed, shapes);
  std::mt19937 random;
  for (size_t i = 0; i < inputs.size(); ++i) {
    if (feeds(feed, inputs[i].name)) continue;
    feed.tensors.push_back(seeded_tensor(inputs[i].dtype, resolved[i], random, poll));
    feed.names.push_back(inputs[i].name);
  }
}

}  // namespace keel::cli
