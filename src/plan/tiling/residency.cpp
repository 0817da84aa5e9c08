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

// Whether it is made from far fewer bytes, and in less time than to move it at this rate.
bool is_expansion(const Dataflow& flow, const FlowBuffer& info, double bytes_a_second) {
  constexpr double kLeastGrowth = 3;
  const Producer& producer = flow.producers[info.producers.front()];
  return producer.step && info.producers.size() == 1 &&
         producer.bytes >= kLeastGrowth * producer.source_bytes &&
         producer.cost.seconds <= producer.bytes / bytes_a_second;
}

// Where sweeps have to start or end, if they are to be cut at all.
std::vector<size_t> forced_ends(const Dataflow& flow, const std::vector<Locality>& localities) {
  std::vector<size_t> ends{flow.first_step};
  for (size_t end = flow.first_step + 1; end <= flow.producers.size(); ++end)
    if (end == flow.producers.size() || localities[flow.producers[end - 1].buffer].is_read_across)
      ends.push_back(end);
  return ends;
}

}  // namespace

Residency::Residency(const Dataflow& flow, const std::vector<Locality>& localities,
                     const Policy& policy)
    : flow_(flow), ready_(flow.producers.size()), needed_(flow.producers.size()) {
  constexpr double kCheapPasses = 8;  // Over a tensor, in the device's memory.
  const auto place_if_not_kept = [&](const FlowBuffer& info) {
    const bool parks = policy.parks && !is_expansion(flow, info, flow.rates.copied_bytes);
    return info.input || parks ? Place::Host : Place::Nowhere;
  };
  for (BufferId id = 0; id < flow.buffers.size(); ++id) {
    const FlowBuffer& info = flow.buffers[id];
    const Locality& locality = localities[id];
    Entry& entry = entries_.emplace_back();
    entry.stays_to_end = !info.outputs.empty() && !can_stream_out(flow, info);
    entry.is_sampled_on_host =
        locality.is_read_anywhere && locality.is_only_sampled && !entry.stays_to_end &&
        info.bytes > policy.largest_sampled_kept &&
        (info.input ? flow.ports == Ports::Inside : flow.backend.is_discrete());
    entry.must_be_kept = entry.stays_to_end || (info.input && flow.ports == Ports::Outside) ||
                         (locality.is_read_anywhere && !entry.is_sampled_on_host);
    const bool is_worth_keeping =
        !info.input && info.bytes <= policy.largest_kept &&
        (policy.keeps_expansions || !is_expansion(flow, info, flow.rates.bytes / kCheapPasses));
    entry.place = entry.is_sampled_on_host                 ? Place::Host
                  : entry.must_be_kept || is_worth_keeping ? Place::Device
                                                           : place_if_not_kept(info);
  }
  find_lives();
  if (policy.capacity < Policy().capacity) {
    const std::vector<size_t> ends = forced_ends(flow, localities);
    std::vector<bool> is_brief;
    is_brief.reserve(entries_.size());
    for (const Entry& entry : entries_)
      is_brief.push_back(std::ranges::upper_bound(ends, entry.last) -
                             std::ranges::upper_bound(ends, entry.first) <
                         2);
    // What outlasts only one end, as the middle of a residual block does, is computed again from
    // what outlasts more.
    for (BufferId id = 0; id < entries_.size(); ++id)
      if (is_brief[id] && entries_[id].place == Place::Host && !flow.buffers[id].input &&
          !entries_[id].is_sampled_on_host)
        entries_[id].place = Place::Nowhere;
    for (find_lives(); const auto excess = find_excess(ends, is_brief, policy.capacity);
         find_lives())
      entries_[*excess].place =
          is_brief[*excess] ? Place::Nowhere : place_if_not_kept(flow.buffers[*excess]);
  }

  const size_t end = flow.producers.size();
  first_unfinished_.assign(end + 1, end);
  for (size_t time = end; time-- > flow.first_step;)
    first_unfinished_[time] = std::min(first_unfinished_[time + 1],
                                       flow.buffers[flow.producers[time].buffer].producers.front());
}

// A step may run until its result is ready, and what it reads is needed that long.
void Residency::find_lives() {
  const size_t never = flow_.producers.size();
  for (Entry& entry : entries_) entry.last = 0;
  for (size_t position = never; position-- > 0;) {
    const Producer& producer = flow_.producers[position];
    const FlowBuffer& info = flow_.buffers[producer.buffer];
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
    entry.first = !info.input                ? position
                  : producer.readers.empty() ? never - 1
                                             : producer.readers.front();
  }
}

std::optional<BufferId> Residency::find_excess(const std::vector<size_t>& ends,
                                               const std::vector<bool>& is_brief,
                                               int64_t capacity) const {
  const auto rank = [&](BufferId id) {
    return std::tuple(flow_.buffers[id].bytes, is_brief[id], entries_[id].first);
  };
  for (size_t i = 1; i < ends.size(); ++i) {
    const Span sweep{ends[i - 1], ends[i]};
    if (kept_bytes(sweep) <= capacity) continue;
    std::optional<BufferId> largest;
    for (BufferId id = 0; id < entries_.size(); ++id)
      if (is_kept(id, sweep) && !entries_[id].must_be_kept &&
          (!largest || rank(id) > rank(*largest)))
        largest = id;
    if (largest) return largest;
  }
  return std::nullopt;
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
