#include "plan/tiling/residency.h"

#include <algorithm>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// An output can be copied out band by band only if it has its buffer to itself.
bool can_stream_out(const Dataflow& flow, const FlowBuffer& info) {
  const Graph& graph = flow.schedule.program.graph;
  const Extents shape = flow.bindings(graph.type_of(graph.outputs[info.outputs.front()]).shape);
  return flow.ports == Ports::Inside && info.outputs.size() == 1 && !info.input &&
         element_count(shape) == element_count(info.tileable.shape);
}

}  // namespace

Residency::Residency(const Dataflow& flow, const std::vector<Locality>& localities,
                     const Policy& policy)
    : flow_(flow), ready_(flow.producers.size()), needed_(flow.producers.size()) {
  const size_t never = flow.producers.size();
  for (BufferId id = 0; id < flow.buffers.size(); ++id) {
    const FlowBuffer& info = flow.buffers[id];
    const bool stays_to_end = !info.outputs.empty() && !can_stream_out(flow, info);
    const bool is_cheap =
        info.input ? flow.ports == Ports::Outside : info.bytes <= policy.largest_kept;
    const Place otherwise = info.input || policy.parks ? Place::Host : Place::Nowhere;
    const bool is_kept = stays_to_end || is_cheap || localities[id].is_read_anywhere;
    entries_.push_back({is_kept ? Place::Device : otherwise, stays_to_end, info.producers.front()});
  }

  // A step may run until its result is ready, and what it reads is needed that long.
  for (size_t position = never; position-- > 0;) {
    const Producer& producer = flow.producers[position];
    const FlowBuffer& info = flow.buffers[producer.buffer];
    Entry& entry = entries_[producer.buffer];
    ready_[position] = entry.place == Place::Device ? position
                       : entry.place == Place::Host ? info.producers.back()
                                                    : never;
    size_t& needed = needed_[position] = entry.stays_to_end ? never : position;
    if (!info.outputs.empty() || entry.place == Place::Host)
      needed = std::max(needed, info.producers.back());
    for (const size_t reader : producer.readers)
      needed = std::max(needed, std::min(needed_[reader], ready_[reader]));
    entry.last = std::max(entry.last, needed);
    if (info.input) entry.first = producer.readers.empty() ? never - 1 : producer.readers.front();
  }
}

bool Residency::is_kept(BufferId buffer, Span sweep) const {
  const Entry& entry = entries_[buffer];
  const bool is_within = entry.first >= sweep.begin && entry.last < sweep.end;
  return entry.place == Place::Device && entry.first < sweep.end && entry.last >= sweep.begin &&
         entry.first <= entry.last && (!is_within || flow_.buffers[buffer].input);
}

int64_t Residency::kept_bytes(Span sweep) const {
  int64_t bytes = 0;
  for (BufferId id = 0; id < entries_.size(); ++id) {
    const FlowBuffer& info = flow_.buffers[id];
    const bool is_outside = flow_.ports == Ports::Outside && (info.input || stays_to_end(id));
    if (!is_outside && is_kept(id, sweep))
      bytes = checked_add(bytes, round_up(info.bytes, kAlignment));
  }
  return bytes;
}

bool Residency::finishes(BufferId buffer, Span sweep) const {
  const size_t last = flow_.buffers[buffer].producers.back();
  return sweep.begin <= last && last < sweep.end;
}

bool Residency::parks(BufferId buffer, Span sweep) const {
  const Entry& entry = entries_[buffer];
  return entry.place == Place::Host && finishes(buffer, sweep) && entry.last >= sweep.end;
}

bool Residency::delivers(BufferId buffer, Span sweep) const {
  return !flow_.buffers[buffer].outputs.empty() && !stays_to_end(buffer) && finishes(buffer, sweep);
}

bool Residency::is_result(size_t producer, Span sweep) const {
  const BufferId buffer = flow_.producers[producer].buffer;
  if (is_ready(producer, sweep) || producer >= sweep.end) return false;
  if (element_count(flow_.producers[producer].tileable.shape) == 0) return false;
  return parks(buffer, sweep) || delivers(buffer, sweep) ||
         (entries_[buffer].place == Place::Device && needed_[producer] >= sweep.end);
}

}  // namespace keel::core::tiling
