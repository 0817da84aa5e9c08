#pragma once

#include "backend/cpu/matrix/row_table.h"

namespace keel::core::cpu {

// What makes these rows fastest to multiply, by a sample of them. Any floor gives the same sums.
ByteShift choose_shift(DType dtype, const RowTable& rows, const Segments& segments,
                       const ByteKernels& kernels);

}  // namespace keel::core::cpu
