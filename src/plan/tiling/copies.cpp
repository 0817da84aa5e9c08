#include "plan/tiling/copies.h"

#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {
namespace {

void add_copies(std::vector<Copy>& all, const Dataflow& flow, const Copy& pattern,
                const Box& resident, const Box& box) {
  struct Loop {
    int64_t count = 1;
    int64_t host_pitch = 0;
    int64_t device_pitch = 0;
  };
  const FlowBuffer& info = flow.buffers[pattern.buffer];
  const Axes& order = flow.schedule.program.placements[info.root].order;
  Copy first = pattern;
  int64_t host_stride = info.element_bytes;
  int64_t device_stride = info.element_bytes;
  // Innermost first, and joined wherever they continue one another. The first is a run's bytes.
  std::vector<Loop> loops{{info.element_bytes, 1, 1}};
  for (size_t i = order.size(); i-- > 0;) {
    const size_t axis = order[i];
    first.on_host.offset += box[axis].begin * host_stride;
    first.on_device.offset += (box[axis].begin - resident[axis].begin) * device_stride;
    Loop& inner = loops.back();
    if (inner.count * inner.host_pitch == host_stride &&
        inner.count * inner.device_pitch == device_stride)
      inner.count *= box[axis].size();
    else if (box[axis].size() > 1)
      loops.push_back({box[axis].size(), host_stride, device_stride});
    host_stride *= info.tileable.shape[axis];
    device_stride *= resident[axis].size();
  }
  if (loops.size() == 1) loops.emplace_back();
  first.bytes = loops[0].count;
  first.count = loops[1].count;
  first.on_host.pitch = loops[1].host_pitch;
  first.on_device.pitch = loops[1].device_pitch;

  Box outer;
  for (size_t i = 2; i < loops.size(); ++i) outer.push_back({0, loops[i].count});
  for_each_point(outer, [&](const Point& at) {
    Copy& copy = all.emplace_back(first);
    for (size_t i = 0; i < at.size(); ++i) {
      copy.on_host.offset += at[i] * loops[i + 2].host_pitch;
      copy.on_device.offset += at[i] * loops[i + 2].device_pitch;
    }
  });
}

}  // namespace

std::vector<Copy> copies_of(const Dataflow& flow, const Copy& pattern, const Box& resident,
                            const Box& box) {
  const Extents& shape = flow.buffers[pattern.buffer].tileable.shape;
  std::vector<Copy> all;
  for (const Box& piece : pieces_of(box, shape))
    add_copies(all, flow, pattern, moved_around(resident, piece, shape), piece);
  return all;
}

}  // namespace keel::core::tiling
