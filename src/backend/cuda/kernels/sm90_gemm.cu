// Conv and MatMul on Hopper, as a persistent, warp-specialised implicit GEMM:
// out[M, N] = epilogue(A[M, K] B[K, N]). M is output pixels, N is output channels, and K is filter
// taps times input channels.
//
//                  shared memory                               one tile of the output
//   producer       +----+----+----+                            <----- kTileN ----->
//   warp 0 --TMA-> | A  | A  | A  | --+    consumer          ^ +------------------+
//                  +----+----+----+   +--> warpgroups --> kTileM   warpgroup 0    | kSubtiles x 64
//   producer       +----+----+----+   |    wgmma, then       | +------------------+ rows each
//   warp 1 --TMA-> | B  | B  | B  | --+    the epilogue      v |   warpgroup 1    |
//                  +----+----+----+                            +------------------+
//
// - A block takes tile after tile. Each k-step multiplies one stage of A, a chunk of the input's
//   channels, with B for one tap, or with ALoader::Halo for all taps.
// - With two consumers (ping-pong), one runs its epilogue while the other runs its main loop.
// - With split-K, the blocks of a cluster each take part of K, and add up their accumulators
//   through distributed shared memory.
// - The TMA permutes B's columns, so that a thread's accumulators are vectors of kVectorWidth
//   neighbouring channels. The epilogue then stores them with no exchange between threads.
// - Operands are not multicast within clusters. Shared memory's bandwidth limits a small tile, and
//   not the L2 cache's, so that was measured to gain nothing.
//
// matrix/sm90/gemm.cpp writes Config, and matrix/sm90/gemm_tiling.h explains its numbers.
#include "backend/cuda/kernels/sm90.cuh"

namespace keel::kernels {

struct Pixel {
  int image, y, x;
};

INLINE i64 offset_of(Pixel at, const PixelStrides& strides) {
  return at.image * strides.image + (i64)at.y * strides.y + (i64)at.x * strides.x;
}

// One thread's view of its block's work.
template <class Config>
class GemmBlock {
 public:
  INLINE explicit GemmBlock(const GemmParams& params)
      : p(params), a_map(params.a_map), b_map(params.b_map) {
    warp = __shfl_sync(~0u, threadIdx.x / 32, 0);  // Tells the compiler that it is uniform.
    lane = threadIdx.x % 32;

    const u32 start = dynamic_shared_memory();
    a = {0, start, Config::kAStageBytes, p.a_stages};
    b = {0, start + p.a_stages * Config::kAStageBytes, Config::kBStageBytes, p.b_stages};
    partial_sums = b.memory + p.b_stages * Config::kBStageBytes;
    order_barriers = partial_sums + Config::kPartialSumBytes;
    a.barriers = order_barriers + 16;
    b.barriers = a.barriers + 16 * p.a_stages;
    a.init(kWarpgroups * 4);
    b.init(kWarpgroups * 4);
    if (threadIdx.x < kConsumers) mbarrier_init(order_barriers + 8 * threadIdx.x, kWarpgroups * 4);
    if (warp >= kConsumerWarps && lane == 0) prefetch_tensor_map(warp % 2 ? b_map : a_map);
    publish_mbarriers(/*has_cluster=*/kSplitK > 1);

    split = blockIdx.x % kSplitK;
    first_tile = blockIdx.x / kSplitK;
    first_step = p.k_steps * split / kSplitK;
    steps = p.k_steps * (split + 1) / kSplitK - first_step;
    tile_stride = gridDim.x / kSplitK;
    tiles = p.tiles;
  }

  INLINE void run() {
    if (warp >= kConsumerWarps) {
      if constexpr (Config::kConsumerRegisters > 0) decrease_registers<kProducerRegisters>();
      const int producer = warp - kConsumerWarps;
      if (producer == 0 || !p.b_is_constant) wait_for_inputs();
      if (producer == 0 && lane == 0)
        produce_a();
      else if (producer == 1 && lane == 0)
        produce_b();
    } else {
      if constexpr (Config::kConsumerRegisters > 0)
        increase_registers<Config::kConsumerRegisters>();
      wait_for_inputs();
      consume();
    }
  }

 private:
  static constexpr ALoader kLoader = ALoader(Config::kLoader);
  static constexpr int kConsumers = Config::kConsumers;
  static constexpr int kWarpgroups = Config::kWarpgroups;
  static constexpr int kConsumerWarps = kConsumers * kWarpgroups * 4;
  static constexpr int kSubtiles = Config::kSubtiles;
  static constexpr int kTileM = kWarpgroups * kSubtiles * kWgmmaM;
  static constexpr int kTileN = Config::kTileN;
  static constexpr int kSplitK = Config::kSplitK;
  static constexpr int kTaps = Config::kTapsY * Config::kTapsX;  // Of a k-step.
  static constexpr int kStageTaps = Config::kStageTaps;
  static constexpr int kVectorWidth = Config::kVectorWidth;
  // Four threads share a row of the accumulators, and each has this many vectors of it.
  static constexpr int kVectors = kTileN / (4 * kVectorWidth);

  using Accumulator = typename Config::Accumulator;
  using Accumulators = Accumulator[kSubtiles][kTileN / 2];
  using Out = typename Config::Out;
  static constexpr int kStoreWidth = kVectorWidth * sizeof(Out) > 16 ? 16 / sizeof(Out)
                                                                     : kVectorWidth;
  using Results = Vector<Out, kStoreWidth>[kVectorWidth / kStoreWidth];

  // Where a consumer thread is in the output.
  struct Position {
    Pixel origin;      // Of the tile.
    int warpgroup;     // Within the consumer.
    int first_vector;  // Its others follow at every fourth.
  };

  INLINE void wait_for_inputs() {
    wait_for_prior_kernels();
    if (!p.live_rows.count) return;
    const int rows = p.live_rows.within(0x7fffffff);
    tiles = least<i64>(tiles, ((i64)rows + kTileM - 1) / kTileM * p.n_tiles);
  }

  INLINE Pixel origin_of(u32 tile) const {
    const u32 m_tile = tile / p.n_tiles;
    if (kLoader != ALoader::Halo) return {0, 0, (int)m_tile * kTileM};
    const u32 band = m_tile / p.patches_x;
    return {(int)(band / p.patches_y), (int)(band % p.patches_y) * (kTileM / 8),
            (int)(m_tile % p.patches_x) * 8};
  }

  INLINE void produce_a() {
    for (int tile = first_tile; tile < tiles; tile += tile_stride) {
      Pixel at = origin_of(tile);
      if (kLoader == ALoader::Im2col) {
        const u32 line = (u32)at.x / p.windows_x;
        at = {(int)(line / p.windows_y), (int)(line % p.windows_y), at.x - (int)line * p.windows_x};
      }
      const int x = at.x * p.stride_x - p.pad_left, y = at.y * p.stride_y - p.pad_top;
      int chunk = first_step % p.k_chunks, tap_x = first_step / p.k_chunks % p.filter_width;
      int tap_y = first_step / p.k_chunks / p.filter_width;
      for (int step = 0; step < steps; ++step, a.advance()) {
        a.producer_acquire(Config::kABytes);
        if (kLoader == ALoader::Im2col)
          tma_load_im2col(a.data(), a_map, a.full(), chunk * Config::kChunk, x, y, at.image,
                          tap_x * p.dilation_x, tap_y * p.dilation_y);
        else
          tma_load_4d(a.data(), a_map, a.full(), chunk * Config::kChunk, x, y, at.image);
        if (++chunk < p.k_chunks) continue;
        chunk = 0;
        if (++tap_x == p.filter_width) tap_x = 0, ++tap_y;
      }
    }
  }

  // `column` is in groups of four vectors, or in channels if kVectorWidth is 2. See b_map in
  // matrix/sm90/gemm.cpp.
  INLINE void load_b(u32 to, int k, int column) const {
    if constexpr (Config::kHasPartialGroup) {
#pragma unroll
      for (int group = 0; group < kVectors; ++group)
        tma_load_5d(to + group * (Config::kBTapBytes / kVectors), b_map, b.full(), k,
                    4 * (column + group), 0);
    } else {
      tma_load_5d(to, b_map, b.full(), k, 0, column);
    }
  }

  INLINE void produce_b() {
    for (int tile = first_tile; tile < tiles; tile += tile_stride) {
      const int column = (u32)tile % p.n_tiles * (kVectorWidth > 2 ? kVectors : kTileN);
      int chunk = first_step % p.k_chunks, first_tap = first_step / p.k_chunks;
      for (int step = 0; step < steps; ++step) {
#pragma unroll 1
        for (int tap = 0; tap < kTaps; ++tap) {
          if (tap % kStageTaps == 0) b.producer_acquire(kStageTaps * Config::kBTapBytes);
          load_b(b.data() + tap % kStageTaps * Config::kBTapBytes,
                 (first_tap + tap) * p.channels + chunk * Config::kChunk, column);
          if ((tap + 1) % kStageTaps == 0) b.advance();
        }
        if (++chunk == p.k_chunks) chunk = 0, ++first_tap;
      }
      if (p.b_is_resident) break;
    }
  }

  INLINE void consume() {
    const int consumer = warp / 4 / kWarpgroups, warpgroup = warp / 4 % kWarpgroups;
    if (consumer > 0) skip_tile();
    u32 order_phase = consumer == 0;
    for (int tile = first_tile + consumer * tile_stride; tile < tiles;
         tile += kConsumers * tile_stride, order_phase ^= 1) {
      const Position position{origin_of(tile), warpgroup,
                              (int)((u32)tile % p.n_tiles * kVectors * 4 + lane % 4)};
      if constexpr (Config::kResidualBytes > 0) prefetch_residual(position);

      // The consumers' main loops must alternate. A barrier's phase has only one bit, so a consumer
      // that ran far ahead would mistake the other's stages for its own.
      if (kConsumers > 1) mbarrier_wait(order_barriers + 8 * consumer, order_phase);
      Accumulators sums;
      main_loop(sums, consumer, warpgroup);
      if (p.b_is_resident) b.phase = 0;
      if (kConsumers > 1) skip_tile();

      if constexpr (kSplitK > 1)
        split_k_epilogue(sums, position);
      else
        epilogue(sums, position);
    }
  }

  // Passes over the stages that the other consumer reads.
  INLINE void skip_tile() {
    a.skip(steps);
    if (!p.b_is_resident) b.skip(steps * (kTaps / kStageTaps));
  }

  // One group of wgmmas is always in flight, so each stage is released one group late.
  INLINE void main_loop(Accumulators& sums, int consumer, int warpgroup) {
    constexpr u32 kEightRowsBytes = Config::kALineBytes * Config::kStrideY;
    constexpr int kRowBytes = Config::kChunkBytes;
    u32 a_in_use = 0, b_in_use = 0;  // Their "empty" barriers.
    const auto release = [&](bool a_too) {
      if (a_too) mbarrier_arrive(a_in_use);
      if (!p.b_is_resident) mbarrier_arrive(b_in_use);
    };
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      a.consumer_wait();
      const u64 a_tile =
          wgmma_descriptor(a.data() + warpgroup * kSubtiles * 8 * kEightRowsBytes + p.halo_offset,
                           Config::kARowBytes, kEightRowsBytes);
#pragma unroll
      for (int stage = 0; stage < kTaps / kStageTaps; ++stage) {
        b.consumer_wait();
        const u64 b_tile = wgmma_descriptor(b.data(), kRowBytes, 8 * kRowBytes);
        wgmma_fence();
#pragma unroll
        for (int i = 0; i < kStageTaps; ++i) {
          const int tap = stage * kStageTaps + i;
          const u32 tap_offset =
              tap / Config::kTapsX * Config::kTapYBytes + tap % Config::kTapsX * Config::kTapXBytes;
#pragma unroll
          for (int k = 0; k < kRowBytes; k += 32)
#pragma unroll
            for (int subtile = 0; subtile < kSubtiles; ++subtile)
              Config::wgmma(
                  sums[subtile],
                  offset_descriptor(a_tile, subtile * 8 * kEightRowsBytes + tap_offset + k),
                  offset_descriptor(b_tile, i * Config::kBTapBytes + k),
                  /*accumulate=*/step > 0 || tap > 0 || k > 0);
        }
        wgmma_commit();
        wgmma_wait<1>();
        if (step > 0 || stage > 0) release(stage == 0);
        b_in_use = b.empty();
        b.advance();
      }
      a_in_use = a.empty();
      a.advance();
    }
    if (kConsumers > 1) mbarrier_arrive(order_barriers + 8 * (1 - consumer));
    wgmma_wait<0>();
    fence_registers(sums);
    release(true);
  }

  // The pixel of one of the thread's two rows in a subtile. Rows past the edge of the output are
  // clamped to it, so that the epilogue can load for them, and are not stored.
  INLINE Pixel pixel_of(const Position& position, int subtile, int row, bool& in_bounds) const {
    const int eight_rows = (position.warpgroup * kSubtiles + subtile) * 8 + warp % 4 * 2 + row;
    const int y = kLoader == ALoader::Halo ? position.origin.y + eight_rows : 0;
    const int x = position.origin.x + lane / 4 + (kLoader == ALoader::Halo ? 0 : eight_rows * 8);
    in_bounds = y < p.height && x < p.width;
    return {position.origin.image, least(y, p.height - 1), least(x, p.width - 1)};
  }

  INLINE void prefetch_residual(const Position& position) const {
    constexpr int kVectorBytes = Config::kResidualBytes * kVectorWidth;
    constexpr int kVectorsPerLine = 128 / kVectorBytes;  // Of the cache.
    const u8* residual = (const u8*)p.epilogue_inputs[Config::kEpilogueInputs - 1];
#pragma unroll
    for (int i = 0; i < 2 * kSubtiles; ++i) {
      bool in_bounds;
      const i64 row = offset_of(pixel_of(position, i / 2, i % 2, in_bounds), p.residual_strides);
#pragma unroll
      for (int line = 0; line * kVectorsPerLine < kVectors * 4; line += 4) {
        const int vector = (line + lane % 4) * kVectorsPerLine;
        if (vector < kVectors * 4)
          prefetch_to_l2(residual +
                         (row + least(position.first_vector - lane % 4 + vector, p.vectors - 1)) *
                             kVectorBytes);
      }
    }
  }

  // Where a subtile's accumulators hold one channel of a vector, for one of the thread's two rows.
  static INLINE int accumulator_of(int vector, int row, int channel) {
    return (vector * kVectorWidth + channel - channel % 2 + row) * 2 + channel % 2;
  }

  INLINE void apply_epilogue(const Accumulator* sum, const Position& position, Pixel at, int vector,
                             Results& results) const {
    Config::epilogue(p.epilogue_inputs, sum, offset_of(at, p.residual_strides),
                     least(position.first_vector + vector * 4, p.vectors - 1), results);
  }

  INLINE void store(const Position& position, Pixel at, bool in_bounds, int vector,
                    const Results& results) const {
    Out* to = (Out*)p.out + (offset_of(at, p.out_strides) + position.first_vector) * kVectorWidth;
#pragma unroll
    for (int i = 0; i < kVectorWidth / kStoreWidth; ++i)
      store_if(in_bounds && position.first_vector + vector * 4 < p.vectors,
               to + vector * 4 * kVectorWidth + i * kStoreWidth, results[i].word);
  }

  // All loads of a batch of vectors come before its stores, so that their latencies overlap.
  INLINE void epilogue(const Accumulators& sums, const Position& position) const {
    constexpr int kBatch = Config::kEpilogueBatch;
#pragma unroll
    for (int subtile = 0; subtile < kSubtiles; ++subtile) {
      bool in_bounds[2];
      const Pixel at[2] = {pixel_of(position, subtile, 0, in_bounds[0]),
                           pixel_of(position, subtile, 1, in_bounds[1])};
#pragma unroll
      for (int first = 0; first < kVectors; first += kBatch) {
        Results results[2 * kBatch];
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i) {
          const int vector = first + i / 2, row = i % 2;
          Accumulator sum[kVectorWidth];
#pragma unroll
          for (int j = 0; j < kVectorWidth; ++j)
            sum[j] = sums[subtile][accumulator_of(vector, row, j)];
          apply_epilogue(sum, position, at[row], vector, results[i]);
        }
#pragma unroll
        for (int i = 0; i < 2 * kBatch; ++i)
          store(position, at[i % 2], in_bounds[i % 2], first + i / 2, results[i]);
      }
    }
  }

  // A thread's sums are 2 * kVectors shares, each one vector of one of its two rows. They are dealt
  // out among the cluster's blocks, and each block sends its part of a share to the owner, which
  // adds the parts up in the order of K.
  INLINE void split_k_epilogue(const Accumulators& sums, const Position& position) const {
    static_assert(kSubtiles == 1 && kConsumers == 1);
    constexpr int kShares = 2 * kVectors, kOwned = (kShares + kSplitK - 1) / kSplitK;
    constexpr int kPieceWidth = kVectorWidth < 4 ? kVectorWidth : 4;
    constexpr int kPieces = kVectorWidth / kPieceWidth;
    using Piece = Vector<Accumulator, kPieceWidth>;
    const auto offset_of_piece = [](int sender, int owned, int piece) -> u32 {
      return ((sender * kOwned + owned) * kPieces + piece) * kConsumerWarps * 32 * sizeof(Piece);
    };
    const u32 own = partial_sums + threadIdx.x * sizeof(Piece);
#pragma unroll
    for (int i = 0; i < kShares * kPieces; ++i) {
      const int share = i / kPieces, piece = i % kPieces;
      Piece part;
#pragma unroll
      for (int j = 0; j < kPieceWidth; ++j)
        part.at[j] = sums[0][accumulator_of(share / 2, share % 2, piece * kPieceWidth + j)];
      store_to_cluster(
          address_in_block(own, share % kSplitK) + offset_of_piece(split, share / kSplitK, piece),
          part.word);
    }
    sync_cluster();

    // Shares are dealt in turn, and kSplitK is even, so all of a block's are in the same row.
    bool in_bounds;
    const Pixel at = pixel_of(position, 0, split % 2, in_bounds);
    const auto vector_of_share = [&](int owned) { return (owned * kSplitK + split) / 2; };
    Results results[kOwned];
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned) {
      Accumulator sum[kVectorWidth] = {};
#pragma unroll
      for (int i = 0; i < kSplitK * kPieces; ++i) {
        Piece part;
        load_shared(part.word, own + offset_of_piece(i / kPieces, owned, i % kPieces));
#pragma unroll
        for (int j = 0; j < kPieceWidth; ++j) sum[i % kPieces * kPieceWidth + j] += part.at[j];
      }
      apply_epilogue(sum, position, at, vector_of_share(owned), results[owned]);
    }
#pragma unroll
    for (int owned = 0; owned < kOwned; ++owned)
      store(position, at, in_bounds && vector_of_share(owned) < kVectors, vector_of_share(owned),
            results[owned]);
  }

  // A copy: read through a reference, each field would be loaded again after every barrier, and
  // nothing computed from it could be reused. The TMA needs the maps where the launch put them.
  const GemmParams p;
  const TensorMap& a_map;
  const TensorMap& b_map;
  int warp, lane;
  Pipeline a, b;
  u32 partial_sums, order_barriers;  // Addresses in shared memory.
  int split;                         // The block's rank in its cluster.
  int first_tile, tile_stride;
  int tiles;              // Of the whole grid, without those beyond the live rows.
  int first_step, steps;  // The block's part of K.
};

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    sm90_gemm(const __grid_constant__ GemmParams params) {
  GemmBlock<Config>(params).run();
}

}  // namespace keel::kernels
