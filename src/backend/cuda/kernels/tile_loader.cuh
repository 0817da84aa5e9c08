// Brings one operand of an implicit GEMM from global to shared memory, a k-step at a time.
#pragma once

#include "backend/cuda/kernels/memory.cuh"
#include "backend/cuda/kernels/tiled_params.h"

namespace keel::kernels {

// What a TileLoader needs to know of its operand when it is compiled.
template <class StoredType, class SharedType, class OffsetType, int kAxesOfFilter, int kAccessWidth,
          bool kTransposed, bool kCached, bool kPooled>
struct GemmOperand {
  using Stored = StoredType;  // In global memory.
  using Shared = SharedType;
  using Offset = OffsetType;                    // Holds the offset of any element of one matrix.
  static constexpr int kAxes = kAxesOfFilter;   // That a filter slides along. 0 for a plain matrix.
  static constexpr int kAccess = kAccessWidth;  // The elements along K that one load can take.
  // Set if consecutive rows, and not K, are contiguous in global memory. Consecutive threads then
  // take consecutive rows, so that their loads coalesce.
  static constexpr bool kIsTransposed = kTransposed;
  static constexpr bool kKeepsInL1 = kCached;  // Other taps will soon read the same pixels.
  static constexpr bool kIsPooled = kPooled;   // Each four rows are a square of windows.
};

// In every k-step, a thread loads the same 16-byte chunk of kPasses rows of the tile. It keeps the
// start of each row's filter window, and derives the tap and the channel from k at each step, so a
// step may span taps and the channels need no padding. Elements outside the image, or at or beyond
// `end_of_k`, are loaded as zeros.
template <class Operand, int kRows, int kRowBytes, int kThreads, class Layout>
class TileLoader {
  using Stored = typename Operand::Stored;
  using Offset = typename Operand::Offset;
  using Chunk = StagedChunk<Stored, typename Operand::Shared, Operand::kAccess>;
  static constexpr int kAxes = Operand::kAxes;
  static constexpr int kChunks = kRowBytes / kChunkBytes;  // In a row.
  static constexpr int kRowsPerPass = kThreads / kChunks;
  static constexpr int kPasses = (kRows + kRowsPerPass - 1) / kRowsPerPass;
  static_assert(kRowsPerPass % 8 == 0, "a thread's rows must all have the same swizzle");

 public:
  // `source_row` maps a row of the tile to a row of the operand. Those from `rows` on are zeros:
  // were they all to repeat the last one, their loads would queue at one slice of the L2 cache.
  template <class SourceRow>
  INLINE TileLoader(const TiledGemmParams& params, const void* operand,
                    const TensorPitches& its_pitches, int batch, int end_of_k, int rows,
                    SourceRow source_row)
      : p(params),
        pitches(its_pitches),
        data((const Stored*)operand + batch * its_pitches.batch),
        k_end(end_of_k) {
    const int chunk = Operand::kIsTransposed ? threadIdx.x / kRowsPerPass : threadIdx.x % kChunks;
    first_row = Operand::kIsTransposed ? threadIdx.x % kRowsPerPass : threadIdx.x / kChunks;
    k_in_step = chunk * Chunk::kElements;
    destination = Layout::offset(first_row, chunk);
#pragma unroll
    for (int pass = 0; pass < kPasses; ++pass) {
      int row = source_row(first_row + pass * kRowsPerPass);
      has_source |= (row < rows) << pass;
      row = least(row, rows - 1);
      const int corner = Operand::kIsPooled ? row % 4 : 0;
      row >>= 2 * Operand::kIsPooled;
      Position& window = windows[pass];
      window.offset = 0;
#pragma unroll
      for (int i = 0; i < kAxes; ++i) {
        const int index =
            (divide(row, p.axes[i].windows) << Operand::kIsPooled) + (corner >> i & 1);
        window.at[i] = index * p.axes[i].stride - p.axes[i].pad_begin;
        window.offset += window.at[i] * (Offset)pitches.spatial[i];
      }
      window.offset += row * (Offset)pitches.image;
    }
  }

  // There are two paths, and the functions of the unused one do nothing. With cp.async, `copy`
  // loads the step at k into a stage; each call issues only share number `part` of `parts`, so that
  // the copies can be interleaved with multiplications. Without it, `fetch` loads the step into
  // registers, and `store_fetched` stores those to a stage.
  INLINE void copy(int k, u32 stage, int part = 0, int parts = 1) const {
    if constexpr (Chunk::kCanBeAsync)
      for_each_piece(k, [&](int pass, int piece, const Stored* from, bool valid) {
        if (pass * parts / kPasses == part)
          copy_async<Chunk::kPieceBytes, Operand::kKeepsInL1>(
              address_of(pass, stage) + piece * Chunk::kPieceBytes, from, valid);
      });
  }
  INLINE void fetch(int k) {
    if constexpr (!Chunk::kCanBeAsync)
      for_each_piece(k, [&](int pass, int piece, const Stored* from, bool valid) {
        fetched[pass].load(piece, from, valid);
      });
  }
  INLINE void store_fetched(u32 stage) const {
    if constexpr (!Chunk::kCanBeAsync) {
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass)
        if (has_row(pass)) fetched[pass].store(address_of(pass, stage));
    }
  }

 private:
  struct Position {
    Offset offset;
    int at[kAxes > 0 ? kAxes : 1];
  };

  INLINE bool has_row(int pass) const {
    return (pass + 1) * kRowsPerPass <= kRows || first_row + pass * kRowsPerPass < kRows;
  }
  INLINE u32 address_of(int pass, u32 stage) const {
    return stage + destination + pass * kRowsPerPass * Layout::kPitch;
  }

  // Where element k of a row is, relative to the start of its window.
  INLINE Position tap_of(int k) const {
    Position tap;
    const int channel = kAxes > 0 ? divide(k, p.channels) : k;
    tap.offset = Operand::kAccess > 1 ? channel : channel * (Offset)pitches.channel;
#pragma unroll
    for (int i = 0; i < kAxes; ++i) {
      tap.at[i] = (i + 1 < kAxes ? divide(k, p.axes[i].taps) : k) * p.axes[i].dilation;
      tap.offset += tap.at[i] * (Offset)pitches.spatial[i];
    }
    return tap;
  }

  template <class Visit>
  INLINE void for_each_piece(int k_of_step, Visit visit) const {
#pragma unroll
    for (int piece = 0; piece < Chunk::kPieces; ++piece) {
      const int k = k_of_step + k_in_step + piece * Operand::kAccess;
      const Position tap = tap_of(k);
      const u32 valid_passes = k < k_end ? has_source : 0;
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        bool valid = valid_passes >> pass & 1;
#pragma unroll
        for (int i = 0; i < kAxes; ++i)
          valid &= (u32)(windows[pass].at[i] + tap.at[i]) < (u32)p.axes[i].size;
        if (has_row(pass)) visit(pass, piece, data + (windows[pass].offset + tap.offset), valid);
      }
    }
  }

  const TiledGemmParams& p;
  const TensorPitches& pitches;
  const Stored* data;
  int k_end;
  int first_row, k_in_step;
  u32 has_source = 0;  // A bit for each pass.
  u32 destination;     // Within a stage.
  Position windows[kPasses];
  Chunk fetched[kPasses];
};

}  // namespace keel::kernels
