// The image processors of Hugging Face's transformers, and timm's transforms.
#pragma once

#include "vision/model/field.h"
#include "vision/model/geometry.h"

namespace keel::vision {

// Each tells `choices` what a configuration says, and what it leaves to the user because Keel
// cannot read it. They give the geometry, if it is stated.

// `config` is the model's config.json, which may be missing.
std::optional<Geometry> read_processor(const Field& given, const Field& config, Choices& choices);
std::optional<Geometry> read_timm(const Field& pretrained, Choices& choices);

// timm's part of a config.json. It is missing if that is not of a timm model.
Field timm_part_of(const Field& config);

}  // namespace keel::vision
