// Where a last bit matters. Reordering a sum or folding a constant changes a result by a rounding
// error, which is harmless until a floor, a comparison or a quantiser makes a whole unit of it.
#pragma once

#include <span>
#include <vector>

#include "graph/graph.h"

namespace keel::core {

// Which of a value's elements must be exact, if float32 can hold them.
enum class Exactness : uint8_t {
  None,
  // A product with any weights lies between it and the discontinuity. Only a zero stays exact
  // through that.
  Zeros,
  All,
};

// For each value. `outputs` is what later stages need of each output, or is empty.
std::vector<Exactness> find_exactness(const Graph& graph, std::span<const Exactness> outputs = {});

// Whether the node is a Conv or MatMul that needs Epilogue::is_strict, given what its result needs.
bool needs_strict_sums(const Graph& graph, const Node& node, Exactness result);

// Whether all are small multiples of one power of two, as those of a box filter or of a count are.
// Their products with whole numbers then sum exactly. Trained weights never are.
bool has_few_bits(const Tensor& weights);
// Whether adding it drops bits of an ordinary number, as models do on purpose in (x + c) - c.
bool is_large_addend(const Tensor& addend);

}  // namespace keel::core
