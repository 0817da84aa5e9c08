#include "plan/forecast.h"

#include <algorithm>
#include <limits>

#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "plan/block_pool.h"

namespace keel::core {
namespace {

constexpr Range kUnknown{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

// What the symbols may be in a run on these inputs.
class Limits {
 public:
  Limits(const Graph& graph, const Bindings& bindings) {
    for (const SymbolSource& source : graph.symbols) {
      bool is_fixed = !source.from_pause;
      if (source.formula)
        for_each_node({source.formula},
                      [&](const Expr& x) { is_fixed = is_fixed && exact(x->dim); });
      const int64_t value = bindings.symbols[ranges_.size()];
      ranges_.push_back(is_fixed      ? Range{value, value}
                        : source.most ? Range{0, std::max<int64_t>(of(*source.most).high, 0)}
                                      : kUnknown);
    }
  }

  Range of(const Dim& x) const {
    return range_of(x, [&](const Atom& leaf) { return ranges_[leaf.id]; });
  }
  std::optional<int64_t> exact(const Dim& x) const {
    const Range range = of(x);
    return range.low == range.high ? std::optional(range.low) : std::nullopt;
  }
  std::optional<int64_t> most(const Dim& x) const {
    const int64_t high = of(x).high;
    return high < Dim::kMaxExtent ? std::optional(std::max<int64_t>(high, 0)) : std::nullopt;
  }
  Bindings largest() const {
    Bindings bindings;
    for (const Range& range : ranges_)
      bindings.symbols.push_back(range.high == kUnknown.high ? 0 : range.high);
    return bindings;
  }

 private:
  std::vector<Range> ranges_;
};

std::vector<Forecast::Output> outputs_of(const Graph& graph, const Limits& limits) {
  std::vector<Forecast::Output> outputs;
  for (const Port& port : graph.outputs) {
    outputs.push_back({port.name, graph.type_of(port).dtype});
    for (const Dim& size : graph.type_of(port).shape)
      outputs.back().shape.push_back(limits.exact(size));
  }
  return outputs;
}

// A stage's arena if its sizes are known, and otherwise what it would be if nothing were reused.
std::optional<int64_t> bound_of(const Stage& stage, const Limits& limits, const Bindings& bindings,
                                const Backend& backend) {
  const std::vector<Node>& nodes = stage.graph().nodes;
  const auto is_known = [&](const Node& node) {
    return std::ranges::all_of(node.type.shape,
                               [&](const Dim& size) { return limits.exact(size).has_value(); });
  };
  if (std::ranges::all_of(nodes, is_known)) {
    try {
      stage.graph().requirements.check(bindings);
      return make_plan(*stage.schedule, bindings, backend, Ports::Outside).arena_bytes;
    } catch (const Error& error) {
      // The stage may be in a branch that is not taken.
      if (error.code() != Code::InvalidInput) throw;
    }
  }
  int64_t total = Plan::kReserved.bytes;
  for (const Buffer& buffer : stage.schedule->program.buffers) {
    const std::optional<int64_t> elements = limits.most(buffer.elements);
    if (!elements) return std::nullopt;
    total = checked_add(total, round_up(*elements * size_of(buffer.dtype), kAlignment));
  }
  const Bindings largest = limits.largest();
  for (const Step& step : stage.schedule->steps)
    total = checked_add(total, round_up(backend.workspace_bytes(step, largest), kAlignment));
  return total;
}

}  // namespace

std::optional<int64_t> Forecast::peak_bytes() const {
  return arena_bytes ? std::optional(checked_add(weight_bytes, *arena_bytes)) : std::nullopt;
}

Forecast forecast(const Procedure& procedure, const Plan& plan) {
  const Graph& graph = procedure.stages.front().graph();
  return {procedure.weight_bytes,
          plan.arena_bytes,
          true,
          plan.peak,
          plan.tasks.size(),
          outputs_of(graph, {graph, plan.bindings})};
}

Forecast forecast(const Procedure& procedure, const Bindings& bindings, const Backend& backend) {
  const Graph& outline = procedure.outline;
  const Limits limits(outline, bindings);
  Forecast result{.weight_bytes = procedure.weight_bytes,
                  .is_exact = false,
                  .outputs = outputs_of(outline, limits)};
  bool is_bounded = true;
  int64_t registers = 0;
  int64_t arena = 0;
  const auto add_register = [&](const Dim& elements, DType dtype) {
    const std::optional<int64_t> most = limits.most(elements);
    is_bounded = is_bounded && most;
    registers = checked_add(registers, BlockPool::rounded(most.value_or(0) * size_of(dtype)));
  };
  for (const Port& input : outline.inputs)
    add_register(product(outline.type_of(input).shape), outline.type_of(input).dtype);
  for (size_t i = 0; i < procedure.stages.size(); ++i) {
    const Stage& stage = procedure.stages[i];
    const Program& program = stage.schedule->program;
    result.steps += stage.schedule->steps.size();
    for (const Port& output : program.graph.outputs) {
      const Buffer& buffer = program.buffers[*program.placements[output.value].buffer];
      add_register(buffer.elements, buffer.dtype);
    }
    const std::optional<int64_t> own = bound_of(stage, limits, bindings, backend);
    const bool loops = stage.pause.jumps_if && stage.pause.target < i;
    is_bounded = is_bounded && own && !loops;
    if (own > arena && !program.buffers.empty()) result.peak = program.buffers.back().origin;
    arena = std::max(arena, own.value_or(0));
  }
  if (is_bounded) result.arena_bytes = checked_add(registers, BlockPool::rounded(arena));
  return result;
}

}  // namespace keel::core
