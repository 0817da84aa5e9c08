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
  float** out = nullptr;
  const float** residual = nullptr;
  int64_t b_offset = 0;  // Of their matrix.
};

// The first element of each operand.
struct ProductOperands {
  const float* a = nullptr;
  const float* b = nullptr;
  const float* bias = nullptr;
  const float* residual = nullptr;
  float* out = nullptr;
};

// How a row is cut into segments. A segment is one tap, or with few channels all the taps along
// the last axis, which lie side by side.
struct Segments {
  int64_t joined_taps = 1;
  int64_t count = 1;
  int64_t depth = 1;
  int64_t table_bytes_per_row = 0;

  explicit Segments(const Product& product);
};

class RowLocator {
 public:
  RowLocator(const Product& product, const MoveKernels& kernels);

  // The rows are counted over all matrices, but belong to one. `memory` has table_bytes_per_row for
  // each.
  RowTable locate(const ProductOperands& operands, int64_t first, int64_t count,
                  std::byte* memory) const;

 private:
  void locate_segment(const float* line, int64_t first_source, int64_t count, const float** out,
                      float*& patches) const;
  void point(void* pointers, const float* first, int64_t stride, int64_t count) const;

  const MoveKernels& kernels_;
  std::vector<Product::Axis> axes_;
  Segments segments_;
  // For each segment and axis: the input position that output position 0 reads.
  std::vector<int64_t> sources_;
  std::vector<float> zeros_;  // What a segment in the padding reads.
};

}  // namespace keel::core::cpu
