// Scatter of whole rows, in three launches: clear a linked list for each row, link the updates into
// those lists, and apply them. So it needs no atomic operation on the element type. Links count
// from 1, and 0 ends a list. Without a reduction only the last update counts, so only that is
// linked.
//
// Config has `kReduces`, the unit of copying `Item`, and what scan.cu needs.
#include "backend/cuda/kernels/opaque.cuh"

namespace keel::kernels {

template <class Config>
__global__ void __launch_bounds__(kScatterThreads) scatter(const ScatterParams p) {
  using Item = typename Config::Item;
  const Item* updates = (const Item*)p.updates;
  u64* heads = (u64*)p.lists;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 rows = value_of(p.rows);
  const i64 width = value_of(p.width) / (i64)(sizeof(Item) / sizeof(typename Config::Element));
  u64* next = heads + rows;
  const i64 count = p.phase == ScatterPhase::Clear  ? rows
                    : p.phase == ScatterPhase::Link ? value_of(p.update_count)
                                                    : rows * width;
  for (i64 i = blockIdx.x * (i64)kScatterThreads + threadIdx.x; i < count;
       i += gridDim.x * (i64)kScatterThreads) {
    if (p.phase == ScatterPhase::Clear) {
      heads[i] = 0;
    } else if (p.phase == ScatterPhase::Link) {
      const i64 row = ((const i64*)p.positions)[i];
      if (row < 0 || row >= rows) continue;
      if (Config::kReduces)
        next[i] = atomicExch(heads + row, i + 1);
      else
        atomicMax(heads + row, i + 1);
    } else {
      const i64 row = i / width, column = i - row * width;
      u64 link = heads[row];
      Item result = !Config::kReduces && link ? updates[(link - 1) * width + column]
                                              : ((const Item*)p.data)[i];
      if constexpr (Config::kReduces) {
        if (link) {
          typename Config::Total total = Config::load(result);
          for (; link; link = next[link - 1])
            total = Config::combine(total, Config::load(updates[(link - 1) * width + column]));
          result = Config::to_element(total);
        }
      }
      ((Item*)p.out)[i] = result;
    }
  }
}

}  // namespace keel::kernels
