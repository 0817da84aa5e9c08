// Flash attention on Hopper: out = softmax(scale Q K^T) V, with an online softmax, so that the
// scores never leave the registers.
//
//   shared memory                               each warpgroup, in iteration j
//   +---+  +-------+-------+-------+            wgmma    S = Q K[j]^T    O += P V[j-1]
//   | Q |  | K[0]  | K[1]  | K[2]  |  ...       softmax                  P = exp(S - max)
//   |   |  |       | V[0]  | V[1]  |                     ----------- time ----------->
//   +---+  +-------+-------+-------+
//   once    stages, which thread 0 fills by TMA
//
// A block takes 64 queries of one head for each of its warpgroups, and walks through the keys in
// tiles. Stage j holds tile j of K and tile j - 1 of V, so that the softmax of one tile overlaps
// the wgmma that multiplies the previous tile's probabilities with V.
//
// matrix/sm90/flash_attention.cpp writes Config.
#include "backend/cuda/kernels/online_softmax.cuh"
#include "backend/cuda/kernels/sm90.cuh"

namespace keel::kernels {

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    sm90_flash_attention(const __grid_constant__ AttentionParams p) {
  constexpr int kWarpgroups = Config::kWarpgroups, kTileKeys = Config::kTileKeys;
  constexpr int kStages = Config::kStages;
  constexpr u32 kQPanelBytes = kWarpgroups * kWgmmaM * kPanelRowBytes;
  constexpr u32 kPanelBytes = kTileKeys * kPanelRowBytes;
  constexpr int kKPanels = (Config::kKeyWidth + kPanelWidth - 1) / kPanelWidth;
  constexpr int kVPanels = (Config::kValueWidth + kPanelWidth - 1) / kPanelWidth;
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0), lane = threadIdx.x % 32;
  const int first_query = blockIdx.x % p.query_tiles * kWarpgroups * kWgmmaM;
  const int head = blockIdx.x / p.query_tiles % p.heads;
  const int image = blockIdx.x / p.query_tiles / p.heads;

  const u32 q_memory = dynamic_shared_memory();
  Pipeline reader{0, q_memory + kKPanels * kQPanelBytes, (kKPanels + kVPanels) * kPanelBytes,
                  kStages};
  const u32 q_barrier = reader.memory + kStages * reader.stage_bytes;
  reader.barriers = q_barrier + 16;
  reader.init(kWarpgroups * 4);
  if (threadIdx.x == 0) {
    mbarrier_init(q_barrier, 1);
    prefetch_tensor_map(p.q_map);
    prefetch_tensor_map(p.k_map);
    prefetch_tensor_map(p.v_map);
  }
  publish_mbarriers();
  wait_for_prior_kernels();
  if (first_query >= p.live_queries.within(p.queries)) return;
  const int keys = p.live_keys.within(p.keys);
  // With no live key there is still one tile, all of it masked.
  const int tiles = greatest((keys + kTileKeys - 1) / kTileKeys, 1);

  Pipeline writer = reader;
  const auto load_stage = [&](int j) {
    if (threadIdx.x == 0 && j <= tiles) {
      writer.producer_acquire(((j < tiles) * kKPanels + (j > 0) * kVPanels) * kPanelBytes);
      for (int i = 0; j < tiles && i < kKPanels; ++i)
        tma_load_4d(writer.data() + i * kPanelBytes, p.k_map, writer.full(), i * kPanelWidth,
                    j * kTileKeys, head, image);
      for (int i = 0; j > 0 && i < kVPanels; ++i)
        tma_load_4d(writer.data() + (kKPanels + i) * kPanelBytes, p.v_map, writer.full(),
                    i * kPanelWidth, (j - 1) * kTileKeys, head, image);
    }
    writer.advance();
    __syncwarp();
  };
  if (threadIdx.x == 0) {
    mbarrier_expect(q_barrier, kKPanels * kQPanelBytes);
    for (int i = 0; i < kKPanels; ++i)
      tma_load_4d(q_memory + i * kQPanelBytes, p.q_map, q_barrier, i * kPanelWidth, first_query,
                  head, image);
  }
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
    if ((j + 1) * kTileKeys > keys) {
      const int keys_left = keys - j * kTileKeys - lane % 4 * 2;
#pragma unroll
      for (int i = 0; i < kTileKeys / 2; ++i)
        if (i / 4 * 8 + i % 2 >= keys_left) scores[i] = minus_infinity();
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

#pragma unroll
  for (int row = 0; row < 2; ++row) {
    using Stored = typename Config::Stored;
    const float total = softmax.total(row);
    const float normaliser = normaliser_of<Config::kZeroesNanWeights>(total, keys);
    const int query = first_query + warp * 16 + row * 8 + lane / 4;
    Stored* to = p.out.row<Stored>(image, head, query);
    if (Config::kZeroesNanWeights && total != total && query < p.queries) {
      store_unweighted_row(to, p.v.row<Stored>(image, head, 0), p.v.row_pitch, keys, lane % 4,
                           Config::kValueWidth);
      continue;
    }
#pragma unroll
    for (int i = 0; i < Config::kValueWidth / 8; ++i) {
      const float* pair = output[i / 8] + i % 8 * 4 + row * 2;
      store_if(query < p.queries, to + i * 8 + lane % 4 * 2,
               Config::pack(pair[0] * normaliser, pair[1] * normaliser));
    }
  }
}

}  // namespace keel::kernels
