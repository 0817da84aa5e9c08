// Brings tiles of one head of an attention's operand from global to shared memory.
#pragma once

#include "backend/cuda/kernels/attention_operand.h"
#include "backend/cuda/kernels/warp_math.cuh"

namespace keel::kernels {

// For `columns`, if every tile lies within them. The compiler then drops the bounds check.
constexpr int kNoEnd = -1;

// A tile is kRows x kWidth, and one load takes kAccess elements. Loads through registers are issued
// in batches of about kBatchLoads, so that their latencies overlap.
template <class Config, int kRows, int kWidth, int kAccess, int kBatchLoads = 4>
class RowLoader {
  using Stored = typename Config::Stored;
  using Chunk = StagedChunk<Stored, typename Config::Shared, kAccess>;
  static constexpr int kChunks = kWidth / Chunk::kElements;
  static constexpr int kRowsPerPass = Config::kThreads / kChunks;
  static constexpr int kPasses = (kRows + kRowsPerPass - 1) / kRowsPerPass;
  static constexpr int kBatch = (kBatchLoads + Chunk::kPieces - 1) / Chunk::kPieces;

 public:
  using Layout = typename Config::template Layout<kWidth * sizeof(typename Config::Shared)>;

  INLINE void start(const AttentionOperand& operand, int image, int head) {
    data = operand.row<Stored>(image, head, row()) + column();
    pitch = operand.row_pitch;
    keep_in_register(data);
  }

  // What lies beyond the operand's `rows` or `columns` is loaded as zeros.
  INLINE void load(u32 memory, int first_row, int rows, int first_column, int columns) const {
    if (Config::kThreads % kChunks != 0 && row() >= kRowsPerPass) return;
    const Stored* from = data + first_row * pitch + first_column;
    const auto has_row = [&](int pass) {
      return (pass + 1) * kRowsPerPass <= kRows || row() + pass * kRowsPerPass < kRows;
    };
    const auto address_of = [&](int pass) {
      return memory + Layout::offset(row() + pass * kRowsPerPass, threadIdx.x % kChunks);
    };
#pragma unroll
    for (int first = 0; first < kPasses; first += kBatch) {
      Chunk chunks[kBatch];
#pragma unroll
      for (int i = 0; i < kBatch * Chunk::kPieces; ++i) {
        const int pass = first + i / Chunk::kPieces, piece = i % Chunk::kPieces;
        if (pass >= kPasses || !has_row(pass)) continue;
        const Stored* source = from + pass * kRowsPerPass * pitch + piece * kAccess;
        const bool valid =
            pass * kRowsPerPass < rows - first_row - (int)row() &&
            (columns == kNoEnd || piece * kAccess < columns - first_column - column());
        if constexpr (Chunk::kCanBeAsync)
          copy_async<Chunk::kPieceBytes>(address_of(pass) + piece * Chunk::kPieceBytes, source,
                                         valid);
        else
          chunks[pass - first].load(piece, source, valid);
      }
      if constexpr (!Chunk::kCanBeAsync) {
#pragma unroll
        for (int pass = first; pass < first + kBatch; ++pass)
          if (pass < kPasses && has_row(pass)) chunks[pass - first].store(address_of(pass));
      }
    }
    commit_async_copies();
  }

 private:
  static INLINE u32 row() { return threadIdx.x / kChunks; }
  static INLINE int column() { return threadIdx.x % kChunks * Chunk::kElements; }

  const Stored* data;
  i64 pitch;
};

}  // namespace keel::kernels
