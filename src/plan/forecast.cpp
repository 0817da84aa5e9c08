#include "plan/forecast.h"

#include <algorithm>
#include <map>
#include <ranges>
#include <set>

#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "plan/block_pool.h"
#include "plan/tiling/tiler.h"

namespace keel::core {
namespace {

constexpr Range kUnknown{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};

// What the symbols may be in a run on these inputs.
class SymbolRanges {
 public:
  SymbolRanges(const Graph& graph, const Bindings& bindings) {
    for (const SymbolSource& source : graph.symbols) {
      bool is_fixed = !source.from_data;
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

std::vector<Forecast::Output> outputs_of(const Graph& graph, const SymbolRanges& ranges) {
  std::vector<Forecast::Output> outputs;
  for (const Port& port : graph.outputs) {
    outputs.push_back({port.name, graph.type_of(port).dtype});
    for (const Dim& size : graph.type_of(port).shape)
      outputs.back().shape.push_back(ranges.exact(size));
  }
  return outputs;
}

RunPlan plan_of(const Stage& stage, const Bindings& bindings, const Backend& backend,
                int64_t bytes) {
  return plan_within(*stage.schedule, bindings, backend, Ports::Outside, bytes);
}

void add_plan(Forecast& result, const RunPlan& plan, const Stage& stage) {
  for (const Sweep& sweep : plan.sweeps) {
    if (plan.is_tiled()) result.tiles += sweep.tiles.size();
    for (const Tile& tile : sweep.tiles) result.steps += tile.plan.steps.size();
  }
  std::ranges::move(usage_of(plan, stage.schedule->program), std::back_inserter(result.sweeps));
  result.parked_bytes += plan.parked_bytes;
  result.untiled_arena_bytes = std::max(result.untiled_arena_bytes, plan.untiled_bytes);
  result.slowdown = std::max(result.slowdown, plan.slowdown);
}

// Whether the inputs' shapes settle the stage's.
bool is_known(const Stage& stage, const SymbolRanges& ranges, const Bindings& bindings) {
  for (const Node& node : stage.graph().nodes)
    for (const Dim& size : node.type.shape)
      if (!ranges.exact(size)) return false;
  try {
    stage.graph().requirements.check(bindings);
    return true;
  } catch (const Error& error) {
    // The stage may be in a branch that is not taken.
    if (error.code() != Code::InvalidInput) throw;
    return false;
  }
}

// What a stage's arena would be if nothing were reused.
std::optional<int64_t> bound_of(const Stage& stage, const SymbolRanges& ranges,
                                const Backend& backend) {
  int64_t total = Plan::kReserved.bytes;
  for (const Buffer& buffer : stage.schedule->program.buffers) {
    const std::optional<int64_t> elements = ranges.most(buffer.elements);
    if (!elements) return std::nullopt;
    total = checked_add(total, round_up(*elements * size_of(buffer.dtype), kAlignment));
  }
  const Bindings largest = ranges.largest();
  for (const Step& step : stage.schedule->steps)
    total = checked_add(total, round_up(backend.workspace_bytes(step, largest), kAlignment));
  return total;
}

// The most that the registers can take.
struct Registers {
  Registers(const StagedProgram& staged, const SymbolRanges& ranges, bool has_inputs)
      : live(staged.stages.size()) {
    const size_t last_stage = staged.stages.size() - 1;
    const auto add = [&](const Dim& elements, DType dtype, size_t first, size_t last) {
      const std::optional<int64_t> most = ranges.most(elements);
      are_bounded = are_bounded && most;
      const int64_t bytes = BlockPool::rounded(most.value_or(0) * size_of(dtype));
      all = checked_add(all, bytes);
      for (size_t stage = first; stage <= last; ++stage) live[stage] += bytes;
    };
    const Graph& outline = staged.outline;
    for (const Port& input : outline.inputs)
      if (has_inputs)
        add(product(outline.type_of(input).shape), outline.type_of(input).dtype, 0, last_stage);

    const std::set<ValueId> handed_on = find_handed_on(staged);
    for (size_t i = 0; i <= last_stage; ++i) {
      const Stage& stage = staged.stages[i];
      const Program& program = stage.schedule->program;
      std::map<BufferId, size_t> last_use;
      for (size_t port = 0; port < stage.writes.size(); ++port) {
        const ValueId value = stage.writes[port];
        size_t& last = last_use[program.buffer_of(program.graph.outputs[port])];
        last = std::max(last, handed_on.contains(value) ? last_stage : staged.last_use.at(value));
      }
      for (const Port& port : program.graph.inputs) last_use.erase(program.buffer_of(port));
      for (const auto& [id, last] : last_use)
        add(program.buffers[id].elements, program.buffers[id].dtype, i, last);
    }
  }

  // The registers whose block may become another register's, and so lasts to the end of the run.
  static std::set<ValueId> find_handed_on(const StagedProgram& staged) {
    std::set<ValueId> values;
    for (const Stage& stage : staged.stages) {
      const Program& program = stage.schedule->program;
      for (const auto& [variable, value] : stage.pause.variables) values.insert(value);
      for (size_t port = 0; port < stage.reads.size(); ++port)
        for (const Port& output : program.graph.outputs)
          if (program.buffer_of(output) == program.buffer_of(program.graph.inputs[port]))
            values.insert(stage.reads[port]);
    }
    return values;
  }

  int64_t all = 0;
  std::vector<int64_t> live;  // By stage.
  bool are_bounded = true;
};

bool has_loop(const StagedProgram& staged) {
  for (size_t i = 0; i < staged.stages.size(); ++i)
    if (const Pause& pause = staged.stages[i].pause; pause.jumps_if && pause.target < i)
      return true;
  return false;
}

}  // namespace

std::optional<int64_t> Forecast::peak_bytes() const {
  return arena_bytes ? std::optional(checked_add(weight_bytes, *arena_bytes)) : std::nullopt;
}

Forecast forecast(const StagedProgram& staged, const RunPlan& plan) {
  const Graph& graph = staged.stages.front().graph();
  Forecast result{.weight_bytes = staged.weight_bytes,
                  .arena_bytes = plan.arena_bytes,
                  .peak = plan.peak(),
                  .outputs = outputs_of(graph, {graph, plan.bindings})};
  add_plan(result, plan, staged.stages.front());
  return result;
}

Forecast forecast(const StagedProgram& staged, const FirstStage& start, const Backend& backend,
                  int64_t bytes) {
  const Bindings& bindings = start.plan.bindings;
  const SymbolRanges ranges(staged.outline, bindings);
  Forecast result{.weight_bytes = staged.weight_bytes,
                  .is_exact = false,
                  .pauses = staged.stages.size() - 1,
                  .outputs = outputs_of(staged.outline, ranges)};
  const Registers registers(staged, ranges, !start.plan.leaves_inputs_on_host);
  const int64_t room = bytes - staged.weight_bytes;
  bool is_bounded = registers.are_bounded && !has_loop(staged);
  int64_t arena = 0;
  for (size_t i = 0; i < staged.stages.size(); ++i) {
    const Stage& stage = staged.stages[i];
    const std::vector<Buffer>& buffers = stage.schedule->program.buffers;
    std::optional<int64_t> own;
    const auto add = [&](const RunPlan& plan) {
      add_plan(result, plan, stage);
      own = plan.arena_bytes;
    };
    if (i == 0) {
      add(start.plan);
    } else if (is_known(stage, ranges, bindings)) {
      add(plan_of(stage, bindings, backend, room - registers.live[i]));
    } else {
      result.steps += stage.schedule->steps.size();
      own = bound_of(stage, ranges, backend);
    }
    is_bounded = is_bounded && own;
    if (own > arena && !buffers.empty()) result.peak = buffers.back().origin;
    arena = std::max(arena, own.value_or(0));
  }
  if (is_bounded) result.arena_bytes = checked_add(registers.all, BlockPool::rounded(arena));
  return result;
}

FirstStage plan_first_stage(const StagedProgram& staged, const Bindings& bindings,
                            const Backend& backend, int64_t bytes) {
  const auto held_with = [&](bool inputs) {
    return checked_add(staged.weight_bytes,
                       Registers(staged, {staged.outline, bindings}, inputs).live.front());
  };
  const auto start_with = [&](bool inputs) -> FirstStage {
    const int64_t held = held_with(inputs);
    RunPlan first = plan_of(staged.stages.front(), bindings, backend, bytes - held);
    first.leaves_inputs_on_host = !inputs;
    const int64_t needed = checked_add(held, first.is_idle() ? 0 : first.arena_bytes);
    return {std::move(first), needed};
  };
  if (held_with(true) <= bytes)
    if (FirstStage start = start_with(true); start.bytes <= bytes) return start;
  return start_with(false);
}

std::optional<int64_t> enough_for(const StagedProgram& staged, const Bindings& bindings,
                                  const Backend& backend) {
  const SymbolRanges ranges(staged.outline, bindings);
  const Registers registers(staged, ranges, /*has_inputs=*/true);
  if (!registers.are_bounded || has_loop(staged)) return std::nullopt;
  // Stages of known sizes come last, and are tiled no further than the others make it worthwhile.
  int64_t enough = 0;
  for (const bool known : {false, true})
    for (size_t i = 0; i < staged.stages.size(); ++i) {
      const Stage& stage = staged.stages[i];
      if (is_known(stage, ranges, bindings) != known) continue;
      const std::optional<int64_t> arena =
          known ? plan_of(stage, bindings, backend, enough - registers.live[i]).arena_bytes
                : bound_of(stage, ranges, backend);
      if (!arena) return std::nullopt;
      enough = std::max(enough, checked_add(registers.live[i], *arena));
    }
  return checked_add(staged.weight_bytes, enough);
}

}  // namespace keel::core
