// The arguments of the opaque primitives' kernels. Both the host compiler and NVRTC read this file.
//
// codegen/opaque.cpp writes each kernel's Config. In all of them, `Element` is the stored type of
// the first input, and `load` converts one to the type that arithmetic is done in.
#pragma once

namespace keel::kernels {

// A size that a held count may decide. Grids and workspaces are made for `most`.
struct Size {
  long long most;
  const long long* held;  // In the count table. Null if the size is `most`.
};

// Each kernel also has a `status`, in the count table or null. Unless that is 0, an earlier count
// has broken a requirement, and the kernel does nothing.

constexpr int kScanThreads = 256;

struct ScanParams {
  const void* in;
  void* out;
  void* tile_totals;
  const long long* status;
  Size rows, length;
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
  const long long* status;
  Size rows, update_count;
  Size width;  // Of a row, in elements.
  ScatterPhase phase;
};

constexpr int kCompactThreads = 1024;
constexpr int kCompactChunk = 16 * kCompactThreads;

struct CompactParams {
  const void* flags;
  void* out;
  void* tile_counts;
  const long long* status;
  Size length, out_length;
  int tiles;  // At most kCompactThreads.
  bool has_tile_counts;
};

constexpr int kSortThreads = 1024;
constexpr int kSortTile = 2 * kSortThreads;

struct MergeSortParams {
  const void* in;
  void* out;
  void* halves[2];  // Of the workspace. A pass reads runs from one and writes runs to the other.
  const long long* status;
  Size rows, length, keep;
  int pass;
};

// As many 64-bit entries as fit in 48 KiB of shared memory.
constexpr int kMostRanked = 6000;
constexpr int kDigitBits = 11;

struct RadixSelectParams {
  const void* in;
  void* out;
  void* histograms;  // For each row: one for each digit, and then the number of finalists.
  void* finalists;
  const long long* status;
  Size rows, length, keep;
  unsigned most_finalists;
  unsigned blocks_per_row;
  int index_shift;  // Moves an index to the top of an entry's low word.
  int digits;
  int phase;
};

constexpr int kNmsThreads = 1024;
constexpr int kNmsChunk = 128;
// Masks are made for rows of this many chunks, and for at most this many pairs of chunks in all.
constexpr int kFewestMaskedChunks = 3;
constexpr int kMostMaskedChunks = 64;
constexpr int kMostMasks = kMostMaskedChunks * kMostMaskedChunks;

struct NmsParams {
  const void* boxes;
  const void* candidates;  // For each row, indices of boxes, the best first.
  const void* iou_threshold;
  const void* most_kept;
  void* out;      // A byte for each candidate: whether it is kept.
  void* scratch;  // For the bit masks of overlaps, or without them for the kept boxes.
  const long long* status;
  Size images, classes, box_count, candidate_count;
  bool makes_masks;
};

constexpr int kRecurrenceThreads = 1024;

struct RecurrenceParams {
  const void* initial;
  const void* weights;
  const void* terms;
  void* out;
  void* gates;  // Scratch.
  const long long* status;
  Size directions, steps, batch, hidden_size;
};

}  // namespace keel::kernels
