#include "plan/tiling/locality.h"

#include <algorithm>

namespace keel::core::tiling {
namespace {

// How many steps back a probe is followed.
constexpr int kHorizon = 16;
// Shares of a tensor. A window above the first saves next to nothing. A footprint above the second,
// for one element of a result, means that the tensor is read at arbitrary positions.
constexpr double kNearlyAll = 0.75;
constexpr double kMuch = 0.25;

Window* thin_window(Dataflow& flow, size_t producer, const Axes& axes) {
  const Extents& shape = flow.producers[producer].tileable.shape;
  Box box = whole(shape);
  for (const size_t axis : axes) box[axis] = {shape[axis] / 2, shape[axis] / 2 + 1};
  return flow.computed(producer, flow.window(producer, std::move(box)));
}

// The bytes of the tensors that need not be whole if the producer is cut along the axis.
double bytes_made_tileable(Dataflow& flow, size_t last, size_t axis) {
  std::map<size_t, Window*> pending{{last, thin_window(flow, last, {axis})}};
  double bytes = 0;
  for (int visited = 0; visited < kHorizon && !pending.empty(); ++visited) {
    const auto [position, needed] = *pending.rbegin();
    pending.erase(position);
    Window* const window = flow.computed(position, needed);
    if (window->share > kNearlyAll) continue;
    bytes += flow.producers[position].bytes;
    if (!flow.producers[position].step) continue;
    for (const Read& read : flow.reads(position, window)) {
      Window*& known = pending.try_emplace(read.producer, read.window).first->second;
      known = flow.hull(read.producer, known, read.window);
    }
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
    for (const Read& read : flow.reads(position, thin_window(flow, position, axes))) {
      const Producer& source = flow.producers[read.producer];
      const Window& needed = *flow.computed(read.producer, read.window);
      Locality& locality = all[source.buffer];
      if (!locality.axes.empty() &&
          needed.box[locality.axes[0]].size() == source.tileable.shape[locality.axes[0]])
        locality.is_read_across = true;
      if (needed.share < kMuch) continue;
      locality.is_read_anywhere = true;
      if (!read.is_sampled) locality.is_only_sampled = false;
    }
  }
  return all;
}

}  // namespace keel::core::tiling
