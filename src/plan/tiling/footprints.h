// What a window of a step's result reads, through all the nodes that are fused into the step.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "plan/schedule.h"
#include "plan/tiling/index_bounds.h"

namespace keel::core::tiling {

// A sampler is a warp or a gather: the data decide which elements of its source it reads.
enum class Sampling : uint8_t {
  Anywhere,
  Nearby,  // Only what a warp reads if there is little motion, and nothing for a gather.
};

class Footprints {
 public:
  // Both outlive it.
  Footprints(const Program& program, const Bindings& bindings);

  const Extents& shape_of(ValueId value) const { return sizes_[value].out; }
  // Of each value on the way back to those that kernels write. The window does not wrap, but a
  // footprint may if the step is a loop nest, which can take any address.
  std::map<ValueId, Box> of(const Step& step, const Box& window, Sampling sampling) const;
  // The values on that way that a sampler's source is made from.
  std::vector<ValueId> sampled_by(const Step& step) const;

 private:
  bool is_written(ValueId value) const;
  Box of_input(ValueId value, size_t which, const Box& box, bool may_wrap) const;

  const Program& program_;
  std::vector<Sizes> sizes_;  // By ValueId, as is the next.
  // Of each axis of a View's source. Empty for other nodes, and if one axis has none.
  std::vector<std::vector<const IndexBounds*>> views_;
  std::map<Fingerprint, std::optional<IndexBounds>> bounds_;
};

}  // namespace keel::core::tiling
