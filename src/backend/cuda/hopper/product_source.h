#pragma once

namespace keel::core::cuda::hopper {

// The body of the kernel for a Conv or a MatMul; see Tiling for the words. Two warps copy, one the
// pixels and one the weights. A step is one slot of pixels, which meets kTaps taps of the weights.
// Blocks stay, and take tile after tile.
//
// The weights' rows are shuffled as they are copied, so that a thread's sums are runs of kLanes
// neighbouring channels, which `finish` turns into results without help from other threads.
inline constexpr const char* kProductSource = R"cuda(
constexpr int kRows = kGroups * kBlocks * 64, kWorkers = kTeams * kGroups;
constexpr int kRuns = kColumns / (4 * kLanes), kTaps = kTapsDown * kTapsAcross;
const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;

const u32 start = shared_memory();
Ring pixels{0, start, kPixelSlotBytes, pixel_slots};
Ring weights{0, start + pixel_slots * kPixelSlotBytes, kWeightSlotBytes, weight_slots};
const u32 partial_sums = weights.memory + weight_slots * kWeightSlotBytes;
const u32 turns = partial_sums + (kSplits > 1 ? kRows * kColumns * 4 : 0);
pixels.barriers = turns + 16;
weights.barriers = pixels.barriers + 16 * pixel_slots;
pixels.init(kGroups * 4);
weights.init(kGroups * 4);
if (threadIdx.x < kTeams) barrier_init(turns + 8 * threadIdx.x, kGroups * 4);
if (warp >= kWorkers * 4 && lane == 0) prefetch(warp % 2 ? weight_map : pixel_map);
publish_barriers();

const int rank = blockIdx.x % kSplits, first_tile = blockIdx.x / kSplits;
const int first_step = all_steps * rank / kSplits, end_step = all_steps * (rank + 1) / kSplits;
const int steps = end_step - first_step, stride = gridDim.x / kSplits;
struct Place { int image, y, x; };
const auto place_of = [&](u32 tile) -> Place {
  const u32 down = tile / column_tiles;
  if (kFeed != kPatches) return {0, 0, (int)down * kRows};
  const u32 band = down / tiles_across;
  return {(int)(band / tiles_down), (int)(band % tiles_down) * (kRows / 8),
          (int)(down % tiles_across) * 8};
};

if (warp >= kWorkers * 4) {
  if constexpr (kWorkerRegisters > 0) give_up_registers<kCopierRegisters>();
  const int role = warp - kWorkers * 4;
  if (role == 0 || !weights_are_constant) await_earlier();
  if (role == 0 && lane == 0) {
    for (int tile = first_tile; tile < tiles; tile += stride) {
      Place at = place_of(tile);
      if (kFeed == kTapsOfWindows) {
        const u32 line = (u32)at.x / windows_across;
        at = {(int)(line / windows_down), (int)(line % windows_down), at.x - (int)line * windows_across};
      }
      const int x = at.x * step_across - left, y = at.y * step_down - top;
      int chunk = first_step % chunks, right = first_step / chunks % filter_width;
      int down = first_step / chunks / filter_width;
      for (int step = 0; step < steps; ++step, pixels.advance()) {
        pixels.claim(kPixelBytes);
        if (kFeed == kTapsOfWindows)
          copy_taps(pixels.data(), pixel_map, pixels.full(), chunk * kChunk, x, y, at.image,
                    right * dilation_across, down * dilation_down);
        else
          copy_box(pixels.data(), pixel_map, pixels.full(), chunk * kChunk, x, y, at.image);
        if (++chunk < chunks) continue;
        chunk = 0;
        if (++right == filter_width) right = 0, ++down;
      }
    }
  } else if (role == 1 && lane == 0) {
    for (int tile = first_tile; tile < tiles; tile += stride) {
      const int column = (u32)tile % column_tiles * (kLanes > 2 ? kRuns : kColumns);
      int chunk = first_step % chunks, first_tap = first_step / chunks;
      for (int step = 0; step < steps; ++step) {
#pragma unroll 1
        for (int tap = 0; tap < kTaps; ++tap) {
          if (tap % kSlotTaps == 0) weights.claim(kSlotTaps * kTapBytes);
          copy_rows(weights.data() + tap % kSlotTaps * kTapBytes, weight_map, weights.full(),
                    (first_tap + tap) * channels + chunk * kChunk, column);
          if ((tap + 1) % kSlotTaps == 0) weights.advance();
        }
        if (++chunk == chunks) chunk = 0, ++first_tap;
      }
      if (weights_stay) break;
    }
  }
} else {
  if constexpr (kWorkerRegisters > 0) take_registers<kWorkerRegisters>();
  await_earlier();
  const int team = warp / 4 / kGroups, group = warp / 4 % kGroups;
  const auto skip_a_tile = [&] {
    pixels.skip(steps);
    if (!weights_stay) weights.skip(steps * (kTaps / kSlotTaps));
  };
  if (team > 0) skip_a_tile();
  u32 turn = team == 0;
  for (int tile = first_tile + team * stride; tile < tiles; tile += kTeams * stride, turn ^= 1) {
    const Place corner = place_of(tile);
    const int first_run = (u32)tile % column_tiles * kRuns * 4 + lane % 4;
    // Rows past the end repeat the last, and are not stored.
    const auto locate = [&](int block, int half, bool& live) -> Place {
      const int eights = (group * kBlocks + block) * 8 + warp % 4 * 2 + half;
      const int y = kFeed == kPatches ? corner.y + eights : 0;
      const int x = corner.x + lane / 4 + (kFeed == kPatches ? 0 : eights * 8);
      live = y < height && x < width;
      return {corner.image, least(y, height - 1), least(x, width - 1)};
    };
    const auto residual_row = [&](Place at) {
      return at.image * residual_image + (i64)at.y * residual_y + (i64)at.x * residual_x;
    };
    if constexpr (kResidualBytes > 0) {
#pragma unroll
      for (int i = 0; i < 2 * kBlocks; ++i) {
        bool live;
        const i64 row = residual_row(locate(i / 2, i % 2, live));
        constexpr int kLine = 128 / (sizeof *kResidual * kLanes);
#pragma unroll
        for (int line = 0; line * kLine < kRuns * 4; line += 4) {
          const int run = (line + lane % 4) * kLine;
          if (run < kRuns * 4)
            warm_cache(kResidual + (row + least(first_run - lane % 4 + run, runs - 1)) * kLanes);
        }
      }
    }

    // A team that is far ahead would take an earlier lap of the rings for its own.
    if (kTeams > 1) barrier_wait(turns + 8 * team, turn);
    Sum sums[kBlocks][kColumns / 2];
    u32 pixels_read = 0, weights_read = 0;
    const auto release = [&](bool pixels_too) {
      if (pixels_too) barrier_arrive(pixels_read);
      if (!weights_stay) barrier_arrive(weights_read);
    };
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      pixels.await();
      constexpr u32 kEights = kLineBytes * kLinesApart;
      const u64 a = matrix_at(pixels.data() + group * kBlocks * 8 * kEights + phase, kRowBytes, kEights);
#pragma unroll
      for (int slot = 0; slot < kTaps / kSlotTaps; ++slot) {
        weights.await();
        const u64 b = matrix_at(weights.data(), kChunkBytes, 8 * kChunkBytes);
        begin_products();
#pragma unroll
        for (int i = 0; i < kSlotTaps; ++i) {
          const int tap = slot * kSlotTaps + i;
          const u32 shift = tap / kTapsAcross * kTapDownBytes + tap % kTapsAcross * kTapAcrossBytes;
#pragma unroll
          for (int k = 0; k < kChunkBytes; k += 32)
#pragma unroll
            for (int block = 0; block < kBlocks; ++block)
              multiply(sums[block], moved(a, block * 8 * kEights + shift + k),
                       moved(b, i * kTapBytes + k), step > 0 || tap > 0 || k > 0);
        }
        end_products();
        await_products<1>();
        if (step > 0 || slot > 0) release(slot == 0);
        weights_read = weights.empty();
        weights.advance();
      }
      pixels_read = pixels.empty();
      pixels.advance();
    }
    if (kTeams > 1) barrier_arrive(turns + 8 * (1 - team));
    await_products<0>();
    pin(sums);
    release(true);
    if (weights_stay) weights.lap = 0;
    if (kTeams > 1) skip_a_tile();

    // Each block of a cluster adds up and finishes some of a thread's runs.
    const auto pair_at = [&](int index) { return partial_sums + (index * kGroups * 128 + threadIdx.x) * 8; };
    if constexpr (kSplits > 1) {
#pragma unroll
      for (int i = 0; i < kColumns / 4; ++i)
        share(pair_at(i), bits_of(sums[0][2 * i]), bits_of(sums[0][2 * i + 1]));
      sync_cluster();
    }
    constexpr int kPack = kLanes * sizeof(Out) > 16 ? 16 / sizeof(Out) : kLanes;
    typedef Pack<Out, kPack> Results[kLanes / kPack];
    const auto store = [&](Place at, bool live, int run, const Results& results) {
      Out* to = out + (at.image * out_image + (i64)at.y * out_y + (i64)at.x * out_x + first_run) * kLanes;
#pragma unroll
      for (int i = 0; i < kLanes / kPack; ++i)
        put_if(live && first_run + run * 4 < runs, to + run * 4 * kLanes + i * kPack, results[i].word);
    };
    if constexpr (kSplits > 1) {
      for (int piece = rank; piece < 2 * kRuns; piece += kSplits) {
        const int run = piece / 2, half = piece % 2;
        Sum sum[kLanes] = {};
#pragma unroll
        for (int from = 0; from < kSplits; ++from)
#pragma unroll
          for (int i = 0; i < kLanes; i += 2) {
            const uint2 pair = shared_by(from, pair_at(run * kLanes + i + half));
            sum[i] += sum_of(pair.x);
            sum[i + 1] += sum_of(pair.y);
          }
        bool live;
        const Place at = locate(0, half, live);
        Results results;
        finish(sum, residual_row(at), least(first_run + run * 4, runs - 1), results);
        store(at, live, run, results);
      }
      sync_cluster();
    } else {
      // All loads of a batch come before its stores, and so are under way together.
#pragma unroll
      for (int block = 0; block < kBlocks; ++block) {
        bool live[2];
        const Place at[2] = {locate(block, 0, live[0]), locate(block, 1, live[1])};
#pragma unroll
        for (int first = 0; first < kRuns; first += kBatch) {
          Results results[2 * kBatch];
#pragma unroll
          for (int i = 0; i < 2 * kBatch; ++i) {
            const int run = first + i / 2, half = i % 2;
            Sum sum[kLanes];
#pragma unroll
            for (int j = 0; j < kLanes; ++j)
              sum[j] = sums[block][(run * kLanes + j - j % 2 + half) * 2 + j % 2];
            finish(sum, residual_row(at[half]), least(first_run + run * 4, runs - 1), results[i]);
          }
#pragma unroll
          for (int i = 0; i < 2 * kBatch; ++i) store(at[i % 2], live[i % 2], first + i / 2, results[i]);
        }
      }
    }
  }
}
)cuda";

}  // namespace keel::core::cuda::hopper
