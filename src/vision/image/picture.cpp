#include "vision/image/picture.h"

#include "vision/files.h"
#include "vision/image/foreign.h"
#include "vision/image/picture_writer.h"
#include "vision/platform_call.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

// `path` gives a file with the same bytes, for FFmpeg.
Picture decode(std::FILE* file, const Contents& contents, const std::string& name,
               const std::function<std::string()>& path,
               const std::optional<Tensor>& pixels = std::nullopt) {
  try {
    if (contents.format == Contents::Format::Other)
      fail(KEEL_INVALID_INPUT, "it is not a JPEG, PNG, WebP, TIFF, BMP, AVIF or HEIC image");
    auto [picture, metadata] = contents.format == Contents::Format::Jpeg ? decode_jpeg(file, pixels)
                               : contents.is_native()                    ? decode_png(file)
                                                      : decode_foreign(path(), contents.format);
    picture.pixels = metadata.upright(picture.pixels);
    if (picture.profile == ColourProfile() && metadata.names_adobe_rgb())
      picture.profile = adobe_rgb();
    if (contents.has_companions)
      picture.losses.emplace_back("the other images in its file, such as a gain map or a preview");
    return picture;
  } catch (const Error& error) {
    fail(error.code(), "\"{}\": {}", name, error.what());
  }
}

void require_one_frame(const Contents& contents, const std::string& name) {
  if (!contents.demuxer.empty())
    fail(KEEL_INVALID_INPUT, "\"{}\" has several frames, where one image is needed", name);
}

}  // namespace

Picture read_first_frame(const std::string& path, const Contents& contents,
                         const std::optional<JpegDecoder>& gpu) {
  constexpr size_t kMostBytesForGpu = 64 << 20;
  std::optional<Tensor> pixels;
  if (gpu && contents.format == Contents::Format::Jpeg)
    if (const size_t bytes = file_size(path); bytes <= kMostBytesForGpu)
      pixels = gpu->decode(read_part(path, 0, bytes));
  return decode(open_file(path).get(), contents, path, [&] { return path; }, pixels);
}

Picture read_picture(const std::string& path, const std::optional<JpegDecoder>& gpu) {
  const Contents contents = contents_of(path);
  require_one_frame(contents, path);
  return read_first_frame(path, contents, gpu);
}

Picture decode_picture(std::span<char> bytes, const std::string& name) {
  if (bytes.empty()) fail(KEEL_INVALID_INPUT, "\"{}\" is empty", name);
  const os::File file = call_platform([&] { return os::open_memory(bytes); });
  const Contents contents = contents_of(file.get(), "a.jpg");
  require_one_frame(contents, name);
  std::fseek(file.get(), 0, SEEK_SET);
  std::optional<PendingFile> copy;
  return decode(file.get(), contents, name, [&] {
    copy.emplace(os::temporary_folder() + "picture").write({bytes.data(), bytes.size()});
    return copy->path();
  });
}

void require_image_name(const std::string& path) {
  if (!has_image_name(path))
    fail(KEEL_INVALID_INPUT, "cannot write \"{}\": an image's name must end in .png or .jpg", path);
}

Losses write_picture(const Picture& picture, const std::string& path) {
  const Size size = size_of_pixels(picture.pixels);
  PictureWriter writer(path, picture);
  writer.write(picture.pixels, size.height);
  return writer.finish();
}

Tensor read_image(const std::string& path) {
  return converted(read_image_unchanged(path), KEEL_UINT8, 3);
}

Tensor read_image_unchanged(const std::string& path) { return read_picture(path).pixels; }

void write_image(const Tensor& image, const std::string& path) {
  write_picture({image, {}, {}}, path);
}

void write_image(const Tensor& image, const std::string& path, const std::string& original) {
  write_picture({image, read_picture(original).profile, {}}, path);
}

}  // namespace keel::vision
