// Conv and MatMul on any card, as an implicit GEMM: out[M, N] = epilogue(A[M, K] B[N, K]^T). M is
// output pixels, N is output channels, and K is filter taps times input channels. The groups of a
// Conv, and the matrices of a batch, are GEMMs side by side in one grid.
//
//    global         shared memory: kStages          registers       one tile of the output
//                 +-------+-------+-------+                        <------- kTileN ------->
//   A --cp.async->| k     | k + 1 | k + 2 |--+   two slices of   ^ +-----------+-----------+
//      or through +-------+-------+-------+  +-> K: one is       | |  warp 0   |  warp 1   |
//      registers  +-------+-------+-------+  |   multiplied, kTileM+-----------+-----------+
//   B ----------->| k     | k + 1 | k + 2 |--+   one is loaded   | |  warp 2   |  warp 3   |
//                 +-------+-------+-------+                      v +-----------+-----------+
//
// - A block computes one tile. A k-step is the kRowBytes of K that one stage holds, and a slice is
//   the part of it that a warp loads into registers at once.
// - There is one barrier for each k-step. It comes before the last slice is multiplied, so that
//   loading the next step's first slice overlaps that multiplication.
// - The instructions that multiply are a parameter: see warp_math.cuh.
// - B's rows are permuted as they are loaded, so that a thread's accumulators are runs of
//   kThreadChannels neighbouring channels. The epilogue then stores them with no exchange between
//   threads.
// - Several warps may share one part of the tile: see sliced_k.cuh.
// - With split-K, each block writes partial sums. A second launch of this kernel adds them up, in a
//   fixed order, and applies the epilogue.
//
// matrix/tiled/gemm.cpp writes Config.
#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/sliced_k.cuh"
#include "backend/cuda/kernels/tile_loader.cuh"
#include "backend/cuda/kernels/warp_math.cuh"

namespace keel::kernels {

// Applies the epilogue and stores the output, or split-K's partial sums. It works on vectors of
// kWidth consecutive output channels, and `vector` is the index of one within its row.
template <class Config>
struct GemmOutput {
  static constexpr int kWidth = Config::kVectorWidth;
  using Accumulator = typename Config::Accumulator;
  using Out = typename Config::Out;
  using Operands = EpilogueOperands<Config>;
  using Results = EpilogueResults<Config>;
  static constexpr int kPartialWidth = kWidth > 4 ? 4 : kWidth;
  using PartialSums = Vector<Accumulator, kPartialWidth>;

  INLINE i64 offset_of(int row, const TensorPitches& pitches) const {
    i64 offset = batch * pitches.batch;
#pragma unroll
    for (int i = 0; i < Config::kOutAxes; ++i)
      offset += divide(row, p.axes[i].windows) * pitches.spatial[i];
    return offset + row * pitches.image;
  }

  // A row or vector outside the output is clamped to the last one, so that the loads of bias, scale
  // and residual stay in bounds without a branch. `store` drops its result.
  INLINE Operands load(int row, int vector) const {
    Operands operands;
    operands.load(p.epilogue_inputs, {offset_of(least(row, p.m.value - 1), p.residual_pitches)},
                  batch * p.group_vectors + least(vector, vectors() - 1));
    return operands;
  }
  INLINE void store(int row, int vector, const Results& results) const {
    constexpr u32 kRowsOfPixel = Config::A::kIsPooled ? 4 : 1;
    const i64 first = offset_of(row / kRowsOfPixel, p.out_pitches) + batch * p.group_vectors;
    results.store(contains(row, vector) && row % kRowsOfPixel == 0, (Out*)p.out + first * kWidth,
                  vector);
  }

  INLINE PartialSums* partial_sums(int split, int row, int vector) const {
    const i64 index = ((i64)(split * p.batches + batch) * p.m.value + row) * vectors() + vector;
    return (PartialSums*)p.partial_sums + index * (kWidth / kPartialWidth);
  }
  INLINE void store_partial(const Accumulator* sums, int split, int row, int vector) const {
#pragma unroll
    for (int first = 0; first < kWidth; first += kPartialWidth) {
      PartialSums part;
#pragma unroll
      for (int i = 0; i < kPartialWidth; ++i) part.at[i] = sums[first + i];
      store_if(contains(row, vector), partial_sums(split, row, vector) + first / kPartialWidth,
               part.word);
    }
  }

  INLINE int vectors() const { return p.vectors.value; }
  INLINE bool contains(int row, int vector) const { return row < p.m.value && vector < vectors(); }

  const TiledGemmParams& p;
  int batch;
};

// Split-K's second launch. Each thread finishes one vector.
template <class Config>
INLINE void reduce_partial_sums(const TiledGemmParams& p) {
  using Output = GemmOutput<Config>;
  int batch = blockIdx.x * Config::kThreads + threadIdx.x;
  const int vector = divide(batch, p.vectors), row = divide(batch, p.m);
  const Output output{p, batch};
  wait_for_prior_kernels();
  if (output.batch >= p.batches || row >= p.live_rows.within(p.m.value)) return;
  const typename Output::Operands operands = output.load(row, vector);
  typename Config::Accumulator sums[Output::kWidth] = {};
#pragma unroll 4
  for (int split = 0; split < p.splits.value; ++split)
#pragma unroll
    for (int first = 0; first < Output::kWidth; first += Output::kPartialWidth) {
      typename Output::PartialSums part;
      part.word = output.partial_sums(split, row, vector)[first / Output::kPartialWidth].word;
#pragma unroll
      for (int i = 0; i < Output::kPartialWidth; ++i) sums[first + i] += part.at[i];
    }
  output.store(row, vector, operands.finish(sums));
}

// Computes one tile of the output. Each thread of the block has its own instance.
template <class Config>
class TiledGemmBlock {
 public:
  INLINE explicit TiledGemmBlock(const TiledGemmParams& params) : p(params) {
    batch = block_index(p.is_reversed);
    int band = divide(batch, p.tiles);
    split = divide(batch, p.splits);
    int column = divide(band, p.band_tiles);
    int row = column % (u32)kBandHeight;
    if ((band + 1) * kBandHeight > p.m_tiles)
      row = divide(column, p.last_band_height);
    else
      column /= (u32)kBandHeight;
    first_row = (band * kBandHeight + row) * kTileM;
    first_column = column * kTileN;
    const u32 warp = warp_index();
    group = kWarpsK > 1 ? warp / kGroupWarps : 0;
    warp_row = (warp - group * kGroupWarps) / kWarpsN * kWarpM;
    warp_column = warp % kWarpsN * kWarpN;
  }

  INLINE void run() {
    u32 first_step = 0, end_step = (p.k + kStepK - 1u) / kStepK;
    if constexpr (Config::kSkipsTaps) {
      const int2 rows =
          rows_inside(p.axes[0], p.axes[1], first_row, least(first_row + kTileM, p.m.value) - 1);
      const u32 row_k = p.axes[0].taps.value * p.channels.value;
      first_step = rows.x * row_k / kStepK, end_step = (rows.y * row_k + kStepK - 1) / kStepK;
    }
    int steps_per_split = end_step - first_step + p.splits.value - 1;
    divide(steps_per_split, p.splits);
    const int k_begin = (first_step + split * steps_per_split) * kStepK;
    const int k_end = least<int>(k_begin + steps_per_split * kStepK, p.k);
    ALoader a(p, p.a, p.a_pitches, batch, k_end, p.m.value,
              [&](int row) { return first_row + row; });
    BLoader b(p, p.b, p.b_pitches, batch, k_end, p.n,
              [&](int row) { return first_column + channel_of(row); });
    wait_for_prior_kernels();
    if (first_row >= p.live_rows.within(p.m.value)) return;

    main_loop(a, b, k_begin, k_end);
    math.finish(shared_memory_start());
    if constexpr (kWarpsK > 1) {
      Sliced::reduce(math.sums, group, shared_memory_start());
      if (group >= Sliced::kOwners) return;
    }
    if constexpr (Config::A::kIsPooled) pool();
    if (p.splits.value > 1)
      store_partial_sums();
    else
      epilogue();
  }

 private:
  static constexpr int kTileM = Config::kTileM, kTileN = Config::kTileN;
  static constexpr int kWarpM = Config::kWarpM, kWarpN = Config::kWarpN;
  static constexpr int kWarpsN = kTileN / kWarpN, kWarpsK = Config::kWarpsK;
  static constexpr int kGroupWarps = kTileM / kWarpM * kWarpsN;
  static constexpr int kStages = Config::kStages, kRowBytes = Config::kRowBytes;
  static constexpr int kThreadChannels = Config::kThreadChannels, kWidth = Config::kVectorWidth;
  static constexpr int kStepK = kRowBytes / sizeof(typename Config::A::Shared);
  static constexpr int kVectors = kWarpN / 4 / kWidth;  // Per thread, in each output row.

  using Accumulator = typename Config::Accumulator;
  using Layout = typename Config::Layout;
  using Math = WarpMath<MathKind(Config::kMath), typename Config::A::Shared, Accumulator,
                        kWarpM / 16, kWarpN / 8, Layout>;
  using ALoader = TileLoader<typename Config::A, kTileM, kRowBytes, Config::kThreads, Layout,
                             Config::kKeepsPointers>;
  using BLoader = TileLoader<typename Config::B, kTileN, kRowBytes, Config::kThreads, Layout,
                             Config::kKeepsPointers>;
  using Output = GemmOutput<Config>;
  using Sliced = SlicedK<kWarpsK, kWarpM / 16, kWarpN / 8, 32 * kGroupWarps>;
  static constexpr int kRows = Sliced::kOwnRows;  // Of a thread's epilogue.
  static constexpr u32 kBOffset = kTileM * Layout::kPitch;
  static constexpr u32 kStageBytes = (kTileM + kTileN) * Layout::kPitch;

  // The output channel, within the tile, to load into this row of B's tile. The accumulator layout
  // gives a thread two of every eight rows of B. This permutes each group of 4 * kThreadChannels
  // rows so that a thread's share of it is kThreadChannels consecutive channels.
  static INLINE int channel_of(u32 row) {
    const u32 in_group = row % (4 * kThreadChannels);
    return row - in_group + in_group % 8 / 2 * kThreadChannels + in_group / 8 * 2 + row % 2;
  }

  INLINE void main_loop(ALoader& a, BLoader& b, int k, int k_end) {
    constexpr int kSlices = kRowBytes / Math::kSliceBytes / kWarpsK;  // Of a warp.
    constexpr int kAhead = (kStages - 1) * kStepK;
    const u32 first_stage = shared_memory_start();
    u32 writing = first_stage, reading = first_stage;
    const auto load = [&](int slice) {
      return Math::load(warp_row * Layout::kPitch, kBOffset + warp_column * Layout::kPitch,
                        group * kSlices + slice, reading);
    };
    const auto start_step = [&](int k_of_step) {
      a.seek(k_of_step);
      b.seek(k_of_step);
      a.fetch();
      b.fetch();
    };
    // Commits the cp.async copies of the k-step that starts at `k_loaded`. An operand that is
    // loaded through registers stores that step to shared memory, and fetches the next.
    const auto complete_stage = [&](int k_loaded) {
      commit_async_copies();
      a.store_fetched(writing);
      b.store_fetched(writing + kBOffset);
      start_step(k_loaded + kStepK);
    };

    start_step(k);
#pragma unroll 1
    for (int ahead = 0; ahead < kAhead; ahead += kStepK, writing += kStageBytes) {
      if (k + ahead < k_end) {
        a.copy(writing);
        b.copy(writing + kBOffset);
      }
      complete_stage(k + ahead);
    }
    if constexpr (Config::kPreloads) preload_operands();
    prefetch_next_weights();
    await_copies_of_block<kStages - 2>();
    typename Math::Fragments fragments[2];
    fragments[0] = load(0);

    // A step's copies are spread over all slices but the last. With only two stages they are
    // awaited within the same step, so they are all issued in the first slice.
    constexpr int kCopyParts = kStages > 2 ? kSlices - 1 : 1;
#pragma unroll 1
    for (; k < k_end; k += kStepK) {
#pragma unroll
      for (int slice = 0; slice < kSlices; ++slice) {
        if (slice == kSlices - 1) {
          complete_stage(k + kAhead);
          await_copies_of_block<kStages - 2>();
          writing = reading;
          reading += kStageBytes;
          if (reading == first_stage + kStages * kStageBytes) reading = first_stage;
        }
        fragments[(slice + 1) % 2] = load((slice + 1) % kSlices);
        if (slice < kCopyParts) {
          a.copy(writing, slice, kCopyParts);
          b.copy(writing + kBOffset, slice, kCopyParts);
        }
        math.multiply(fragments[slice % 2]);
      }
    }
    await_copies<0>();  // Drains the prefetches past the end of K, which only write zeros.
  }

  INLINE void prefetch_next_weights() const {
    constexpr u32 kFetchBytes = 64;  // What the L2 cache reads from memory at once.
    const Prefetch& next = p.next_weights;
    const u32 first = blockIdx.x * next.block_bytes,
              end = least(first + next.block_bytes, next.bytes);
#pragma unroll 1
    for (u32 at = first + threadIdx.x * kFetchBytes; at < end; at += Config::kThreads * kFetchBytes)
      prefetch_to_l2((const u8*)next.start + at);
  }

  // Calls visit(index, sums, row, vector) for each of the thread's vectors in kCount of its rows,
  // from its row number `first` on. A thread's rows are 8 apart in the output.
  template <int kCount, class Visit>
  INLINE void for_each_vector(int first, Visit visit) const {
    const int row = first_row + warp_row + group * kRows * 8 + Math::quad();
    const int vector =
        (u32)(first_column + warp_column + Math::lane_in_quad() * kThreadChannels) / kWidth;
#pragma unroll
    for (int index = 0; index < kCount * kVectors; ++index) {
      const int i = first + index / kVectors, start = index % kVectors * kWidth;
      Accumulator sums[kWidth];
#pragma unroll
      for (int j = 0; j < kWidth; ++j)
        sums[j] = math.sums[i / 2][(start + j) / 2][i % 2 * 2 + (start + j) % 2];
      visit(index, sums, row + 8 * i,
            vector +
                (start / kThreadChannels * 4 * kThreadChannels + start % kThreadChannels) / kWidth);
    }
  }

  // Where there are registers for them, this hides the latency of the epilogue's loads.
  INLINE void preload_operands() {
    const Output output{p, batch};
    for_each_vector<kRows>(0, [&](int i, const Accumulator*, int row, int vector) {
      preloaded[i] = output.load(row, vector);
    });
  }

  INLINE void pool() {
#pragma unroll
    for (int i = 0; i < kRows * kWarpN / 4; ++i) {
      const int row = i / (kWarpN / 4), channel = i % (kWarpN / 4);
      Accumulator& sum = math.sums[row / 2][channel / 2][row % 2 * 2 + channel % 2];
      sum = greatest(sum, __shfl_xor_sync(~0u, sum, Math::kRowXorMask));
      sum = greatest(sum, __shfl_xor_sync(~0u, sum, 8));
    }
  }

  // Takes the thread's rows kEpilogueRows at a time, and issues all their loads before any of their
  // stores, so that the latencies overlap.
  INLINE void epilogue() const {
    constexpr int kBatch = Config::kEpilogueRows;
    const Output output{p, batch};
#pragma unroll
    for (int first = 0; first < kRows; first += kBatch) {
      typename Output::Results results[kBatch * kVectors];
      for_each_vector<kBatch>(first, [&](int i, const Accumulator* sums, int row, int vector) {
        results[i] =
            (Config::kPreloads ? preloaded[first * kVectors + i] : output.load(row, vector))
                .finish(sums);
      });
      for_each_vector<kBatch>(first, [&](int i, const Accumulator*, int row, int vector) {
        output.store(row, vector, results[i]);
      });
    }
  }

  INLINE void store_partial_sums() const {
    const Output output{p, batch};
    for_each_vector<kRows>(0, [&](int, const Accumulator* sums, int row, int vector) {
      output.store_partial(sums, split, row, vector);
    });
  }

  const TiledGemmParams& p;
  int batch, split;
  int group;                    // Of sliced-K.
  int first_row, first_column;  // Of the tile.
  int warp_row, warp_column;    // Within the tile.
  Math math;
  typename Output::Operands preloaded[kRows * kVectors];
};

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    tiled_gemm(const TiledGemmParams params) {
  if (params.is_reduction)
    reduce_partial_sums<Config>(params);
  else
    TiledGemmBlock<Config>(params).run();
}

}  // namespace keel::kernels
