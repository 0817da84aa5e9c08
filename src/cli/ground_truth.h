// What `eval` measures against: COCO's annotations, or YOLO's labels.
#pragma once

#include "cli/jobs.h"
#include "vision/coco/yolo_labels.h"

namespace keel::cli {

// --annotations, or else the file or folder of them that goes with the command's folder.
std::string find_annotations(const Arguments& arguments);

class GroundTruth {
 public:
  // `wanted` is what the results have besides boxes.
  GroundTruth(const std::string& folder, const std::string& annotations,
              vision::coco::Parts wanted);

  // For each of the data set's images.
  const std::vector<Job>& jobs() const { return jobs_; }
  // By class, for a model with these labels.
  std::map<int64_t, size_t> categories_for(const std::vector<std::string>& labels);

  // YOLO's labels are relative to their images' sizes, which must be told before the last call.
  bool needs_sizes() const { return labels_.has_value(); }
  void tell_size(size_t image, vision::Size size) { dataset.images[image].size = size; }
  // Completes the data set, and says which of the wanted parts it has.
  vision::coco::Parts finish();

  vision::coco::Dataset dataset;

 private:
  void number_categories(size_t count);

  std::vector<Job> jobs_;
  std::optional<vision::coco::YoloLabels> labels_;
  vision::coco::Parts parts_;
};

}  // namespace keel::cli
