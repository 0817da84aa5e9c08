// A heavy header, for the few files that read JSON.
#pragma once

#include <nlohmann/json.hpp>

#include "vision/os.h"
#include "vision/text.h"

namespace keel::vision {

using Json = nlohmann::json;

// Calls `read` with the file's value. A file that is not as `read` expects is `invalid_input`.
template <typename Read>
auto read_json(const std::string& path, const Read& read) {
  constexpr size_t kMostBytes = size_t{1} << 30;
  constexpr int kDeepest = 64;
  // Outlines are most of a COCO file, and are of no use here.
  const auto keeps = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepest) fail(KEEL_INVALID_INPUT, "\"{}\" is nested too deeply", path);
    return event != Json::parse_event_t::key || value != "segmentation";
  };
  const std::string text = os::read_file(path, kMostBytes);
  require_utf8(text, path);
  try {
    return read(Json::parse(text, keeps, /*allow_exceptions=*/true, /*ignore_comments=*/true));
  } catch (const Json::exception& error) {
    const std::string_view message = error.what();
    fail(KEEL_INVALID_INPUT, "\"{}\": {}", path, message.substr(message.find("] ") + 2));
  }
}

}  // namespace keel::vision
