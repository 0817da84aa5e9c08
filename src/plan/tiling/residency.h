// Where each tensor is between the sweep that makes it and a later one that needs it. A sweep is a
// range of producers, and what is said here holds wherever the other sweeps end.
#pragma once

#include <limits>
#include <vector>

#include "plan/tiling/locality.h"

namespace keel::core::tiling {

// Producers [begin, end).
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

// What becomes of a tensor that a later sweep needs.
struct Policy {
  // Up to these bytes it stays on the device, as may any that is read at arbitrary positions.
  int64_t largest_kept = 0;
  bool parks = false;  // Whether a larger one waits in the host's memory, or is computed again.
  // A sampler's source of more bytes is read where it lies in the host's memory. On a CPU that only
  // applies to the caller's inputs.
  int64_t largest_sampled_kept = std::numeric_limits<int64_t>::max();

  // Whether one that is quickly made from far smaller ones is kept too, and not computed again.
  bool keeps_expansions = false;
  // Where sweeps have to end, as they do at each norm of an image, the largest tensors are given up
  // until those that are kept have no more bytes than this.
  int64_t capacity = std::numeric_limits<int64_t>::max();

  auto operator<=>(const Policy&) const = default;
};

class Residency {
 public:
  Residency(const Dataflow& flow, const std::vector<Locality>& localities, const Policy& policy);

  // Whether the buffer is whole on the device throughout the sweep.
  bool is_kept(BufferId buffer, Span sweep) const;
  int64_t kept_bytes(Span sweep) const;
  // Whether the producer's result exists, on the device or the host, before the sweep starts.
  bool is_ready(size_t producer, Span sweep) const {
    return ready_[producer] < sweep.begin || !step(producer);
  }
  // No earlier producer is a result of the sweep.
  size_t first_result(Span sweep) const { return first_unfinished_[sweep.begin]; }
  // Whether the sweep must compute all of the producer's result.
  bool is_result(size_t producer, Span sweep) const;
  // Whether it copies the buffer to the host, band by band: to park it, or as an output.
  bool parks(BufferId buffer, Span sweep) const;
  bool delivers(BufferId buffer, Span sweep) const;
  // Whether the buffer is an output that stays on the device until the run ends.
  bool stays_to_end(BufferId buffer) const { return entries_[buffer].stays_to_end; }
  bool is_sampled_on_host(BufferId buffer) const { return entries_[buffer].is_sampled_on_host; }
  // Whether a later sweep could have the producer's result without computing it again.
  bool outlasts_sweep(size_t producer) const { return ready_[producer] < ready_.size(); }
  size_t last_need(BufferId buffer) const { return entries_[buffer].last; }

 private:
  enum class Place : uint8_t { Nowhere, Device, Host };

  struct Entry {
    Place place = Place::Nowhere;
    bool stays_to_end = false;
    bool is_sampled_on_host = false;
    bool must_be_kept = false;
    size_t first = 0;  // When it is first written,
    size_t last = 0;   // and last needed.
  };

  void find_lives();
  // Of the tensors that the first overfull sweep keeps, the one to give up.
  std::optional<BufferId> find_excess(const std::vector<size_t>& ends,
                                      const std::vector<bool>& is_brief, int64_t capacity) const;
  const Step* step(size_t producer) const { return flow_.producers[producer].step; }
  bool finishes(BufferId buffer, Span sweep) const;

  const Dataflow& flow_;
  std::vector<Entry> entries_;  // By buffer.
  std::vector<size_t> ready_;   // By producer: after when it can be had without computing it,
  std::vector<size_t> needed_;  // and until when it may be asked for.
  std::vector<size_t>
      first_unfinished_;  // By time: of the buffers that are completed from then on.
};

}  // namespace keel::core::tiling
