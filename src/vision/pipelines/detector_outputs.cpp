#include "vision/pipelines/detector_outputs.h"

#include <algorithm>

#include "vision/text.h"

namespace keel::vision {
namespace {

std::vector<DetectorOutputs::Member> members_in(const Proposals& found) {
  std::vector<DetectorOutputs::Member> members;
  for (const auto member : {&Proposals::boxes, &Proposals::scores, &Proposals::classes,
                            &Proposals::corners, &Proposals::keypoints, &Proposals::bitmaps,
                            &Proposals::coefficients, &Proposals::prototypes})
    if ((found.*member).graph) members.push_back(member);
  return members;
}

// Whether it has a row for each box.
bool has_rows(DetectorOutputs::Member member) { return member != &Proposals::prototypes; }

// For each box. It is NaN if any is.
Value best_score(const Proposals& found) {
  if (found.classes.graph) return found.scores;
  return op("ReduceMax", {found.scores}, {{"axes", Shape{1}}, {"keepdims", int64_t{0}}});
}

// Few enough numbers are then left to be copied from a GPU before their count is known.
void keep_best_class(Proposals& found) {
  const Value classes =
      op("ArgMax", {found.scores}, {{"axis", int64_t{1}}, {"keepdims", int64_t{0}}});
  found.scores = best_score(found);
  found.classes = cast(classes, KEEL_FLOAT32);
}

}  // namespace

DetectorOutputs::DetectorOutputs(const Head& head, Proposals found,
                                 const std::vector<Doubt>& doubts, const Value& threshold,
                                 int64_t batch) {
  Graph& graph = *threshold.graph;
  const bool is_filtered = head.has(Head::kOverlaps) || found.bitmaps.graph;
  Values results;
  for (const Member member : members_in(found)) results.push_back(found.*member);
  Values signs;
  for (const auto& [holds, reason] : doubts) {
    signs.push_back(reshape(cast(holds, KEEL_INT32), {1}));
    doubts_.push_back(reason);
  }
  if (!signs.empty()) results.push_back(concat(signs, 0));
  // A NaN passes, so that it is reported.
  if (is_filtered)
    results.push_back(op("Not", {op("LessOrEqual", {best_score(found), threshold})}));

  // The data decide how many pass, so that step follows the stacking, for all images at once.
  results = graph.stack(results, batch);
  const Value rows = is_filtered ? reshape(op("NonZero", {results.back()}), {-1}) : Value();
  auto next = results.begin();
  for (const Member member : members_in(found))
    found.*member = is_filtered && has_rows(member) ? gather(*next++, rows) : *next++;
  if (head.has(Head::kBestClassOnly)) keep_best_class(found);
  members_ = members_in(found);
  for (const Member member : members_) graph.output(found.*member);
  if (!signs.empty()) graph.output(*next);
  names_images_ = is_filtered && batch > 1;
  if (names_images_) graph.output(rows * graph.integers({batch}) / sizes_of(results.back(), 0, 1));
}

Tensors DetectorOutputs::of_image(const Share& share) const {
  const auto images = names_images_ ? share.outputs.back().data<int64_t>() : std::span<int64_t>();
  const auto [first, end] = std::ranges::equal_range(images, share.image);
  Tensors outputs;
  for (size_t i = 0; i < share.outputs.size() - (names_images_ ? 1 : 0); ++i)
    outputs.push_back(
        names_images_ && i < members_.size() && has_rows(members_[i])
            ? Share::rows_of(share.outputs[i], first - images.begin(), end - images.begin())
            : share.own(i));
  return outputs;
}

bool DetectorOutputs::gives(Member member) const {
  return std::ranges::count(members_, member) > 0;
}

const Tensor& DetectorOutputs::output_of(Member member, const Tensors& outputs) const {
  return outputs[std::ranges::find(members_, member) - members_.begin()];
}

std::span<const float> DetectorOutputs::row_of(Member member, const Tensors& outputs,
                                               size_t row) const {
  if (!gives(member)) return {};
  const std::span<const float> all = output_of(member, outputs).data<float>();
  const size_t width = all.size() / outputs[0].shape()[0];
  return all.subspan(row * width, width);
}

std::string DetectorOutputs::misfit_in(const Tensors& outputs) const {
  const auto size_of = [&](Member member) {
    return std::ssize(output_of(member, outputs).data<float>());
  };
  const int64_t count = size_of(&Proposals::boxes) / 4;
  const bool lists_classes = gives(&Proposals::classes);
  if (size_of(&Proposals::scores) != count * (lists_classes ? 1 : outputs[1].shape().back()) ||
      (lists_classes && size_of(&Proposals::classes) != count))
    return format("its {} boxes do not each have a score and a class", count);
  for (const Member member : members_)
    if (has_rows(member) && output_of(member, outputs).shape()[0] != count)
      return format("its {} boxes do not each have a mask or keypoints", count);
  for (const Member member : members_)
    if (count > 0 && output_of(member, outputs).data<std::byte>().empty())
      return "its masks are of no size";
  return "";
}

std::string DetectorOutputs::doubt_in(const Tensors& outputs) const {
  for (size_t i = 0; i < doubts_.size(); ++i)
    if (outputs.back().data<int32_t>()[i] != 0) return doubts_[i];
  return "";
}

}  // namespace keel::vision
