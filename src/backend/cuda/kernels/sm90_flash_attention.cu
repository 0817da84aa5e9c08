// Flash attention on Hopper: out = softmax(scale Q K^T) V, with an online softmax, so that the
// scores never leave the registers.
//
//   shared memory                               each warpgroup, in iteration j
//   +---+  +-------+-------+-------+            wgmma    S = Q K[j]^T    O += P V[j-1]
//   | Q |  | K[0]  | K[1]  | K[2]  |  ...       softmax                  P = exp(S - max)
//   |   |  |       | V[0]  | V[1]  |                     ----------- time ----------->
//   +---+  +-------+-------+-------+
//   once    stages, which one thread fills by TMA
//
// A block takes 64 queries of one head for each of its warpgroups, and walks through the keys in
// tiles. Stage j holds tile j of K and tile j - 1 of V, so that the softmax of one tile overlaps
// the wgmma that multiplies the previous tile's probabilities with V.
//
// One warpgroup alone leaves its SM idle for two thirds of the time. So where there are few
// queries, kKeySplits sets of warpgroups take the same ones, each with its own part of the keys and
// its own stages. The first set merges their results.
//
// matrix/sm90/flash_attention.cpp writes Config.
#include "backend/cuda/kernels/online_softmax.cuh"
#include "backend/cuda/kernels/sm90.cuh"

namespace keel::kernels {

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    sm90_flash_attention(const __grid_constant__ AttentionParams p) {
  constexpr int kWarpgroups = Config::kWarpgroups, kTileKeys = Config::kTileKeys;
  constexpr int kStages = Config::kStages, kKeySplits = Config::kKeySplits;
  constexpr int kSplitThreads = kWarpgroups * kWarpgroupThreads;
  constexpr u32 kQPanelBytes = kWarpgroups * kWgmmaM * kPanelRowBytes;
  constexpr u32 kPanelBytes = kTileKeys * kPanelRowBytes;
  constexpr int kKPanels = (Config::kKeyWidth + kPanelWidth - 1) / kPanelWidth;
  constexpr int kVPanels = (Config::kValueWidth + kPanelWidth - 1) / kPanelWidth;
  constexpr u32 kStageBytes = (kKPanels + kVPanels) * kPanelBytes;
  const int block_warp = warp_index();
  const int split = kKeySplits > 1 ? block_warp / (4 * kWarpgroups) : 0;
  const int warp = block_warp - split * 4 * kWarpgroups;
  const int thread = threadIdx.x % kSplitThreads, lane = threadIdx.x % 32;
  const u32 block = block_index(p.is_reversed);
  const int first_new_query = block % p.query_tiles * kWarpgroups * kWgmmaM;
  int first_query = start_within(first_new_query, kWarpgroups * kWgmmaM, p.queries);
  int head = block / p.query_tiles % p.heads;
  int image = block / p.query_tiles / p.heads;

  static_assert(kStages <= 4 * kWarpgroups, "each warp of a split initialises one stage");
  const u32 q_memory = dynamic_shared_memory();
  const u32 stages = q_memory + kKPanels * kQPanelBytes;
  const u32 q_barrier = stages + kKeySplits * kStages * kStageBytes;
  const auto pipeline_of = [&](int which) {
    return Pipeline{q_barrier + 16 + which * 16 * kStages, stages + which * kStages * kStageBytes,
                    kStageBytes, kStages};
  };
  if (elect_one()) {
    if (block_warp == 3) {
      mbarrier_init(q_barrier, 1);
      prefetch_tensor_map(p.q_map);
      prefetch_tensor_map(p.k_map);
      prefetch_tensor_map(p.v_map);
    }
    pipeline_of(split).init(kWarpgroups * 4, warp);
  }
  publish_mbarriers();
  wait_once_computed(first_query, head, image);
  if (first_new_query >= p.live_queries.within(p.queries)) return;
  const int keys = p.live_keys.within(p.keys);
  // Each split has at least one tile, even if all of that is masked.
  const int tiles = greatest((keys + kKeySplits * kTileKeys - 1) / (kKeySplits * kTileKeys), 1);
  const auto first_new_key = [&](int j) { return (split * tiles + j) * kTileKeys; };
  const auto first_key = [&](int j) { return start_within(first_new_key(j), kTileKeys, keys); };

  Pipeline reader = pipeline_of(split), writer = reader;
  const auto load_stage = [&](int j) {
    if (warp == 0 && j <= tiles && elect_one()) {
      writer.producer_acquire(((j < tiles) * kKPanels + (j > 0) * kVPanels) * kPanelBytes);
      for (int i = 0; j < tiles && i < kKPanels; ++i)
        tma_load_4d(writer.data() + i * kPanelBytes, p.k_map, writer.full(), i * kPanelWidth,
                    first_key(j), head, image);
      for (int i = 0; j > 0 && i < kVPanels; ++i)
        tma_load_4d(writer.data() + (kKPanels + i) * kPanelBytes, p.v_map, writer.full(),
                    i * kPanelWidth, first_key(j - 1), head, image);
    }
    writer.advance();
    __syncwarp();
  };
  if (block_warp == 1 && elect_one()) {
    mbarrier_expect(q_barrier, kKPanels * kQPanelBytes);
    for (int i = 0; i < kKPanels; ++i)
      tma_load_4d(q_memory + i * kQPanelBytes, p.q_map, q_barrier, i * kPanelWidth, first_query,
                  head, image);
  }
#pragma unroll 1
  for (int j = 0; j < kStages; ++j) load_stage(j);

  float scores[kTileKeys / 2], output[kVPanels][32] = {};
  OnlineSoftmax<2, kTileKeys / 4, /*kIsFused=*/true, /*kQuadXorMask=*/2> softmax;
  // The output is rescaled only once the wgmma that is adding to it has ended.
  bool must_rescale;
  float rescale[2];
  u32 probabilities[kTileKeys / 4];  // Pairs of 16-bit floats.
  const auto start_qk = [&] {
    const u64 q =
        wgmma_descriptor(q_memory + warp / 4 * kWgmmaM * kPanelRowBytes, kPanelRowBytes, 1024);
    const u64 k = wgmma_descriptor(reader.data(), kPanelRowBytes, 1024);
#pragma unroll
    for (int i = 0; i * 16 < Config::kKeyWidth; ++i)
      Config::wgmma(scores, offset_descriptor(q, i / 4 * kQPanelBytes + i % 4 * 32),
                    offset_descriptor(k, i / 4 * kPanelBytes + i % 4 * 32), /*accumulate=*/i > 0);
    wgmma_commit();
  };
  const auto start_pv = [&] {
    const u64 v = wgmma_descriptor(reader.data() + kKPanels * kPanelBytes, kPanelRowBytes, 1024);
#pragma unroll
    for (int i = 0; i < kTileKeys / 16; ++i)
#pragma unroll
      for (int panel = 0; panel < kVPanels; ++panel)
        Config::wgmma(output[panel], probabilities + 4 * i,
                      offset_descriptor(v, panel * kPanelBytes + i * 16 * kPanelRowBytes));
    wgmma_commit();
  };
  const auto mask_and_softmax = [&](int j) {
    fence_registers(scores);
    if (first_new_key(j + 1) > keys) {
      const int repeated = first_new_key(j) - first_key(j) - lane % 4 * 2;
      const u32 new_keys = greatest(keys - first_new_key(j), 0);
#pragma unroll
      for (int i = 0; i < kTileKeys / 2; ++i)
        if ((u32)(i / 4 * 8 + i % 2 - repeated) >= new_keys) scores[i] = minus_infinity();
    }
    must_rescale = false;
    softmax.update([&](int row, int i) -> float& { return scores[i / 2 * 4 + row * 2 + i % 2]; },
                   p.scale, [&](int row, float by) { must_rescale = true, rescale[row] = by; });
  };
  const auto pack_and_release_stage = [&] {
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; ++i)
      probabilities[i] = Config::pack(scores[2 * i], scores[2 * i + 1]);
    fence_registers(probabilities);
    fence_registers(output);
    mbarrier_arrive(reader.empty());
    reader.advance();
  };

  mbarrier_wait(q_barrier, 0);
  reader.consumer_wait();
  wgmma_fence();
  start_qk();
  wgmma_wait<0>();
  mask_and_softmax(0);
  pack_and_release_stage();
#pragma unroll 1
  for (int j = 1; j < tiles; ++j) {
    reader.consumer_wait();
    wgmma_fence();
    start_qk();
    start_pv();
    load_stage(j - 1 + kStages);
    wgmma_wait<1>();
    mask_and_softmax(j);
    wgmma_wait<0>();
    fence_registers(output);
    fence_registers(probabilities);
    if (must_rescale) {
#pragma unroll
      for (int i = 0; i < kVPanels * 32; ++i) output[i / 32][i % 32] *= rescale[i / 2 % 2];
    }
    pack_and_release_stage();
  }
  reader.consumer_wait();
  wgmma_fence();
  start_pv();
  wgmma_wait<0>();
  fence_registers(output);

  if constexpr (kKeySplits > 1) {
    // The stages are free now. Each thread leaves its softmax's state there, and then its output.
    const auto slot = [&](int which, int i) {
      return pipeline_of(which).memory + (i * kSplitThreads + thread) * kChunkBytes;
    };
    __syncthreads();
    if (split > 0) {
      store_shared_floats(slot(split, 0), softmax.shifts[0], softmax.shifts[1], softmax.sums[0],
                          softmax.sums[1]);
#pragma unroll
      for (int i = 0; i < Config::kValueWidth / 8; ++i) {
        const float* four = output[i / 8] + i % 8 * 4;
        store_shared_floats(slot(split, 1 + i), four[0], four[1], four[2], four[3]);
      }
    }
    __syncthreads();
    if (split > 0) return;
#pragma unroll 1
    for (int other = 1; other < kKeySplits; ++other) {
      const Vector<float, 4> state = load_shared_floats(slot(other, 0));
      const float2 factors[2] = {softmax.merge(0, state.at[0], state.at[2], p.scale),
                                 softmax.merge(1, state.at[1], state.at[3], p.scale)};
#pragma unroll
      for (int i = 0; i < Config::kValueWidth / 8; ++i) {
        const Vector<float, 4> four = load_shared_floats(slot(other, 1 + i));
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          float& sum = output[i / 8][i % 8 * 4 + j];
          sum = fmaf(four.at[j], factors[j / 2].y, sum * factors[j / 2].x);
        }
      }
    }
  }

#pragma unroll
  for (int row = 0; row < 2; ++row) {
    using Stored = typename Config::Stored;
    const float total = softmax.total(row);
    const float normaliser = normaliser_of<Config::kZeroesNanWeights>(total, keys);
    const int query = first_query + warp * 16 + row * 8 + lane / 4;
    Stored* to = p.out.row<Stored>(image, head, query);
    const bool is_new = query >= first_new_query && query < p.queries;
    if (Config::kZeroesNanWeights && total != total && is_new) {
      store_unweighted_row(to, p.v.row<Stored>(image, head, 0), p.v.row_pitch, keys, lane % 4,
                           Config::kValueWidth);
      continue;
    }
#pragma unroll
    for (int i = 0; i < Config::kValueWidth / 8; ++i) {
      const float* pair = output[i / 8] + i % 8 * 4 + row * 2;
      store_if(is_new, to + i * 8 + lane % 4 * 2,
               Config::pack(pair[0] * normaliser, pair[1] * normaliser));
    }
  }
}

}  // namespace keel::kernels
