// A user's model, with what its files say of it.
#pragma once

#include <functional>

#include "vision/model/choices.h"
#include "vision/model/graph.h"

namespace keel::vision {

struct Port {
  std::string name;
  keel_dtype dtype = KEEL_FLOAT32;
  Shape shape;  // -1 where a size is open.

  bool is_float() const;
  // The size of an axis from the end, or 0 if there is no such axis.
  int64_t from_end(size_t axis) const { return axis < shape.size() ? shape.rbegin()[axis] : 0; }
};

struct Network {
  // `path` is a model's file, or a folder that has one.
  Network(const std::string& path, const std::optional<std::string>& weights);
  explicit Network(Model loaded);

  // The first output that passes a test and is not `taken`, trying the tests in turn.
  using Test = std::function<bool(const Port&)>;
  std::optional<size_t> find_output(std::initializer_list<Test> tests,
                                    std::initializer_list<size_t> taken = {}) const;
  // An entry of the metadata, or nothing.
  std::string says(const std::string& key) const;
  // Throws `unsupported`, and lists the inputs and outputs.
  [[noreturn]] void refuse(const std::string& why) const;

  std::string file;
  Model model;
  bool is_darknet = false;
  std::vector<Port> inputs;
  std::vector<Port> outputs;
  std::vector<std::pair<std::string, std::string>> nodes;  // Each one's name and operator.
  Settings metadata;
};

// How an input holds images.
struct Layout {
  // Null unless it has three or four axes, one of them of channels.
  static std::optional<Layout> of(const Port& port, int64_t most_channels = 3);

  // From and to float32 [images, channels, height, width]. One image fills a fixed batch.
  Value to_model(Value images) const;
  Value from_model(Value images) const;

  keel_dtype dtype = KEEL_FLOAT32;
  int64_t batch = 1;  // 0 if it has no such axis.
  int64_t channels = 3;
  bool has_channels_last = false;
  std::optional<Size> size;  // If it is fixed.
};

}  // namespace keel::vision
