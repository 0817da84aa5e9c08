#include <algorithm>
#include <utility>

#include "plan/run_plan.h"

namespace keel::core {
namespace {

// Which events must precede which. Event 0 is the upload of the inputs, event i + 1 is step i, and
// the last is the download of the outputs.
class Ordering {
 public:
  explicit Ordering(const Plan& plan) : last_(plan.steps.size() + 1), words_(last_ / 64 + 1) {
    bits_.resize(last_ * words_);
    for (size_t event = 1; event < last_; ++event)
      for (const size_t planned : plan.steps[event - 1].after) {
        ensure(planned + 1 < event, "a step waits only for earlier ones");
        for (size_t i = 0; i < words_; ++i) row(event)[i] |= row(planned + 1)[i];
        row(event)[(planned + 1) / 64] |= uint64_t{1} << (planned + 1) % 64;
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
  uses.reserve(plan.buffers.size() + plan.steps.size());
  for (BufferId id = 0; id < plan.buffers.size(); ++id)
    uses.push_back({plan.buffers[id], program.buffers[id].origin.get()});
  const auto record = [&](Use& use, size_t event, const Origin& user, bool writes) {
    use.events.push_back(event);
    if (writes)
      use.writes.push_back(event);
    else if (use.writes.empty() || !ordering.precedes(use.writes, {event}))
      fail(Code::Internal, "{} may read the result of {} before it is written", user, *use.origin);
  };
  const auto touch = [&](const Access& access, size_t event, const Node& node, bool writes) {
    if (access.is_weight)
      check_bounds(access, schedule.weights[access.buffer].bytes, plan.bindings, node);
    else if (access.is_on_host)
      check_bounds(access, program.buffers[access.buffer].bytes(plan.bindings), plan.bindings,
                   node);
    else if (check_bounds(access, uses[access.buffer].block.bytes, plan.bindings, node))
      record(uses[access.buffer], event, *node.origins.front(), writes);
  };

  for (const BufferId input : plan.inputs) record(uses[input], 0, *uses[input].origin, true);
  for (size_t event = 1; event < ordering.last(); ++event) {
    const PlannedStep& planned = plan.steps[event - 1];
    const Node& node = *planned.step->node;
    for (const Access& input : planned.step->inputs) touch(input, event, node, false);
    if (planned.step->reads_counts())
      record(uses[planned.step->counts->buffer], event, *node.origins.front(), false);
    touch(planned.step->output, event, node, true);
    uses.push_back({planned.workspace, node.origins.front().get(), {event}});
  }
  for (const auto* ports : {&plan.inputs, &plan.outputs})
    for (const BufferId id : *ports)
      if (uses[id].block.bytes > 0) record(uses[id], ordering.last(), *uses[id].origin, false);
  return uses;
}

void check_copy(const Copy& copy, const Plan& plan, const RunPlan& run, const Graph& graph) {
  const auto fits = [&](const Copy::End& end, int64_t bytes) {
    return end.offset >= 0 && end.pitch >= 0 &&
           end.offset + (copy.count - 1) * end.pitch + copy.bytes <= bytes;
  };
  int64_t host_bytes = run.parked_bytes;
  if (copy.array != Copy::Array::Parking) {
    const TensorType& type =
        graph.type_of((copy.array == Copy::Array::Input ? graph.inputs : graph.outputs)[copy.port]);
    host_bytes = element_count(run.bindings(type.shape)) * size_of(type.dtype);
  }
  const Block& block = plan.buffers[copy.buffer];
  ensure(!block.is_outside && fits(copy.on_device, block.bytes) && fits(copy.on_host, host_bytes),
         "a copy stays inside its buffer and its array");
}

void check_start(const Tile& tile, const Plan* before) {
  for (const BufferId id : tile.plan.inputs) {
    const Block& block = tile.plan.buffers[id];
    const bool is_loaded = std::ranges::count(tile.loads, id, &Copy::buffer) > 0;
    const bool was_left = before && std::ranges::count(before->outputs, id) > 0 &&
                          before->buffers[id].offset == block.offset &&
                          before->buffers[id].bytes == block.bytes;
    ensure(block.bytes == 0 || block.is_outside || is_loaded || was_left,
           "a tile starts from what was loaded or left for it");
  }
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

void verify(const RunPlan& plan, const Schedule& schedule) {
  const Plan* before = nullptr;
  for (const Sweep& sweep : plan.sweeps)
    for (const Tile& tile : sweep.tiles) {
      ensure(tile.plan.arena_bytes <= plan.arena_bytes, "each tile fits the arena");
      check_start(tile, std::exchange(before, &tile.plan));
      for (const auto& [copies, buffers] :
           {std::pair(&tile.loads, &tile.plan.inputs), std::pair(&tile.stores, &tile.plan.outputs)})
        for (const Copy& copy : *copies) {
          ensure(std::ranges::count(*buffers, copy.buffer) > 0, "a tile copies only its ports");
          check_copy(copy, tile.plan, plan, schedule.program.graph);
        }
    }
}

}  // namespace keel::core
