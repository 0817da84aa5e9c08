// What leaves the device of a detector's proposals, and where each part is among a run's outputs.
#pragma once

#include "vision/model/batch_runner.h"
#include "vision/pipelines/heads.h"

namespace keel::vision {

class DetectorOutputs {
 public:
  using Member = Value Proposals::*;

  DetectorOutputs() = default;
  // Ends the graph, for a batch of that size. Where boxes are many or large, only those that score
  // above `threshold` are given.
  DetectorOutputs(const Head& head, Proposals found, const std::vector<Doubt>& doubts,
                  const Value& threshold, int64_t batch);

  // One image's outputs, which the rest take. The first two are the boxes and the scores.
  Tensors of_image(const Share& share) const;

  bool gives(Member member) const;
  const Tensor& output_of(Member member, const Tensors& outputs) const;
  // Empty if the head does not give it.
  std::span<const float> row_of(Member member, const Tensors& outputs, size_t row) const;
  // These give a reason that follows "but", or nothing: why the parts do not fit the boxes, and the
  // first doubt that holds.
  std::string misfit_in(const Tensors& outputs) const;
  std::string doubt_in(const Tensors& outputs) const;

 private:
  std::vector<Member> members_;  // In the order of the outputs. The doubts follow as one.
  std::vector<const char*> doubts_;
  bool names_images_ = false;  // A last output then says which image of a batch each box is of.
};

}  // namespace keel::vision
