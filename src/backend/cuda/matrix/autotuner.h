// Chooses the kernel for each matrix step. At a layer's first size it times the candidates. At any
// other size it reuses that result, and times nothing unless the winner cannot run there.
//
// One thread at a time may call this, with the device's context current.
#pragma once

#include <set>
#include <string>

#include "backend/cuda/codegen/generator.h"
#include "backend/cuda/driver/queue.h"
#include "backend/cuda/matrix/candidate.h"
#include "backend/cuda/matrix/tuning_results.h"

namespace keel::core::cuda {

// Those of Keel's own candidates for a request that are worth compiling.
struct Shortlist {
  Request request;
  Fingerprint layer_key;
  Fingerprint problem_key;
  Candidates likeliest;        // The lowest estimate first.
  Candidates for_other_sizes;  // The best for a tiny size of the layer, and for a huge one.
};

class Autotuner {
 public:
  Autotuner(const Device& device, const Providers& providers, Modules& modules,
            Generator& generator, FileCache& cache);

  // Empty if no provider can take the launch. This compiles nothing.
  std::optional<Shortlist> shortlist(const Launch& launch, Precision precision);
  // What `select` is likely to load, so that it can be compiled ahead, in parallel.
  std::set<KernelSource> likely_sources(const Shortlist& shortlist);
  // Whether the layer has been timed at some size. If not, `select` will time candidates, so the
  // launch's inputs should hold real data.
  bool is_tuned(const Shortlist& shortlist) const {
    return results_.by_layer.contains(shortlist.layer_key);
  }
  // Empty if no candidate can run. The kernel keeps a reference to the shortlist's Launch.
  std::optional<Kernel> select(const Shortlist& shortlist, const Queue& queue);

  const TuningResults& results() const { return results_; }
  void add_results(TuningResults results);

 private:
  // The result for this very problem, or else for its layer at another size, or else null.
  const Tuning* tuning_for(const Shortlist& shortlist) const;
  // Null unless a library won.
  Provider* winning_library(const Tuning& tuning) const;
  std::string disk_key_of(const Shortlist& shortlist) const;
  void read_from_disk(const Shortlist& shortlist);
  void record(const Shortlist& shortlist, const Tuning& tuning);
  void choose_candidates(Shortlist& shortlist, const Candidates& own) const;

  Kernel load(const Candidate& candidate, const Request& request);
  std::optional<Kernel> reuse(const Shortlist& shortlist, const Queue& queue);
  std::optional<Kernel> tune(const Shortlist& shortlist, const Queue& queue);

  const Providers& providers_;
  Modules& modules_;
  Generator& generator_;
  FileCache& cache_;
  std::string machine_;  // Everything besides the problem that a timing depends on.
  TuningResults results_;
  // Cached by problem key, because a library is slow to make its candidates.
  LruCache<Fingerprint, Candidate> library_winners_;
};

}  // namespace keel::core::cuda
