#include "backend/cuda/matrix/fused_epilogue.h"

#include "backend/cuda/codegen/formula_writer.h"
#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/matrix/operands.h"

namespace keel::core::cuda {
namespace {

// Each is empty if the layer lacks that input.
struct EpilogueTypes {
  explicit EpilogueTypes(const Step& step) {
    const Epilogue epilogue = epilogue_of(*step.node);
    if (epilogue.bias) bias = step.inputs[Epilogue::kBiasInput].type.dtype;
    if (epilogue.scale) scale = step.inputs[epilogue.scale_input()].type.dtype;
    if (epilogue.residual) residual = step.inputs[epilogue.residual_input()].type.dtype;
  }

  std::optional<DType> bias, scale, residual;
};

std::string epilogue_function(const Step& step, DType sum_type, int64_t vector_width) {
  const DType output = step.output.type.dtype;
  const Epilogue epilogue = epilogue_of(*step.node);
  const EpilogueTypes types(step);
  const bool must_round_as_written = epilogue.is_strict && epilogue.is_plain();
  FormulaWriter out({}, must_round_as_written ? FormulaWriter::MultiplyAdd::Separate
                                              : FormulaWriter::MultiplyAdd::Fused);
  out.open(
      "template <class B, class S, class R, class Results> static INLINE void epilogue("
      "const Accumulator* sum, const B& bias, const S& scale, const R& residual, Results& "
      "results)");
  std::vector<Expr> values;
  int slot = 0;
  for (int i = 0; i < vector_width; ++i) {
    const auto element = [&](const char* array, std::optional<DType> type) {
      if (!type) return Expr();
      Expr leaf = operand(slot++, *type);
      out.bind(leaf, format("{}[{}]", array, i));
      if (is_eight_bit(*type) && !is_float(*type))
        out.bind(cast(leaf, DType::F32), format("{}.as_float({})", array, i));
      return leaf;
    };
    const Expr sum = element("sum", sum_type);
    const Expr scale = element("scale", types.scale);
    const Expr bias = element("bias", types.bias);
    const Expr residual = element("residual", types.residual);
    values.push_back(unrounded(epilogue.formula(sum, scale, bias, residual), output));
  }
  const std::vector<std::string> names = out.values(values);
  const int64_t store_width = std::min(vector_width, 16 / size_of(output));
  for (int64_t first = 0; first < vector_width; first += store_width)
    out.line(
        format("results[{}] = {};", first / store_width,
               spell_vector({names.begin() + first, names.begin() + first + store_width}, output)));
  out.close();
  return out.text();
}

}  // namespace

void add_epilogue(TemplateConfig& config, const Step& step, int64_t vector_width) {
  const DType sum_type = is_float(step.inputs[0].type.dtype) ? DType::F32 : DType::I32;
  const EpilogueTypes types(step);
  const auto name = [](std::optional<DType> type) { return type ? stored_type(*type) : "void"; };
  config.add_constants({{"kVectorWidth", vector_width}});
  config.add_type("Accumulator", stored_type(sum_type));
  config.add_type("Bias", name(types.bias));
  config.add_type("Scale", name(types.scale));
  config.add_type("Residual", name(types.residual));
  config.add_type("Out", stored_type(step.output.type.dtype));
  config.add_function(epilogue_function(step, sum_type, vector_width));
}

kernels::EpilogueInputs epilogue_inputs(const Request& request) {
  const Epilogue epilogue = epilogue_of(request.node());
  return {epilogue.bias ? request.input(Epilogue::kBiasInput) : nullptr,
          epilogue.scale ? request.input(epilogue.scale_input()) : nullptr,
          epilogue.residual ? request.input(epilogue.residual_input()) : nullptr};
}

}  // namespace keel::core::cuda
