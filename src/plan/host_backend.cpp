#include "plan/host_backend.h"

#include <algorithm>
#include <chrono>

#include "platform/fork.h"
#include "platform/os.h"

namespace keel::core {
namespace {

double milliseconds_of(const std::function<void()>& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - start)
      .count();
}

void run_reference(const Launch& launch) {
  const Step& step = *launch.step;
  const Bindings& bindings = *launch.bindings;
  Operands io{bindings, {}, step.output.view(launch.output, bindings)};
  for (size_t i = 0; i < step.node->inputs.size(); ++i)
    io.in.push_back(step.inputs[i].view(launch.inputs[i], bindings));
  try {
    step.node->op->reference(io);
  } catch (const Error& error) {
    throw error.at(step.node->blame());
  }
}

// Kernels change only their own run's tensors, which a forked child's next run writes anew. So
// another thread may fork while they run.
class HostRunner final : public Runner {
 public:
  HostRunner(HostBackend& backend, const std::vector<Launch>& launches)
      : backend_(backend), entries_(launches.size()) {
    if (!launches.empty() && launches.front().counts) live_bindings_ = *launches.front().bindings;
    for (size_t i = 0; i < launches.size(); ++i) {
      check_cancelled();
      bind(entries_[i], launches[i]);
    }
  }

  void launch(Stream&) override {
    const os::ForkScope forks(os::Forks::Allowed);
    for (Entry& entry : entries_) {
      check_cancelled();
      run(entry);
    }
  }

  void rebind(const std::vector<Launch>& launches, Stream&) override {
    for (size_t i = 0; i < launches.size(); ++i)
      if (!launches[i].has_addresses_of(entries_[i].launch)) bind(entries_[i], launches[i]);
  }

  std::vector<KernelTime> profile(Stream&) override {
    std::vector<KernelTime> times;
    times.reserve(entries_.size());
    const os::ForkScope forks(os::Forks::Allowed);
    for (Entry& entry : entries_) {
      const double milliseconds = milliseconds_of([&] { run(entry); });
      times.push_back({entry.kernel.run ? entry.kernel.name : "empty", milliseconds});
    }
    return times;
  }

 private:
  struct Entry {
    Launch launch;
    HostBackend::Kernel kernel;
    Extents made_for_counts;  // The values of the step's `count_symbols`.
  };

  void bind(Entry& entry, const Launch& launch) {
    const bool is_counted = !launch.step->count_symbols.empty();
    entry = {launch, is_counted ? HostBackend::Kernel() : backend_.kernel_for(launch)};
    if (is_counted) entry.launch.bindings = &live_bindings_;
  }

  void run(Entry& entry) {
    const Step& step = *entry.launch.step;
    if (!step.count_symbols.empty() && !fit_to_counts(entry)) return;
    entry.kernel.run();
    if (!step.counts || step.output.buffer != step.counts->buffer) return;
    const auto record =
        std::ranges::find(step.counts->records(), step.value, &CountTable::Record::value);
    step.counts->read(*record, entry.launch.counts, live_bindings_);
  }

  // Says whether the step has any work.
  bool fit_to_counts(Entry& entry) {
    const Step& step = *entry.launch.step;
    const auto value_of = [&](int symbol) { return live_bindings_.symbols[symbol]; };
    if (std::ranges::equal(step.count_symbols, entry.made_for_counts, {}, value_of)) return true;
    if (element_count(live_bindings_(step.output.extent)) == 0) return false;
    // A forked child must not find a kernel half made.
    const os::ForkScope forks(os::Forks::Forbidden);
    entry.made_for_counts.clear();
    if (!entry.kernel.resize || !entry.kernel.resize())
      entry.kernel = backend_.kernel_for(entry.launch);
    Extents counts(step.count_symbols.size());
    std::ranges::transform(step.count_symbols, counts.begin(), value_of);
    entry.made_for_counts = std::move(counts);
    return true;
  }

  HostBackend& backend_;
  std::vector<Entry> entries_;
  Bindings live_bindings_;  // With the held counts as they have turned out so far.
};

class HostStream final : public Stream {
 public:
  explicit HostStream(HostBackend& backend) : backend_(backend) {}

  std::unique_ptr<Runner> prepare(const std::vector<Launch>& launches, std::byte*) override {
    return std::make_unique<HostRunner>(backend_, launches);
  }
  void copy(const Transfer& transfer) override {
    const auto& [to, from, bytes, count, to_pitch, from_pitch] = transfer;
    for (int64_t i = 0; i < count; ++i)
      std::copy_n(from + i * from_pitch, bytes, to + i * to_pitch);
  }
  double time(const std::function<void()>& work) override { return milliseconds_of(work); }

 private:
  HostBackend& backend_;
};

}  // namespace

HostBackend::Kernel HostBackend::reference_kernel(const Launch& launch) {
  return {launch.step->node->op->name(), [launch] { run_reference(launch); }};
}

std::byte* HostBackend::allocate(int64_t bytes) {
  return static_cast<std::byte*>(os::map_pages(bytes));
}

void HostBackend::release(std::byte* memory, int64_t bytes) noexcept {
  os::unmap_pages(memory, bytes);
}

std::unique_ptr<Stream> HostBackend::open_stream() { return std::make_unique<HostStream>(*this); }

}  // namespace keel::core
