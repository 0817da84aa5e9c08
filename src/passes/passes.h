// The passes, in the order that `optimise` runs them.
#pragma once

#include "passes/program.h"

namespace keel::core {

// Makes a chain of Views one View, and a chain of Maps of one tensor one Map. Joins slices that
// a Concat puts back together. Recognises GELU and softmax.
Graph simplify(const Graph& graph);
// Recognises norms and attention in the forms that exporters write.
Graph recognise(const Graph& graph, const Target& target);
// Does a reduction, norm or product over a large image, or a wide max pool, line by line first.
Graph split_long_rows(const Graph& graph, const Target& target);
// Moves batch norm, bias, residual and activation into the convolution or product before them,
// and marks those whose sums must be strict.
Graph fold_epilogues(const Graph& graph, const Target& target, std::span<const Exactness> outputs);
// Computes only those rows of a layer that are read, where most are not.
Graph skip_unread_rows(const Graph& graph);
// Computes the small tables that depend on constants alone, and that would each need a kernel.
Graph fold_tables(const Graph& graph);
// Does a convolution of an enlarged image, or of a Concat with such parts, on the small image.
Graph convolve_before_upsampling(const Graph& graph, const Target& target);
// Makes one layer of two that have no activation between them, where that is less work.
Graph merge_linear_chains(const Graph& graph, const Target& target);
// Makes one layer of a pointwise convolution and the projection shortcut that it adds.
Graph join_shortcuts(const Graph& graph, const Target& target);
// Pads the heads of attention to the width that the target is fast on.
Graph pad_heads(const Graph& graph, const Target& target);
// Makes one wide layer of those that differ only in their weights, as Q, K and V often do.
Graph merge_siblings(const Graph& graph);
// Computes once the share of a Concat's part in the sums of layers that have the same weights.
Graph share_repeated_sums(const Graph& graph);
// Gives convolutions and products the channel counts that the target is fast on.
Graph align_channels(const Graph& graph, const Target& target);
// Has the later readers of a part of a small Concat read it from there.
Graph read_parts_back(const Graph& graph, const Target& target);
// Fills each counted axis that a matrix primitive sums over with zeros, up to its capacity.
Graph pad_sums_to_capacity(const Graph& graph);
// Moves a 2 x 2 max pool into the large convolution before it.
Graph pool_in_convolutions(const Graph& graph);
// Chooses the type that each float is stored in.
Graph choose_precision(const Graph& graph, const Target& target);

// Where the order of axes is not Keel's to choose: at an operand of a matrix primitive, and at an
// output. Each is a copy that is only made if the source does not lie as it is needed.
struct Boundary {
  struct Reader {
    ValueId value = 0;
    size_t input = 0;
  };

  Axes order;
  std::vector<Reader> readers;  // None for an output.
};
using Boundaries = std::map<ValueId, Boundary>;

Boundaries add_boundaries(Graph& graph, const Target& target);
// The best order of axes for each value.
std::vector<Axes> choose_orders(const Graph& graph, const Boundaries& boundaries);
// For each value that is written straight into a Concat, that Concat. The same for a Concat of some
// consecutive parts of another, as each of a dense block's is of the last.
std::map<ValueId, ValueId> join_in_place(const Graph& graph, const std::vector<Axes>& orders,
                                         const Target& target);
// Whether this input of a Concat is so costly that it needs a kernel of its own.
bool is_costly_part(const Graph& graph, const Node& concat, ValueId part, const Target& target);
// Given the values that must be stored, adds those that are better stored than computed in the
// kernels that use them.
std::vector<bool> fuse(const Graph& graph, std::vector<bool> stored, const Target& target);

// Coordinates need more than float16's eleven bits. They are what reaches a sampling grid, an
// integer or one of `outputs`, as boxes do, with no matrix primitive on the way.
std::vector<bool> find_coordinates(const Graph& graph, const std::vector<Port>& outputs);
// Whether a matrix primitive is among the things that each value is computed from.
std::vector<bool> find_activations(const Graph& graph);
// Infinite if there is a NaN.
double largest_magnitude(const Tensor& tensor);

// A size for weighing choices, with a typical number for each symbol.
double typical(const Dim& x);

}  // namespace keel::core
