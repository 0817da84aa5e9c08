// What the bindings of the pipelines and of videos share.
#pragma once

#include "python/arrays.h"
#include "python/unlocked.h"
#include "vision/video/reader.h"

namespace keel::python {

struct VideoFrame {
  vision::Frame frame;
  std::optional<vision::Yuv> converter;  // For its planes, if it has them.
};

void bind_videos(nb::module_& module);

}  // namespace keel::python
