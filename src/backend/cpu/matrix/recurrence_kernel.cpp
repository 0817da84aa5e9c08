#include "backend/cpu/matrix/recurrence_kernel.h"

#include <algorithm>
#include <array>

#include "backend/cpu/nest/block_formula.h"
#include "base/checked.h"
#include "graph/primitives/opaque.h"

namespace keel::core::cpu {

class BlockedRecurrence::Kernel {
 public:
  Kernel(const BlockedRecurrence& plan, const Launch& launch, Machine& machine)
      : plan_(plan), machine_(machine), workspace_(reinterpret_cast<float*>(launch.workspace)) {
    const auto first = [&](const Access& access, std::byte* buffer) {
      return static_cast<float*>(access.view(buffer, *launch.bindings).data);
    };
    const Step& step = *launch.step;
    initial_ = first(step.inputs[0], launch.inputs[0]);
    weights_ = first(step.inputs[1], launch.inputs[1]);
    terms_ = first(step.inputs[2], launch.inputs[2]);
    out_ = first(step.output, launch.output);

    const BlockFormula::Operand state{DType::F32, plan.states_ * plan.size_};
    std::vector<BlockFormula::Operand> operands(plan.states_, state);
    operands.insert(operands.end(), plan.gates_, {DType::F32, plan.padded_width_});
    operands.insert(operands.end(), plan.terms_, {DType::F32, plan.terms_ * plan.size_});
    for (const Expr& formula : step.node->as<Recurrence>()->formulas)
      formulas_.emplace_back(formula, operands, state, plan.size_, machine.kernels);
  }

  void operator()() const {
    machine_.pool.run(plan_.tasks_, [this](int64_t task, int thread_index) {
      const int64_t parts = ceil_div(plan_.batch_, plan_.task_items_);
      const int64_t first = task % parts * plan_.task_items_;
      run_task(task / parts, Interval{first, first + plan_.task_items_}.clip(plan_.batch_),
               workspace_ + thread_index * plan_.thread_elements_);
    });
  }

 private:
  int64_t width() const { return plan_.gates_ * plan_.size_; }
  int64_t pitch() const { return plan_.states_ * plan_.size_; }
  int64_t columns_from(int64_t column) const {
    return std::min(plan_.panel_width_, width() - column);
  }

  void run_task(int64_t direction, Interval items, float* panels) const {
    const int64_t size = plan_.size_;
    float* gates = panels + size * plan_.padded_width_;
    std::fill(gates - size * plan_.panel_width_, gates, 0.0F);
    for (int64_t column = 0; column < width(); column += plan_.panel_width_)
      machine_.kernels.move.of(DType::F32)
          .copy({panels + column * size, plan_.panel_width_, 1},
                {weights_ + direction * size * width() + column, width(), 1}, size,
                columns_from(column));

    const auto states = [&](int64_t step, int64_t item) {
      return out_ + ((direction * (plan_.steps_ + 1) + step) * plan_.batch_ + item) * pitch();
    };
    std::copy_n(initial_ + (direction * plan_.batch_ + items.begin) * pitch(),
                items.size() * pitch(), states(0, items.begin));
    for (int64_t step = 0; step < plan_.steps_; ++step) {
      for (int64_t item = items.begin; item < items.end; item += kTileRows) {
        check_cancelled();
        const int64_t rows = std::min(kTileRows, items.end - item);
        multiply(states(step, item), rows, panels, gates);
        const int64_t row = (direction * plan_.steps_ + step) * plan_.batch_ + item;
        advance(states(step, item), gates, terms_ + row * plan_.terms_ * size, rows,
                states(step + 1, item));
      }
    }
  }

  void multiply(const float* states, int64_t rows, const float* panels, float* gates) const {
    std::array<const float*, kTileRows> in{};
    std::array<float*, kTileRows> out{};
    for (int64_t row = 0; row < rows; ++row) {
      in[row] = states + row * pitch();
      out[row] = gates + row * plan_.padded_width_;
    }
    // The last panel is filled up with zeros, and the gates have room for its sums.
    machine_.kernels.matrix.multiply({.rows = rows,
                                      .panels = plan_.padded_width_ / plan_.panel_width_,
                                      .columns = plan_.panel_width_,
                                      .a = in.data(),
                                      .depth = plan_.size_,
                                      .b = panels,
                                      .b_pitch = plan_.panel_width_,
                                      .panel_pitch = plan_.size_ * plan_.panel_width_,
                                      .upcoming = {reinterpret_cast<uintptr_t>(panels)},
                                      .out = out.data()});
  }

  void advance(const float* states, const float* gates, const float* terms, int64_t rows,
               float* next) const {
    static_assert(Recurrence::kMostOperands <= BlockFormula::kMostOperands);
    std::array<const void*, Recurrence::kMostOperands> operands{};
    auto* operand = operands.data();
    for (const auto& [first, count] :
         {std::pair{states, plan_.states_}, {gates, plan_.gates_}, {terms, plan_.terms_}})
      for (int64_t i = 0; i < count; ++i) *operand++ = first + i * plan_.size_;
    for (int64_t state = 0; state < plan_.states_; ++state)
      formulas_[state](operands, next + state * plan_.size_, rows, plan_.size_);
  }

  BlockedRecurrence plan_;
  Machine& machine_;
  float* workspace_;
  float* initial_ = nullptr;
  float* weights_ = nullptr;
  float* terms_ = nullptr;
  float* out_ = nullptr;
  std::vector<BlockFormula> formulas_;
};

std::optional<BlockedRecurrence> BlockedRecurrence::of(const Step& step, const Bindings& bindings,
                                                       const Machine& machine) {
  if (!step.node->as<Recurrence>() || step.output.type.dtype != DType::F32) return std::nullopt;
  const Extents terms = bindings(step.inputs[2].type.shape);
  BlockedRecurrence plan;
  plan.steps_ = terms[1];
  plan.batch_ = terms[2];
  plan.terms_ = terms[3];
  plan.size_ = terms[4];
  plan.states_ = bindings(step.inputs[0].type.shape[2]);
  plan.gates_ = bindings(step.inputs[1].type.shape[2]);
  plan.panel_width_ = machine.kernels.matrix.panel_columns;
  plan.padded_width_ = round_up(plan.gates_ * plan.size_, plan.panel_width_);
  const int64_t threads = machine.pool.threads();
  plan.task_items_ = std::max(ceil_div(plan.batch_, ceil_div(threads, terms[0])), kTileRows / 2);
  plan.tasks_ = terms[0] * ceil_div(plan.batch_, plan.task_items_);
  plan.seats_ = std::min(plan.tasks_, threads);
  plan.thread_elements_ = checked_mul(plan.size_ + kTileRows, plan.padded_width_);
  return plan;
}

int64_t BlockedRecurrence::workspace_bytes() const {
  return checked_mul(thread_elements_, seats_ * int64_t{sizeof(float)});
}

std::function<void()> BlockedRecurrence::work(const Launch& launch, Machine& machine) const {
  ensure(launch.workspace_bytes >= workspace_bytes(), "a recurrence has its workspace");
  return Kernel(*this, launch, machine);
}

}  // namespace keel::core::cpu
