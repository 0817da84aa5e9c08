#include "unit/harness.h"

#include <algorithm>
#include <cmath>

#include "backend/reference/reference_backend.h"
#include "base/checked.h"

namespace keel::core::test {

namespace {

class ExampleFile final : public ModelFile {
 public:
  explicit ExampleFile(const Graph& graph) : graph_(graph) {
    for (const Port& input : graph.inputs)
      summary_.inputs.push_back({input.name, graph.type_of(input).dtype, {}});
  }
  const ModelSummary& summary() const override { return summary_; }
  Lowered lower(const Assumptions&) const override { return {graph_}; }

  Called call(Lowering&, const Values&, bool) const override { return {}; }

 private:
  Graph graph_;
  ModelSummary summary_;
};

}  // namespace

UploadedWeights::UploadedWeights(const Schedule& schedule, Allocator& allocator, Stream& stream)
    : block(allocator.allocate(schedule.weight_bytes + kAlignment)) {
  ensure(block != nullptr, "the device has room");
  std::byte* next = block.get();
  for (const Weight& weight : schedule.weights) {
    stream.copy_and_wait(addresses.emplace_back(next), weight.packed().data(), weight.bytes);
    next += round_up(weight.bytes, kAlignment);
  }
}

GuardedRun::GuardedRun(const Example& example, Backend& backend, Program program)
    : schedule(std::move(program), backend),
      plan(make_plan(schedule, example.bindings(), backend)),
      allocator_(backend, std::make_shared<Budget>()),
      stream_(backend.open_stream()),
      weights_(schedule, allocator_, *stream_) {
  int64_t top = Plan::kReserved.end() + kAlignment;
  const auto isolate = [&](Block& block, int64_t used) {
    block.offset = top;
    top = block.end() + kAlignment;
    guards_.push_back({block.offset + used, top - block.offset - used});
  };
  guards_.push_back({Plan::kReserved.end(), kAlignment});
  for (BufferId id = 0; id < plan.buffers.size(); ++id) {
    const Buffer& buffer = schedule.program.buffers[id];
    isolate(plan.buffers[id], plan.bindings(buffer.elements) * size_of(buffer.dtype));
  }
  for (PlannedStep& planned : plan.steps) isolate(planned.workspace, planned.workspace.bytes);
  plan.arena_bytes = top;

  arena_ = allocator_.allocate(top);
  ensure(arena_ != nullptr, "the device has room");
  const Tensor poison(DType::U8, {top});
  std::fill_n(poison.data(), top, kPoison);
  write({0, top}, poison);
  for (size_t i = 0; i < example.inputs.size(); ++i)
    write(plan.buffers[schedule.access(schedule.program.graph.inputs[i].value).buffer],
          example.inputs[i]);
}

void GuardedRun::run(const std::vector<Launch>& launches) {
  const std::unique_ptr<Runner> runner = stream_->prepare(launches, arena_.get());
  runner->launch(*stream_);
  stream_->wait();
  for (const Block& guard : guards_) {
    const Tensor bytes = read(guard);
    ensure(std::count(bytes.data(), bytes.data() + guard.bytes, kPoison) == guard.bytes,
           "no kernel writes outside its buffer");
  }
}

std::vector<Launch> GuardedRun::launches() const {
  return plan.launches({weights_.addresses, arena_.get()});
}

std::vector<Tensor> GuardedRun::outputs() const {
  std::vector<Tensor> all;
  for (const Port& port : schedule.program.graph.outputs) {
    const Access access = schedule.access(port.value);
    const Tensor& tensor = all.emplace_back(access.type.dtype, plan.bindings(access.type.shape));
    stream_->copy_and_wait(tensor.data(), arena_.get() + plan.buffers[access.buffer].offset,
                           tensor.bytes());
  }
  return all;
}

Tensor GuardedRun::read(const Block& block) const {
  Tensor bytes(DType::U8, {block.bytes});
  stream_->copy_and_wait(bytes.data(), arena_.get() + block.offset, block.bytes);
  return bytes;
}

void GuardedRun::write(const Block& block, const Tensor& bytes) const {
  stream_->copy_and_wait(arena_.get() + block.offset, bytes.data(), bytes.bytes());
}

std::vector<Tensor> run_guarded(const Example& example, Backend& backend) {
  GuardedRun run(example, backend, optimise(example.graph, backend));
  run.run(run.launches());
  return run.outputs();
}

std::vector<Tensor> run_reference(const Example& example) {
  return run_guarded(example, *make_reference_backend());
}

std::shared_ptr<Engine> engine_for(const Example& example, std::unique_ptr<Backend> backend,
                                   std::optional<int64_t> budget) {
  return std::make_shared<Engine>(Model(std::make_shared<ExampleFile>(example.graph)),
                                  std::move(backend), std::make_shared<Budget>(budget));
}

Feed feed_of(const Example& example) {
  Feed feed;
  for (const Tensor& input : example.inputs)
    feed.emplace(example.graph.inputs[feed.size()].name,
                 Argument{input.dtype(), input.shape(), &input});
  return feed;
}

std::string error_of(Code code, const std::function<void()>& work) {
  try {
    work();
  } catch (const Error& error) {
    if (error.code() != code) throw;
    return error.what();
  }
  throw Error(Code::Internal, "an error was expected");
}

std::string difference(const std::vector<Tensor>& got, const std::vector<Tensor>& expected,
                       double tolerance) {
  for (size_t which = 0; which < expected.size(); ++which) {
    const Tensor& a = got.at(which);
    const Tensor& b = expected[which];
    if (a.dtype() != b.dtype() || a.shape() != b.shape())
      return format("output {} is {} {}, not {} {}", which, a.dtype(), a.shape(), b.dtype(),
                    b.shape());
    double largest = 0;
    for (int64_t i = 0; i < b.count(); ++i)
      if (std::isfinite(b.real(i))) largest = std::max(largest, std::fabs(b.real(i)));
    // A 16-bit result may round the other way.
    const double rounding = b.dtype() == DType::F16    ? 0x1p-10
                            : b.dtype() == DType::BF16 ? 0x1p-7
                                                       : 0;
    const double allowed = is_float(b.dtype()) ? (tolerance + rounding) * largest : -1;
    for (int64_t i = 0; i < b.count(); ++i) {
      const bool both_nan = std::isnan(a.real(i)) && std::isnan(b.real(i));
      if (a.get(i) != b.get(i) && !both_nan && !(std::fabs(a.real(i) - b.real(i)) <= allowed))
        return format("element {} of output {} is {}, not {}", i, which, a.real(i), b.real(i));
    }
  }
  return "";
}

}  // namespace keel::core::test
