#include "plan/tiling/assembly.h"

#include <algorithm>
#include <array>
#include <set>

#include "base/checked.h"
#include "plan/tiling/copies.h"
#include "plan/tiling/tile_steps.h"

namespace keel::core::tiling {
namespace {

using Array = Copy::Array;

void append(std::vector<Copy>& copies, const std::vector<Copy>& more) {
  copies.insert(copies.end(), more.begin(), more.end());
}

// The lifetimes of these blocks are counted in sweeps, not in steps.
int64_t place_all(std::map<BufferId, Block>& blocks, int64_t start) {
  std::vector<Block*> all;
  all.reserve(blocks.size());
  for (auto& [buffer, block] : blocks) all.push_back(&block);
  return place(std::move(all), start);
}

class Assembler {
 public:
  Assembler(Dataflow& flow, const std::vector<Locality>& localities, const Tiling& choice)
      : flow_(flow), localities_(localities), residency_(flow, localities, choice.policy) {
    for (const Tiling::SweepTiles& chosen : choice.sweeps)
      if (!bands_of(chosen).results().empty()) chosen_.push_back(chosen);
    // Outputs that stay on the device are read after the last sweep, so it reaches to the end.
    for (; !chosen_.empty(); chosen_.pop_back()) {
      chosen_.back().producers.end = flow.producers.size();
      if (!bands_of(chosen_.back()).results().empty()) break;
    }
  }

  RunPlan run() {
    RunPlan plan{.bindings = flow_.bindings};
    if (chosen_.empty()) return plan;
    find_lives();
    place_all(kept_, Plan::kReserved.end());
    plan.parked_bytes = place_all(parked_, 0);
    for (size_t i = 0; i < chosen_.size(); ++i) {
      const Sweep& sweep = plan.sweeps.emplace_back(sweep_for(static_cast<int64_t>(i)));
      plan.arena_bytes = std::max(plan.arena_bytes, sweep.fullest().plan.arena_bytes);
    }
    for (const BufferId buffer : sampled_on_host_) plan.on_host.push_back(source_of(buffer));
    for (BufferId id = 0; flow_.ports == Ports::Inside && id < flow_.buffers.size(); ++id)
      for (const size_t port : flow_.buffers[id].outputs)
        if (residency_.stays_to_end(id))
          append(plan.sweeps.back().tiles.back().stores,
                 port_copy(flow_.schedule, flow_.bindings, Array::Output, port));
    verify(plan, flow_.schedule);
    return plan;
  }

 private:
  Bands bands_of(const Tiling::SweepTiles& chosen) const {
    return {flow_, localities_, residency_, chosen.producers};
  }

  void find_lives() {
    for (BufferId id = 0; id < flow_.buffers.size(); ++id) {
      const FlowBuffer& info = flow_.buffers[id];
      const bool is_port = info.input || !info.outputs.empty();
      const auto extend = [&](std::map<BufferId, Block>& blocks, int64_t time) {
        const Block block{0,
                          round_up(info.bytes, kAlignment),
                          is_port && flow_.ports == Ports::Outside,
                          false,
                          {time, time}};
        blocks.try_emplace(id, block).first->second.life.end = time + 1;
      };
      for (int64_t time = 0; time < std::ssize(chosen_); ++time) {
        const Span span = chosen_[time].producers;
        if (residency_.is_kept(id, span)) extend(kept_, time);
        if (residency_.parks(id, span) ||
            (parked_.contains(id) && residency_.last_need(id) >= span.begin))
          extend(parked_, time);
      }
    }
  }

  Sweep sweep_for(int64_t time) {
    const Tiling::SweepTiles& chosen = chosen_[time];
    const Bands bands = bands_of(chosen);
    const Extents grid = bands.grid_for(chosen.cut);
    std::vector<TileFootprint> windows;
    for_each_point(whole(grid),
                   [&](const Point& at) { windows.push_back(bands.footprint(grid, at)); });
    TileSteps written(flow_, windows);

    Sweep sweep{std::make_unique<std::vector<Step>>(std::move(written.steps))};
    for (const auto& [buffer, block] : kept_)
      if (block.life.contains(time)) sweep.kept.push_back(buffer);
    std::map<BufferId, std::array<Block, 2>> doubled;
    if (chosen.cut.is_double_buffered) doubled = place_twice(windows, bands, sweep.kept);
    for (size_t i = 0; i < windows.size(); ++i) {
      Tile& tile = sweep.tiles.emplace_back();
      tile.plan.bindings = std::move(written.bindings[i]);
      tile.plan.buffers.resize(flow_.buffers.size());
      for (const size_t step : written.runs[i]) tile.plan.steps.push_back({&(*sweep.steps)[step]});
      for (const BufferId buffer : sweep.kept) keep(tile, buffer);
      place_windows(tile, windows[i]);
      send(tile, windows[i], chosen.producers);
      sampled_on_host_.merge(windows[i].sampled_on_host);
      std::vector<Block> for_neighbours;
      for (const auto& [buffer, places] : doubled) {
        if (windows[i].resident.contains(buffer)) tile.plan.buffers[buffer] = places[i % 2];
        for_neighbours.push_back(places[1 - i % 2]);
      }
      complete(tile.plan, flow_.schedule, flow_.backend, std::move(for_neighbours));
    }
    return sweep;
  }

  int64_t bytes_of(BufferId buffer, const Box& box) const {
    int64_t bytes = flow_.buffers[buffer].element_bytes;
    for (const Interval& range : box) bytes *= range.size();
    return round_up(bytes, kAlignment);
  }

  // Two places for each buffer whose bands are copied, which the tiles take in turn.
  std::map<BufferId, std::array<Block, 2>> place_twice(const std::vector<TileFootprint>& tiles,
                                                       const Bands& bands,
                                                       const std::vector<BufferId>& kept) const {
    constexpr Interval kAlways{0, std::numeric_limits<int64_t>::max()};
    std::map<BufferId, std::array<Block, 2>> doubled;
    for (const TileFootprint& tile : tiles)
      for (const auto& [buffer, resident] : tile.resident)
        if (resident.is_loaded || bands.is_copied_out(buffer))
          for (Block& block : doubled[buffer])
            block = {.bytes = std::max(block.bytes, bytes_of(buffer, resident.box)),
                     .life = kAlways};
    std::map<BufferId, Block> taken;
    std::vector<Block*> blocks;
    blocks.reserve(kept.size() + 2 * doubled.size());
    for (const BufferId buffer : kept) blocks.push_back(&(taken[buffer] = kept_.at(buffer)));
    for (auto& [buffer, places] : doubled)
      for (Block& block : places) blocks.push_back(&block);
    place(std::move(blocks), Plan::kReserved.end());
    return doubled;
  }

  // A kept buffer passes from tile to tile once there is anything in it.
  void keep(Tile& tile, BufferId buffer) {
    Plan& plan = tile.plan;
    const std::optional<size_t> input = flow_.buffers[buffer].input;
    plan.buffers[buffer] = kept_.at(buffer);
    if (input && filled_.insert(buffer).second && flow_.ports == Ports::Inside)
      append(tile.loads, port_copy(flow_.schedule, flow_.bindings, Array::Input, *input));
    if (filled_.contains(buffer)) plan.inputs.push_back(buffer);
    const auto writes = [&](const PlannedStep& planned) {
      return planned.step->output.buffer == buffer;
    };
    if (std::ranges::any_of(plan.steps, writes)) filled_.insert(buffer);
    if (filled_.contains(buffer)) plan.outputs.push_back(buffer);
  }

  void place_windows(Tile& tile, const TileFootprint& windows) const {
    for (const auto& [buffer, resident] : windows.resident) {
      tile.plan.buffers[buffer].bytes = bytes_of(buffer, resident.box);
      if (!resident.is_loaded) continue;
      append(tile.loads, copies_of(flow_, source_of(buffer), resident.box, resident.box));
      tile.plan.inputs.push_back(buffer);
    }
  }

  void send(Tile& tile, const TileFootprint& windows, Span span) const {
    for (const auto& [buffer, band] : windows.results) {
      const FlowBuffer& info = flow_.buffers[buffer];
      const auto resident = windows.resident.find(buffer);
      const Box box =
          resident == windows.resident.end() ? whole(info.tileable.shape) : resident->second.box;
      if (residency_.parks(buffer, span))
        append(tile.stores, copies_of(flow_, parking(buffer), box, band));
      if (residency_.delivers(buffer, span))
        append(tile.stores, copies_of(flow_, {Array::Output, info.outputs[0], buffer}, box, band));
      if (resident != windows.resident.end()) tile.plan.outputs.push_back(buffer);
    }
  }

  Copy parking(BufferId buffer) const {
    return {.array = Array::Parking, .buffer = buffer, .on_host = {parked_.at(buffer).offset}};
  }

  Copy source_of(BufferId buffer) const {
    const std::optional<size_t> input = flow_.buffers[buffer].input;
    return input ? Copy{Array::Input, *input, buffer} : parking(buffer);
  }

  Dataflow& flow_;
  const std::vector<Locality>& localities_;
  Residency residency_;
  std::vector<Tiling::SweepTiles> chosen_;
  std::map<BufferId, Block> kept_;
  std::map<BufferId, Block> parked_;
  std::set<BufferId> filled_;
  std::set<BufferId> sampled_on_host_;
};

}  // namespace

RunPlan assemble(Dataflow& flow, const std::vector<Locality>& localities, const Tiling& choice) {
  RunPlan plan = Assembler(flow, localities, choice).run();
  plan.slowdown = std::max(choice.slowdown, 1.0);
  return plan;
}

void add_nests(RunPlan& plan, const Schedule& schedule, const Target& target) {
  for (const Sweep& sweep : plan.sweeps)
    for (Step& step : *sweep.steps) add_nest(step, schedule.program, target);
}

}  // namespace keel::core::tiling
