#include "runtime/session.h"

#include <algorithm>

namespace keel::core {
namespace {

constexpr size_t kMostReady = 8;

}  // namespace

Session::Session(std::shared_ptr<Engine> engine)
    : engine_(std::move(engine)), stream_(engine_->backend().open_stream()) {}

std::vector<Tensor> Session::run(const Feed& feed) {
  can_repeat_ = false;
  engine_->model().check(feed);
  Ready& ready = select(feed);
  const auto& [variant, plan] = ready.planned;
  const Program& program = variant->schedule.program;
  const auto memory_of = [&](const Port& port) {
    return arena_.get() + ready.planned.plan.buffers[*program.placements[port.value].buffer].offset;
  };

  for (const Port& input : program.graph.inputs) {
    const Tensor& tensor = *feed.at(input.name).tensor;
    stream_->upload(memory_of(input), tensor.data(), tensor.bytes());
  }
  if (!ready.runner)
    ready.runner =
        stream_->prepare(plan.launches(variant->schedule, variant->weights.get(), arena_.get()),
                         arena_.get() + Plan::kReserved.offset);
  ready.runner->run();

  std::vector<Tensor> outputs;
  for (const Port& output : program.graph.outputs) {
    const TensorType& type = program.graph.type_of(output);
    const Tensor& tensor = outputs.emplace_back(type.dtype, plan.bindings(type.shape));
    stream_->download(tensor.data(), memory_of(output), tensor.bytes());
  }
  can_repeat_ = true;
  return outputs;
}

double Session::time() { return last().runner->run(); }

std::vector<ProfileEntry> Session::profile() {
  const Ready& ready = last();
  std::vector<ProfileEntry> entries;
  for (KernelTime& time : ready.runner->profile())
    entries.push_back({std::move(time), ready.planned.plan.tasks[entries.size()].step->origins});
  return entries;
}

Session::Ready& Session::select(const Feed& feed) {
  const std::shared_ptr<Variant> variant = engine_->variant_for(feed);
  std::vector<Extents> shapes;
  for (const auto& [name, fed] : feed) shapes.push_back(fed.shape);
  const auto found = std::ranges::find_if(ready_, [&](const Ready& ready) {
    return ready.planned.variant == variant && ready.input_shapes == shapes;
  });
  if (found != ready_.end()) {
    ready_.splice(ready_.begin(), ready_, found);
    return ready_.front();
  }
  Planned planned = engine_->plan(feed);
  make_room(planned);
  if (ready_.size() == kMostReady) ready_.pop_back();
  return ready_.emplace_front(Ready{std::move(planned), std::move(shapes), nullptr});
}

void Session::make_room(const Planned& planned) {
  const auto vacate = [&] {
    ready_.clear();
    arena_.reset();
  };
  const auto settle = [&] {
    if (!arena_) arena_ = engine_->allocator().allocate(planned.plan.arena_bytes);
    return arena_ && engine_->upload_weights(*planned.variant, *stream_);
  };
  if (arena_ && arena_.get_deleter().bytes < planned.plan.arena_bytes) vacate();
  if (settle()) return;
  vacate();
  engine_->drop_variants();
  if (settle()) return;
  vacate();
  engine_->refuse(planned);
}

Session::Ready& Session::last() {
  if (!can_repeat_) fail(Code::InvalidInput, "there is no successful run to repeat");
  return ready_.front();
}

}  // namespace keel::core
