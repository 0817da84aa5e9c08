// Instantiates the hand-written kernels. Each is a template over a struct of constants, types and
// small functions, whose source this class writes.
#pragma once

#include <string>
#include <utility>

#include "backend/cuda/driver/kernel_source.h"

namespace keel::core::cuda {

class TemplateConfig {
 public:
  void add_constants(std::initializer_list<std::pair<const char*, int64_t>> constants);
  void add_type(const char* name, const char* type);
  // The definition of a static member function.
  void add_function(const std::string& definition);

  // The kernel of this name, from kernels/NAME.cu.
  KernelSource instantiate(const char* name) const;

 private:
  std::string members_;
};

}  // namespace keel::core::cuda
