// What the passes need to know of a backend.
#pragma once

#include <optional>

#include "graph/graph.h"

namespace keel::core {

// What Int8 and Fp8 do not quantise, they treat as Fp16 does. Bf16 stores float32, as Tf32 does.
enum class Precision : uint8_t { Fp32, Tf32, Fp16, Int8, Fp8, Bf16 };

const char* name_of(Precision precision);
constexpr bool quantises(Precision precision) {
  return precision == Precision::Int8 || precision == Precision::Fp8;
}
constexpr bool stores_halves(Precision precision) {
  return precision == Precision::Fp16 || quantises(precision);
}

// One axis cut into runs of `width`. The position within a run is the innermost index of all, and
// the last run is filled up with zeros.
struct Panels {
  size_t axis = 0;
  int64_t width = 1;
  bool operator==(const Panels&) const = default;
};

// How a tensor lies in memory. Shapes are always logical, as the model has them.
struct Layout {
  Axes order;  // Outermost first.
  std::optional<Panels> panels;

  static Layout row_major(size_t rank);
  // Axis 1 innermost.
  static Layout channels_last(size_t rank);

  // In elements. That of a panelled axis is from one run to the next.
  Shape strides(const Shape& shape) const;
  Dim elements(const Shape& shape) const;
  bool operator==(const Layout&) const = default;
};

// Element `at` is at offset + dot(at, strides) in a buffer aligned to 256 bytes.
struct Strided {
  TensorType type;
  Shape strides;
  Dim offset;
};

// The dense layout that a matrix primitive's kernel must take an input in: channels last for Conv,
// otherwise row-major.
Layout plain_layout(const Node& node, size_t rank);

class Target {
 public:
  virtual ~Target() = default;

  // If not, the graph runs one node at a time, and nothing else here is asked.
  virtual bool optimises() const { return true; }
  virtual Precision precision() const { return Precision::Fp32; }
  // What matrix primitives on floats of this type take and give.
  virtual DType matrix_type(DType dtype) const { return compute_type(dtype); }
  // Whether matrix kernels are fast on an `x` of this type: I8 or U8 with I8 weights, or F8 with
  // F8.
  virtual bool multiplies(DType /*eight_bit*/) const { return false; }
  // Channel counts are padded to a multiple of this.
  virtual int64_t channel_multiple(DType) const { return 1; }
  // Whether one kernel should do the attention of queries and values of these shapes, whose last
  // two axes are tokens and width. The type is the matrix type.
  virtual bool has_attention(DType, const Shape& /*queries*/, const Shape& /*values*/) const {
    return false;
  }
  // Whether a matrix kernel applies any formula to its sums, and stores them as any type, for free.
  virtual bool has_free_epilogues() const { return false; }
  // The same of a Conv of floats that has groups.
  virtual bool has_free_grouped_epilogues() const { return false; }
  // Whether its kernels take a Conv that is pooled.
  virtual bool pools_in_convolutions() const { return false; }
  // Whether this Pool, from a stored channels-last tensor, is fastest with nothing fused into it.
  virtual bool has_pool_kernel(const Node&) const { return false; }
  // Whether one wide layer, whose parts are read in place, is faster than several narrow ones.
  virtual bool favours_wide_layers() const { return false; }
  // Whether kernels are launched before the held counts that size them are known, as on a GPU.
  // Otherwise each kernel is made for the counts as they turn out.
  virtual bool launches_at_capacity() const { return false; }
  // Whether a feature map passes from stage to stage as a convolution leaves it.
  virtual bool holds_channels_last() const { return false; }
  // Along an axis no longer than this, a kernel computes once what the elements have in common.
  virtual int64_t longest_shared_axis() const { return 1; }
  // Whether a kernel that reads through a Concat pays for all its parts at every element, as
  // threads that run in lockstep do.
  virtual bool evaluates_every_part() const { return false; }
  // The order of axes in which a node that stands alone gets a copy of an input.
  virtual Axes operand_order(const Node& node, size_t /*input*/, size_t rank) const {
    return plain_layout(node, rank).order;
  }
  // For the second input of a Conv or MatMul, where that is a constant.
  virtual Layout weight_layout(const Node& node, const TensorType& weights) const {
    return plain_layout(node, weights.rank());
  }
  // Whether a matrix primitive can read an input where it lies; if not, it gets a plain copy.
  // A Conv's output is channels last, but may be some of the channels of a wider tensor.
  virtual bool reads_in_place(const Node&, size_t /*input*/, const Strided&) const { return false; }
};

}  // namespace keel::core
