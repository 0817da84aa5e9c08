// The JSON files of a Hugging Face model's folder.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

// The file of that name beside the model, or above it if that is in a folder named `onnx`.
std::optional<std::string> file_beside(const Network& network, const std::string& name);

// What preprocessor_config.json, config.json and the metadata say, as settings.
Settings configured_settings(const Network& network);

// The class names in a config.json, a list, or an object whose keys are numbers.
std::vector<std::string> labels_in_json(const std::string& path);

}  // namespace keel::vision
