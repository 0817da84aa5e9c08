// What samples have shown of a float model, from which its layers are given 8-bit operands.
#pragma once

#include <string>
#include <vector>

#include "passes/target.h"

namespace keel::core {

constexpr DType weight_type(Precision precision) {
  return precision == Precision::Fp8 ? DType::F8 : DType::I8;
}

// The least and the greatest of a tensor's elements, and zero.
struct Spread {
  float low = 0;
  float high = 0;
};

struct CalibratedLayer {
  // Why a layer is not quantised, if it is not.
  enum class Verdict : uint8_t {
    Quantised,
    LosesTooMuch,
    Grouped,
    FollowsAttention,
    Unmeasured,
    NoKernel,
  };

  std::string node;  // Layers of one name are told apart by their order.
  Verdict verdict = Verdict::Quantised;
  float error = 0;  // Of the model's results, with this layer alone quantised. 0 if not measured.
  Spread input;
  Spread residual;
  std::vector<float> means;  // Of each channel of the input.
};

// Of the layers with constant weights that come before a graph's first pause.
struct Calibration {
  Precision precision = Precision::Int8;
  int64_t samples = 0;
  float error = 0;  // Of the model's results, relative to their standard deviation.
  std::vector<CalibratedLayer> layers;
  int64_t peak_bytes = 0;  // Of its runs, if this process made them.
};

}  // namespace keel::core
