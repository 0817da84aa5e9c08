#include "plan/plan.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::core {
namespace {

// A block and the steps that use it.
struct BlockUse {
  Block* block;
  OriginPtr origin;
  std::vector<size_t> writers;
  std::vector<size_t> users;
};

template <typename Compute>
auto blaming(const Origin& origin, const Compute& compute) {
  try {
    return compute();
  } catch (const Error& error) {
    throw error.at(to_string(origin));
  }
}

std::vector<BufferId> buffers_read_by(const Step& step) {
  std::vector<BufferId> buffers;
  for (const Access& input : step.inputs)
    if (!input.is_weight && !input.is_on_host) buffers.push_back(input.buffer);
  if (step.reads_counts()) buffers.push_back(step.counts->buffer);
  return buffers;
}

std::vector<BlockUse> find_uses(Plan& plan, const Program& program) {
  std::vector<BlockUse> uses;
  uses.reserve(program.buffers.size() + plan.steps.size());
  for (BufferId id = 0; id < program.buffers.size(); ++id)
    uses.push_back({&plan.buffers[id], program.buffers[id].origin});
  for (size_t time = 0; time < plan.steps.size(); ++time) {
    const Step& step = *plan.steps[time].step;
    for (const BufferId read : buffers_read_by(step)) uses[read].users.push_back(time);
    uses[step.output.buffer].users.push_back(time);
    uses[step.output.buffer].writers.push_back(time);
    uses.push_back({&plan.steps[time].workspace, step.node->origins.front(), {time}, {time}});
  }
  const int64_t end = std::ssize(plan.steps) + 1;
  for (const BlockUse& use : uses) {
    if (use.block->is_placed)
      use.block->life = {0, end};
    else if (!use.users.empty())
      use.block->life = {static_cast<int64_t>(use.users.front()),
                         static_cast<int64_t>(use.users.back()) + 1};
  }
  for (const BufferId input : plan.inputs) plan.buffers[input].life = {0, end};
  for (const BufferId output : plan.outputs) plan.buffers[output].life.end = end;
  std::erase_if(uses, [](const BlockUse& use) { return use.block->bytes == 0; });
  return uses;
}

OriginPtr find_peak(const Plan& plan, const std::vector<BlockUse>& uses) {
  if (plan.steps.empty()) return uses.empty() ? nullptr : uses.front().origin;
  std::vector<int64_t> held(plan.steps.size() + 2);
  for (const BlockUse& use : uses) {
    held[use.block->life.begin] += use.block->bytes;
    held[use.block->life.end] -= use.block->bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  const auto fullest = std::max_element(held.begin(), held.end() - 2) - held.begin();
  return plan.steps[fullest].step->node->origins.front();
}

// A step waits for the writers of what it reads, and for earlier users of the bytes that it writes.
std::vector<size_t> awaited_by(size_t time, const Plan& plan, const std::vector<BlockUse>& uses) {
  const PlannedStep& planned = plan.steps[time];
  const std::vector<BufferId> read = buffers_read_by(*planned.step);
  std::vector<size_t> waits;
  for (const BlockUse& use : uses) {
    const Block& block = *use.block;
    const auto is_block = [&](BufferId id) { return &plan.buffers[id] == &block; };
    if (block.life.contains(static_cast<int64_t>(time)) && std::ranges::any_of(read, is_block))
      std::ranges::copy_if(use.writers, std::back_inserter(waits),
                           [&](size_t writer) { return writer < time; });
    for (const Block* written : {&plan.buffers[planned.step->output.buffer], &planned.workspace})
      if (block.life.end <= written->life.begin && block.overlaps(*written))
        waits.insert(waits.end(), use.users.begin(), use.users.end());
  }
  return waits;
}

// For each step, all those that it comes after.
class Ancestry {
 public:
  explicit Ancestry(size_t steps) : bits_(steps) {
    for (size_t time = 0; time < steps; ++time) bits_[time].resize(time / 64 + 1);
  }

  bool is_ordered(size_t earlier, size_t later) const {
    return earlier < later && (bits_[later][earlier / 64] >> earlier % 64 & 1) != 0;
  }
  // Steps get their edges in turn. False if other edges imply this one.
  bool add_edge(size_t earlier, size_t later) {
    if (is_ordered(earlier, later)) return false;
    bits_[later][earlier / 64] |= uint64_t{1} << earlier % 64;
    for (size_t i = 0; i < bits_[earlier].size(); ++i) bits_[later][i] |= bits_[earlier][i];
    return true;
  }

 private:
  std::vector<std::vector<uint64_t>> bits_;
};

// A step that reuses bytes must wait for their earlier users, which would chain branches that could
// run side by side. So where the arena has room, only steps that the data order share bytes.
void keep_branches_apart(const Plan& plan, const std::vector<BlockUse>& uses,
                         const std::vector<Block*>& blocks, const std::vector<size_t>& movable) {
  std::vector<std::vector<size_t>> sources(plan.steps.size());
  for (const BlockUse& use : uses)
    for (const size_t user : use.users)
      if (!std::ranges::binary_search(use.writers, user))
        std::ranges::copy_if(use.writers, std::back_inserter(sources[user]),
                             [&](size_t writer) { return writer < user; });
  Ancestry data(plan.steps.size());
  for (size_t time = 0; time < plan.steps.size(); ++time)
    for (const size_t source : sources[time]) data.add_edge(source, time);

  spread(blocks, movable, {Plan::kReserved.end(), plan.arena_bytes}, [&](size_t a, size_t b) {
    return std::ranges::all_of(uses[a].users, [&](size_t user) {
      return std::ranges::all_of(uses[b].writers,
                                 [&](size_t writer) { return data.is_ordered(user, writer); });
    });
  });
}

// Only the edges that no others imply are kept.
void order(Plan& plan, const std::vector<BlockUse>& uses) {
  Ancestry ancestry(plan.steps.size());
  for (size_t time = 0; time < plan.steps.size(); ++time) {
    check_cancelled();
    std::vector<size_t> waits = awaited_by(time, plan, uses);
    std::ranges::sort(waits, std::greater());
    for (const size_t earlier : waits)
      if (ancestry.add_edge(earlier, time)) plan.steps[time].after.push_back(earlier);
  }
}

}  // namespace

void complete(Plan& plan, const Schedule& schedule, const Backend& backend,
              std::vector<Block> reserved) {
  for (PlannedStep& planned : plan.steps)
    planned.workspace.bytes = blaming(*planned.step->node->origins.front(), [&] {
      return round_up(backend.workspace_bytes(*planned.step, plan.bindings), kAlignment);
    });
  std::vector<BlockUse> uses = find_uses(plan, schedule.program);
  for (Block& block : reserved) {
    block.life = {0, std::ssize(plan.steps) + 1};
    uses.push_back({&block, uses.front().origin});
  }
  std::vector<Block*> blocks(uses.size());
  std::ranges::transform(uses, blocks.begin(), &BlockUse::block);
  std::vector<size_t> movable;
  for (size_t i = 0; i < blocks.size(); ++i)
    if (!blocks[i]->is_placed && !blocks[i]->is_outside) movable.push_back(i);
  plan.arena_bytes = Plan::kReserved.end();
  if (!uses.empty()) {
    const auto largest =
        std::ranges::max_element(uses, {}, [](const BlockUse& t) { return t.block->bytes; });
    plan.arena_bytes = blaming(*largest->origin, [&] { return place(blocks, plan.arena_bytes); });
  }
  if (backend.is_discrete()) keep_branches_apart(plan, uses, blocks, movable);
  plan.peak = find_peak(plan, uses);
  order(plan, uses);
  verify(plan, schedule);
}

Plan make_plan(const Schedule& schedule, Bindings bindings, const Backend& backend, Ports ports) {
  Plan plan{.bindings = std::move(bindings)};
  for (const Buffer& buffer : schedule.program.buffers)
    plan.buffers.push_back({0, blaming(*buffer.origin, [bytes = buffer.bytes(plan.bindings)] {
                              return round_up(bytes, kAlignment);
                            })});
  const auto list = [&](const std::vector<Port>& all, std::vector<BufferId>& buffers) {
    for (const Port& port : all) {
      buffers.push_back(schedule.program.buffer_of(port));
      plan.buffers[buffers.back()].is_outside = ports == Ports::Outside;
    }
  };
  list(schedule.program.graph.inputs, plan.inputs);
  list(schedule.program.graph.outputs, plan.outputs);
  if (schedule.program.counts) plan.outputs.push_back(schedule.program.counts->buffer);
  for (const Step& step : schedule.steps)
    blaming(*step.node->origins.front(), [&] {
      if (element_count(plan.bindings(step.output.extent)) > 0) plan.steps.push_back({&step});
    });
  complete(plan, schedule, backend);
  return plan;
}

std::byte* Plan::address_of(BufferId id, const Addresses& addresses) const {
  if (buffers[id].is_outside || addresses.outside.contains(id)) return addresses.outside.at(id);
  return addresses.arena + buffers[id].offset;
}

bool Plan::reads_on_host() const {
  return std::ranges::any_of(steps, [](const PlannedStep& planned) {
    return std::ranges::any_of(planned.step->inputs, &Access::is_on_host);
  });
}

std::vector<Launch> Plan::launches(const Addresses& addresses) const {
  const auto start_of = [&](const Access& access) {
    if (access.is_on_host) return addresses.on_host.at(access.buffer);
    return access.is_weight ? addresses.weights[access.buffer]
                            : address_of(access.buffer, addresses);
  };
  std::vector<Launch> all;
  all.reserve(steps.size());
  for (const auto& [step, workspace, after] : steps) {
    all.push_back({step,
                   &bindings,
                   {},
                   start_of(step->output),
                   addresses.arena + workspace.offset,
                   workspace.bytes,
                   after});
    for (const Access& input : step->inputs) all.back().inputs.push_back(start_of(input));
    if (step->counts)
      all.back().counts =
          reinterpret_cast<const int64_t*>(address_of(step->counts->buffer, addresses));
  }
  return all;
}

}  // namespace keel::core
