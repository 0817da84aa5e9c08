// Finds where the rows of a Product lie, so that no window has to be copied out of the input.
#pragma once

#include <cstddef>
#include <vector>

#include "backend/cpu/matrix/product.h"

namespace keel::core::cpu {

// Pointers for `count` consecutive rows.
struct RowTable {
  int64_t count = 0;
  const float** a = nullptr;  // a[segment * count + row]
  float** out = nullptr;      // These two have the epilogue's types, if it is not plain.
  const float** residual = nullptr;
  float** sums = nullptr;  // Room for pointers to wherever such an epilogue has its sums.
  int64_t b_offset = 0;    // Of their matrix.
};

// How a row is cut into segments. A segment is one tap, or with few channels all the taps along
// the last axis, which lie side by side.
struct Segments {
  int64_t joined_taps = 1;
  int64_t count = 1;
  int64_t depth = 1;
  int64_t table_bytes_per_row = 0;

  explicit Segments(const Product& product);
  // In a table that leaves the cache to the operands.
  int64_t most_rows() const { return (64 << 10) / table_bytes_per_row; }
};

class RowLocator {
 public:
  RowLocator(const Product& product, const MoveKernels& kernels);

  // The rows are counted over all matrices, but belong to one. `memory` has table_bytes_per_row for
  // each.
  RowTable locate(const ProductOperands& operands, int64_t first, int64_t count,
                  std::byte* memory) const;
  const float* padding() const { return zeros_.data(); }
  // Writes the addresses of `count` rows.
  void point(void* pointers, const void* first, int64_t stride_bytes, int64_t count) const;

 private:
  void locate_segment(const float* line, int64_t first_source, int64_t count, const float** out,
                      float*& patches) const;

  const MoveKernels& kernels_;
  std::vector<Product::Axis> axes_;
  Segments segments_;
  int64_t out_bytes_;  // Of an element, as is the next.
  int64_t residual_bytes_;
  // For each segment and axis: the input position that output position 0 reads.
  std::vector<int64_t> sources_;
  std::vector<float> zeros_;  // What a segment in the padding reads.
};

}  // namespace keel::core::cpu
