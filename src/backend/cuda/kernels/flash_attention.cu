// Flash attention on any card: out = softmax(scale Q K^T + bias) V, with an online softmax, so that
// the scores never leave the registers.
//
//   shared memory                      in iteration j
//   +---+  +------+  +------+          loading     V[j]          K[j + 1]
//   | Q |  | K[j] |  | V[j] |          each warp   S = Q K[j]^T  P = exp(S - max), O += P V[j]
//   +---+  +------+  +------+                      ----------------- time ------------------>
//
// A block takes a tile of one head's queries, kWarpRows for each warp, and loops over tiles of
// keys. A bias tile is loaded together with V. A wide head is split in two ways:
//
// - If Q and K do not fit shared memory, their columns are loaded in panels of kPanelWidth, and S
//   is accumulated over the panels. Q is then loaded again for each tile of keys.
// - If O does not fit the registers, each block computes a tile of kTileWidth of its columns.
//   The blocks of all those tiles compute the same S.
//
// A panel or a tile is at most 256 wide, so a wider head is always split.
//
// A second stage, and splitting the keys among warps, were both measured to gain nothing.
//
// matrix/tiled/flash_attention.cpp writes Config.
#include "backend/cuda/kernels/online_softmax.cuh"
#include "backend/cuda/kernels/row_loader.cuh"

namespace keel::kernels {

// Computes one tile of the output. Each thread of the block has its own instance.
template <class Config>
class FlashAttentionBlock {
 public:
  INLINE explicit FlashAttentionBlock(const FlashAttentionParams& params) : p(params) {
    first_value = blockIdx.x % kColumnTiles * kTileWidth;
    image = blockIdx.x / kColumnTiles;
    first_query = divide(image, p.query_tiles) * kTileQueries;
    head = divide(image, p.heads);
    warp_row = warp_index() * kWarpRows;
    q_memory = shared_memory_start();
    k_memory = q_memory + kTileQueries * KeyLayout::kPitch;
    v_memory = k_memory + kTileKeys * KeyLayout::kPitch;
    bias_memory = v_memory + kTileKeys * ValueLayout::kPitch;
    q_loader.start(p.q, image, head);
    k_loader.start(p.k, image, head);
    v_loader.start(p.v, image, head);
    if constexpr (kHasBias) bias_loader.start(p.bias, image, head);
  }

  INLINE void run() {
    wait_for_prior_kernels();
    if (first_query >= p.live_queries.within(p.queries)) return;
    keys = p.live_keys.within(p.keys);
    if (keys > 0) load_panel(0, 0, /*with_queries=*/true);
#pragma unroll 1
    for (int first_key = 0; first_key < keys; first_key += kTileKeys) {
      await_copies_of_block<0>();
      v_loader.load(v_memory, first_key, keys, first_value,
                    end_of<Config::kValueWidth, kTileWidth>());
      if constexpr (kHasBias)
        bias_loader.load(bias_memory, first_query, p.queries, first_key, p.keys);
      Scores scores;
      multiply_panel(scores);
#pragma unroll 1
      for (int panel = 1; panel < kPanels; ++panel) {
        __syncthreads();
        load_panel(first_key, panel, /*with_queries=*/true);
        await_copies_of_block<0>();
        multiply_panel(scores);
      }
      scores.finish(0);
      await_copies_of_block<0>();
      if (first_key + kTileKeys < keys) load_panel(first_key + kTileKeys, 0, kPanels > 1);
      bias_and_mask(scores, first_key);
      update_softmax(scores);
      multiply_values(scores);
    }
    output.finish(0);
    store();
  }

 private:
  using Stored = typename Config::Stored;
  using Shared = typename Config::Shared;
  static constexpr MathKind kMath = MathKind(Config::kMath);
  static constexpr int kWarpRows = Config::kWarpRows, kM = kWarpRows / 16;
  static constexpr int kTileQueries = Config::kThreads / 32 * kWarpRows;
  static constexpr int kTileKeys = Config::kTileKeys;
  static constexpr int kPanelWidth = Config::kPanelWidth, kTileWidth = Config::kTileWidth;
  static constexpr int kPanels = (Config::kKeyWidth + kPanelWidth - 1) / kPanelWidth;
  static constexpr int kColumnTiles = (Config::kValueWidth + kTileWidth - 1) / kTileWidth;
  static constexpr bool kHasBias = Config::kBiasAccess > 0;
  static constexpr int kPair = Config::kHasAlignedPairs ? 2 : 1;  // Output elements per store.
  // If set, the scale and any bias are applied to the scores before the softmax. If not, there is
  // no bias and the scale is positive, so it is folded into the FMA that feeds exp2, which is less
  // accurate.
  static constexpr bool kScalesFirst = Config::kScalesFirst;

  using KeyLayout = typename Config::template Layout<kPanelWidth * sizeof(Shared)>;
  using ValueLayout = typename Config::template Layout<kTileWidth * sizeof(Shared)>;
  using BiasLayout = typename Config::template Layout<kTileKeys * sizeof(Shared)>;
  using Scores = WarpMath<kMath, Shared, float, kM, kTileKeys / 8, KeyLayout>;
  using Output = WarpMath<kMath, Shared, float, kM, kTileWidth / 8, ValueLayout>;

  INLINE Stored* row_of(const AttentionOperand& operand, int row) const {
    return operand.row<Stored>(image, head, row);
  }
  // The query of one of the thread's rows, which are numbered from 0 to 2 * kM - 1.
  INLINE int query_of(int row) const { return first_query + warp_row + 8 * row + Scores::quad(); }

  // The `columns` argument of a RowLoader, for kWidth columns that are loaded kPart at a time.
  template <int kWidth, int kPart>
  static INLINE int end_of() {
    return kWidth % kPart == 0 ? kNoEnd : kWidth;
  }

  INLINE void load_panel(int first_key, int panel, bool with_queries) const {
    const int column = panel * kPanelWidth, columns = end_of<Config::kKeyWidth, kPanelWidth>();
    if (with_queries) q_loader.load(q_memory, first_query, p.queries, column, columns);
    k_loader.load(k_memory, first_key, keys, column, columns);
  }

  INLINE void multiply_panel(Scores& scores) const {
    // FP32 takes so many instructions that unrolling it all would overflow the instruction cache.
    constexpr int kCount = kPanelWidth * sizeof(Shared) / Scores::kSliceBytes;
    constexpr int kUnrolled = sizeof(Shared) == 2 ? kCount : 2;
#pragma unroll kUnrolled
    for (int slice = 0; slice < kCount; ++slice)
      scores.multiply(Scores::load(q_memory + warp_row * KeyLayout::kPitch, k_memory, slice));
  }

  INLINE void bias_and_mask(Scores& scores, int first_key) const {
    const int key = first_key + 2 * Scores::lane_in_quad();
#pragma unroll
    for (int row = 0; kScalesFirst && row < 2 * kM; ++row)
#pragma unroll
      for (int n = 0; n < kTileKeys / 8; ++n) {
        Vector<Shared, 2> added;
        const u32 byte = (8 * n + 2 * Scores::lane_in_quad()) * sizeof(Shared);
        if constexpr (kHasBias)
          load_shared(added.word, bias_memory + (warp_row + 8 * row) * BiasLayout::kPitch +
                                      BiasLayout::offset(Scores::quad(), byte / kChunkBytes) +
                                      byte % kChunkBytes);
#pragma unroll
        for (int i = 0; i < 2; ++i) {
          float& score = scores.sums[row / 2][n][row % 2 * 2 + i];
          score = kHasBias ? fmaf(score, p.scale, widen(added.at[i])) : score * p.scale;
        }
      }
    if (first_key + kTileKeys <= keys) return;
#pragma unroll
    for (int i = 0; i < kTileKeys / 4; ++i)
#pragma unroll
      for (int row = 0; row < 2 * kM; ++row)
        if (key + i / 2 * 8 + i % 2 >= keys)
          scores.sums[row / 2][i / 2][row % 2 * 2 + i % 2] = minus_infinity();
  }

  INLINE void update_softmax(Scores& scores) {
    constexpr float kLog2E = 1.44269504089f;
    softmax.update(
        [&](int row, int i) -> float& { return scores.sums[row / 2][i / 2][row % 2 * 2 + i % 2]; },
        kScalesFirst ? kLog2E : kLog2E* p.scale,
        [&](int row, float by) { output.scale_row(row / 2, row % 2, by); });
  }

  static INLINE u32 pack(const float* pair) {
    return kIsSame<Shared, half> ? half_word(pair[0], pair[1]) : bfloat_word(pair[0], pair[1]);
  }

  // The address of a chunk of key `first + key`. `first` is a multiple of 8.
  INLINE u32 value_at(u32 first, u32 key, u32 chunk) const {
    return v_memory + first * ValueLayout::kPitch + ValueLayout::offset(key, chunk);
  }

  // O += P V, with P in registers. V's rows in shared memory are keys, so V is [K, N], where
  // WarpMath::load expects [N, K]. Each variant therefore loads V itself.
  INLINE void multiply_values(const Scores& weights) {
    if constexpr (kMath == MathKind::Simt)
      multiply_values_by_fma(weights);
    else if constexpr (sizeof(Shared) == 2)
      multiply_16_bit_values(weights);
    else
      multiply_tf32_values(weights);
  }

  // Two adjacent 16 x 8 accumulator blocks have the layout of one 16 x 16 fragment of A, so P only
  // needs packing to 16 bits. ldmatrix transposes V.
  INLINE void multiply_16_bit_values(const Scores& weights) {
#pragma unroll
    for (int block = 0; block < kTileKeys / 8; block += 2) {
      typename Output::Fragments f;
#pragma unroll
      for (int i = 0; i < 4 * kM; ++i)
        f.a[i / 4][i % 4] = pack(weights.sums[i / 4][block + i / 2 % 2] + i % 2 * 2);
#pragma unroll
      for (int n = 0; n < kTileWidth / 8; n += 2)
        load_matrices</*kTransposes=*/true>(
            f.b[n][0], f.b[n][1], f.b[n + 1][0], f.b[n + 1][1],
            value_at(8 * block, lane_id() % 16, n + lane_id() / 16));
      output.multiply(f);
    }
  }

  // A thread holds P for keys 2q and 2q + 1, where mma.sync expects q and q + 4. The order of a
  // sum's terms is free, so P stays in place and V's rows are read in the matching order. V's
  // columns are permuted too, so that one 16-byte load gives a column to each of four 16 x 8
  // blocks. output_pair undoes that.
  INLINE void multiply_tf32_values(const Scores& weights) {
#pragma unroll
    for (int block = 0; block < kTileKeys / 8; ++block) {
      typename Output::Fragments f;
#pragma unroll
      for (int i = 0; i < 4 * kM; ++i)
        f.a[i / 4][i % 4] = __float_as_uint(weights.sums[i / 4][block][i % 2 * 2 + i / 2 % 2]);
#pragma unroll
      for (int i = 0; i < kTileWidth / 16; ++i) {
        const int n = i / 2 * 4, key = i % 2;
        const uint4 x = load_shared_chunk(
            value_at(8 * block, 2 * Scores::lane_in_quad() + key, 2 * n + Scores::quad()));
        f.b[n][key] = x.x, f.b[n + 1][key] = x.y, f.b[n + 2][key] = x.z, f.b[n + 3][key] = x.w;
      }
      output.multiply(f);
    }
  }

  // The four threads of a quad share their rows of P, and each in turn broadcasts its part by
  // shuffle. A thread accumulates every fourth group of four output columns.
  INLINE void multiply_values_by_fma(const Scores& weights) {
    constexpr int kMask = Scores::kQuadXorMask;
#pragma unroll 1
    for (int owner = 0; owner < 4; ++owner) {
      const int lane = lane_id() & ~(1 | kMask) | owner % 2 | owner / 2 * kMask;
#pragma unroll
      for (int i = 0; i < kTileKeys / 4; ++i) {
        float weight[2 * kM];
#pragma unroll
        for (int row = 0; row < 2 * kM; ++row)
          weight[row] = __shfl_sync(~0u, weights.sums[row / 2][i / 2][row % 2 * 2 + i % 2], lane);
#pragma unroll
        for (int n = 0; n < kTileWidth / 8; n += 2) {
          Vector<float, 4> x;
          x.word = load_shared_chunk(
              value_at(i / 2 * 8, 2 * owner + i % 2, 2 * n + Scores::lane_in_quad()));
#pragma unroll
          for (int j = 0; j < 8 * kM; ++j) {
            float& sum = output.sums[j / 8][n + j / 2 % 2][j / 4 % 2 * 2 + j % 2];
            sum = fmaf(weight[j / 4], x.at[j % 4], sum);
          }
        }
      }
    }
  }

  // Sets `pair` to the thread's i-th pair of adjacent output elements in `row`, and returns its
  // column within the tile. The mapping depends on which variant of multiply_values ran.
  INLINE int output_pair(int row, int i, float (&pair)[2]) const {
    const int q = Scores::lane_in_quad(), first = row % 2 * 2;
    const auto& sums = output.sums[row / 2];
    if constexpr (kMath != MathKind::Simt && sizeof(Shared) == 4) {
      const int n = i / 4 * 4 + i % 2 * 2, element = first + i / 2 % 2;
      pair[0] = sums[n][element], pair[1] = sums[n + 1][element];
      return i / 4 * 32 + 8 * q + i % 4 * 2;
    }
    pair[0] = sums[i][first], pair[1] = sums[i][first + 1];
    return kMath == MathKind::Simt ? i / 2 * 16 + 4 * q + i % 2 * 2 : 8 * i + 2 * q;
  }

  INLINE void store() const {
#pragma unroll
    for (int row = 0; row < 2 * kM; ++row) {
      const float total = softmax.total(row);
      const float normaliser = normaliser_of<Config::kZeroesNanWeights>(total, keys);
      Stored* to = row_of(p.out, query_of(row));
      if (Config::kZeroesNanWeights && total != total && query_of(row) < p.queries) {
        store_unweighted_row(to, row_of(p.v, 0), p.v.row_pitch, keys,
                             first_value + Scores::lane_in_quad(),
                             least(first_value + kTileWidth, Config::kValueWidth));
        continue;
      }
#pragma unroll
      for (int i = 0; i < kTileWidth / 8; ++i) {
        float pair[2];
        const int column = first_value + output_pair(row, i, pair);
        const Vector<Stored, 2> result = Config::narrow(pair[0] * normaliser, pair[1] * normaliser);
#pragma unroll
        for (int j = 0; j < 2; j += kPair) {
          const bool is_inside = query_of(row) < p.queries && column + j < Config::kValueWidth;
          if constexpr (kPair == 2)
            store_if(is_inside, to + column, result.word);
          else
            store_if(is_inside, to + column + j, Vector<Stored, 1>{{result.at[j]}}.word);
        }
      }
    }
  }

  const FlashAttentionParams& p;
  int image, head, first_query, first_value;
  int warp_row;  // Within the tile of queries.
  int keys;      // The live keys, at most p.keys.
  u32 q_memory, k_memory, v_memory, bias_memory;
  RowLoader<Config, kTileQueries, kPanelWidth, Config::kAccess> q_loader;
  RowLoader<Config, kTileKeys, kPanelWidth, Config::kAccess> k_loader;
  RowLoader<Config, kTileKeys, kTileWidth, Config::kAccess> v_loader;
  // It can use the registers of the scores, which do not exist yet.
  RowLoader<Config, kTileQueries, kTileKeys, kHasBias ? Config::kBiasAccess : 1,
            Config::kBiasAccess == 1 ? kM * kTileKeys / 2 : 4>
      bias_loader;
  OnlineSoftmax<2 * kM, kTileKeys / 4, !kScalesFirst, Scores::kQuadXorMask> softmax;
  Output output;
};

template <class Config>
__global__ void __launch_bounds__(Config::kThreads, Config::kBlocksPerSm)
    flash_attention(const FlashAttentionParams params) {
  FlashAttentionBlock<Config>(params).run();
}

}  // namespace keel::kernels
