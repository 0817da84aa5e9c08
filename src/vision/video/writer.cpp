#include "vision/video/writer.h"

#include <algorithm>

#include "vision/image/codecs.h"
#include "vision/mark.h"
#include "vision/text.h"
#include "vision/video/fields.h"
#include "vision/video/matroska.h"
#include "vision/video/mp4_profile.h"

namespace keel::vision {
namespace {

using Colours = PixelFormat::Colours;

// FFmpeg's code for packed RGB.
std::string raw_code_of(const Tensor& image) {
  if (channels_of(image) == 4) return is_deep(image) ? "RBA@" : "RGBA";
  return std::string("RGB") + static_cast<char>(8 * pixel_bytes(image));
}

// Whether a first frame shows that a model adds no colour. A blank one, before a fade, does not.
bool stays_grey(const Tensor& image) {
  const std::span<char> bytes = image.data<char>();
  return is_grey(image) &&
         !std::equal(bytes.begin() + pixel_bytes(image), bytes.end(), bytes.begin());
}

std::string uncompressed_png(const Tensor& image, const std::string& icc) {
  os::MemoryStream stream;
  start_png(stream.get(), image, size_of_pixels(image).height, {icc, {}}, false)->write(image);
  return stream.bytes();
}

}  // namespace

VideoWriter::VideoWriter(VideoStream source, const std::string& path, Options options)
    : source_(std::move(source)),
      path_(path),
      options_(std::move(options)),
      container_(Container::of(path, source_)),
      pending_(path),
      encoder_(chosen_codec(), source_) {
  interlaces_ =
      source_.first_field && source_.size.height % 2 == 0 &&
      (encoder_.has_fields() || (encoder_.is_lossless() && container_.is(Container::kFields)));
  const bool has_alpha = format_for(source_.size, false).has_alpha;
  auto& [dtype, channels, yuv, keeps_planes] = source_format_;
  dtype = source_.dtype();
  if (encoder_.is_lossless() && (has_alpha || !source_.format.has_alpha)) yuv = Yuv::of(source_);
  channels = (yuv ? yuv->format().has_alpha : has_alpha && options_.is_transparent) ? 4 : 3;
}

std::string VideoWriter::chosen_codec() const {
  if (!options_.codec.empty()) return options_.codec;
  const PixelFormat& own = source_.format;
  // These containers have no place for a profile, but the frames of two codecs have.
  if (!source_.icc.empty() && container_.is(Container::kAnyCodec))
    return source_.tag("codec_name") == "mjpeg" ? "mjpeg" : "png";
  if (std::string codec = lossless_encoder_of(source_);
      !codec.empty() && container_.is_that_of(source_) && !container_.is(Container::kSilent))
    return codec;
  if ((options_.is_transparent || own.depth > 12) && container_.alpha_codec) {
    // ProRes has no RGB, and no more than 12 bits.
    const bool needs_png = own.colours != Colours::Yuv || own.depth > 12;
    return container_.muxer == "mov" && needs_png ? "png" : container_.alpha_codec;
  }
  // Whoever has ProRes means to edit it.
  if (source_.tag("codec_name") == "prores" && container_.is_that_of(source_)) return "prores_ks";
  // Few players look for HDR's metadata in H.264.
  if ((source_.hdr.display || source_.hdr.light) && own.depth <= 10 &&
      container_.is(Container::kHevc))
    return "hevc";
  return own.depth > 10 && container_.deep_codec ? container_.deep_codec : container_.codec;
}

PixelFormat VideoWriter::format_for(Size size, bool is_grey) const {
  PixelFormat wanted = source_.format;
  const bool is_lossless = encoder_.is_lossless();
  wanted.has_alpha &= options_.is_transparent || (is_lossless && !wanted.is_reduced);
  // A model or a drawing may bring colour to a grey video.
  if (wanted.colours == Colours::Grey && !is_grey) wanted.colours = Colours::Rgb;
  // Every player has 4:2:0.
  if (wanted.colours == Colours::Rgb && !is_lossless) {
    wanted.colours = Colours::Yuv;
    wanted.chroma_step = {2, 2};
  }
  // Such a format would bring its full range along.
  if (wanted.name.starts_with("yuvj") && !encoder_.has_tags()) wanted.name.clear();
  return encoder_.nearest(wanted, size, interlaces_ ? 2 : 1);
}

int64_t VideoWriter::multiple() const {
  return options_.factor * (interlaces_ ? 1 : source_.fields());
}

std::string VideoWriter::filters(const ColourTags& tags) const {
  if (encoder_.name() == "gif")
    return "format=rgba,split[a][b];[a]palettegen=stats_mode=single[p];[b][p]paletteuse=new=1";
  std::string filters = tags.filters(transport_ != Transport::Samples, interlaces_);
  filters += format(",setfield={}", !interlaces_               ? "prog"
                                    : source_.first_field == 0 ? "tff"
                                                               : "bff");
  if (const Words sides = split(source_.tag("sample_aspect_ratio"), ":"); sides.size() == 2)
    filters +=
        format(",setsar=sar={}/{}:max=65535", sides[source_.is_turned], sides[!source_.is_turned]);
  return filters;
}

Words VideoWriter::timing(bool is_regular) const {
  constexpr const char* kTimeBase = "-enc_time_base:v:0";
  // FFmpeg may give the rate of the fields as that of an interlaced video.
  const auto step = source_.fields() == 2 ? source_.period : source_.shortest_period;
  if (is_regular) return {kTimeBase, step.text(multiple()), "-bf:v:0", "0"};
  if (source_.release.knows_durations() || !container_.is(Container::kBoxes))
    return {kTimeBase, source_.tick.text(multiple())};
  if (step.value() == source_.period.value()) return {kTimeBase, step.text(multiple())};
  // At a variable rate, reordered frames would be hidden too.
  return {kTimeBase, "1/999", "-bf:v:0", "0"};
}

void VideoWriter::start(const Frame& first) {
  const Size size = size_of_pixels(first.pixels);
  const double frame_seconds = source_.period.value() / static_cast<double>(multiple());
  const PixelFormat pixel_format =
      format_for(size, !options_.adds_colour && stays_grey(first.pixels));
  // A source that is like the result has only such tags as that can hold.
  const bool holds_tags = container_.is(Container::kTagged) || encoder_.has_tags() ||
                          (container_.is_that_of(source_) && !lossless_encoder_of(source_).empty());
  const ColourTags tags(source_, encoder_, pixel_format, size, holds_tags);
  const std::optional<Yuv> yuv = first.are_samples_new ? Yuv::of(source_) : source_format_.yuv;
  std::string code = raw_code_of(first.pixels);
  if (!source_.icc.empty() && encoder_.has_profile()) {
    transport_ = Transport::Png;
    code = kPngCode;
  } else if (yuv && tags.are_those_of_source()) {
    transport_ = Transport::Samples;
    code = yuv->code();
  }

  if (pixel_format.depth < source_.format.depth || source_.format.depth > 16)
    losses_.push_back(format("its {} bits, of which {} are left", source_.format.depth,
                             std::min(pixel_format.depth, 16)));
  if (options_.is_transparent && channels_of(first.pixels) == 3)
    losses_.emplace_back("its transparency");
  if (encoder_.name() == "gif") {
    if (options_.is_transparent && source_.tag("codec_name") != "gif")
      losses_.emplace_back("any partial transparency, as a GIF's pixel is clear or opaque");
    if (frame_seconds < 0.0199)
      losses_.emplace_back("its speed, as players slow a GIF of over 50 frames a second down");
  }

  first_seconds_ = first.seconds;
  // FFmpeg moves each input's start to 0, which would part the pictures from the sound.
  Words words{
      "-nostdin", "-y",       "-itsoffset", format("{:.6f}", source_.is_file ? first.seconds : 0),
      "-f",       "matroska", "-i",         "pipe:0"};
  if (source_.is_file) append(words, source_.input());
  const bool is_regular = container_.is(Container::kRegular) || encoder_.name().starts_with("mpeg");
  // A live source's frames come at any times, so some are repeated or left out to fit a fixed rate.
  const bool is_resampled = is_regular && source_.is_live;
  append(words, {"-map", "0:v", "-filter:v:0", filters(tags), source_.release.fps_mode(),
                 is_resampled ? "cfr" : "passthrough"});
  // The usual preset would keep a few cores busy, and frames would be dropped for it.
  if (source_.is_live && is_among(encoder_.name(), {"libx264", "libx265"}))
    append(words, {"-preset:v:0", "veryfast"});
  append(words, encoder_.arguments(pixel_format, source_.hdr,
                                   static_cast<double>(size.width * size.height) / frame_seconds,
                                   interlaces_ ? source_.first_field : std::nullopt));
  // Later versions of FFmpeg would otherwise convert to the range that an encoder lists.
  if (!tags.range().empty()) append(words, {"-color_range:v:0", tags.range()});
  if (const std::string site = source_.tag("chroma_location");
      !site.empty() && pixel_format.colours == Colours::Yuv)
    append(words, {"-chroma_sample_location:v:0", site});
  // Apple's players refuse the other name.
  if (container_.is(Container::kBoxes) && mentions(encoder_.name(), {"265", "hevc"}))
    append(words, {"-tag:v:0", "hvc1"});
  append(words, timing(is_regular));
  append(words, container_.arguments(source_, multiple(), losses_));
  words.push_back(as_url(pending_.path()));
  if (source_.is_file) append(words, source_.common_origin(1));
  process_ = start_ffmpeg("ffmpeg", words);
  if (!process_->write(matroska_header(size, code, frame_seconds, source_.hdr))) give_up();
}

void VideoWriter::write(const Frame& frame) {
  if (!interlaces_) return send(frame);
  const std::optional<Frame> first = std::exchange(first_field_, {});
  if (first)
    send({woven(first->pixels, frame.pixels, source_.first_field.value_or(0)), first->seconds,
          first->samples});
  else
    first_field_ = frame;
}

void VideoWriter::send(const Frame& frame) {
  if (!process_) start(frame);
  const std::optional<Yuv>& yuv = source_format_.yuv;
  Tensor raw = frame.pixels;
  if (transport_ == Transport::Samples)
    raw = frame.are_samples_new ? frame.samples.value()
                                : yuv.value().from_rgb(frame.pixels, frame.samples);
  const std::string png = transport_ == Transport::Png ? uncompressed_png(raw, source_.icc) : "";
  const std::string_view bytes =
      png.empty() ? std::string_view(raw.data<char>().data(), raw.data<char>().size()) : png;
  if (!process_->write(matroska_frame_header(frame.seconds - first_seconds_, bytes.size())) ||
      !process_->write(bytes))
    give_up();
  ++frames_written_;
}

VideoStream VideoWriter::result() const {
  try {
    return VideoStream(pending_.path());
  } catch (const Error& error) {
    if (error.code() != KEEL_INVALID_INPUT) throw;
    // MPEG's containers take any codec, as data that has no name.
    fail(KEEL_IO, "FFmpeg cannot read {} back from \"{}\"; .mkv or another --codec may do",
         encoder_.name(), path_);
  }
}

Losses VideoWriter::finish() {
  if (!process_->wait()) give_up();
  // Some versions succeed though the disk is full.
  if (mentions(process_->complaints(), {"error writing", "error closing"})) give_up();
  if (!source_.icc.empty() && !encoder_.has_profile() && container_.is(Container::kBoxes))
    pending_.edit([&](const std::string& path) { add_profile_to_mp4(path, source_.icc); });
  // What survives depends on the container, the encoder and FFmpeg's version, so it is looked up.
  std::ranges::set_difference(source_.properties, result().properties, std::back_inserter(losses_));
  add_mark(pending_);
  pending_.publish();
  return losses_;
}

void VideoWriter::give_up() {
  process_->wait();
  fail(KEEL_IO, "FFmpeg cannot write \"{}\" (.mkv or another --codec may do): {}", path_,
       process_->complaints());
}

}  // namespace keel::vision
