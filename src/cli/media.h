// Pictures and videos on their way through a command.
#pragma once

#include "cli/commands.h"
#include "cli/workers.h"
#include "vision/video/video.h"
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

// Of `source` if there is one, and otherwise of the file.
vision::Video open_video(const std::string& path, const std::optional<vision::Source>& source,
                         const Arguments& arguments);

// Each is made on any thread.
using Frames = std::vector<std::function<vision::Frame()>>;
// Runs on the command's own thread, in the order of the pictures.
using FrameAnswer = std::function<Frames()>;

struct VideoWork {
  Purpose purpose = Purpose::Result;
  bool takes_planes = false;  // In place of RGB, where the video has such as an Image can hold.
  // For each picture, on one of the runners.
  std::function<FrameAnswer(const vision::Frame&, int64_t number)> each;
  FrameAnswer last;  // It may be null.
};

// Writes what the work gives if there is an `output`, and returns the number of frames written.
// What comes from a source cannot be read again, so that output is kept if the work ends early. For
// a live source, an interruption or the time limit is the usual end.
int64_t run_video(vision::Video& video, const std::string& output, const Arguments& arguments,
                  const VideoWork& work, Workers& runners);

}  // namespace keel::cli
