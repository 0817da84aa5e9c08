#include "plan/tiling/locality.h"

#include <algorithm>

namespace keel::core::tiling {
namespace {

// How many steps back a probe is followed.
constexpr int kHorizon = 24;
// Of a tensor: a window that saves next to nothing, and one that is much for a single element.
constexpr double kNearlyAll = 0.75;
constexpr double kMuch = 0.25;

Box thin_window(const Grain& grain, const Axes& axes) {
  Box box = whole(grain.shape);
  for (const size_t axis : axes) box[axis] = {grain.shape[axis] / 2, grain.shape[axis] / 2 + 1};
  return grain.window_for(std::move(box));
}

// The bytes of the tensors that need not be whole if the part is cut along the axis.
double relief(Dataflow& flow, size_t last, size_t axis) {
  std::map<size_t, Box> pending{{last, thin_window(flow.parts[last].grain, {axis})}};
  double bytes = 0;
  for (int visited = 0; visited < kHorizon && !pending.empty(); ++visited) {
    auto latest = pending.extract(std::prev(pending.end()));
    const Part& part = flow.parts[latest.key()];
    const Box window = part.grain.window_for(std::move(latest.mapped()));
    if (part.grain.share_of(window) > kNearlyAll) continue;
    bytes += flow.stores[part.buffer].bytes_of(whole(part.grain.shape));
    if (!part.step) continue;
    for (const auto& [source, box] : flow.reads(latest.key(), window))
      include(pending.try_emplace(source, box).first->second, box);
  }
  return bytes;
}

// Outer axes are preferred, as their bands are contiguous, unless they do far less good.
Axes local_axes(Dataflow& flow, size_t part) {
  Axes axes;
  double best = 0;
  for (size_t axis = flow.parts[part].grain.shape.size(); axis-- > 0;) {
    const double own = relief(flow, part, axis);
    if (own > best / 2) axes.insert(axes.begin(), axis);
    best = std::max(best, own);
  }
  return axes;
}

}  // namespace

std::vector<Locality> find_localities(Dataflow& flow) {
  std::vector<Locality> all(flow.stores.size());
  for (size_t position = flow.first_step; position < flow.parts.size(); ++position) {
    const Part& part = flow.parts[position];
    if (element_count(part.grain.shape) == 0) continue;
    check_cancelled();
    const Axes& axes = all[part.buffer].axes = local_axes(flow, position);
    for (const auto& [source, box] : flow.reads(position, thin_window(part.grain, axes))) {
      const Grain& grain = flow.parts[source].grain;
      if (grain.share_of(grain.window_for(box)) >= kMuch)
        all[flow.parts[source].buffer].is_read_anywhere = true;
    }
  }
  return all;
}

}  // namespace keel::core::tiling
