// The arguments of the opaque primitives' kernels. Both the host compiler and NVRTC read this file.
//
// codegen/opaque.cpp writes each kernel's Config. In all of them, `Element` is the stored type of
// the first input, and `load` converts one to the type that arithmetic is done in.
#pragma once

namespace keel::kernels {

constexpr int kScanThreads = 256;

struct ScanParams {
  const void* in;
  void* out;
  void* tile_totals;
  long long rows, length;
  long long tiles;  // In a row.
  bool has_tile_totals;
};

constexpr int kScatterThreads = 256;

enum class ScatterPhase { Clear, Link, Apply };

struct ScatterParams {
  const void* data;
  const void* positions;
  const void* updates;
  void* out;
  void* lists;  // A head for each row, and then a link for each update.
  long long rows, update_count;
  long long width;  // Of a row, in Config::Item.
  ScatterPhase phase;
};

constexpr int kSortThreads = 1024;
constexpr int kSortTile = 2 * kSortThreads;

struct MergeSortParams {
  const void* in;
  void* out;
  const void* from;  // The sorted runs to merge. Null in the first pass, which sorts `in`.
  void* to;          // Null in the last pass, which writes indices to `out`.
  long long rows, length;
  long long runs, run_length;  // Of a row, as this pass reads it.
  long long keep;              // Of each run that it writes.
};

// As many 64-bit entries as fit in 48 KiB of shared memory.
constexpr int kMostRanked = 6000;
constexpr int kDigitBits = 11;

struct RadixSelectParams {
  const void* in;
  void* out;
  void* histograms;  // For each row: one for each digit, and then the number of finalists.
  void* finalists;
  long long rows;
  unsigned length, keep;
  unsigned most_finalists;
  unsigned blocks_per_row;
  int index_shift;  // Moves an index to the top of an entry's low word.
  int digits;
  int phase;
};

constexpr int kNmsThreads = 1024;
constexpr int kNmsChunk = 128;

struct NmsParams {
  const void* boxes;
  const void* candidates;  // For each row, indices of boxes, the best first.
  const void* iou_threshold;
  const void* most_kept;
  void* out;         // A byte for each candidate: whether it is kept.
  void* kept_boxes;  // Scratch, used if there are no `masks`.
  void* masks;
  long long rows;  // One for each class of each image.
  long long classes, box_count, candidate_count;
  bool makes_masks;
};

constexpr int kRecurrenceThreads = 1024;

struct RecurrenceParams {
  const void* initial;
  const void* weights;
  const void* terms;
  void* out;
  void* gates;  // Scratch.
  long long sequences, steps, batch, hidden_size;
};

}  // namespace keel::kernels
