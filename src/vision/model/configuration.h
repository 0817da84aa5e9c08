// What a model's files say of how to prepare its images.
#pragma once

#include "vision/model/field.h"
#include "vision/model/geometry.h"
#include "vision/model/network.h"

namespace keel::vision {

// One of the model's attachments. It is missing if the model has no such file.
Field attached_json(const Network& network, const std::string& name);

// Tells `choices` all of it but the geometry, which is returned if it is stated.
std::optional<Geometry> read_configuration(const Network& network, Choices& choices);

}  // namespace keel::vision
