#include <algorithm>

#include "plan/plan.h"

namespace keel::core {
namespace {

// Which events must precede which. Event 0 is the upload of the inputs, event i + 1 is task i, and
// the last is the download of the outputs.
class Ordering {
 public:
  explicit Ordering(const Plan& plan) : last_(plan.tasks.size() + 1), words_(last_ / 64 + 1) {
    bits_.resize(last_ * words_);
    for (size_t event = 1; event < last_; ++event)
      for (const size_t task : plan.tasks[event - 1].after) {
        ensure(task + 1 < event, "a task waits only for earlier ones");
        for (size_t i = 0; i < words_; ++i) row(event)[i] |= row(task + 1)[i];
        row(event)[(task + 1) / 64] |= uint64_t{1} << (task + 1) % 64;
      }
  }

  size_t last() const { return last_; }

  bool precedes(size_t a, size_t b) const {
    return a < b && (a == 0 || b == last_ || (bits_[b * words_ + a / 64] >> a % 64 & 1));
  }

  bool precedes(const std::vector<size_t>& first, const std::vector<size_t>& second) const {
    for (const size_t a : first)
      for (const size_t b : second)
        if (!precedes(a, b)) return false;
    return true;
  }

 private:
  uint64_t* row(size_t event) { return &bits_[event * words_]; }

  size_t last_;
  size_t words_;
  std::vector<uint64_t> bits_;
};

struct Use {
  Block block;
  const Origin* origin = nullptr;
  std::vector<size_t> events;
  std::vector<size_t> writes;
};

// Says whether the access touches any element.
bool check_bounds(const Access& access, int64_t bytes, const Bindings& bindings, const Node& node) {
  const Extents extent = bindings(access.extent);
  if (element_count(extent) == 0) return false;
  int64_t low = bindings(access.offset);
  int64_t high = low;
  for (size_t axis = 0; axis < extent.size(); ++axis) {
    int64_t last = extent[axis] - 1;
    if (access.panels && access.panels->axis == axis) {
      high += access.panels->width - 1;
      last /= access.panels->width;
    }
    const int64_t reach = last * bindings(access.strides[axis]);
    (reach < 0 ? low : high) += reach;
  }
  if (low < 0 || (high + 1) * size_of(access.type.dtype) > bytes)
    fail(Code::Internal, "{} reaches elements {} to {} of a buffer of {} bytes", node.blame(), low,
         high, bytes);
  return true;
}

std::vector<Use> find_uses(const Plan& plan, const Schedule& schedule, const Ordering& ordering) {
  const Program& program = schedule.program;
  std::vector<Use> uses;
  uses.reserve(plan.buffers.size() + plan.tasks.size());
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    uses.push_back({plan.buffers[id], program.buffers[id].origin.get()});
  const auto touch = [&](const Access& access, size_t event, const Node& node, bool writes) {
    if (access.is_weight) {
      check_bounds(access, schedule.weights[access.buffer].bytes, plan.bindings, node);
      return;
    }
    Use& use = uses[access.buffer];
    if (!check_bounds(access, use.block.bytes, plan.bindings, node)) return;
    use.events.push_back(event);
    if (writes)
      use.writes.push_back(event);
    else if (use.writes.empty() || !ordering.precedes(use.writes, {event}))
      fail(Code::Internal, "{} may read the result of {} before it is written", node.blame(),
           *use.origin);
  };

  for (const Port& input : program.graph.inputs)
    touch(schedule.access(input.value), 0, program.graph[input.value], true);
  for (size_t event = 1; event < ordering.last(); ++event) {
    const Task& task = plan.tasks[event - 1];
    const Node& node = *task.step->node;
    for (const Access& input : task.step->inputs) touch(input, event, node, false);
    touch(task.step->output, event, node, true);
    uses.push_back({task.workspace, node.origins.front().get(), {event}});
  }
  for (const auto* ports : {&program.graph.inputs, &program.graph.outputs})
    for (const Port& port : *ports)
      touch(schedule.access(port.value), ordering.last(), program.graph[port.value], false);
  return uses;
}

}  // namespace

void verify(const Plan& plan, const Schedule& schedule) {
  const Ordering ordering(plan);
  std::vector<Use> uses = find_uses(plan, schedule, ordering);
  std::erase_if(uses, [](const Use& use) { return use.block.bytes == 0 || use.block.is_outside; });
  for (auto a = uses.begin(); a != uses.end(); ++a) {
    check_cancelled();
    if (a->block.offset < Plan::kReserved.end() || a->block.offset % kAlignment != 0 ||
        a->block.end() > plan.arena_bytes)
      fail(Code::Internal, "the memory of {} is misplaced in the arena", *a->origin);
    for (auto b = uses.begin(); b != a; ++b)
      if (a->block.overlaps(b->block) && !ordering.precedes(a->events, b->events) &&
          !ordering.precedes(b->events, a->events))
        fail(Code::Internal, "{} and {} may use bytes [{}, {}) and [{}, {}) at the same time",
             *a->origin, *b->origin, a->block.offset, a->block.end(), b->block.offset,
             b->block.end());
  }
}

}  // namespace keel::core
