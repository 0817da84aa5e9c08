// Conv and MatMul as one kind of problem: each output position is a row, made of the inputs under
// its window, and the rows are multiplied by a matrix. A MatMul has windows of one tap.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "backend/cpu/simd/kernels.h"
#include "backend/cpu/subnormals.h"
#include "graph/primitives/epilogue.h"
#include "graph/primitives/pool.h"
#include "plan/backend.h"
#include "plan/problem.h"

namespace keel::core::cpu {

struct Product {
  struct Axis {
    int64_t size = 1;
    int64_t input_size = 1;
    int64_t taps = 1;
    int64_t step = 1;
    int64_t dilation = 1;
    int64_t before = 0;

    int64_t a_stride = 0;
    int64_t b_stride = 0;  // From position to position, where each has its own matrix.
    int64_t b_tap_stride = 0;
    int64_t out_stride = 0;
    int64_t residual_stride = 0;

    bool is_padded() const {
      return before > 0 || (size - 1) * step + (taps - 1) * dilation >= input_size;
    }
  };

  // Of the input, under the window of a depthwise product.
  static constexpr int64_t kMostSlidingLines = 128;

  Problem problem;
  bool is_matmul = false;
  const Pool* pool = nullptr;  // Then it is depthwise, and has no `b`.
  Epilogue epilogue;
  // Then the kernel applies the bias, the residual and `ramp` in its registers.
  // Otherwise it only stores sums, and a Finisher does all of the epilogue.
  bool finishes_in_registers = false;
  std::vector<DType> input_types;
  RampSteps ramp;
  // Then `a` has bytes, and its channels and strides count groups of four.
  bool is_integer = false;
  std::vector<Axis> axes;  // Outermost first; at least one.
  int64_t matrices = 1;
  int64_t rows = 1;  // For each matrix.
  int64_t taps = 1;

  // A depthwise product has one group and one channel, which is a different one for each column.
  bool is_depthwise = false;
  int64_t groups = 1;
  int64_t channels = 1;  // Of each group, as are the columns.
  int64_t columns = 1;
  int64_t a_channel_stride = 1;
  int64_t b_channel_stride = 1;
  int64_t b_column_stride = 1;  // Or from panel to panel.
  int64_t panel_width = 1;
  bool is_packed = false;  // Whether b lies in panels already.

  // In words, where b is packed.
  int64_t panel_pitch() const { return is_integer ? b_column_stride / 4 : b_column_stride; }
  // From the first tap's weights to another's, where they are not packed.
  int64_t tap_offset(int64_t tap) const;

  // Empty unless the step is a Conv or MatMul of float32 or bytes, or a Pool that slides, whose
  // operands lie as the kernels need.
  static std::optional<Product> of(const Step& step, const Bindings& bindings,
                                   const Kernels& kernels);
};

RampSteps steps_of(const Ramp& ramp);

// For a profile.
std::string name_of(const Product& product);

// The first element of each operand, or null.
struct ProductOperands {
  const float* a;
  const float* b = nullptr;
  const std::byte* scale = nullptr;
  const std::byte* bias = nullptr;
  const std::byte* residual = nullptr;
  std::byte* out;
  // Flushed if the weights show dead channels. A Finisher keeps them, as it may add such an
  // epsilon.
  Subnormals subnormals = Subnormals::Kept;

  ProductOperands(const Product& product, const Launch& launch);
};

// Whether the node is a Pool of float32 that fills a vector, and treats all its windows alike.
bool is_sliding_pool(const Node& node);

// Panels, where the kernels can use them as they are.
Layout packed_layout(const Node& node, const TensorType& weights, const MatrixKernels& kernels);

}  // namespace keel::core::cpu
