// Darknet's layers, with the meanings that AlexeyAB's version gives them.
#pragma once

#include <functional>

#include "graph/builder.h"
#include "import/darknet/config.h"

namespace keel::core::darknet {

struct Layer {
  const Section& section;
  Value image;
  const Values& earlier;  // The result of each layer before this one.
  // The next tensor of the weights file.
  std::function<Value(const Extents&)> take;
  // What a size is for an image of the file's own size. The same are asked for each time.
  std::function<int64_t(const Dim&)> usual;
  int64_t last_anchor;  // The greatest that any head's mask names.

  Value input() const { return earlier.empty() ? image : earlier.back(); }
};

struct LayerResult {
  Value value;
  Value detections;  // Of a head: [batch, boxes, 5 + classes], as docs/darknet.md describes.
};

bool is_head(const Section& section);
// What the section asks for that Keel does not have.
std::vector<std::string> unsupported_in(const Section& section);
LayerResult lower(const Layer& layer);

}  // namespace keel::core::darknet
