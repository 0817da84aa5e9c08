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
// - As many of the epilogue's operands as there are registers for are loaded before the main loop,
//   which hides their latency.
// - Where the epilogue sets the time, the output is staged: see sm90_staged_output.cuh.
// - Operands are not multicast within clusters. The 64 bytes a clock that an SM can take in limit a
//   small tile, and not the L2 cache's bandwidth, so that was measured to gain nothing.
//
// matrix/sm90/gemm.cpp writes Config, and matrix/sm90/gemm_tiling.h explains its numbers.
#include "backend/cuda/kernels/sm90_staged_output.cuh"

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
  INLINE explicit GemmBlock(const GemmParams& params) : p(params), maps(params.maps) {
    warp = warp_index();
    lane = threadIdx.x % 32;

    const u32 out_memory = dynamic_shared_memory();
    const u32 start =
        out_memory + (kIsStaged ? kConsumers * p.out_stages * Staged::kStageBytes : 0);
    a = {0, start, Config::kAStageBytes, p.a_stages};
    b = {0, start + p.a_stages * Config::kAStageBytes, Config::kBStageBytes, p.b_stages};
    partial_sums = b.memory + p.b_stages * Config::kBStageBytes;
    barriers = partial_sums + Config::kPartialSumBytes;
    a.barriers = barriers + 16;
    b.barriers = a.barriers + 16 * p.a_stages;
    const auto output_of = [&](int consumer) {
      const int first = consumer * p.out_stages;
      return Pipeline{b.barriers + 16 * (p.b_stages + first),
                      out_memory + first * Staged::kStageBytes, Staged::kStageBytes, p.out_stages};
    };
    staged.pipeline = output_of(warp < kConsumerWarps ? warp / 4 / kWarpgroups : warp % 2);
    split = blockIdx.x % kSplitK;
    if (elect_one()) {
      if (kSplitK > 1 && warp == 0) expect_partial_sums();
      if (warp >= kConsumerWarps) prefetch_tensor_map(warp % 2 ? maps.b : maps.a);
      a.init(kWarpgroups * 4, warp);
      b.init(kWarpgroups * 4, warp);
#pragma unroll
      for (int i = 0; kIsStaged && i < kConsumers; ++i) output_of(i).init(kWarpgroups * 4, warp);
      if (kConsumers > 1 && warp < kConsumers) mbarrier_init(barriers + 8 * warp, kWarpgroups * 4);
    }
    publish_mbarriers(/*has_cluster=*/kSplitK > 1);

    first_tile = blockIdx.x / kSplitK;
    tile_stride = gridDim.x / kSplitK;
    tiles = p.m_tiles * p.n_tiles.value;
    if (p.live_rows.count) skip_dead_tiles();
  }

  INLINE void run() {
    if (warp >= kConsumerWarps) {
      if constexpr (Config::kConsumerRegisters > 0) decrease_registers<kProducerRegisters>();
      const int producer = warp - kConsumerWarps;
      if (!p.b_is_constant) wait_for_prior_kernels();
      if (producer == 0) {
        if (elect_one()) produce_a();
      } else if (producer == 1) {
        if (elect_one()) produce_b();
      } else if constexpr (kIsStaged) {
        if (producer - 2 < kConsumers && elect_one()) produce_output(producer - 2);
      }
    } else {
      if constexpr (Config::kConsumerRegisters > 0)
        increase_registers<Config::kConsumerRegisters>();
      if constexpr (kSplitK > 1) await_cluster();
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
  static constexpr bool kIsPooled = Config::kIsPooled;  // Only with a halo, and no split-K.
  static constexpr bool kIsStaged = Config::kOutPanelBytes > 0;  // Neither pooled nor split.
  static constexpr int kTaps = Config::kTapsY * Config::kTapsX;  // Of a k-step.
  static constexpr int kStageTaps = Config::kStageTaps;
  static constexpr int kVectorWidth = Config::kVectorWidth;
  // Four threads share a row of the accumulators, and each has this many vectors of it.
  static constexpr int kVectors = kTileN / (4 * kVectorWidth);

  using Accumulator = typename Config::Accumulator;
  using Accumulators = Accumulator[kSubtiles][kTileN / 2];

  using Staged = StagedOutput<Config, kTileM>;

  // The epilogue goes through items, each one vector of kItemRows rows. Without split-K they are
  // the vectors of each subtile in turn, or of all at once if the output is staged. With it, see
  // `exchange_partial_sums`.
  static constexpr int kItemSubtiles = kIsStaged ? kSubtiles : 1;
  static constexpr int kItemRows = kSplitK > 1 || kIsPooled ? 1 : 2 * kItemSubtiles;
  static constexpr int kItems = kSplitK > 1 ? (2 * kVectors + kSplitK - 1) / kSplitK
                                            : kSubtiles / kItemSubtiles* kVectors;
  using Operands = EpilogueOperands<Config, kItemRows>;
  // For what an item loads from global memory.
  static constexpr int kOperandRegisters =
      (kIsStaged ? Operands::Bias::kBytes + Operands::Scale::kBytes : Operands::kBytes) / 4 + 1;
  static constexpr int kPreloaded = Config::kPreloadRegisters / kOperandRegisters;

  // Where a consumer thread is in the output. It has every eighth row of its warp's part of each
  // subtile, and every fourth vector.
  struct Position {
    i64 out, residual;  // The offsets of its first row, in vectors.
    int rows_left;      // Counted in eights from that one, to the edge of the output.
    int first_vector;
  };

  INLINE void skip_dead_tiles() {
    wait_for_prior_kernels();
    const int rows = p.live_rows.within(0x7fffffff);
    tiles = least<i64>(p.m_tiles, ((i64)rows + kTileM - 1) / kTileM) * p.n_tiles.value;
  }

  INLINE int column_of(int tile) const { return divide(tile, p.n_tiles); }
  INLINE Pixel origin_of(int tile) const {
    divide(tile, p.n_tiles);
    if (p.is_reversed) tile = p.m_tiles - 1 - tile;
    // Tiles that overlap must store the same bits, which they would not if they split K
    // differently.
    if (Config::kSkipsTaps && kSplitK > 1) return {0, 0, tile * kTileM};
    if (kLoader != ALoader::Halo) return {0, 0, start_within(tile * kTileM, kTileM, p.width)};
    const int x = divide(tile, p.patches_x) * 8, y = divide(tile, p.patches_y) * (kTileM / 8);
    return {tile, start_within(y, kTileM / 8, p.height << kIsPooled),
            start_within(x, 8, p.width << kIsPooled)};
  }

  // The block's part of K.
  struct Steps {
    int first, count;
  };
  INLINE Steps steps_of(int tile) const {
    Steps all{0, p.k_steps};
    if constexpr (Config::kSkipsTaps) {
      const int first = origin_of(tile).x, row_steps = p.x.taps.value * p.k_chunks.value;
      const int2 rows = rows_inside(p.x, p.y, first, least(first + kTileM, p.width) - 1);
      all = {rows.x * row_steps, (rows.y - rows.x) * row_steps};
    }
    const int before = all.count * split / kSplitK;
    return {all.first + before, all.count * (split + 1) / kSplitK - before};
  }

  INLINE void produce_a() {
    for (int tile = first_tile; tile < tiles; tile += tile_stride) {
      const auto [first_step, steps] = steps_of(tile);
      Pixel at = origin_of(tile);
      if (kLoader == ALoader::Im2col) {
        at.image = at.x;
        at.x = divide(at.image, p.x.windows);
        at.y = divide(at.image, p.y.windows);
      }
      const int x = at.x * p.x.stride - p.x.pad_begin, y = at.y * p.y.stride - p.y.pad_begin;
      int tap_y = first_step, chunk = divide(tap_y, p.k_chunks);
      int tap_x = divide(tap_y, p.x.taps);
#pragma unroll 1
      for (int step = 0; step < steps; ++step, a.advance()) {
        a.producer_acquire(p.a_bytes);
        // As late as can be: each instruction after it adds to the time of the whole run.
        if (step == 0) wait_for_prior_kernels();
        if (kLoader == ALoader::Im2col)
          tma_load_im2col(a.data(), maps.a, a.full(), chunk * Config::kChunk, x, y, at.image,
                          tap_x * p.x.dilation.value, tap_y * p.y.dilation.value);
        else
          tma_load_4d(a.data(), maps.a, a.full(), chunk * Config::kChunk, x, y, at.image);
        if (++chunk < p.k_chunks.value) continue;
        chunk = 0;
        if (++tap_x == p.x.taps.value) tap_x = 0, ++tap_y;
      }
    }
  }

  // `column` is in groups of four vectors, or in channels if kVectorWidth is 2. See b_map in
  // matrix/sm90/gemm.cpp.
  INLINE void load_b(u32 to, int k, int column) const {
    if constexpr (Config::kHasPartialGroup) {
#pragma unroll
      for (int group = 0; group < kVectors; ++group)
        tma_load_5d(to + group * (Config::kBTapBytes / kVectors), maps.b, b.full(), k,
                    4 * (column + group), 0);
    } else {
      tma_load_5d(to, maps.b, b.full(), k, 0, column);
    }
  }

  INLINE void produce_b() {
    for (int tile = first_tile; tile < tiles; tile += tile_stride) {
      const auto [first_step, steps] = steps_of(tile);
      const int column = column_of(tile) * (kVectorWidth > 2 ? kVectors : kTileN);
      int first_tap = first_step, chunk = divide(first_tap, p.k_chunks);
#pragma unroll 1
      for (int step = 0; step < steps; ++step) {
#pragma unroll 1
        for (int tap = 0; tap < kTaps; ++tap) {
          if (tap % kStageTaps == 0) b.producer_acquire(kStageTaps * Config::kBTapBytes);
          load_b(b.data() + tap % kStageTaps * Config::kBTapBytes,
                 (first_tap + tap) * p.channels + chunk * Config::kChunk, column);
          if ((tap + 1) % kStageTaps == 0) b.advance();
        }
        if (++chunk == p.k_chunks.value) chunk = 0, ++first_tap;
      }
      if (p.b_is_resident) break;
    }
    prefetch_next_weights();
  }

  // Each block takes its share, once its own loads are all under way.
  INLINE void prefetch_next_weights() const {
    const u32 first = blockIdx.x * p.next_weights.block_bytes;
    if (first < p.next_weights.bytes)
      prefetch_to_l2((const u8*)p.next_weights.start + first,
                     least(p.next_weights.block_bytes, p.next_weights.bytes - first));
  }

  INLINE void produce_output(int consumer) {
    wait_for_prior_kernels();
    staged.produce(maps, first_tile + consumer * tile_stride, tiles, kConsumers * tile_stride,
                   [&](int tile) {
                     const Pixel at = origin_of(tile);
                     return TileCorner{column_of(tile) * Staged::kRowBytes, at.x, at.y, at.image};
                   });
  }

  INLINE void consume() {
    const int consumer = warp / 4 / kWarpgroups, warpgroup = warp / 4 % kWarpgroups;
    if (consumer > 0) skip_tile(first_tile);
    u32 order_phase = consumer == 0;
    for (int tile = first_tile + consumer * tile_stride; tile < tiles;
         tile += kConsumers * tile_stride, order_phase ^= 1) {
      Position position = position_in(tile, warpgroup);
      if constexpr (kIsStaged)
        wait_for_prior_kernels();
      else
        wait_once_computed(position.out, position.residual, position.rows_left,
                           position.first_vector);
      Operands operands[kItems];
      load_operands(operands, position, 0, kPreloaded);
      if constexpr (!kIsStaged && Operands::Residual::kBytes > 0 && kPreloaded < kItems)
        prefetch_residual(position);

      // The consumers' main loops must alternate. A barrier's phase has only one bit, so a consumer
      // that ran far ahead would mistake the other's stages for its own.
      if (kConsumers > 1) mbarrier_wait(barriers + 8 * consumer, order_phase);
      Accumulators sums;
      main_loop(sums, steps_of(tile).count, consumer, warpgroup);
      if (p.b_is_resident) b.phase = 0;
      if (kConsumers > 1) skip_tile(tile + tile_stride);

      if constexpr (kSplitK > 1) exchange_partial_sums(sums);
      if constexpr (kIsStaged) staged.acquire(first_eights(warpgroup) * 8 + lane / 4);
      epilogue(sums, operands, position);
      if constexpr (kIsStaged) staged.release();
    }
  }

  // Passes over the stages that the other consumer reads.
  INLINE void skip_tile(int tile) {
    const int steps = steps_of(Config::kSkipsTaps ? least(tile, tiles - 1) : tile).count;
    a.skip(steps);
    if (!p.b_is_resident) b.skip(steps * (kTaps / kStageTaps));
  }

  // One group of wgmmas is always in flight, so each stage is released one group late.
  INLINE void main_loop(Accumulators& sums, int steps, int consumer, int warpgroup) {
    constexpr u32 kEightRowsBytes = Config::kALineBytes * Config::kStrideY;
    constexpr int kRowBytes = Config::kChunkBytes;
    constexpr int kStages = kTaps / kStageTaps;  // Of B, in a step.
    u32 a_in_use = 0, b_in_use = 0;              // Their "empty" barriers.
    const auto release = [&](bool a_too) {
      if (a_too) mbarrier_arrive(a_in_use);
      if (!p.b_is_resident) mbarrier_arrive(b_in_use);
    };
    const u64 a_first =
        wgmma_descriptor(a.memory + warpgroup * kSubtiles * 8 * kEightRowsBytes + p.halo_offset,
                         Config::kARowBytes, kEightRowsBytes);
    const u64 b_first = wgmma_descriptor(b.memory, kRowBytes, 8 * kRowBytes);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const u64 a_tile = offset_descriptor(a_first, Config::kAStageBytes, a.stage);
#pragma unroll
      for (int stage = 0; stage < kStages; ++stage) {
        if (stage == 0) a.consumer_wait();
        b.consumer_wait();
        const u64 b_tile = offset_descriptor(b_first, Config::kBStageBytes, b.stage);
        const u32 a_current = a.empty(), b_current = b.empty();
        b.advance();
        if (stage == kStages - 1) a.advance();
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
        a_in_use = a_current, b_in_use = b_current;
      }
    }
    if (kConsumers > 1) mbarrier_arrive(barriers + 8 * (1 - consumer));
    wgmma_wait<0>();
    fence_registers(sums);
    release(true);
  }

  // The thread's first row within a tile, in eights.
  INLINE int first_eights(int warpgroup) const {
    return warpgroup * kSubtiles * 8 + warp % 4 * 2 + (kSplitK > 1 ? split % 2 : 0);
  }

  // A thread that lies past the edge of the output is clamped to it, so that the epilogue can load
  // for it, and stores nothing.
  INLINE Position position_in(int tile, int warpgroup) const {
    constexpr bool kHasHalo = kLoader == ALoader::Halo;
    const Pixel origin = origin_of(tile);
    const int eights = first_eights(warpgroup);
    const int y = kHasHalo ? (origin.y + eights) >> kIsPooled : 0;
    const int x = (origin.x + lane / 4 + (kHasHalo ? 0 : eights * 8)) >> kIsPooled;
    const bool stores = x < p.width && !(kIsPooled && lane / 4 % 2);
    const Pixel at{origin.image, kHasHalo ? least(y, p.height - 1) : 0, least(x, p.width - 1)};
    const int rows_left = kHasHalo ? p.height - y : (p.width - x + 7) / 8;
    return {offset_of(at, p.out_strides),
            Operands::Residual::kBytes > 0 ? offset_of(at, p.residual_strides) : 0,
            stores ? rows_left : 0, column_of(tile) * kVectors * 4 + lane % 4};
  }

  // Of the row that is so many eights after a thread's first.
  static INLINE i64 offset_of_row(int eights, const PixelStrides& strides) {
    return eights * (kLoader == ALoader::Halo ? strides.y : 8 * strides.x);
  }
  INLINE i64 residual_row(const Position& position, int eights) const {
    return position.residual +
           (eights < position.rows_left ? offset_of_row(eights, p.residual_strides) : 0);
  }

  INLINE void prefetch_residual(const Position& position) const {
    constexpr int kVectorBytes = Operands::Residual::kBytes;
    constexpr int kVectorsPerLine = 128 / kVectorBytes;  // Of the cache.
    const u8* residual = (const u8*)p.epilogue_inputs.residual;
#pragma unroll
    for (int i = 0; i < 2 * kSubtiles; ++i) {
      const i64 row = residual_row(position, i / 2 * 8 + i % 2);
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

  static INLINE int subtile_of_item(int item, int row) { return item / kVectors + row / 2; }
  static INLINE int eights_of_item(int item, int row) {
    return kSplitK > 1 ? 0 : subtile_of_item(item, row) * (kIsPooled ? 4 : 8) + row % 2;
  }
  // Among the thread's vectors. With split-K, the last item's may lie beyond them.
  INLINE int vector_of_item(int item) const {
    return kSplitK > 1 ? (item * kSplitK + split) / 2 : item % kVectors;
  }

  INLINE void load_operands(Operands (&operands)[kItems], const Position& position, int first,
                            int end) const {
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (item < first || item >= end) continue;
      i64 rows[kItemRows];
#pragma unroll
      for (int row = 0; row < kItemRows; ++row)
        rows[row] = residual_row(position, eights_of_item(item, row));
      const int vector = least(position.first_vector + vector_of_item(item) * 4, p.vectors - 1);
      if constexpr (kIsStaged)
        operands[item].load_constants(p.epilogue_inputs, vector);
      else
        operands[item].load(p.epilogue_inputs, rows, vector);
    }
  }

  INLINE void load_staged_residual(Operands (&operands)[kItems], int item) const {
    if constexpr (kIsStaged) {
#pragma unroll
      for (int row = 0; item < kItems && row < kItemRows; ++row)
        staged.load(operands[item].residuals[row], eights_of_item(item, row), item);
    }
  }

  INLINE void store(const EpilogueResults<Config>& results, const Position& position, int eights,
                    int vector) const {
    if constexpr (kIsStaged) {
      staged.store(results, eights, vector);
    } else {
      const i64 first = position.out + position.first_vector + offset_of_row(eights, p.out_strides);
      results.store(eights < position.rows_left && vector < kVectors &&
                        position.first_vector + vector * 4 < p.vectors,
                    (typename Config::Out*)p.out + first * kVectorWidth, vector * 4);
    }
  }

  // Each finished item frees its sums and its operands, and loads for later ones take their place.
  INLINE void epilogue(const Accumulators& sums, Operands (&operands)[kItems],
                       const Position& position) const {
    constexpr int kFirstLoaded = kPreloaded > 0 ? kPreloaded : 1;
    const auto loaded_after = [](int finished) {
      return kFirstLoaded + finished + finished * kItemRows * kVectorWidth / kOperandRegisters;
    };
    load_operands(operands, position, kPreloaded, kFirstLoaded);
    load_staged_residual(operands, 0);
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      load_staged_residual(operands, item + 1);
#pragma unroll
      for (int row = 0; row < kItemRows; ++row) {
        Accumulator sum[kVectorWidth];
        get_sums(sums, item, row, sum);
        store(operands[item].finish(sum, row), position, eights_of_item(item, row),
              vector_of_item(item));
      }
      load_operands(operands, position, loaded_after(item), loaded_after(item + 1));
    }
  }

  INLINE void get_sums(const Accumulators& sums, int item, int row, Accumulator* sum) const {
#pragma unroll
    for (int i = 0; i < kVectorWidth; ++i)
      sum[i] = kSplitK > 1
                   ? 0
                   : sums[subtile_of_item(item, row)][accumulator_of(item % kVectors, row % 2, i)];
    // A thread's two rows are one above the other, and the next column is four lanes on.
#pragma unroll
    for (int i = 0; kIsPooled && i < kVectorWidth; ++i) {
      sum[i] = greatest(sum[i], sums[item / kVectors][accumulator_of(item % kVectors, 1, i)]);
      sum[i] = greatest(sum[i], __shfl_xor_sync(~0u, sum[i], 4));
    }
#pragma unroll
    for (int i = 0; kSplitK > 1 && i < kSplitK * kPieces; ++i) {
      Piece part;
      load_shared(part.word, address_of_piece(i / kPieces, item, i % kPieces));
#pragma unroll
      for (int j = 0; j < kPieceWidth; ++j) sum[i % kPieces * kPieceWidth + j] += part.at[j];
    }
  }

  // Partial sums travel in pieces of at most 16 bytes.
  static constexpr int kPieceWidth = kVectorWidth < 4 ? kVectorWidth : 4;
  static constexpr int kPieces = kVectorWidth / kPieceWidth;
  using Piece = Vector<Accumulator, kPieceWidth>;

  INLINE u32 address_of_piece(int sender, int item, int piece) const {
    const int index = ((sender * kItems + item) * kPieces + piece) * kConsumerWarps * 32;
    return partial_sums + (index + threadIdx.x) * sizeof(Piece);
  }

  // A thread's sums are 2 * kVectors shares, each one vector of one of its two rows. They are dealt
  // out in turn among the cluster's blocks, and are then those blocks' items. kSplitK is even, so
  // all of a block's are in one row. Each block sends its part of a share to the owner, which adds
  // the parts up in the order of K.
  INLINE void exchange_partial_sums(const Accumulators& sums) const {
    static_assert(kSubtiles == 1 && kConsumers == 1);
#pragma unroll
    for (int i = 0; i < 2 * kVectors * kPieces; ++i) {
      const int share = i / kPieces, piece = i % kPieces;
      Piece part;
#pragma unroll
      for (int j = 0; j < kPieceWidth; ++j)
        part.at[j] = sums[0][accumulator_of(share / 2, share % 2, piece * kPieceWidth + j)];
      const int owner = share % kSplitK;
      send(address_in_block(address_of_piece(split, 0, 0), owner) +
               (address_of_piece(0, share / kSplitK, piece) - address_of_piece(0, 0, 0)),
           address_in_block(barriers, owner), part.word);
    }
    mbarrier_wait(barriers, 0);
  }

  INLINE void expect_partial_sums() const {
    const int shares = (2 * kVectors - split + kSplitK - 1) / kSplitK;
    mbarrier_init(barriers, 1);
    mbarrier_expect(barriers, shares * kSplitK * kPieces * kConsumerWarps * 32 * sizeof(Piece));
  }

  // A copy: read through a reference, each field would be loaded again after every barrier, and
  // nothing computed from it could be reused. The TMA needs the maps where the launch put them.
  const GemmParams p;
  const GemmMaps& maps;
  int warp, lane;
  Pipeline a, b;
  Staged staged;
  u32 partial_sums;  // An address in shared memory.
  // Two more mbarriers: for the turns of ping-pong, or the first for split-K's partial sums.
  u32 barriers;
  int split;  // The block's rank in its cluster.
  int first_tile, tile_stride;
  int tiles;  // Of the whole grid, without those beyond the live rows.
};

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    sm90_gemm(const __grid_constant__ GemmParams params) {
  GemmBlock<Config>(params).run();
}

}  // namespace keel::kernels
