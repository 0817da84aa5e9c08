#include "backend/cuda/hopper/finish.h"

#include "backend/cuda/formula_writer.h"
#include "backend/cuda/routine.h"
#include "backend/cuda/spelling.h"

namespace keel::core::cuda::hopper {
namespace {

// An index is a row's address and a channel, or a channel alone.
class RunScope final : public Scope {
 public:
  explicit RunScope(const Step& step) : step_(step) {}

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

std::string finish_function(const Step& step, int64_t lanes) {
  const DType output = step.output.type.dtype;
  const DType sum_type = is_float(step.inputs[0].type.dtype) ? DType::F32 : DType::I32;
  const Dim row = Dim::variable(0, Dim::kMaxExtent);
  const Dim run = Dim::variable(1, Dim::kMaxExtent);
  FormulaWriter out({}, FormulaWriter::Products::Fused);
  out.open("const auto finish = [&](const Sum* sum, i64 row, int run, auto& results)");
  out.unflatten({row}, "row");
  out.unflatten({run}, "run");
  RunScope scope(step);
  std::vector<Expr> values;
  for (int lane = 0; lane < lanes; ++lane) {
    const Expr sum = operand(lane, sum_type);
    out.bind(sum, format("sum[{}]", lane));
    const Index at{row * lanes, run * lanes + lane};
    values.push_back(unrounded(epilogue_of(*step.node).finish(sum, scope, at, 1), output));
  }
  const std::vector<std::string> names = out.values(values);
  const int64_t width = std::min(lanes, 16 / size_of(output));
  for (int64_t first = 0; first < lanes; first += width)
    out.line(format("results[{}] = {};", first / width,
                    spell_pack({names.begin() + first, names.begin() + first + width}, output)));
  out.close();
  return out.text() + ";\n";
}

}  // namespace keel::core::cuda::hopper
