#include "plan/tiling/footprints.h"

#include "graph/primitives/gather.h"
#include "graph/primitives/grid_sample.h"
#include "graph/primitives/view.h"
#include "plan/tiling/aliases.h"
#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {
namespace {

bool is_sampler(const Node& node) {
  return node.as<GridSample>() || node.as<Gather>() || node.as<RegionSample>();
}

// The part of a warp's source that lies under `out`, and a margin.
Box under(Box out, const Sizes& sizes) {
  constexpr int64_t kMarginsToASide = 256;
  for (size_t axis = 2; axis < out.size(); ++axis) {
    const int64_t extent = sizes.in[0][axis];
    const double scale = static_cast<double>(extent) / static_cast<double>(sizes.out[axis]);
    const auto scaled = [&](int64_t i) {
      return static_cast<int64_t>(static_cast<double>(i) * scale);
    };
    const int64_t margin = 2 + extent / kMarginsToASide;
    out[axis] =
        Interval{scaled(out[axis].begin) - margin, scaled(out[axis].end) + margin}.clip(extent);
  }
  return out;
}

}  // namespace

Footprints::Footprints(const Program& program, const Bindings& bindings) : program_(program) {
  Substitution numbers = bindings.substitution();
  for (const Node& node : program.graph.nodes) {
    Sizes own{bindings, {}, bindings(node.type.shape)};
    for (const ValueId input : node.inputs) own.in.push_back(sizes_[input].out);
    std::vector<const IndexBounds*>& axes = views_.emplace_back();
    const auto* view = element_count(own.out) > 0 ? node.as<View>() : nullptr;
    for (size_t axis = 0; view && axis < view->source.size(); ++axis) {
      const int64_t extent = own.in[0][axis];
      auto [known, is_new] = bounds_.try_emplace(view->source[axis].fingerprint().with(extent));
      std::optional<IndexBounds>& bounds = known->second;
      if (is_new) bounds = IndexBounds::of(numbers(view->source[axis]), extent);
      axes.push_back(bounds ? &*bounds : nullptr);
    }
    if (std::ranges::count(axes, nullptr) > 0) axes.clear();
    sizes_.push_back(std::move(own));
  }
}

bool Footprints::is_written(ValueId value) const {
  return program_.placements[value].has_kernel || program_.graph[value].role() == Role::Source;
}

Box Footprints::of_input(ValueId value, size_t which, const Box& box, bool may_wrap) const {
  const std::vector<const IndexBounds*>& axes = views_[value];
  if (axes.empty()) return program_.graph[value].op->footprint(which, box, sizes_[value]);
  Box read(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) read[axis] = axes[axis]->over(box, may_wrap);
  return read;
}

std::map<ValueId, Box> Footprints::of(const Step& step, const Box& window,
                                      Sampling sampling) const {
  const auto is_alias = [&](ValueId input) { return stored_under(program_, input) != input; };
  const bool may_wrap = step.nest.value && step.node->role() != Role::Matrix &&
                        std::ranges::none_of(step.input_values, is_alias);
  std::map<ValueId, Box> boxes{{step.value, window}};
  // A window cannot say that a scalar is not needed.
  for (const ValueId input : step.input_values)
    if (shape_of(input).empty()) boxes[input] = {};

  const auto follow = [&](ValueId value, const Box& box) {
    const Node& node = program_.graph[value];
    for (size_t i = 0; i < node.inputs.size(); ++i) {
      const bool is_guess = sampling == Sampling::Nearby && i == 0 && is_sampler(node);
      if (is_guess && !node.as<GridSample>()) continue;
      Box needed = is_guess ? under(box, sizes_[value]) : of_input(value, i, box, may_wrap);
      if (volume(needed) == 0) continue;
      const auto known = boxes.find(node.inputs[i]);
      if (known == boxes.end())
        boxes.emplace(node.inputs[i], std::move(needed));
      else if (may_wrap)
        include_cyclically(known->second, needed, shape_of(node.inputs[i]));
      else
        include(known->second, needed);
    }
  };
  for (auto next = boxes.end(); next != boxes.begin();) {
    const auto& [value, box] = *--next;
    if (value != step.value && is_written(value)) continue;
    if (!wraps(box))
      follow(value, box);
    else
      for (const Box& piece : pieces_of(box, shape_of(value))) follow(value, piece);
  }
  boxes.erase(step.value);
  return boxes;
}

std::vector<ValueId> Footprints::sampled_by(const Step& step) const {
  if (!step.nest.value) return {};
  std::map<ValueId, bool> is_sampled{{step.value, false}};
  std::vector<ValueId> sampled;
  for (auto next = is_sampled.end(); next != is_sampled.begin();) {
    const auto [value, is_source] = *--next;
    if (is_source) sampled.push_back(value);
    if (value != step.value && is_written(value)) continue;
    const Node& node = program_.graph[value];
    for (size_t i = 0; i < node.inputs.size(); ++i)
      is_sampled[node.inputs[i]] |= is_source || (i == 0 && is_sampler(node));
  }
  return sampled;
}

}  // namespace keel::core::tiling
