#include "vision/image/picture_writer.h"

#include "vision/mark.h"
#include "vision/platform_call.h"

namespace keel::vision {
namespace {

std::string checked_name(const std::string& path) {
  require_image_name(path);
  return path;
}

}  // namespace

PictureWriter::PictureWriter(const std::string& path, const Picture& original)
    : is_jpeg_(has_jpeg_name(path)),
      profile_(original.profile),
      losses_(original.losses),
      pending_(checked_name(path)) {
  pending_.edit([&](const std::string& hidden) {
    file_ = call_platform([&] { return os::open_to_write(hidden); });
  });
}

void PictureWriter::start(const Tensor& rows, int64_t height) {
  const bool stays_grey =
      profile_.is_for_grey() && size_of_pixels(rows).height == height && is_grey(rows);
  if (!stays_grey && (is_jpeg_ || !profile_.icc.empty())) {
    const std::optional<std::string> icc = profile_.as_rgb_icc();
    if (!icc) losses_.emplace_back("its colour profile, which cannot describe these RGB pixels");
    profile_.icc = icc.value_or("");
  }
  if (is_jpeg_ && is_deep(rows)) losses_.emplace_back("its 16 bits, as JPEG has 8");
  encoder_ = is_jpeg_ ? start_jpeg(file_.get(), rows, height, profile_)
                      : start_png(file_.get(), rows, height, profile_);
}

void PictureWriter::flush() {
  pending_.edit(
      [&](const std::string& hidden) { call_platform([&] { os::flush(file_.get(), hidden); }); });
}

void PictureWriter::write(const Tensor& rows, int64_t height) {
  try {
    if (!encoder_) start(rows, height);
    encoder_->write(rows);
  } catch (const Error&) {
    flush();  // A codec does not say why it could not write.
    throw;
  }
  loses_transparency_ = loses_transparency_ || (is_jpeg_ && has_transparency(rows));
}

Losses PictureWriter::finish() {
  if (loses_transparency_) losses_.emplace_back("its transparency, as JPEG has none");
  flush();
  file_.reset();
  add_mark(pending_);
  pending_.publish();
  return losses_;
}

}  // namespace keel::vision
