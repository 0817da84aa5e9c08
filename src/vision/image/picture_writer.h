// Writes a picture's file row by row: with Keel's mark, and whole or not at all.
#pragma once

#include "vision/files.h"
#include "vision/image/codecs.h"

namespace keel::vision {

class PictureWriter {
 public:
  // It keeps the original's profile. One for grey is only kept if the first rows are all of them.
  PictureWriter(const std::string& path, const Picture& original);

  // The next rows of a picture of this height.
  void write(const Tensor& rows, int64_t height);
  // Gives the original's losses, and what the format adds.
  Losses finish();

 private:
  void start(const Tensor& rows, int64_t height);
  void flush();

  bool is_jpeg_;
  ColourProfile profile_;
  Losses losses_;
  bool loses_transparency_ = false;
  PendingFile pending_;
  os::File file_;
  std::unique_ptr<PictureEncoder> encoder_;
};

}  // namespace keel::vision
