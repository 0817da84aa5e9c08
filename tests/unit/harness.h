// Ways to run examples, and to judge what comes of it.
#pragma once

#include <string>
#include <vector>

#include "runtime/session.h"
#include "unit/cases.h"

namespace keel::core::test {

struct UploadedWeights {
  UploadedWeights(const Schedule& schedule, Allocator& allocator, Stream& stream);

  Allocator::Memory block;
  std::vector<std::byte*> addresses;
};

// An example in a backend's memory. No two blocks share bytes, and guard bytes lie around each.
class GuardedRun {
 public:
  GuardedRun(const Example& example, Backend& backend, Program program);

  // Throws `internal` if a guard was overwritten.
  void run(const std::vector<Launch>& launches);
  std::vector<Launch> launches() const;
  std::vector<Tensor> outputs() const;
  std::byte* memory_of(BufferId id) const { return arena_.get() + plan.buffers[id].offset; }
  Tensor read(const Block& block) const;
  void write(const Block& block, const Tensor& bytes) const;

  Schedule schedule;
  Plan plan;

 private:
  Allocator allocator_;
  std::unique_ptr<Stream> stream_;
  UploadedWeights weights_;
  Allocator::Memory arena_;
  std::vector<Block> guards_;
};

// What memory holds before it is written: a NaN in every float type.
constexpr std::byte kPoison{0xff};

std::vector<Tensor> run_guarded(const Example& example, Backend& backend);
std::vector<Tensor> run_reference(const Example& example);

std::shared_ptr<Engine> engine_for(const Example& example, std::unique_ptr<Backend> backend,
                                   std::optional<int64_t> budget = std::nullopt);
// Points into the example.
Feed feed_of(const Example& example);
// The message of the error with this code that `work` must throw.
std::string error_of(Code code, const std::function<void()>& work);

// Empty if every element is within `tolerance` of the largest finite one of its tensor. Integers,
// infinities and NaNs must match exactly.
std::string difference(const std::vector<Tensor>& got, const std::vector<Tensor>& expected,
                       double tolerance);

}  // namespace keel::core::test
