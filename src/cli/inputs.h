// From files and --shape flags to what a model is fed.
#pragma once

#include <functional>
#include <optional>
#include <string>
#include <vector>

#include "keel/keel.hpp"

namespace keel::cli {

struct NamedShape {
  std::string name;  // Empty for the model's only input.
  Shape shape;
};

// Parses [NAME=]1x3x224x224.
std::optional<NamedShape> parse_shape(const std::string& text);

// Tensors and the input that each is for.
struct Feed {
  std::vector<Tensor> tensors;
  std::vector<std::string> names;
};

// A picture, or a folder of them, and the input that it is for.
struct PictureInput {
  std::string name;
  std::string path;
};

// Loads [NAME=]FILE arguments. Those with no name take the inputs that are left, in order. If there
// is a list of `pictures`, those go there, and not into the result.
Feed load_feed(const Model& model, const std::vector<std::string>& arguments,
               std::vector<PictureInput>* pictures = nullptr);

// A shape for each of the model's inputs: from `feed`, from `shapes`, or the model's fixed one.
std::vector<Shape> input_shapes(const Model& model, const Feed& feed,
                                const std::vector<NamedShape>& shapes);

// Adds seeded values for each input that `feed` lacks. It calls `poll` often, which may throw.
void complete_feed(const Model& model, const std::vector<NamedShape>& shapes, Feed& feed,
                   const std::function<void()>& poll);

// Throws unless `name` is one of the inputs that must be fed.
void require_input(const Model& model, const std::string& name);

}  // namespace keel::cli
