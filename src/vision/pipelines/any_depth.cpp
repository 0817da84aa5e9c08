#include "vision/pipelines/any_depth.h"

namespace keel::vision {

void AnyDepth::start() {
  choices.default_to({{"depth", "8"}});
  use(choices.one_of("depth", {"8", "16"}) == "16" ? KEEL_UINT16 : KEEL_UINT8);
}

void AnyDepth::prepare_for(const Tensor& image) {
  const Size size = size_of_pixels(image);
  if (limit_) limit_->check(size);
  use(image.dtype());
}

void AnyDepth::use(keel_dtype dtype) {
  if (dtype == dtype_) return;
  dtype_.reset();
  runner.stop();
  build(dtype, dtype == KEEL_UINT16 ? 65535 : 255);
  dtype_ = dtype;
}

}  // namespace keel::vision
