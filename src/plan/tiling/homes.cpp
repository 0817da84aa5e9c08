#include "plan/tiling/homes.h"

#include <algorithm>

#include "base/checked.h"

namespace keel::core::tiling {
namespace {

// A band is only an output's band if the buffer is that output, and nothing else.
bool can_stream_out(const Dataflow& flow, const Store& store) {
  const Graph& graph = flow.schedule.program.graph;
  const Extents shape = flow.bindings(graph.type_of(graph.outputs[store.outputs.front()]).shape);
  return flow.ports == Ports::Inside && store.outputs.size() == 1 && !store.input &&
         element_count(shape) == element_count(store.grain.shape);
}

}  // namespace

Homes::Homes(const Dataflow& flow, const std::vector<Locality>& localities, const Policy& policy)
    : flow_(flow), ready_(flow.parts.size()), needed_(flow.parts.size()) {
  const size_t never = flow.parts.size();
  for (BufferId id = 0; id < flow.stores.size(); ++id) {
    const Store& store = flow.stores[id];
    const bool is_held = !store.outputs.empty() && !can_stream_out(flow, store);
    const bool is_cheap =
        store.input ? flow.ports == Ports::Outside : store.bytes <= policy.largest_kept;
    const Place otherwise = store.input || policy.parks ? Place::Host : Place::Nowhere;
    const bool is_kept = is_held || is_cheap || localities[id].is_read_anywhere;
    homes_.push_back({is_kept ? Place::Device : otherwise, is_held, store.parts.front()});
  }

  // A step may run until its result is ready, and what it reads is needed that long.
  for (size_t position = never; position-- > 0;) {
    const Part& part = flow.parts[position];
    const Store& store = flow.stores[part.buffer];
    Home& home = homes_[part.buffer];
    ready_[position] = home.place == Place::Device ? position
                       : home.place == Place::Host ? store.parts.back()
                                                   : never;
    size_t& needed = needed_[position] = home.is_held ? never : position;
    if (!store.outputs.empty() || home.place == Place::Host)
      needed = std::max(needed, store.parts.back());
    for (const size_t reader : part.readers)
      needed = std::max(needed, std::min(needed_[reader], ready_[reader]));
    home.last = std::max(home.last, needed);
    if (store.input) home.first = part.readers.empty() ? never - 1 : part.readers.front();
  }
}

bool Homes::is_kept(BufferId buffer, Span sweep) const {
  const Home& home = homes_[buffer];
  const bool is_within = home.first >= sweep.begin && home.last < sweep.end;
  return home.place == Place::Device && home.first < sweep.end && home.last >= sweep.begin &&
         home.first <= home.last && (!is_within || flow_.stores[buffer].input);
}

int64_t Homes::kept_bytes(Span sweep) const {
  int64_t bytes = 0;
  for (BufferId id = 0; id < homes_.size(); ++id) {
    const Store& store = flow_.stores[id];
    const bool is_outside = flow_.ports == Ports::Outside && (store.input || is_held(id));
    if (!is_outside && is_kept(id, sweep))
      bytes = checked_add(bytes, round_up(store.bytes, kAlignment));
  }
  return bytes;
}

bool Homes::finishes(BufferId buffer, Span sweep) const {
  const size_t last = flow_.stores[buffer].parts.back();
  return sweep.begin <= last && last < sweep.end;
}

bool Homes::parks(BufferId buffer, Span sweep) const {
  const Home& home = homes_[buffer];
  return home.place == Place::Host && finishes(buffer, sweep) && home.last >= sweep.end;
}

bool Homes::delivers(BufferId buffer, Span sweep) const {
  return !flow_.stores[buffer].outputs.empty() && !is_held(buffer) && finishes(buffer, sweep);
}

bool Homes::is_result(size_t part, Span sweep) const {
  const BufferId buffer = flow_.parts[part].buffer;
  if (is_ready(part, sweep) || part >= sweep.end) return false;
  if (element_count(flow_.parts[part].grain.shape) == 0) return false;
  return parks(buffer, sweep) || delivers(buffer, sweep) ||
         (homes_[buffer].place == Place::Device && needed_[part] >= sweep.end);
}

}  // namespace keel::core::tiling
