#include "vision/coco/metrics.h"

#include <algorithm>
#include <functional>
#include <map>
#include <numeric>
#include <span>

#include "vision/coco/overlaps.h"
#include "vision/text.h"

namespace keel::vision::coco {
namespace {

constexpr size_t kOverlaps = 10;
constexpr size_t kRecalls = 101;
constexpr size_t kMostAnImage = 100;
constexpr size_t kMostPoses = 20;

// As NumPy's linspace rounds them: a recall or an overlap may equal one exactly.
double spaced(double first, double last, size_t count, size_t index) {
  const double offset =
      static_cast<double>(index) * ((last - first) / static_cast<double>(count - 1));
  return index + 1 == count ? last : offset + first;
}

struct Areas {
  double least;
  double most;

  bool lack(const Object& object) const { return object.area < least || object.area > most; }
};

constexpr Areas kAll{0, kLargestArea};
constexpr Areas kSmall{0, 32 * 32};
constexpr Areas kMedium{32 * 32, 96 * 96};
constexpr Areas kLarge{96 * 96, kLargestArea};

enum class Verdict : uint8_t { Wrong, Right, Ignored };

struct Judged {
  double score;
  size_t rank;  // In its image.
  std::array<Verdict, kOverlaps> verdicts;
};

// One category in one image.
struct Group {
  Objects truths;
  Objects results;  // The likeliest first.
  std::vector<std::vector<double>> overlaps;
};

// Each result takes the free truth that it overlaps most, and one that counts if it can. Returns
// how many truths count.
size_t judge(const Group& group, Areas areas, Measure measure, std::vector<Judged>& judged) {
  const auto counts = [&](size_t i) {
    const Object& truth = *group.truths[i];
    return !truth.is_crowd && !areas.lack(truth) &&
           (measure != Measure::Keypoints || has_labelled_keypoint(truth));
  };
  const size_t none = group.truths.size();
  std::vector<size_t> order(none);
  std::iota(order.begin(), order.end(), 0);
  const size_t counted = std::ranges::stable_partition(order, counts).begin() - order.begin();
  std::vector<std::array<bool, kOverlaps>> is_taken(none);
  for (size_t rank = 0; rank < group.results.size(); ++rank) {
    const Object& result = *group.results[rank];
    Judged& entry = judged.emplace_back(Judged{result.score, rank, {}});
    for (size_t level = 0; level < kOverlaps; ++level) {
      double best = spaced(0.5, 0.95, kOverlaps, level);
      size_t match = none;
      for (size_t i = 0; i < none && (i < counted || match >= counted); ++i) {
        if (is_taken[i][level] && !group.truths[order[i]]->is_crowd) continue;
        if (const double own = group.overlaps[rank][order[i]]; own >= best)
          std::tie(best, match) = std::pair(own, i);
      }
      if (match != none) is_taken[match][level] = true;
      const bool is_ignored = match == none ? areas.lack(result) : match >= counted;
      entry.verdicts[level] = is_ignored      ? Verdict::Ignored
                              : match == none ? Verdict::Wrong
                                              : Verdict::Right;
    }
  }
  return counted;
}

struct Curve {
  double precision = 0;  // The mean, over recalls, of the best at that recall or beyond.
  double recall = 0;
};

Curve curve_of(const std::vector<Judged>& judged, size_t truths, size_t level, size_t most) {
  std::vector<double> precisions;  // At each right result.
  double said = 0;
  for (const auto& [score, rank, verdicts] : judged) {
    if (rank >= most || verdicts[level] == Verdict::Ignored) continue;
    ++said;
    if (verdicts[level] == Verdict::Right)
      precisions.push_back(static_cast<double>(precisions.size() + 1) / said);
  }
  for (size_t i = precisions.size(); i-- > 1;)
    precisions[i - 1] = std::max(precisions[i - 1], precisions[i]);
  const auto recall_of = [&](size_t found) {
    return static_cast<double>(found) / static_cast<double>(truths);
  };
  Curve curve{0, recall_of(precisions.size())};
  for (size_t step = 0, i = 0; step < kRecalls; ++step) {
    while (i < precisions.size() && recall_of(i + 1) < spaced(0, 1, kRecalls, step)) ++i;
    if (i < precisions.size()) curve.precision += precisions[i] / kRecalls;
  }
  return curve;
}

struct Definition {
  Figure figure;
  double Curve::* quantity;
  const Areas* areas = &kAll;
  size_t most = kMostAnImage;
  size_t first_level = 0;
  size_t levels = kOverlaps;
};

constexpr Definition kOfRegions[] = {
    {{"AP", "precision, at IoU 0.50 to 0.95"}, &Curve::precision},
    {{"AP50", "precision, at IoU 0.50"}, &Curve::precision, &kAll, kMostAnImage, 0, 1},
    {{"AP75", "precision, at IoU 0.75"}, &Curve::precision, &kAll, kMostAnImage, 5, 1},
    {{"APs", "precision, of small objects"}, &Curve::precision, &kSmall},
    {{"APm", "precision, of medium objects"}, &Curve::precision, &kMedium},
    {{"APl", "precision, of large objects"}, &Curve::precision, &kLarge},
    {{"AR1", "recall, with 1 object of a class an image"}, &Curve::recall, &kAll, 1},
    {{"AR10", "recall, with 10"}, &Curve::recall, &kAll, 10},
    {{"AR100", "recall, with 100"}, &Curve::recall},
    {{"ARs", "recall, of small objects"}, &Curve::recall, &kSmall},
    {{"ARm", "recall, of medium objects"}, &Curve::recall, &kMedium},
    {{"ARl", "recall, of large objects"}, &Curve::recall, &kLarge},
};

constexpr Definition kOfKeypoints[] = {
    {{"AP", "precision, at similarity 0.50 to 0.95"}, &Curve::precision},
    {{"AP50", "precision, at similarity 0.50"}, &Curve::precision, &kAll, kMostPoses, 0, 1},
    {{"AP75", "precision, at similarity 0.75"}, &Curve::precision, &kAll, kMostPoses, 5, 1},
    {{"APm", "precision, of medium objects"}, &Curve::precision, &kMedium},
    {{"APl", "precision, of large objects"}, &Curve::precision, &kLarge},
    {{"AR", "recall, with 20 poses of a class an image"}, &Curve::recall},
    {{"AR50", "recall, at similarity 0.50"}, &Curve::recall, &kAll, kMostPoses, 0, 1},
    {{"AR75", "recall, at similarity 0.75"}, &Curve::recall, &kAll, kMostPoses, 5, 1},
    {{"ARm", "recall, of medium objects"}, &Curve::recall, &kMedium},
    {{"ARl", "recall, of large objects"}, &Curve::recall, &kLarge},
};

void require_one_size(const Group& group, const std::string& image) {
  for (const Object* truth : group.truths)
    for (const Object* result : group.results)
      if (const auto& [a, b] = std::tie(*result->mask, *truth->mask);
          a.width != b.width || a.height != b.height)
        fail(KEEL_INVALID_INPUT,
             "a result's mask has {}x{} pixels, but the annotations give \"{}\" {}x{}", a.width,
             a.height, image, b.width, b.height);
}

// By category and then by image, each with the results that count.
std::vector<std::map<size_t, Group>> groups_of(const Dataset& dataset,
                                               const std::vector<Object>& results,
                                               Measure measure) {
  std::vector<std::map<size_t, Group>> categories(dataset.categories.size());
  for (const Object& truth : dataset.truths)
    categories[truth.category][truth.image].truths.push_back(&truth);
  for (const Object& result : results)
    categories[result.category][result.image].results.push_back(&result);
  for (std::map<size_t, Group>& groups : categories)
    for (auto& [image, group] : groups) {
      std::ranges::stable_sort(group.results, std::greater(), &Object::score);
      group.results.resize(std::min(group.results.size(),
                                    measure == Measure::Keypoints ? kMostPoses : kMostAnImage));
      if (measure == Measure::Masks) require_one_size(group, dataset.images[image].name);
      group.overlaps = overlaps_of(group.results, group.truths, measure);
    }
  return categories;
}

}  // namespace

std::vector<Figure> evaluate(const Dataset& dataset, const std::vector<Object>& results,
                             Measure measure) {
  using Definitions = std::span<const Definition>;
  const auto definitions =
      measure == Measure::Keypoints ? Definitions(kOfKeypoints) : Definitions(kOfRegions);
  std::vector<double> sums(definitions.size());
  std::vector<double> counts(definitions.size());
  for (const std::map<size_t, Group>& groups : groups_of(dataset, results, measure))
    for (const Areas* areas : {&kAll, &kSmall, &kMedium, &kLarge}) {
      std::vector<Judged> judged;
      size_t truths = 0;
      for (const auto& [image, group] : groups) truths += judge(group, *areas, measure, judged);
      // Ties keep the order of the images, and then that of the results.
      std::ranges::stable_sort(judged, std::greater(), &Judged::score);
      for (size_t i = 0; truths > 0 && i < sums.size(); ++i) {
        const Definition& own = definitions[i];
        for (size_t level = 0; own.areas == areas && level < own.levels; ++level, ++counts[i])
          sums[i] += curve_of(judged, truths, own.first_level + level, own.most).*own.quantity;
      }
    }
  std::vector<Figure> figures;
  for (size_t i = 0; i < sums.size(); ++i) {
    figures.push_back(definitions[i].figure);
    if (counts[i] > 0) figures.back().value = sums[i] / counts[i];
  }
  return figures;
}

}  // namespace keel::vision::coco
