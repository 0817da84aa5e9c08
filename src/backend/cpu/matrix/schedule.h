#pragma once

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/row_table.h"

namespace keel::core::cpu {

// How many multiply-adds of vectors each thread does for one matrix. Other methods count their
// costs alike.
double direct_cost(const Product& product, const Machine& machine);
// What those may take: in proportion to the layer, so that a tight budget can still be met.
double most_workspace_bytes(const Product& product, const Machine& machine);

// How a Product is cut up. A task has some rows and some panels. It takes the weights a slab at a
// time: a few panels, and a stretch of their depth, that stay in the L2 cache while all its rows
// pass by.
struct Schedule {
  Segments segments;
  int64_t panels_per_group = 1;
  int64_t panels = 1;

  int64_t slab_panels = 1;
  // Whole segments, or part of one.
  int64_t slab_segments = 1;
  int64_t slab_depth = 1;

  int64_t task_rows = 1;
  int64_t task_panels = 1;
  int64_t row_tasks = 1;  // For each matrix.
  int64_t panel_tasks = 1;
  int64_t tasks = 1;

  // Each thread has a slab, unless the weights can be used where they lie; the sums of its rows, if
  // the epilogue is not plain; and a RowTable.
  int64_t slab_bytes = 0;
  int64_t sums_bytes = 0;
  int64_t thread_bytes = 0;
  int64_t workspace_bytes = 0;

  Schedule(const Product& product, const Machine& machine);
};

}  // namespace keel::core::cpu
