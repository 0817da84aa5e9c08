#include "backend/cuda/matrix/fused_epilogue.h"

#include "backend/cuda/codegen/formula_writer.h"
#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/matrix/operands.h"

namespace keel::core::cuda {
namespace {

// Reads an input at the sum of its indices: a pixel's offset and a channel, or a channel alone.
class EpilogueScope final : public Scope {
 public:
  explicit EpilogueScope(const Step& step) : step_(step) {}

  const TensorType& input(size_t which) const override { return step_.inputs[which].type; }
  size_t input_count() const override { return step_.inputs.size(); }
  const TensorType& output() const override { return step_.output.type; }

  Expr read_where(const Expr& valid, size_t which, const Index& at) override {
    const Access dense{
        .type = input(which), .origin = Index(at.size()), .strides = Shape(at.size(), 1)};
    return dense.load(which, at, valid);
  }

  Dim index(const Expr&, const Dim&) override { refuse(); }
  Expr fold(Op, const Shape&, const Body&) override { refuse(); }
  Expr across(Op, const Axes&, const Index&, const Body&) override { refuse(); }
  Expr checked(const Expr&, const Expr&, const std::string&) override { refuse(); }

 private:
  [[noreturn]] static void refuse() { fail(Code::Internal, "an epilogue only reads and computes"); }

  const Step& step_;
};

}  // namespace

std::string fused_epilogue(const Step& step, int64_t vector_width) {
  const DType output = step.output.type.dtype;
  const DType sum_type = is_float(step.inputs[0].type.dtype) ? DType::F32 : DType::I32;
  const Dim row = Dim::variable(0, Dim::kMaxExtent);
  const Dim vector = Dim::variable(1, Dim::kMaxExtent);
  const Epilogue epilogue = epilogue_of(*step.node);
  const bool must_round_as_written = epilogue.is_strict && epilogue.is_plain();
  FormulaWriter out({}, must_round_as_written ? FormulaWriter::MultiplyAdd::Separate
                                              : FormulaWriter::MultiplyAdd::Fused);
  out.open(
      "template <class Results> static INLINE void epilogue(const void* const* inputs, "
      "const Accumulator* sum, i64 row, int vector, Results& results)");
  for (size_t i = Epilogue::kBiasInput; i < step.inputs.size(); ++i)
    out.line(format("const auto* in{} = (const {}*)inputs[{}];", i,
                    stored_type(step.inputs[i].type.dtype), i - Epilogue::kBiasInput));
  out.unflatten({row}, "row");
  out.unflatten({vector}, "vector");
  EpilogueScope scope(step);
  std::vector<Expr> values;
  for (int i = 0; i < vector_width; ++i) {
    const Expr sum = operand(i, sum_type);
    out.bind(sum, format("sum[{}]", i));
    const Index at{row * vector_width, vector * vector_width + i};
    values.push_back(unrounded(epilogue.finish(sum, scope, at, 1), output));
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

}  // namespace keel::core::cuda
