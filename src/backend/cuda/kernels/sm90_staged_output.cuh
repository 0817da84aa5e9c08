// A GEMM's output tile on its way through shared memory. Straight from the accumulators, a warp
// would store a few bytes of each of eight rows at a time. The TMA stores whole cache lines, loads
// the residual long before it is needed, and leaves the consumers no addresses to compute.
//
//   producer: --TMA--> residual --full--> consumer: results in its place --empty--> --TMA-->
//
// Each consumer has its own stages, and its own producer thread. A stage is one tile, cut into
// panels whose swizzled rows have kOutPanelBytes.
#pragma once

#include "backend/cuda/kernels/epilogue.cuh"
#include "backend/cuda/kernels/sm90.cuh"

namespace keel::kernels {

// Where a tile starts in a tensor map of the output or the residual.
struct TileCorner {
  int byte, x, y, image;
};

template <class Config, int kTileM>
class StagedOutput {
  static constexpr u32 kPanelBytes = Config::kOutPanelBytes;
  static constexpr u32 kVectorBytes = EpilogueResults<Config>::kBytes;
  static constexpr bool kHasResidual = !kIsSame<typename Config::Residual, void>;

 public:
  static constexpr int kRowBytes = Config::kTileN * sizeof(typename Config::Out);
  static constexpr u32 kStageBytes = kTileM * kRowBytes;

  // Takes the tiles from `first` up to `end`, `stride` apart. One thread calls this.
  template <class CornerOf>
  INLINE void produce(const GemmMaps& maps, int first, int end, int stride, CornerOf corner_of) {
    const int lag = pipeline.stages * stride;
#pragma unroll 1
    for (int tile = first; tile - lag < end; tile += stride, pipeline.advance()) {
      if (tile - lag >= first) {
        mbarrier_wait(pipeline.empty(), pipeline.phase ^ 1);
        for_each_panel(corner_of(tile - lag), [&](u32 panel, TileCorner at) {
          tma_store_4d(maps.out, panel, at.byte, at.x, at.y, at.image);
        });
        await_tma_store_reads();
      }
      if (tile >= end) continue;
      mbarrier_expect(pipeline.full(), kHasResidual ? kStageBytes : 0);
      if constexpr (kHasResidual)
        for_each_panel(corner_of(tile), [&](u32 panel, TileCorner at) {
          tma_load_4d(panel, maps.residual, pipeline.full(), at.byte, at.x, at.y, at.image);
        });
    }
  }

  // A consumer thread has every eighth row from `row` on, and every fourth vector of each.
  INLINE void acquire(u32 row) {
    const u32 swizzle = row * kPanelBytes / 128 % (kPanelBytes / kChunkBytes) * kChunkBytes;
    start = pipeline.data() + row * kPanelBytes + (threadIdx.x % 4 * kVectorBytes ^ swizzle);
    pipeline.consumer_wait();
  }
  template <class Residual>
  INLINE void load(Residual& residual, int eights, int vector) const {
    if constexpr (kHasResidual) load_shared(residual.parts[0].word, address_of(eights, vector));
  }
  INLINE void store(const EpilogueResults<Config>& results, int eights, int vector) const {
    store_shared(address_of(eights, vector), results.parts[0].word);
  }
  // The whole warp calls this.
  INLINE void release() {
    publish_to_tma();
    mbarrier_arrive(pipeline.empty());
    pipeline.advance();
  }

  Pipeline pipeline;

 private:
  template <class Visit>
  INLINE void for_each_panel(TileCorner at, Visit visit) const {
#pragma unroll
    for (u32 byte = 0; byte < kRowBytes; byte += kPanelBytes, at.byte += kPanelBytes)
      visit(pipeline.data() + byte * kTileM, at);
  }

  INLINE u32 address_of(int eights, int vector) const {
    const u32 byte = vector * 4 * kVectorBytes;
    return (start ^ byte % kPanelBytes) + (byte / kPanelBytes * kTileM + 8 * eights) * kPanelBytes;
  }

  u32 start;
};

}  // namespace keel::kernels
