#include "backend/cuda/codegen/template_config.h"

#include "backend/cuda/codegen/spelling.h"
#include "base/format.h"

namespace keel::core::cuda {

void TemplateConfig::add_constants(
    std::initializer_list<std::pair<const char*, int64_t>> constants) {
  for (const auto& [name, value] : constants)
    members_ += format("static constexpr int {} = {};\n", name, value);
}

void TemplateConfig::add_type(const char* name, const char* type) {
  members_ += format("using {} = {};\n", name, type);
}

void TemplateConfig::add_function(const std::string& definition) { members_ += definition + '\n'; }

KernelSource TemplateConfig::instantiate(const char* name) const {
  return {format("keel::kernels::{}<Config>", name),
          format("#include \"backend/cuda/kernels/{}.cu\"\n{}struct Config {{\n{}}};\n", name,
                 index_types(/*fit_32_bits=*/false), members_)};
}

}  // namespace keel::core::cuda
