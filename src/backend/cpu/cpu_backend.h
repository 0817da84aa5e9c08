#pragma once

#include <memory>

#include "plan/backend.h"

namespace keel::core {

namespace cpu {
struct Kernels;
}

// It computes in float32, unless it is asked for Bf16 and has AMX.
std::unique_ptr<Backend> make_cpu_backend(int threads, Precision precision = Precision::Fp32,
                                          std::vector<std::string> warnings = {});
// With other kernels than the processor's best.
std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels, int threads,
                                          Precision precision);

}  // namespace keel::core
