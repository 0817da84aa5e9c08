// ByteTrack (Zhang et al., 2022): a Kalman filter predicts each track's box, and the tracks are
// assigned first to the sure objects, and then to the doubtful ones.
#include <algorithm>
#include <cmath>

#include "keel/vision.hpp"
#include "vision/pipelines/assignment.h"
#include "vision/pipelines/suppression.h"

namespace keel::vision {
namespace {

// One number that changes at a steady rate, with noise in proportion to the box's `extent`.
class Motion {
 public:
  Motion(float position, float extent)
      : position_(position),
        position_variance_(squared(2 * kPositionNoise * extent)),
        rate_variance_(squared(10 * kRateNoise * extent)) {}

  float position() const { return position_; }
  void stop() { rate_ = 0; }

  void predict(float extent) {
    position_ += rate_;
    position_variance_ += 2 * covariance_ + rate_variance_ + squared(kPositionNoise * extent);
    covariance_ += rate_variance_;
    rate_variance_ += squared(kRateNoise * extent);
  }

  void correct(float measured, float extent) {
    const float variance = position_variance_ + squared(kPositionNoise * extent);
    const float position_gain = position_variance_ / variance;
    const float rate_gain = covariance_ / variance;
    rate_ += rate_gain * (measured - position_);
    position_ += position_gain * (measured - position_);
    rate_variance_ -= rate_gain * covariance_;
    covariance_ *= 1 - position_gain;
    position_variance_ *= 1 - position_gain;
  }

 private:
  static constexpr float kPositionNoise = 1.0F / 20;
  static constexpr float kRateNoise = 1.0F / 160;

  static float squared(float x) { return x * x; }

  float position_;
  float rate_ = 0;
  float position_variance_;
  float covariance_ = 0;
  float rate_variance_;
};

// Of one axis of a box.
struct Extent {
  Extent(float begin, float end)
      : centre((begin + end) / 2, std::max(end - begin, 1.0F)),
        length(end - begin, std::max(end - begin, 1.0F)) {}

  float scale() const { return std::max(length.position(), 1.0F); }

  Motion centre;
  Motion length;
};

}  // namespace

struct Tracker::Track {
  Track(int64_t number, const Instance& first)
      : id(number),
        index(first.index),
        axes{Extent(first.box[0], first.box[2]), Extent(first.box[1], first.box[3])} {}

  void predict() {
    for (Extent& axis : axes) {
      if (unseen > 0) axis.length.stop();  // Or a hidden object could shrink to nothing.
      axis.centre.predict(axis.scale());
      axis.length.predict(axis.scale());
    }
    ++unseen;
  }

  void follow(const Instance& seen) {
    for (size_t i = 0; i < 2; ++i) {
      axes[i].centre.correct((seen.box[i] + seen.box[i + 2]) / 2, axes[i].scale());
      axes[i].length.correct(seen.box[i + 2] - seen.box[i], axes[i].scale());
    }
    index = seen.index;
    unseen = 0;
  }

  // A detector may waver between two classes, so another class counts against a match, but does
  // not rule it out.
  float affinity(const Instance& instance) const {
    Corners box{};
    for (size_t i = 0; i < 2; ++i) {
      box[i] = axes[i].centre.position() - axes[i].scale() / 2;
      box[i + 2] = box[i] + axes[i].scale();
    }
    return intersection_over_union(box, instance.box) * (instance.index == index ? 1 : 0.5F);
  }

  int64_t id;
  int64_t index;
  std::array<Extent, 2> axes;
  int64_t unseen = 0;  // In frames.
};

Tracker::Tracker(float threshold) : threshold_(threshold) {}
Tracker::Tracker(Tracker&&) noexcept = default;
Tracker& Tracker::operator=(Tracker&&) noexcept = default;
Tracker::~Tracker() = default;

std::vector<Instance> Tracker::operator()(std::vector<Instance> instances) {
  constexpr int64_t kMostUnseen = 30;
  constexpr float kLeastSureAffinity = 0.2F;
  constexpr float kLeastDoubtfulAffinity = 0.5F;
  std::erase_if(tracks_, [](const Track& track) { return track.unseen > kMostUnseen; });
  for (Track& track : tracks_) track.predict();

  const auto assign = [&](std::span<Instance> found, float least, int64_t most_unseen) {
    std::vector<Pairing> pairings;
    for (size_t i = 0; i < tracks_.size(); ++i) {
      if (tracks_[i].unseen == 0 || tracks_[i].unseen > most_unseen) continue;
      for (size_t j = 0; j < found.size(); ++j)
        if (const float gain = tracks_[i].affinity(found[j]) - least; gain > 0)
          pairings.push_back({i, j, gain});
    }
    for (const auto& [i, j, gain] : best_assignment(pairings)) {
      tracks_[i].follow(found[j]);
      found[j].track = tracks_[i].id;
    }
  };
  for (Instance& instance : instances) instance.track = 0;
  const auto doubtful = std::ranges::stable_partition(
      instances, [&](const Instance& instance) { return instance.score > threshold_; });
  assign({instances.begin(), doubtful.begin()}, kLeastSureAffinity, kMostUnseen + 1);
  assign(doubtful, kLeastDoubtfulAffinity, 1);
  instances.erase(doubtful.begin(), doubtful.end());
  for (Instance& instance : instances)
    if (instance.track == 0) tracks_.emplace_back(instance.track = ++last_id_, instance);
  return instances;
}

}  // namespace keel::vision
