// Linear algebra: MatMul, Gemm, Einsum and Det.
#include "import/onnx/operators/matrix.h"

#include <algorithm>
#include <cctype>

#include "graph/primitives/matmul.h"
#include "import/onnx/operators/control.h"
#include "import/onnx/operators/elementwise.h"
#include "import/onnx/operators/indexing.h"
#include "import/onnx/operators/reduction.h"

namespace keel::core::onnx {

Value matmul(Value a, Value b) {
  expect_rank(a, 1);
  expect_rank(b, 1);
  if (b.rank() == 1) {
    const Value column = matmul(a, insert_axis(b, 1));
    return pick(column, column.rank() - 1, 0);
  }
  if (a.rank() == 1) {
    const Value row = matmul(insert_axis(a, 0), b);
    return pick(row, row.rank() - 2, 0);
  }
  if (b.rank() > 2) {
    const Shape b_batch = part_of(b.shape(), 0, b.rank() - 2);
    const Shape b_matrix{b.size(-2), b.size(-1)};
    const Shape batch = broadcast_shapes(a.builder(), part_of(a.shape(), 0, a.rank() - 2), b_batch);
    a = broadcast_to(a, batch + Shape{a.size(-2), a.size(-1)});
    const bool shared = b.constant() && product(b_batch).is(1);
    b = shared ? reshape(b, b_matrix) : broadcast_to(b, batch + b_matrix);
  }
  return a.builder().add(MatMul(), {a, b});
}

Value times(Value x, double factor) {
  if (factor == 1) return x;
  const Value real = is_float(x.dtype()) ? x : cast(x, DType::F64);
  return cast(map([&](const Expr& value) { return value * factor; }, real), x.dtype());
}

Value transposed_if(const Call& call, const char* flag, Value x) {
  return call.flag(flag) && x.rank() >= 2 ? swap_axes(x, x.rank() - 2, x.rank() - 1) : x;
}

namespace {

Value gemm(const Call& call) {
  if (call.opset() < 29) expect_rank(call[0], 2, 2);
  expect_rank(call[1], 2, 2);
  const Value y =
      times(matmul(transposed_if(call, "transA", call[0]), transposed_if(call, "transB", call[1])),
            call.real("alpha", 1));
  if (!call.optional(2) || call.real("beta", 1) == 0) return y;
  const Value c = times(call[2], call.real("beta", 1));
  return y + (broadcasts_to(c.shape(), y.shape()) ? c : broadcast_to(c, y.shape()));
}

Results fused_gemm(const Call& call) {
  std::vector<double> parameters;
  for (const char* name : {"activation_alpha", "activation_beta", "activation_gamma"})
    if (call.has(name)) parameters.push_back(call.real(name));
  return fused_activation(gemm(call), call.text("activation", ""), parameters);
}

Results fused_matmul(const Call& call) {
  const auto operand = [&](Value x, const char* batch_flag, const char* flag) {
    if (call.flag(batch_flag)) {
      // The first axis is the matrix's rows, and the batch lies between them and the columns.
      expect_rank(x, 3);
      Axes order = axes_between(0, x.rank());
      std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
      x = transpose(x, order);
    }
    return transposed_if(call, flag, x);
  };
  return times(
      matmul(operand(call[0], "transBatchA", "transA"), operand(call[1], "transBatchB", "transB")),
      call.real("alpha", 1));
}

// A tensor with a letter for each axis. The axes of an ellipsis are numbered from the last, and
// those numbers serve as their letters.
struct Labelled {
  Value value;
  std::string labels;

  bool has(char label) const { return labels.find(label) != std::string::npos; }
  Dim size(char label) const { return value.shape()[labels.find(label)]; }
};

class Einsum {
 public:
  explicit Einsum(const Call& call) : call_(call), equation_(call.text("equation")) {}

  Value lower() {
    std::erase(equation_, ' ');
    const size_t arrow = equation_.find("->");
    std::string terms = equation_.substr(0, arrow) + ',';
    std::vector<Labelled> operands;
    for (const Value& input : call_.inputs()) {
      const size_t comma = terms.find(',');
      if (comma == std::string::npos) misfit();
      operands.push_back(label(input, terms.substr(0, comma)));
      terms.erase(0, comma + 1);
    }
    if (!terms.empty()) misfit();
    const std::string output = arrow == std::string::npos
                                   ? implicit_output(operands)
                                   : expanded(equation_.substr(arrow + 2), ellipsis_rank_);
    for (const char label : output)
      if (!sizes_.contains(label) || std::ranges::count(output, label) > 1) misfit();

    Labelled total = operands.front();
    for (size_t i = 1; i < operands.size(); ++i) {
      std::string needed = output;
      for (size_t later = i + 1; later < operands.size(); ++later) needed += operands[later].labels;
      total = contract(total, operands[i], needed);
    }
    return arranged(summed(total, output), output);
  }

 private:
  [[noreturn]] void misfit() const {
    fail(Code::InvalidModel, "the equation \"{}\" does not fit its inputs", equation_);
  }

  std::string expanded(std::string term, size_t ellipsis_rank) const {
    const size_t at = term.find("...");
    if (at != std::string::npos) term.erase(at, 3);
    if (!std::ranges::all_of(term, [](unsigned char c) { return c < 128 && std::isalpha(c); }))
      misfit();
    for (size_t i = 0; i < ellipsis_rank && at != std::string::npos; ++i)
      term.insert(at, 1, static_cast<char>(i));
    return term;
  }

  Labelled label(Value x, const std::string& term) {
    const size_t letters = expanded(term, 0).size();
    if (letters > x.rank()) misfit();
    const Labelled operand{x, expanded(term, x.rank() - letters)};
    if (operand.labels.size() != x.rank()) misfit();
    ellipsis_rank_ = std::max(ellipsis_rank_, x.rank() - letters);
    for (size_t axis = 0; axis < x.rank(); ++axis) {
      const char label = operand.labels[axis];
      call_.require().equal(x.shape()[axis], operand.size(label),
                            {"shape {} has no diagonal", x.shape()});
      Dim& size = sizes_.try_emplace(label, 1).first->second;
      size = broadcast_shapes(call_.builder(), {size}, {x.shape()[axis]}).front();
    }
    return operand;
  }

  std::string implicit_output(const std::vector<Labelled>& operands) const {
    std::string all;
    for (const Labelled& operand : operands) all += operand.labels;
    std::string output = expanded("...", ellipsis_rank_);
    for (const auto& [label, size] : sizes_)
      if (label >= 'A' && std::ranges::count(all, label) == 1) output += label;
    return output;
  }

  Shape shape_of(const std::string& labels) const {
    Shape shape;
    for (const char label : labels) shape.push_back(sizes_.at(label));
    return shape;
  }

  // With these axes, which include all of its own. A repeated label takes the diagonal.
  Value arranged(const Labelled& x, const std::string& labels) const {
    return view(broadcast_to(x.value, shape_of(x.labels)), shape_of(labels), [&](const Index& at) {
      Index from;
      for (const char label : x.labels) from.push_back(at[labels.find(label)]);
      return from;
    });
  }

  // Summed over the labels that are not `needed`.
  Labelled summed(const Labelled& x, const std::string& needed) const {
    std::string kept;
    std::string dropped;
    for (const char label : x.labels) {
      std::string& group = needed.find(label) == std::string::npos ? dropped : kept;
      if (group.find(label) == std::string::npos) group += label;
    }
    const Axes axes = axes_between(kept.size(), kept.size() + dropped.size());
    return {without_axes(reduce(arranged(x, kept + dropped), Op::Add, axes), axes), kept};
  }

  Labelled contract(Labelled a, Labelled b, const std::string& needed) const {
    a = summed(a, needed + b.labels);
    b = summed(b, needed + a.labels);
    std::string batch;
    std::string rows;
    std::string inner;
    std::string columns;
    for (const char label : a.labels)
      (!b.has(label) ? rows : needed.find(label) == std::string::npos ? inner : batch) += label;
    for (const char label : b.labels)
      if (!a.has(label)) columns += label;
    const auto matrices = [&](const Labelled& x, const std::string& down,
                              const std::string& across) {
      return reshape(arranged(x, batch + down + across),
                     shape_of(batch) + Shape{product(shape_of(down)), product(shape_of(across))});
    };
    const std::string labels = batch + rows + columns;
    const Value result = matmul(matrices(a, rows, inner), matrices(b, inner, columns));
    return {reshape(result, shape_of(labels)), labels};
  }

  const Call& call_;
  std::string equation_;
  std::map<char, Dim> sizes_;
  size_t ellipsis_rank_ = 0;
};

// Partial pivoting of matrices [batch, n, m], whose first `step` rows are done.
struct Pivoting {
  Pivoting(Value matrices, const Dim& step) {
    using In = const Expr&;
    const Expr k = index_value(step);
    rows = indices_along(matrices.builder(), matrices.shape(), 1);
    const Value sizes =
        map([&](In x, In row) { return select(row < k, number(-1, x->type), apply(Op::Abs, x)); },
            slice(matrices, 2, step, 1), rows);
    chosen = index_of_extreme(sizes, Op::Max, 1);
    const auto source = [&](In row, In best) {
      return select(equal(row, k), best, select(equal(row, best), k, row));
    };
    swapped = gather_along(matrices, 1, matrices.shape(), map(source, rows, chosen));
    top = slice(swapped, 1, step, 1);
    column = slice(swapped, 2, step, 1);
    pivot = slice(top, 2, step, 1);
  }

  Value rows;     // Each row's own index.
  Value chosen;   // The row that changes places with row `step`.
  Value swapped;  // The matrices after that,
  Value top;      // their row `step`,
  Value column;   // their column `step`,
  Value pivot;    // and where those meet.
};

// One step of Gaussian elimination, of matrices whose determinant so far is [batch, 1, 1].
Iteration eliminate(const Dim& step, const Values& carried) {
  using In = const Expr&;
  const Pivoting a(carried[0], step);
  const auto reduced = [](In x, In first, In above, In by) {
    return select(equal(by, 0), x, x - first / by * above);
  };
  const auto scaled = [&](In total, In by, In best) {
    return total * select(equal(best, index_value(step)), by, -by);
  };
  return {truth(true),
          {map(reduced, a.swapped, a.column, a.top, a.pivot),
           map(scaled, carried[1], a.pivot, a.chosen)},
          {}};
}

// One step of Gauss-Jordan elimination, which leaves a column of the identity.
Iteration clear_column(const Dim& step, const Values& carried) {
  using In = const Expr&;
  const Pivoting a(carried[0], step);
  const auto reduced = [&](In x, In first, In unit, In row) {
    return select(equal(row, index_value(step)), unit, x - first * unit);
  };
  return {truth(true), {map(reduced, a.swapped, a.column, a.top / a.pivot, a.rows)}, {}};
}

// As [batch, n, n], in the type that they are computed in.
Value square_matrices(Value x) {
  expect_rank(x, 2);
  if (!is_float(x.dtype())) fail(Code::InvalidModel, "expected a float tensor, got {}", x.dtype());
  const Dim n =
      x.builder().require().equal(x.size(-2), x.size(-1), {"shape {} is not square", x.shape()});
  return reshape(widened(x), {product(part_of(x.shape(), 0, x.rank() - 2)), n, n});
}

Results determinant(const Call& call) {
  const Value x = square_matrices(call[0]);
  Value total = filled(call.builder(), {x.dtype(), {x.size(0), 1, 1}}, 1);
  if (!x.size(1).is(0)) total = repeat(x.size(1), {x, total}, eliminate)[1];
  return cast(reshape(total, part_of(call[0].shape(), 0, call[0].rank() - 2)), call[0].dtype());
}

Results matrix_inverse(const Call& call) {
  const Value x = square_matrices(call[0]);
  const Dim n = x.size(1);
  if (n.is(0)) return call[0];
  const Value identity =
      generate(call.builder(), x.type(), [](const Index& at) { return within(at[2] - at[1], 1); });
  const Value both = repeat(n, {concat({x, identity}, 2)}, clear_column).front();
  return cast(reshape(slice(both, 2, n, n), call[0].shape()), call[0].dtype());
}

constexpr Operator kMatrixOperators[] = {
    {"MatMul", [](const Call& call) -> Results { return matmul(call[0], call[1]); }, 2},
    {"Gemm", [](const Call& call) -> Results { return gemm(call); }, 3},
    {"Einsum", [](const Call& call) -> Results { return Einsum(call).lower(); },
     Operator::kVariadic},
    {"Det", determinant},
    {"com.microsoft.Inverse", matrix_inverse},
    {"com.microsoft.FusedGemm", fused_gemm, 3},
    {"com.microsoft.FusedMatMul", fused_matmul, 2},
};

}  // namespace

std::span<const Operator> matrix_operators() { return kMatrixOperators; }

}  // namespace keel::core::onnx
