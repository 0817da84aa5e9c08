// The memory that runs work in. Arenas belong to the engine, and a session leases one for each run,
// so an engine has as many as it has had runs at once.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "plan/block_pool.h"
#include "runtime/pinned_buffer.h"
#include "runtime/plan_runner.h"
#include "runtime/variant.h"

namespace keel::core {

// What passes from one stage of a run to the next: the sizes, and the tensors by value.
struct RunState {
  Bindings bindings;
  std::map<ValueId, BlockPool::Lease> registers;
};

// Memory for one run at a time, and the kernels that are prepared for its addresses.
struct Arena {
  // A runner keeps its variant alive.
  using RunnerKey = std::pair<const Variant*, PlanKey>;

  // What is needed to repeat the run whose inputs are still here.
  struct LastRun {
    std::shared_ptr<Variant> variant;
    std::shared_ptr<PlanRunner> whole;  // If it has one stage,
    RunState start;                     // and otherwise.
    bool has_inputs_on_host = false;    // Then the registers of `start` were only borrowed.
  };

  explicit Arena(Allocator& allocator) : blocks(allocator) {}
  ~Arena() { await_enqueued_run(); }

  int64_t bytes() const { return memory ? memory->get_deleter().bytes : 0; }
  // A tiled run never has all of its inputs here.
  bool has_last_inputs() const {
    return last_run && !last_run->has_inputs_on_host &&
           !(last_run->whole && last_run->whole->plan().is_tiled());
  }
  // Waits for any run that was enqueued in it.
  void await_enqueued_run() noexcept;
  // Frees the memory, with its runners, and the blocks that no register holds.
  void trim() noexcept;
  void clear() noexcept;

  // For one stage after another. A graph that the caller has captured shares it.
  std::shared_ptr<Allocator::Memory> memory;
  BlockPool blocks;                              // For registers.
  std::map<ValueId, int64_t> scan_output_bytes;  // What each scanned output of a loop has grown to.
  PinnedBuffer parking;  // Where a tiled run keeps tensors between its sweeps.
  // By port: copies of the inputs that stay on the host, where kernels cannot read the caller's.
  std::map<size_t, PinnedBuffer> pinned_inputs;
  PinnedBuffer readback;  // Where held counts arrive, with the outputs that they size.
  LruCache<RunnerKey, std::shared_ptr<PlanRunner>> runners{kCachedSteps};
  std::optional<LastRun> last_run;
  std::shared_ptr<Fence> fence;  // Of the last run, if that was enqueued.
  // A run in it has been captured, and may be replayed at any time, so its session keeps it.
  bool is_reserved = false;
  bool is_prepared = false;  // `prepare` has warmed it, so it is kept when its last session ends.
};

// Any thread may call it.
class ArenaPool {
  struct Entry;

 public:
  class Lease {
   public:
    // `session` is any address that stands for the session.
    Lease(ArenaPool& pool, const void* session);
    Lease(const Lease&) = delete;
    Lease& operator=(const Lease&) = delete;
    ~Lease();

    Arena& arena() const { return entry_->arena; }

   private:
    ArenaPool& pool_;
    Entry* entry_ = nullptr;
  };

  explicit ArenaPool(Allocator& allocator) : allocator_(allocator) {}

  // Frees the arena that an ending session was the last to use, and any that is nobody's.
  void forget(const void* session) noexcept;
  void free_idle();

 private:
  struct Entry {
    explicit Entry(Allocator& allocator) : arena(allocator) {}

    bool is_leased() const;

    Arena arena;
    const void* session = nullptr;      // The last to lease it.
    std::optional<uint32_t> leased_in;  // The fork generation of the process that has it now.
  };

  Entry* choose_for(const void* session);
  // Frees the arenas that `is_spare` picks under the lock.
  template <typename Predicate>
  void free_if(const Predicate& is_spare);

  Allocator& allocator_;
  // A run that frees the idle arenas must also wait for any that an ending session is freeing.
  std::mutex freeing_mutex_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace keel::core
