// What the hand-written kernels are put together from.
#pragma once

#include <string>
#include <vector>

#include "backend/cuda/driver.h"
#include "plan/problem.h"

namespace keel::core::cuda::hopper {

constexpr int64_t kWarpgroup = 128;
constexpr int64_t kMostSharedBytes = 227 << 10;
// For aligning the rest, and for the barriers.
constexpr int64_t kSpareSharedBytes = 2 << 10;

// Coordinates have 32 bits, and a tile reaches past the end.
constexpr int64_t kMostRows = 1 << 30;

// Whether the piece is made of runs along `inner` that each start on 16 bytes, as the copy engine
// needs.
bool is_aligned(const Piece& piece, size_t inner, DType dtype);

// A tensor as the copy engine sees it, innermost axis first.
struct Source {
  const std::byte* data = nullptr;
  DType dtype = DType::F16;
  Extents shape;
  Extents strides;  // In elements. The first is 1.
};

// A box arrives as dense rows, swizzled by their width, which is 32, 64 or 128 bytes.
CUtensorMap map_of_boxes(const Device& device, const Source& source, const Extents& box);

// For the width and then the height of an image: where its first window starts, how far past the
// last element its last one starts, and the step between them.
struct Sweep {
  int before = 0;
  int beyond = 0;
  int stride = 1;
};
CUtensorMap map_of_windows(const Device& device, const Source& source, int64_t channels,
                           int64_t windows, const Sweep& across, const Sweep& down);

// The function `multiply`, which adds 64 rows by 32 bytes times as many of `columns` rows to a
// warpgroup's sums. With `from_registers` the first factor is in registers, the second is
// transposed, and the sums are always kept.
std::string multiply_function(DType first, DType second, int64_t columns, bool from_registers);

// A kernel's arguments after its maps.
class Arguments {
 public:
  void add(const std::string& declaration, uint64_t word);
  void add_numbers(const char* type, std::initializer_list<std::pair<const char*, int64_t>> all);

  std::string declarations;  // Each after a comma.
  std::vector<uint64_t> words;
};

std::string constants(std::initializer_list<std::pair<const char*, int64_t>> all);

}  // namespace keel::core::cuda::hopper
