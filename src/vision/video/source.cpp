#include "vision/video/source.h"

#include <algorithm>
#include <thread>

#include "platform/console.h"
#include "platform/os.h"
#include "vision/bytes.h"
#include "vision/text.h"

namespace keel::vision {
namespace {

constexpr size_t kNone = std::string::npos;
constexpr size_t kMostPictureBytes = size_t{1} << 30;
constexpr size_t kChunkBytes = 1 << 16;
constexpr std::string_view kAfterScheme = "://";
constexpr std::string_view kCamera = "camera:";

// The parts of an address that are secret. People leave characters such as '@' and '/' unescaped in
// a password, and cameras take one in the query or even in the path.
std::vector<std::string_view> secrets_of(std::string_view address) {
  std::vector<std::string_view> secrets;
  address.remove_prefix(address.find(kAfterScheme) + kAfterScheme.size());
  const size_t at = address.rfind('@');
  const size_t colon = address.find(':');
  const size_t slash = address.find('/');
  if (at != kNone && (at < slash || colon < slash)) {
    // A name with no password is a token.
    const size_t start = colon < at ? colon + 1 : 0;
    secrets.push_back(address.substr(start, at - start));
    address.remove_prefix(at);
  }
  for (size_t equals = 0; (equals = address.find('=')) != kNone;) {
    const std::string key(address.substr(0, equals));
    address.remove_prefix(equals + 1);
    if (!mentions(key.substr(key.find_last_of("/?&;") + 1),
                  {"pass", "pwd", "pw", "token", "key", "secret", "auth", "sig", "credential"}))
      continue;
    secrets.push_back(address.substr(0, address.find('&')));
    address.remove_prefix(secrets.back().size());
  }
  std::erase(secrets, "");
  return secrets;
}

std::string shown(std::string_view address) {
  std::string text;
  for (const std::string_view secret : secrets_of(address)) {
    const auto start = static_cast<size_t>(secret.data() - address.data());
    text.append(address.substr(0, start)).append("***");
    address.remove_prefix(start + secret.size());
  }
  return text.append(address);
}

// Of an address, without its host and its query.
std::string path_of(const std::string& address) {
  const std::string start = address.substr(0, address.find_first_of("?#"));
  return start.substr(
      std::min(start.find('/', start.find(kAfterScheme) + kAfterScheme.size()), start.size()));
}

// Whether an MP4 file's frames come before its index, so that it cannot be read in order.
bool has_index_last(std::string_view start) {
  if (start.size() < 8 || start.substr(4, 4) != "ftyp") return false;
  for (size_t at = 0; at + 8 <= start.size(); at += std::max<size_t>(number_at(start, at, 4), 8))
    if (const std::string_view box = start.substr(at + 4, 4); is_among(box, {"mdat", "moov"}))
      return box == "mdat";
  return false;
}

// Says whether there was any more.
bool read_more(std::string& bytes) {
  const size_t size = bytes.size();
  bytes.resize(size + kChunkBytes);
  bytes.resize(size + os::read_standard_input(std::span(bytes).subspan(size)));
  return bytes.size() > size;
}

void require_picture_bytes(const std::string& bytes, const std::string& name) {
  if (bytes.size() > kMostPictureBytes)
    fail(KEEL_INVALID_INPUT, "\"{}\" has more than the {} bytes that a picture may have", name,
         kMostPictureBytes);
}

// A picture is known only at its end, as another may follow and make it a frame.
Source standard_input() {
  if (os::is_terminal(stdin))
    fail(KEEL_INVALID_INPUT, "\"-\" is standard input, but nothing is piped or redirected to that");
  Source source{Source::Kind::StandardInput, "pipe:0", "-"};
  std::string& head = source.head;
  for (size_t wanted = 1024;; wanted = head.size() * 2) {
    while (head.size() < wanted && read_more(head)) continue;
    if (head.empty()) fail(KEEL_INVALID_INPUT, "standard input is empty");
    const Contents contents = contents_of(os::open_memory(head).get(), "");
    source.demuxer = contents.demuxer;
    source.is_picture = !contents.is_video;
    if (contents.is_video || head.size() < wanted) break;
    require_picture_bytes(head, source.name);
  }
  // These two keep what they have read in a temporary file.
  if (has_index_last(head) || source.demuxer == "apng") source.location = "cache:pipe:0";
  return source;
}

// A read of standard input cannot be stopped, so the thread is left to end by itself.
void forward_standard_input(os::File pipe, const std::string& head) {
  try {
    std::thread([pipe = std::move(pipe), bytes = head]() mutable {
      while (os::write_text(pipe.get(), bytes) && (bytes.clear(), read_more(bytes))) continue;
    }).detach();
  } catch (const std::system_error&) {
    fail(KEEL_OUT_OF_MEMORY, "standard input needs a thread, and the system has none to give");
  }
}

Source camera(const std::string& word) {
  const std::string which = word.starts_with(kCamera) ? word.substr(kCamera.size()) : word;
  const bool is_number = !which.empty() && which.find_first_not_of("0123456789") == kNone;
  Source source{Source::Kind::Camera, which, word};
  if (os::kIsWindows) {
    source.demuxer = is_number ? "vfwcap" : "dshow";
    if (!is_number) source.location = "video=" + which;
  } else {
    source.demuxer = "v4l2";
    if (is_number) source.location = "/dev/video" + which;
  }
  return source;
}

}  // namespace

std::optional<Source> Source::named(const std::string& word) {
  if (word == "-") return standard_input();
  if (const auto status = os::status_of(word)) {
    const bool is_camera = status->kind == os::FileStatus::Kind::Other &&
                           os::real_path(word).value_or("").starts_with("/dev/video");
    return is_camera ? std::optional(camera(word)) : std::nullopt;
  }
  if (word.starts_with(kCamera)) return camera(word);
  const std::string scheme = lower_case(word.substr(0, word.find(kAfterScheme)));
  if (scheme.size() == word.size() ||
      !is_among(scheme, {"rtsp", "rtsps", "http", "https", "rtmp", "rtmps", "srt", "tcp", "udp"}))
    return std::nullopt;
  return Source{Kind::Address, scheme + word.substr(scheme.size()), shown(word),
                scheme.starts_with("http") && has_picture_name(path_of(word))};
}

std::string Source::file_name() const {
  std::string last = kind == Kind::Address ? os::file_name_of(path_of(name)) : "";
  // It may come from anywhere, and must be a plain name on any system.
  const auto is_odd = [](unsigned char letter) {
    return std::isalnum(letter) == 0 && letter != '.' && letter != '-' && letter != '_';
  };
  std::ranges::replace_if(last, is_odd, '_');
  if (!last.empty() && !last.starts_with('.')) return last;
  if (kind == Kind::StandardInput) return "stdin";
  return kind == Kind::Camera ? "camera" : "stream";
}

Picture Source::picture() const {
  std::string bytes = head;
  if (kind == Kind::Address) {
    const auto process = open("ffmpeg", {"-nostdin", "-rw_timeout", "30000000", "-f", "data"},
                              {"-map", "0", "-c", "copy", "-fs",
                               std::to_string(kMostPictureBytes + 1), "-f", "data", "pipe:1"});
    bytes = process->read_all();
    if (!process->wait())
      fail(KEEL_IO, "cannot read \"{}\": {}", name, censored(process->errors(kChunkBytes)));
    require_picture_bytes(bytes, name);
  }
  return decode_picture(bytes, name);
}

bool Source::has_size() const {
  if (!location.starts_with("http") || !has_video_name(path_of(location))) return false;
  const auto process = open("ffprobe", {"-rw_timeout", "1000000", "-probesize", "32", "-f", "data"},
                            {"-show_entries", "format=size", "-of", "csv=p=0"});
  return process->read_all().find_first_of("123456789") == 0;
}

std::unique_ptr<Ffmpeg> Source::open(const std::string& program, Words input,
                                     const Words& output) const {
  // Over UDP, packets are lost whenever the decoder falls behind.
  if (location.starts_with("rtsp")) append(input, {"-rtsp_flags", "prefer_tcp"});
  if (location.starts_with("cache:")) append(input, {"-read_ahead_limit", "-1"});
  if (!demuxer.empty()) append(input, {"-f", demuxer});
  append(input, {"-i", location});
  append(input, output);
  auto process = start_ffmpeg(
      program, input,
      kind == Kind::Address ? "http,https,httpproxy,crypto,tls,tcp,udp,rtp,srtp,rtmp,rtmps,srt"
                            : "pipe,fd,cache");
  if (kind == Kind::StandardInput) forward_standard_input(process->take_input(), head);
  return process;
}

std::string Source::censored(std::string complaints) const {
  constexpr size_t kMostBytes = 400;
  // FFmpeg may quote a part of a password alone, having taken it for the host or the port.
  constexpr size_t kShortestPart = 3;
  const auto replace = [&](const std::string& secret, const std::string& with) {
    for (size_t at = 0; (at = complaints.find(secret, at)) != kNone; at += with.size())
      complaints.replace(at, secret.size(), with);
  };
  if (kind == Kind::Address) {
    replace(location, name);
    for (const std::string_view secret : secrets_of(location))
      for (const std::string& part : split(secret, "@/?#:"))
        if (part.size() >= kShortestPart) replace(part, "***");
  }
  return joined(split(trimmed(without_secrets(complaints)), "\n"), "; ").substr(0, kMostBytes);
}

std::string without_secrets(std::string_view text) {
  std::string result;
  for (size_t at = 0; (at = text.find(kAfterScheme)) != kNone;) {
    // A password may have blanks and quotes, so neither ends an address before its last '@'.
    const std::string_view line =
        text.substr(0, std::min(text.find('\n', at), text.find(kAfterScheme, at + 1)));
    const size_t host = line.find('@', at) == kNone ? at : line.rfind('@');
    const size_t before = text.find_last_of("\" \n", at);
    const bool is_quoted = before != kNone && text[before] == '"';
    const size_t end =
        std::min(text.find_first_of(is_quoted ? "\"\n" : "\" \n", host), text.size());
    result.append(text.substr(0, at)).append(shown(text.substr(at, end - at)));
    text.remove_prefix(end);
  }
  return result.append(text);
}

}  // namespace keel::vision
