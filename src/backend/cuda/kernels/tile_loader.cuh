// Brings one operand of an implicit GEMM from global to shared memory, a k-step at a time.
#pragma once

#include "backend/cuda/kernels/memory.cuh"
#include "backend/cuda/kernels/tiled_params.h"

namespace keel::kernels {

// What a TileLoader needs to know of its operand when it is compiled.
template <class StoredType, class SharedType, class OffsetType, int kAxesOfFilter, int kAccessWidth,
          bool kTransposed, bool kCached, bool kPooled, bool kFewTaps>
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
  static constexpr bool kHasFewTaps =
      kFewTaps;  // Those of all axes add up to kMostMaskedTaps or less.
};

// In every k-step, a thread loads the same 16-byte chunk of kPasses rows of the tile. It keeps the
// start of each row's filter window, and derives the tap and the channel from k at each step, so a
// step may span taps and the channels need no padding. Elements outside the image, or at or beyond
// `end_of_k`, are loaded as zeros.
//
// Every instruction here delays the warp's next multiplication, so a load takes only three: two for
// its address, and one that tests its row's mask of the taps which lie outside the image. That
// needs a whole pointer for each pass. Without kKeepsPointers, an offset takes its place.
template <class Operand, int kRows, int kRowBytes, int kThreads, class Layout, bool kKeepsPointers>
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
  // `source_row` maps a row of the tile to a row of the operand, in order from pass to pass. Those
  // from `rows` on are zeros: were they all to repeat the last one, their loads would queue at one
  // slice of the L2 cache.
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
      Position& window = windows[pass];
      window.taps = row < rows ? kBeyondK : ~0u;
      source_passes += row < rows;
      row = least(row, rows - 1);
      const int corner = Operand::kIsPooled ? row % 4 : 0;
      row >>= 2 * Operand::kIsPooled;
      window.offset = 0;
#pragma unroll
      for (int i = 0, first_bit = 0; i < kAxes; first_bit += p.axes[i++].taps.value) {
        const int index =
            (divide(row, p.axes[i].windows) << Operand::kIsPooled) + (corner >> i & 1);
        window.at[i] = index * p.axes[i].stride - p.axes[i].pad_begin;
        window.offset += window.at[i] * (Offset)pitches.spatial[i];
        if constexpr (kHasMasks) {
          const int2 inside = taps_inside(p.axes[i], window.at[i], window.at[i]);
          window.taps |= ((1u << inside.x) - 1 | (1u << p.axes[i].taps.value) - (1u << inside.y))
                         << first_bit;
        }
      }
      window.offset += row * (Offset)pitches.image;
      keep_in_register(window.taps);
    }
    // The compiler takes three instructions to add an offset to a pointer that all threads share.
    data += windows[0].offset;
    keep_in_register(data);
    keep_in_register(source_passes);
#pragma unroll
    for (int pass = kPasses - 1; pass >= 0; --pass) {
      windows[pass].offset -= windows[0].offset;
      if (pass > 0) keep_in_register(windows[pass].offset);
    }
  }

  // Chooses the step to load. The divisions are slow, so call this well before the loads.
  INLINE void seek(int k) {
    k_of_step = k;
    first_tap = tap_of(k + k_in_step);
  }

  // There are two paths, and the functions of the unused one do nothing. With cp.async, `copy`
  // loads the step into a stage; each call issues only share number `part` of `parts`, so that
  // the copies can be interleaved with multiplications. Without it, `fetch` loads the step into
  // registers, and `store_fetched` stores those to a stage.
  INLINE void copy(u32 stage, int part = 0, int parts = 1) const {
    if constexpr (Chunk::kCanBeAsync)
      for_each_piece([&](int pass, int piece, const Stored* from, bool valid) {
        if (pass * parts / kPasses == part)
          copy_async<Chunk::kPieceBytes, Operand::kKeepsInL1>(
              address_of(pass, stage) + piece * Chunk::kPieceBytes, from, valid);
      });
  }
  INLINE void fetch() {
    if constexpr (!Chunk::kCanBeAsync)
      for_each_piece([&](int pass, int piece, const Stored* from, bool valid) {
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
  static constexpr bool kHasMasks = kAxes > 0 && Operand::kHasFewTaps;
  static constexpr u32 kBeyondK = 1u << kMostMaskedTaps;

  struct Position {
    Offset offset;
    // With kHasMasks, a bit for each tap of each axis in turn, and kBeyondK. A window has the bits
    // of its taps outside the image, and a load is valid if its window and its tap share none.
    u32 taps;
    u32 valid_passes;  // Of a tap, without kHasMasks.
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
    tap.taps = k < k_end ? 0 : kBeyondK;
    tap.valid_passes = k < k_end ? source_passes : 0;
    const int channel = kAxes > 0 ? divide(k, p.channels) : k;
    tap.offset = Operand::kAccess > 1 ? channel : channel * (Offset)pitches.channel;
#pragma unroll
    for (int i = 0, first_bit = 0; i < kAxes; first_bit += p.axes[i++].taps.value) {
      const int index = i + 1 < kAxes ? divide(k, p.axes[i].taps) : k;
      if constexpr (kHasMasks) tap.taps |= bit_or_zero(first_bit + index);
      tap.at[i] = index * p.axes[i].dilation.value;
      tap.offset += tap.at[i] * (Offset)pitches.spatial[i];
    }
    return tap;
  }

  // Unlike C++'s shift, this is defined for any position.
  static INLINE u32 bit_or_zero(u32 position) {
    u32 bit;
    asm("shl.b32 %0, 1, %1;" : "=r"(bit) : "r"(position));
    return bit;
  }

  template <class Visit>
  INLINE void for_each_piece(Visit visit) const {
#pragma unroll
    for (int piece = 0; piece < Chunk::kPieces; ++piece) {
      const Position tap =
          piece == 0 ? first_tap : tap_of(k_of_step + k_in_step + piece * Operand::kAccess);
#pragma unroll
      for (int pass = 0; pass < kPasses; ++pass) {
        bool valid = kHasMasks ? (windows[pass].taps & tap.taps) == 0 : pass < tap.valid_passes;
#pragma unroll
        for (int i = 0; !kHasMasks && i < kAxes; ++i)
          valid &= (u32)(windows[pass].at[i] + tap.at[i]) < (u32)p.axes[i].size;
        Offset offset = windows[pass].offset + tap.offset;
        if constexpr (!kKeepsPointers) keep_in_register(offset);
        if (has_row(pass)) visit(pass, piece, data + offset, valid);
      }
    }
  }

  const TiledGemmParams& p;
  const TensorPitches& pitches;
  const Stored* data;
  int k_end;
  int first_row, k_in_step;
  u32 source_passes = 0;  // The later ones are beyond the operand.
  u32 destination;        // Within a stage.
  int k_of_step;
  Position first_tap;  // Of that step.
  Position windows[kPasses];
  Chunk fetched[kPasses];
};

}  // namespace keel::kernels
