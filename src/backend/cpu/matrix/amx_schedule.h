#pragma once

#include <optional>

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/product.h"
#include "backend/cpu/matrix/row_table.h"
#include "backend/cpu/simd/amx_kernels.h"

namespace keel::core::cpu {

// How a Product is cut up for AMX. A task has some rows and some columns. It packs their weights a
// slab of depth at a time, and then each block of its rows in turn. Tasks are large and near to
// square, as each packs both operands anew: three bfloat16s of every weight would take half as much
// memory again as the model does.
struct AmxSchedule {
  const AmxMultiplier* multiplier;
  Segments segments;
  // Whole segments, or part of one.
  int64_t slab_segments = 1;
  int64_t slab_depth = 1;
  int64_t slabs = 1;

  int64_t task_rows = 1;
  int64_t task_columns = 1;
  int64_t column_tasks = 1;
  int64_t tasks = 1;

  // Each thread has a slab; a block of rows; for bytes, the sums that are not finished; and a
  // RowTable.
  int64_t slab_words = 0;
  int64_t row_words = 0;
  int64_t sums_pitch = 0;
  int64_t sums_words = 0;
  int64_t thread_bytes = 0;
  int64_t workspace_bytes = 0;
  double cost = 0;  // As direct_cost counts.

  // Empty unless the machine has AMX, and that is faster than its vectors.
  static std::optional<AmxSchedule> of(const Product& product, const Machine& machine);

 private:
  void lay_out(const Product& product, int64_t threads);
};

}  // namespace keel::core::cpu
