#include "plan/tiling/locality.h"

#include <algorithm>

namespace keel::core::tiling {
namespace {

// How many steps back a probe is followed.
constexpr int kHorizon = 24;
// Shares of a tensor. A window above the first saves next to nothing. A footprint above the second,
// for one element of a result, means that the tensor is read at arbitrary positions.
constexpr double kNearlyAll = 0.75;
constexpr double kMuch = 0.25;

Box thin_window(const TileableShape& tileable, const Axes& axes) {
  Box box = whole(tileable.shape);
  for (const size_t axis : axes)
    box[axis] = {tileable.shape[axis] / 2, tileable.shape[axis] / 2 + 1};
  return tileable.window_for(std::move(box));
}

// The bytes of the tensors that need not be whole if the producer is cut along the axis.
double bytes_made_tileable(Dataflow& flow, size_t last, size_t axis) {
  std::map<size_t, Box> pending{{last, thin_window(flow.producers[last].tileable, {axis})}};
  double bytes = 0;
  for (int visited = 0; visited < kHorizon && !pending.empty(); ++visited) {
    auto latest = pending.extract(std::prev(pending.end()));
    const Producer& producer = flow.producers[latest.key()];
    const Box window = producer.tileable.window_for(std::move(latest.mapped()));
    if (producer.tileable.share_of(window) > kNearlyAll) continue;
    bytes += flow.buffers[producer.buffer].bytes_of(whole(producer.tileable.shape));
    if (!producer.step) continue;
    for (const auto& [source, box] : flow.reads(latest.key(), window))
      include(pending.try_emplace(source, box).first->second, box);
  }
  return bytes;
}

// Outer axes are preferred, as their bands are contiguous, unless they do far less good.
Axes local_axes(Dataflow& flow, size_t producer) {
  Axes axes;
  double best = 0;
  for (size_t axis = flow.producers[producer].tileable.shape.size(); axis-- > 0;) {
    const double own = bytes_made_tileable(flow, producer, axis);
    if (own > best / 2) axes.insert(axes.begin(), axis);
    best = std::max(best, own);
  }
  return axes;
}

}  // namespace

std::vector<Locality> find_localities(Dataflow& flow) {
  std::vector<Locality> all(flow.buffers.size());
  for (size_t position = flow.first_step; position < flow.producers.size(); ++position) {
    const Producer& producer = flow.producers[position];
    if (element_count(producer.tileable.shape) == 0) continue;
    check_cancelled();
    const Axes& axes = all[producer.buffer].axes = local_axes(flow, position);
    for (const auto& [source, box] : flow.reads(position, thin_window(producer.tileable, axes))) {
      const TileableShape& tileable = flow.producers[source].tileable;
      if (tileable.share_of(tileable.window_for(box)) >= kMuch)
        all[flow.producers[source].buffer].is_read_anywhere = true;
    }
  }
  return all;
}

}  // namespace keel::core::tiling
