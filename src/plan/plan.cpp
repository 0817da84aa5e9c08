#include "plan/plan.h"

#include <algorithm>
#include <numeric>

#include "base/checked.h"

namespace keel::core {
namespace {

// A block and the tasks that use it. Time is the position in the list of tasks.
struct Tenant {
  Block* block;
  OriginPtr origin;
  std::vector<size_t> writers;
  std::vector<size_t> users;
  Interval life;
};

bool coexist(const Tenant& a, const Tenant& b) {
  return a.life.begin < b.life.end && b.life.begin < a.life.end;
}

template <typename Compute>
auto blaming(const Origin& origin, const Compute& compute) {
  try {
    return compute();
  } catch (const Error& error) {
    throw error.at(to_string(origin));
  }
}

std::vector<Tenant> find_tenants(Plan& plan, const Program& program) {
  std::vector<Tenant> tenants;
  tenants.reserve(program.buffers.size() + plan.tasks.size());
  for (BufferId id = 0; id < program.buffers.size(); ++id)
    tenants.push_back({&plan.buffers[id], program.buffers[id].origin});
  for (size_t time = 0; time < plan.tasks.size(); ++time) {
    const Step& step = *plan.tasks[time].step;
    for (const Access& input : step.inputs)
      if (!input.is_weight) tenants[input.buffer].users.push_back(time);
    tenants[step.output.buffer].users.push_back(time);
    tenants[step.output.buffer].writers.push_back(time);
    tenants.push_back({&plan.tasks[time].workspace, step.node->origins.front(), {time}, {time}});
  }
  for (Tenant& tenant : tenants)
    if (!tenant.users.empty())
      tenant.life = {static_cast<int64_t>(tenant.users.front()),
                     static_cast<int64_t>(tenant.users.back()) + 1};
  const int64_t end = std::ssize(plan.tasks) + 1;
  for (const Port& input : program.graph.inputs)
    tenants[*program.placements[input.value].buffer].life = {0, end};
  for (const Port& output : program.graph.outputs)
    tenants[*program.placements[output.value].buffer].life.end = end;
  std::erase_if(tenants, [](const Tenant& tenant) { return tenant.block->bytes == 0; });
  return tenants;
}

// Largest first, each at the lowest offset that is free for its whole life.
int64_t place(std::vector<Tenant>& tenants) {
  std::ranges::stable_sort(tenants, std::greater(), [](const Tenant& t) { return t.block->bytes; });
  int64_t top = Plan::kReserved.end();
  std::vector<Block> taken;
  for (auto tenant = tenants.begin(); tenant != tenants.end(); ++tenant) {
    if (tenant->block->is_outside) continue;
    check_cancelled();
    taken.clear();
    for (auto other = tenants.begin(); other != tenant; ++other)
      if (!other->block->is_outside && coexist(*tenant, *other)) taken.push_back(*other->block);
    std::ranges::sort(taken, {}, &Block::offset);
    int64_t offset = Plan::kReserved.end();
    for (const Block& block : taken) {
      if (block.offset - offset >= tenant->block->bytes) break;
      offset = std::max(offset, block.end());
    }
    tenant->block->offset = offset;
    top = std::max(
        top, blaming(*tenant->origin, [&] { return checked_add(offset, tenant->block->bytes); }));
  }
  return top;
}

OriginPtr find_peak(const Plan& plan, const std::vector<Tenant>& tenants) {
  if (plan.tasks.empty()) return tenants.empty() ? nullptr : tenants.front().origin;
  std::vector<int64_t> held(plan.tasks.size() + 2);
  for (const Tenant& tenant : tenants) {
    held[tenant.life.begin] += tenant.block->bytes;
    held[tenant.life.end] -= tenant.block->bytes;
  }
  std::partial_sum(held.begin(), held.end(), held.begin());
  const auto fullest = std::max_element(held.begin(), held.end() - 2) - held.begin();
  return plan.tasks[fullest].step->node->origins.front();
}

// A task waits for the writers of what it reads, and for the last tenants of what it writes.
void order(Plan& plan, const std::vector<Tenant>& tenants) {
  std::vector<std::vector<size_t>> waits(plan.tasks.size());
  for (const Tenant& tenant : tenants) {
    check_cancelled();
    for (const size_t user : tenant.users) {
      const auto reads = [&](const Access& input) {
        return !input.is_weight && &plan.buffers[input.buffer] == tenant.block;
      };
      if (std::ranges::none_of(plan.tasks[user].step->inputs, reads)) continue;
      for (const size_t writer : tenant.writers)
        if (writer < user) waits[user].push_back(writer);
    }
    for (const Tenant& former : tenants)
      if (former.life.end <= tenant.life.begin && former.block->overlaps(*tenant.block))
        for (const size_t writer : tenant.writers)
          waits[writer].insert(waits[writer].end(), former.users.begin(), former.users.end());
  }

  // Only the edges that no others imply are kept.
  std::vector<std::vector<uint64_t>> behind(plan.tasks.size());
  for (size_t time = 0; time < plan.tasks.size(); ++time) {
    behind[time].resize(time / 64 + 1);
    std::ranges::sort(waits[time], std::greater());
    for (const size_t earlier : waits[time]) {
      const uint64_t bit = uint64_t{1} << earlier % 64;
      if (behind[time][earlier / 64] & bit) continue;
      plan.tasks[time].after.push_back(earlier);
      behind[time][earlier / 64] |= bit;
      for (size_t i = 0; i < behind[earlier].size(); ++i) behind[time][i] |= behind[earlier][i];
    }
  }
}

}  // namespace

Plan make_plan(const Schedule& schedule, Bindings bindings, const Backend& backend, Ports ports) {
  Plan plan{.bindings = std::move(bindings)};
  for (const Buffer& buffer : schedule.program.buffers)
    plan.buffers.push_back({0, blaming(*buffer.origin, [&] {
                              const int64_t count = plan.bindings(buffer.elements);
                              return round_up(checked_mul(count, size_of(buffer.dtype)),
                                              kAlignment);
                            })});
  for (const auto* list : {&schedule.program.graph.inputs, &schedule.program.graph.outputs})
    for (const Port& port : *list)
      plan.buffers[schedule.access(port.value).buffer].is_outside = ports == Ports::Outside;
  for (const Step& step : schedule.steps)
    blaming(*step.node->origins.front(), [&] {
      if (element_count(plan.bindings(step.output.extent)) == 0) return;
      const int64_t workspace = backend.workspace_bytes(step, plan.bindings);
      plan.tasks.push_back({&step, {0, round_up(workspace, kAlignment)}});
    });

  std::vector<Tenant> tenants = find_tenants(plan, schedule.program);
  plan.arena_bytes = place(tenants);
  plan.peak = find_peak(plan, tenants);
  order(plan, tenants);
  verify(plan, schedule);
  return plan;
}

std::vector<Launch> Plan::launches(const Schedule& schedule, std::byte* weights, std::byte* arena,
                                   const std::map<BufferId, std::byte*>& outside) const {
  const auto start_of = [&](const Access& access) {
    if (access.is_weight) return weights + schedule.weights[access.buffer].offset;
    const Block& block = buffers[access.buffer];
    return block.is_outside ? outside.at(access.buffer) : arena + block.offset;
  };
  std::vector<Launch> all;
  for (const auto& [step, workspace, after] : tasks) {
    all.push_back({step,
                   &bindings,
                   {},
                   start_of(step->output),
                   arena + workspace.offset,
                   workspace.bytes,
                   after});
    for (const Access& input : step->inputs) all.back().inputs.push_back(start_of(input));
  }
  return all;
}

}  // namespace keel::core
