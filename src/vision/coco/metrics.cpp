#include "vision/coco/metrics.h"

#include <algorithm>
#include <functional>
#include <limits>
#include <map>

namespace keel::vision::coco {
namespace {

constexpr size_t kOverlaps = 10;
constexpr size_t kRecalls = 101;
constexpr size_t kMostAnImage = 100;

// As NumPy's linspace rounds them: a recall or an overlap may equal one exactly.
double spaced(double first, double last, size_t count, size_t index) {
  const double offset =
      static_cast<double>(index) * ((last - first) / static_cast<double>(count - 1));
  return index + 1 == count ? last : offset + first;
}

struct Areas {
  double least;
  double most;

  bool lack(const Box& box) const { return box.area < least || box.area > most; }
};

constexpr Areas kAll{0, kLargestArea};
constexpr Areas kSmall{0, 32 * 32};
constexpr Areas kMedium{32 * 32, 96 * 96};
constexpr Areas kLarge{96 * 96, kLargestArea};

// Of a crowd, any part may be found.
double overlap(const Box& result, const Box& truth) {
  const auto& [a, b] = std::tie(result.bounds, truth.bounds);
  const double width = std::min(a[0] + a[2], b[0] + b[2]) - std::max(a[0], b[0]);
  const double height = std::min(a[1] + a[3], b[1] + b[3]) - std::max(a[1], b[1]);
  if (width <= 0 || height <= 0) return 0;
  const double common = width * height;
  return common / (truth.is_crowd ? result.area : result.area + b[2] * b[3] - common);
}

enum class Verdict : uint8_t { Wrong, Right, Ignored };

struct Judged {
  double score;
  size_t rank;  // In its image.
  std::array<Verdict, kOverlaps> verdicts;
};

// One category in one image.
struct Group {
  std::vector<Box> truths;
  std::vector<Box> results;  // The likeliest first.
};

// Each result takes the free truth that it overlaps most, and one that counts if it can. Returns
// how many truths count.
size_t judge(Group group, Areas areas, std::vector<Judged>& judged) {
  const auto counts = [&](const Box& truth) { return !truth.is_crowd && !areas.lack(truth); };
  const size_t counted =
      std::ranges::stable_partition(group.truths, counts).begin() - group.truths.begin();
  const size_t none = group.truths.size();
  std::vector<std::array<bool, kOverlaps>> is_taken(none);
  for (size_t rank = 0; rank < std::min(group.results.size(), kMostAnImage); ++rank) {
    const Box& result = group.results[rank];
    Judged& entry = judged.emplace_back(Judged{result.score, rank, {}});
    for (size_t level = 0; level < kOverlaps; ++level) {
      double best = spaced(0.5, 0.95, kOverlaps, level);
      size_t match = none;
      for (size_t i = 0; i < none && (i < counted || match >= counted); ++i) {
        if (is_taken[i][level] && !group.truths[i].is_crowd) continue;
        if (const double own = overlap(result, group.truths[i]); own >= best)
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
  double Curve::* measure;
  const Areas* areas = &kAll;
  size_t most = kMostAnImage;
  size_t first_level = 0;
  size_t levels = kOverlaps;
};

constexpr Definition kDefinitions[] = {
    {{"AP", "precision, at IoU 0.50 to 0.95"}, &Curve::precision},
    {{"AP50", "precision, at IoU 0.50"}, &Curve::precision, &kAll, kMostAnImage, 0, 1},
    {{"AP75", "precision, at IoU 0.75"}, &Curve::precision, &kAll, kMostAnImage, 5, 1},
    {{"APs", "precision, of small objects"}, &Curve::precision, &kSmall},
    {{"APm", "precision, of medium objects"}, &Curve::precision, &kMedium},
    {{"APl", "precision, of large objects"}, &Curve::precision, &kLarge},
    {{"AR1", "recall, with 1 box of a class an image"}, &Curve::recall, &kAll, 1},
    {{"AR10", "recall, with 10"}, &Curve::recall, &kAll, 10},
    {{"AR100", "recall, with 100"}, &Curve::recall},
    {{"ARs", "recall, of small objects"}, &Curve::recall, &kSmall},
    {{"ARm", "recall, of medium objects"}, &Curve::recall, &kMedium},
    {{"ARl", "recall, of large objects"}, &Curve::recall, &kLarge},
};

}  // namespace

std::vector<Figure> evaluate(const Dataset& dataset, const std::vector<Box>& results) {
  // Ties keep the order of the images, and then that of the results.
  std::vector<Box> ranked = results;
  std::ranges::stable_sort(ranked, std::greater(), &Box::score);
  std::vector<std::map<size_t, Group>> categories(dataset.categories.size());
  for (const Box& box : dataset.truths) categories[box.category][box.image].truths.push_back(box);
  for (const Box& box : ranked) categories[box.category][box.image].results.push_back(box);

  std::array<double, std::size(kDefinitions)> sums{};
  std::array<double, std::size(kDefinitions)> counts{};
  for (const std::map<size_t, Group>& groups : categories)
    for (const Areas* areas : {&kAll, &kSmall, &kMedium, &kLarge}) {
      std::vector<Judged> judged;
      size_t truths = 0;
      for (const auto& [image, group] : groups) truths += judge(group, *areas, judged);
      std::ranges::stable_sort(judged, std::greater(), &Judged::score);
      for (size_t i = 0; truths > 0 && i < sums.size(); ++i) {
        const Definition& own = kDefinitions[i];
        for (size_t level = 0; own.areas == areas && level < own.levels; ++level, ++counts[i])
          sums[i] += curve_of(judged, truths, own.first_level + level, own.most).*own.measure;
      }
    }
  std::vector<Figure> figures;
  for (size_t i = 0; i < sums.size(); ++i) {
    figures.push_back(kDefinitions[i].figure);
    if (counts[i] > 0) figures.back().value = sums[i] / counts[i];
  }
  return figures;
}

}  // namespace keel::vision::coco
