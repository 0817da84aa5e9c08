#include "backend/cpu/matrix/byte_shift.h"

#include <algorithm>
#include <array>
#include <cstring>

namespace keel::core::cpu {

ByteShift choose_shift(DType dtype, const RowTable& rows, const Segments& segments,
                       const ByteKernels& kernels) {
  const int flip = dtype == kernels.native ? 0 : kernels.native == DType::U8 ? 128 : -128;
  if (!kernels.saturates) return {flip};

  constexpr int64_t kPlaces = 32;
  std::array<uint8_t, 4 * kPlaces> sample{};
  const float* const* middle = rows.a + segments.count / 2 * rows.count;
  for (int64_t i = 0; i < kPlaces; ++i)
    std::memcpy(&sample[4 * i],
                middle[i * rows.count / kPlaces] + i % std::min(segments.depth, kPlaces), 4);
  for (uint8_t& x : sample) x ^= flip & 128;

  const auto remainders = [&](int floor) {
    int count = 0;
    for (size_t i = 0; i < sample.size(); i += 2)
      count +=
          std::min(sample[i], sample[i + 1]) < floor || sample[i] + sample[i + 1] - 2 * floor > 256;
    return count;
  };
  // For unsigned activations, for a ReLU's signed ones, for a leaky one's, and for any others.
  return {flip, std::ranges::min({0, 128, 96, 64}, {}, remainders)};
}

}  // namespace keel::core::cpu
