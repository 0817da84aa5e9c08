#include "unit/amx.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstring>

#include "backend/cpu/simd/targets.h"
// Highway's headers come after its targets are set.
#include "backend/cpu/simd/amx-inl.h"
#include "base/error.h"

namespace keel::core::test {
namespace {

class EmulatedTiles {
 public:
  static void configure() { is_configured = true; }
  static void release() { is_configured = false; }

  template <int kTile>
  void zero() {
    ensure(is_configured, "tiles are configured");
    tiles_[kTile] = {};
  }
  template <int kTile>
  void load(const float* from, int64_t pitch) {
    for (int64_t row = 0; row < kSide; ++row)
      std::memcpy(tiles_[kTile][row].data(), from + row * pitch, sizeof(Row));
  }
  template <int kTile>
  void store(float* to, int64_t pitch) {
    for (int64_t row = 0; row < kSide; ++row)
      std::memcpy(to + row * pitch, tiles_[kTile][row].data(), sizeof(Row));
  }
  template <typename Element, int kSums, int kA, int kB>
  void multiply() {
    multiply<Element>(tiles_[kSums], tiles_[kA], tiles_[kB]);
  }

 private:
  static constexpr int64_t kSide = cpu::kAmxSide;
  using Row = std::array<uint32_t, kSide>;
  using Tile = std::array<Row, kSide>;

  template <typename Element>
  [[gnu::noinline]] static void multiply(Tile& sums, const Tile& a, const Tile& b) {
    for (int64_t row = 0; row < kSide; ++row)
      for (int64_t k = 0; k < kSide; ++k)
        for (int64_t column = 0; column < kSide; ++column)
          add_products<Element>(sums[row][column], a[row][k], b[k][column]);
  }

  template <typename Element>
  static void add_products(uint32_t& sum, uint32_t a, uint32_t b) {
    if constexpr (std::is_same_v<Element, float>) {
      const float pair = half(a) * half(b) + half(a >> 16) * half(b >> 16);
      sum = std::bit_cast<uint32_t>(std::bit_cast<float>(sum) + pair);
    } else {
      for (const int shift : {0, 8, 16, 24})
        sum += static_cast<Element>(a >> shift) * static_cast<int8_t>(b >> shift);
    }
  }

  // A subnormal number counts as zero.
  static float half(uint32_t bits) { return bits & 0x7F80 ? std::bit_cast<float>(bits << 16) : 0; }

  static inline thread_local bool is_configured = false;
  std::array<Tile, 8> tiles_{};
};

cpu::AmxKernels preferred(cpu::AmxKernels amx) {
  for (cpu::AmxMultiplier* each :
       {&amx.unsigned_bytes, &amx.signed_bytes, &amx.rounded_floats, &amx.split_floats})
    each->start_cost = -1e12;
  return amx;
}

}  // namespace

cpu::Kernels kernels_preferring_amx() {
  cpu::Kernels kernels(cpu::choose_isa());
  static const cpu::AmxKernels kAmx =
      preferred(kernels.amx ? *kernels.amx : cpu::HWY_NAMESPACE::kAmxKernelsOn<EmulatedTiles>);
  kernels.amx = &kAmx;
  return kernels;
}

}  // namespace keel::core::test
