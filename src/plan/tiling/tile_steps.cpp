#include "plan/tiling/tile_steps.h"

#include <algorithm>

#include "plan/tiling/aliases.h"

namespace keel::core::tiling {
namespace {

// By tile, of those that have one.
using Boxes = std::map<size_t, Box>;

struct SymbolicBox {
  Index origin;
  Shape extent;
};

class Writer {
 public:
  Writer(const Dataflow& flow, const std::vector<TileFootprint>& tiles,
         std::vector<Bindings>& bindings)
      : flow_(flow), program_(flow.schedule.program), bindings_(bindings) {
    std::map<BufferId, Boxes> resident;
    for (size_t tile = 0; tile < tiles.size(); ++tile)
      for (const auto& [buffer, window] : tiles[tile].resident) resident[buffer][tile] = window.box;
    for (const auto& [buffer, boxes] : resident) {
      const ValueId root = flow.buffers[buffer].root;
      const auto [origin, extent] = window_of(root, boxes);
      const Shape strides = Layout{program_.placements[root].order, {}}.strides(extent);
      roots_[buffer] = {-dot(origin, strides), strides};
    }
  }

  Step step_for(size_t producer, const Boxes& windows) {
    Step step = *flow_.producers[producer].step;
    step.nest = {};
    step.output = access(step.value, windows);
    std::vector<Boxes> read(step.inputs.size());
    for (const auto& [tile, window] : windows) {
      const std::map<ValueId, Box> needed = flow_.footprints(producer, window);
      for (size_t i = 0; i < read.size(); ++i) {
        const auto found = needed.find(step.input_values[i]);
        read[i][tile] = found == needed.end() ? Box(step.inputs[i].type.rank()) : found->second;
      }
    }
    for (size_t i = 0; i < read.size(); ++i)
      if (!step.inputs[i].is_weight) step.inputs[i] = access(step.input_values[i], read[i]);
    return step;
  }

 private:
  Access access(ValueId value, const Boxes& boxes) {
    Access result = flow_.schedule.access(value);
    if (const auto root = roots_.find(result.buffer); root != roots_.end()) {
      const std::optional<Affine> place =
          locate(program_, flow_.bindings, value, flow_.buffers[result.buffer].root, root->second);
      ensure(place.has_value(), "a buffer is only cut where its aliases stay strided");
      result.offset = place->offset;
      result.strides = place->strides;
    }
    auto [origin, extent] = window_of(value, boxes);
    result.offset = result.address(origin);
    result.origin = std::move(origin);
    result.extent = std::move(extent);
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
  std::map<BufferId, Affine> roots_;  // Of the buffers that hold a window.
  std::map<std::vector<int64_t>, Dim> symbols_;
};

}  // namespace

TileSteps::TileSteps(const Dataflow& flow, const std::vector<TileFootprint>& tiles)
    : bindings(tiles.size(), flow.bindings) {
  std::map<size_t, Boxes> computed;
  for (size_t tile = 0; tile < tiles.size(); ++tile)
    for (const auto& [producer, window] : tiles[tile].computed) computed[producer][tile] = window;
  Writer writer(flow, tiles, bindings);
  for (const auto& [producer, windows] : computed) {
    index[producer] = steps.size();
    steps.push_back(writer.step_for(producer, windows));
  }
}

}  // namespace keel::core::tiling
