// Where each tensor is between the sweep that makes it and a later one that needs it. A sweep is a
// range of producers, and what is said here holds wherever the other sweeps end.
#pragma once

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
  // Up to these bytes it stays on the device, as does any that is read at arbitrary positions.
  int64_t largest_kept = 0;
  bool parks = false;  // Whether a larger one waits in the host's memory, or is computed again.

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
  // Whether the sweep must compute all of the producer's result.
  bool is_result(size_t producer, Span sweep) const;
  // Whether it copies the buffer to the host, band by band: to park it, or as an output.
  bool parks(BufferId buffer, Span sweep) const;
  bool delivers(BufferId buffer, Span sweep) const;
  // Whether the buffer is an output that stays on the device until the run ends.
  bool stays_to_end(BufferId buffer) const { return entries_[buffer].stays_to_end; }
  size_t last_need(BufferId buffer) const { return entries_[buffer].last; }

 private:
  enum class Place : uint8_t { Nowhere, Device, Host };

  struct Entry {
    Place place = Place::Nowhere;
    bool stays_to_end = false;
    size_t first = 0;  // When it is first written,
    size_t last = 0;   // and last needed.
  };

  const Step* step(size_t producer) const { return flow_.producers[producer].step; }
  bool finishes(BufferId buffer, Span sweep) const;

  const Dataflow& flow_;
  std::vector<Entry> entries_;  // By buffer.
  std::vector<size_t> ready_;   // By producer: after when it can be had without computing it,
  std::vector<size_t> needed_;  // and until when it may be asked for.
};

}  // namespace keel::core::tiling
