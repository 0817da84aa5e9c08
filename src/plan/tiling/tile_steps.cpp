#include "plan/tiling/tile_steps.h"

#include <algorithm>

#include "plan/tiling/aliases.h"
#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {
namespace {

// By tile, of those that have one.
using Boxes = std::map<size_t, Box>;

// By tile, what a step reads or writes of each value.
using Touched = std::map<size_t, std::map<ValueId, Box>>;

struct SymbolicBox {
  Index origin;
  Shape extent;
};

class Writer {
 public:
  Writer(const Dataflow& flow, const std::vector<TileFootprint>& tiles,
         std::vector<Bindings>& bindings)
      : flow_(flow), program_(flow.schedule.program), bindings_(bindings) {
    for (size_t tile = 0; tile < tiles.size(); ++tile) {
      for (const auto& [buffer, window] : tiles[tile].resident)
        resident_[buffer][tile] = window.box;
      sampled_on_host_.insert(tiles[tile].sampled_on_host.begin(),
                              tiles[tile].sampled_on_host.end());
    }
    for (const auto& [buffer, boxes] : resident_) roots_[buffer] = root_in(buffer, boxes);
  }

  Step step_for(const Producer& producer, const Boxes& windows) {
    const Step& whole = *producer.step;
    const auto read_with = [&](Sampling sampling) {
      Touched read;
      for (const auto& [tile, window] : windows)
        read[tile] = flow_.footprints.of(whole, window, sampling);
      return read;
    };
    Touched written;
    for (const auto& [tile, window] : windows) written[tile][whole.value] = window;
    Step step = whole;
    step.nest = {};
    step.output = access(step.value, written);
    const Touched read = read_with(Sampling::Anywhere);
    for (size_t i = 0; i < whole.inputs.size(); ++i) {
      const ValueId value = whole.input_values[i];
      if (whole.inputs[i].is_weight) continue;
      if (!sampled_on_host_.contains(whole.inputs[i].buffer) ||
          std::ranges::count(producer.sampled, value) == 0) {
        step.inputs[i] = access(value, read);
        continue;
      }
      step.inputs[i].is_on_host = true;
      if (!flow_.backend.is_discrete() || !roots_.contains(whole.inputs[i].buffer)) continue;
      step.inputs.push_back(access(value, read_with(Sampling::Nearby)));
      step.input_values.push_back(value);
    }
    return step;
  }

 private:
  Affine root_in(BufferId buffer, const Boxes& boxes) {
    const ValueId root = flow_.buffers[buffer].root;
    const auto [origin, extent] = window_of(root, boxes);
    const Shape strides = Layout{program_.placements[root].order, {}}.strides(extent);
    return {-dot(origin, strides), strides};
  }

  // Where the buffer's root lies for an access to `value`. The indices at the end of an axis lie
  // before the others in a window that wraps.
  Affine root_for(BufferId buffer, ValueId value, const Touched& touched) {
    if (std::ranges::none_of(resident_.at(buffer),
                             [](const auto& each) { return wraps(each.second); }))
      return roots_.at(buffer);
    Boxes boxes = resident_.at(buffer);
    for (const auto& [tile, all] : touched)
      if (const auto found = all.find(stored_under(program_, value)); found != all.end())
        boxes.at(tile) =
            moved_around(boxes.at(tile), found->second, flow_.buffers[buffer].tileable.shape);
    return root_in(buffer, boxes);
  }

  Access access(ValueId value, const Touched& touched) {
    Access result = flow_.schedule.access(value);
    const auto resident = resident_.find(result.buffer);
    if (resident != resident_.end()) {
      const std::optional<Affine> place =
          locate(program_, flow_.bindings, value, flow_.buffers[result.buffer].root,
                 root_for(result.buffer, value, touched));
      ensure(place.has_value(), "a buffer is only cut where its aliases stay strided");
      result.offset = place->offset;
      result.strides = place->strides;
    }
    const Extents& shape = flow_.footprints.shape_of(value);
    Boxes boxes;
    std::set<size_t> wrapped;
    for (const auto& [tile, all] : touched) {
      const auto found = all.find(value);
      Box& box = boxes[tile] = found == all.end() ? Box(shape.size()) : found->second;
      for (size_t axis = 0; axis < box.size(); ++axis) {
        if (!wraps(box[axis])) continue;
        // If the buffer's window does not wrap too, it has the whole axis.
        if (resident != resident_.end() && wraps(resident->second.at(tile)[axis]))
          wrapped.insert(axis);
        else
          box[axis] = {0, shape[axis]};
      }
    }
    auto [origin, extent] = window_of(value, boxes);
    result.offset = result.address(origin);
    result.origin = std::move(origin);
    result.extent = std::move(extent);
    result.wrapped.assign(wrapped.begin(), wrapped.end());
    return result;
  }

  SymbolicBox window_of(ValueId value, const Boxes& boxes) {
    const Shape& shape = program_.graph[value].type.shape;
    SymbolicBox window{Index(shape.size()), shape};
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      // A tile that has no box takes another's, which it does not use.
      std::vector<Interval> ranges(bindings_.size(), boxes.begin()->second[axis]);
      for (const auto& [tile, box] : boxes) ranges[tile] = box[axis];
      const Interval all{0, flow_.bindings(shape[axis])};
      if (std::ranges::count(ranges, all) == std::ssize(ranges)) continue;
      window.origin[axis] = varying(ranges, &Interval::begin);
      window.extent[axis] = varying(ranges, &Interval::size);
    }
    return window;
  }

  // Equal values share a symbol, so that they cancel in addresses.
  template <typename Field>
  Dim varying(const std::vector<Interval>& ranges, Field field) {
    std::vector<int64_t> values(ranges.size());
    std::ranges::transform(ranges, values.begin(), std::identity(), field);
    if (std::ranges::count(values, 0) == std::ssize(values)) return 0;
    const auto id = static_cast<int>(bindings_.front().symbols.size());
    const auto [known, is_new] = symbols_.try_emplace(values, Dim::symbol(id, "tile"));
    for (size_t tile = 0; is_new && tile < values.size(); ++tile)
      bindings_[tile].symbols.push_back(values[tile]);
    return known->second;
  }

  const Dataflow& flow_;
  const Program& program_;
  std::vector<Bindings>& bindings_;
  std::map<BufferId, Boxes> resident_;  // Of the buffers that hold a window, as is the next.
  std::map<BufferId, Affine> roots_;
  std::set<BufferId> sampled_on_host_;
  std::map<std::vector<int64_t>, Dim> symbols_;
};

}  // namespace

TileSteps::TileSteps(const Dataflow& flow, const std::vector<TileFootprint>& tiles)
    : runs(tiles.size()), bindings(tiles.size(), flow.bindings) {
  std::map<std::pair<size_t, size_t>, Boxes> computed;  // By producer and piece.
  for (size_t tile = 0; tile < tiles.size(); ++tile)
    for (const auto& [producer, window] : tiles[tile].computed)
      for (size_t i = 0; Box & piece : pieces_of(window, flow.producers[producer].tileable.shape))
        computed[{producer, i++}][tile] = std::move(piece);
  Writer writer(flow, tiles, bindings);
  for (const auto& [key, windows] : computed) {
    for (const auto& [tile, window] : windows) runs[tile].push_back(steps.size());
    steps.push_back(writer.step_for(flow.producers[key.first], windows));
  }
}

}  // namespace keel::core::tiling
