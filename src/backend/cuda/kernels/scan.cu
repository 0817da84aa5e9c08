// An inclusive prefix scan of each row, as reduce-then-scan. A long row is cut into tiles: the
// first pass stores each tile's total, and the second scans each tile from the totals of those
// before it.
//
// Config has the accumulator type `Total`, `identity`, `combine`, and `to_element`.
#include "backend/cuda/kernels/opaque.cuh"

namespace keel::kernels {

// Scans one value from each thread, starting from `carry`, and adds the block's total to that.
template <class Config, class Total>
INLINE Total block_scan(Total x, Total& carry) {
  constexpr int kWarps = kScanThreads / 32;
  __shared__ Total warp_totals[kWarps];
  const int lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  for (int step = 1; step < 32; step *= 2) {
    const Total before = __shfl_up_sync(~0u, +x, step);
    if (lane >= step) x = Config::combine(before, x);
  }
  if (lane == 31) warp_totals[warp] = x;
  __syncthreads();
  for (int i = 0; i < kWarps; ++i) {
    if (i == warp) x = Config::combine(carry, x);
    carry = Config::combine(carry, warp_totals[i]);
  }
  __syncthreads();
  return x;
}

template <class Config>
__global__ void __launch_bounds__(kScanThreads) scan(const ScanParams p) {
  using Total = typename Config::Total;
  const auto* in = (const typename Config::Element*)p.in;
  auto* out = (typename Config::Element*)p.out;
  auto* tile_totals = (Total*)p.tile_totals;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 rows = value_of(p.rows), length = value_of(p.length);
  const i64 tile_length = (length + p.tiles - 1) / p.tiles;
  for (i64 item = blockIdx.x; item < rows * p.tiles; item += gridDim.x) {
    const i64 row = item / p.tiles, tile = item % p.tiles;
    const i64 end = least(length, (tile + 1) * tile_length);
    Total carry = Config::identity();
    for (i64 i = threadIdx.x; p.has_tile_totals && i - threadIdx.x < tile; i += kScanThreads)
      block_scan<Config, Total>(i < tile ? tile_totals[row * p.tiles + i] : Config::identity(),
                                carry);
    for (i64 i = tile * tile_length + threadIdx.x; i - threadIdx.x < end; i += kScanThreads) {
      const Total total = block_scan<Config, Total>(
          i < end ? (Total)Config::load(in[row * length + i]) : Config::identity(), carry);
      if (p.has_tile_totals && i < end) out[row * length + i] = Config::to_element(total);
    }
    if (!p.has_tile_totals && threadIdx.x == 0) tile_totals[item] = carry;
  }
}

}  // namespace keel::kernels
