// Where each tensor is between the sweep that makes it and a later one that needs it. A sweep is a
// range of parts, and what is said here holds wherever the other sweeps end.
#pragma once

#include <vector>

#include "plan/tiling/locality.h"

namespace keel::core::tiling {

// Parts [begin, end).
struct Span {
  size_t begin = 0;
  size_t end = 0;
};

struct Policy {
  int64_t largest_kept = 0;  // On the device. What is read anywhere is kept at any size.
  bool parks = false;        // The others on the host. If not, they are computed again.

  auto operator<=>(const Policy&) const = default;
};

class Homes {
 public:
  Homes(const Dataflow& flow, const std::vector<Locality>& localities, const Policy& policy);

  // Whether the buffer is whole on the device throughout the sweep.
  bool is_kept(BufferId buffer, Span sweep) const;
  int64_t kept_bytes(Span sweep) const;
  // Whether the sweep finds the part made, on the device or the host.
  bool is_ready(size_t part, Span sweep) const { return ready_[part] < sweep.begin || !step(part); }
  // Whether the sweep must compute all of the part.
  bool is_result(size_t part, Span sweep) const;
  // Whether it copies the buffer to the host, band by band: to park it, or as an output.
  bool parks(BufferId buffer, Span sweep) const;
  bool delivers(BufferId buffer, Span sweep) const;
  // Whether the buffer is an output that stays on the device until the run ends.
  bool is_held(BufferId buffer) const { return homes_[buffer].is_held; }
  size_t last_need(BufferId buffer) const { return homes_[buffer].last; }

 private:
  enum class Place : uint8_t { Nowhere, Device, Host };

  struct Home {
    Place place = Place::Nowhere;
    bool is_held = false;
    size_t first = 0;  // When it is first written,
    size_t last = 0;   // and last needed.
  };

  const Step* step(size_t part) const { return flow_.parts[part].step; }
  bool finishes(BufferId buffer, Span sweep) const;

  const Dataflow& flow_;
  std::vector<Home> homes_;     // By buffer.
  std::vector<size_t> ready_;   // By part: after when it can be had without computing it,
  std::vector<size_t> needed_;  // and until when it may be asked for.
};

}  // namespace keel::core::tiling
