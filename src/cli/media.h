// Pictures and videos on their way through a command.
#pragma once

#include "cli/batch.h"
#include "vision/video/writer.h"

namespace keel::cli {

// An output that cannot hold a picture's transparency is refused for a result, in which that would
// show what was hidden. A drawing shows what the model saw, and so does without.
enum class Purpose : uint8_t { Result, Drawing };

// Throws `invalid_input` unless the picture can be written there.
void require_writable(const Tensor& image, const std::string& path, Purpose purpose);

// Two pictures that one is made from: their pixels, each with the depth and alpha of either.
struct PicturePair {
  PicturePair(const std::string& first_path, const std::string& second_path);

  // With their colour profile.
  void write(const Tensor& result, const std::string& path) const;

  vision::Picture first;
  vision::Picture second;
};

// Each is made on another thread.
using Frames = std::vector<std::function<vision::Frame()>>;
// Calls `work` for each picture of the video and then with none, and writes what it gives if there
// is an `output`. Returns the number of frames written.
int64_t run_video(const vision::VideoStream& video, const std::string& output, Purpose purpose,
                  const Arguments& arguments,
                  const std::function<Frames(const std::optional<vision::Frame>&)>& work);

}  // namespace keel::cli
