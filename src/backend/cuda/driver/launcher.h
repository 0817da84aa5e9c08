// Launches Keel's own kernels. The device's context must be current.
#pragma once

#include <algorithm>
#include <cstring>
#include <memory>
#include <string>

#include "backend/cuda/driver/card.h"
#include "backend/cuda/driver/graph.h"

namespace keel::core::cuda {

// Copies of a kernel's arguments, in order.
class Arguments {
 public:
  Arguments() = default;
  template <typename Params>
  explicit Arguments(const Params& params) {
    add(params);
  }

  template <typename T>
  void add(const T& value) {
    static_assert(std::is_trivially_copyable_v<T>);
    starts_.push_back(words_.size());
    words_.resize(words_.size() + (sizeof(T) + sizeof(uint64_t) - 1) / sizeof(uint64_t));
    std::memcpy(&words_[starts_.back()], &value, sizeof(T));
  }
  // As cuLaunchKernel takes them.
  std::vector<void*> pointers();

 private:
  std::vector<uint64_t> words_;
  std::vector<size_t> starts_;
};

// The grid and arguments of one kernel launch.
struct Invocation {
  int64_t blocks = 1;
  int threads = 0;
  Arguments arguments;
  int64_t shared_bytes = 0;
  int64_t cluster_blocks = 1;
  bool may_start_early = true;  // On a card with dependent launch.
  // Otherwise it leaves its SMs all their shared memory. An SM must drain before it can divide its
  // memory differently, so only then can the kernels before and after overlap this one.
  bool needs_l1_cache = false;
};

// Whether to use dependent launch, for Invocation::may_start_early. Blocks that start early are all
// placed on the SMs that fall idle first. For a long kernel, that imbalance costs more than the
// early start gains, as does keeping the small L1 cache that the kernel before it left.
inline bool may_start_early(double estimated_clocks) { return estimated_clocks < 12000; }

// The grid for a kernel with a grid-stride loop, which does all its work with any number of blocks.
inline int64_t capped_grid(int64_t blocks) { return std::clamp<int64_t>(blocks, 1, 1 << 19); }

// A kernel that the driver has loaded.
struct Function {
  const Device& device;
  const Card& card;  // That it was compiled for.
  Owned<CUmodule> module;
  CUfunction entry = nullptr;
  int64_t shared_bytes = 0;  // The dynamic shared memory that it has opted in to so far.
  int carveout = CU_SHAREDMEM_CARVEOUT_DEFAULT;
};

// The result keeps the function loaded.
Enqueue launcher_of(std::shared_ptr<Function> function, Invocation invocation);

// Makes an Enqueue for the addresses that a Launch has at the time of the call.
using Binder = std::function<Enqueue()>;

// What runs one Launch: one or more kernels, of Keel's or of a library's.
struct Kernel {
  Kernel(std::string its_name, Binder binder)
      : name(std::move(its_name)), bind(std::move(binder)), enqueue(bind()) {}

  std::string name;  // As profiles show it.
  Binder bind;
  Enqueue enqueue;  // The latest result of `bind`.
};

}  // namespace keel::core::cuda
