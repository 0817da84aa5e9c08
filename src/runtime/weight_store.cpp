#include "runtime/weight_store.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>

#include "base/checked.h"

namespace keel::core {
namespace {

// Equal for two weights that are packed to the same bytes.
Fingerprint content_of(const Weight& weight) {
  const Tensor& source = weight.source;
  const XXH128_hash_t hash = XXH3_128bits(source.data(), source.bytes());
  Fingerprint key = Fingerprint{hash.high64, hash.low64}.with(weight.bytes);
  for (const int64_t size : source.shape()) key = key.with(size);
  for (const Dim& stride : weight.layout.strides(to_shape(source.shape())))
    key = key.with(stride.fingerprint());
  if (const auto& panels = weight.layout.panels) key = key.with(panels->axis).with(panels->width);
  return key;
}

}  // namespace

// Those weights that no other variant has go into one new block, which is the last of its blocks.
bool WeightStore::place(Variant& variant) {
  std::erase_if(by_content_, [](const auto& entry) { return entry.second.block.expired(); });
  std::vector<std::vector<std::byte*>> addresses;
  std::vector<std::shared_ptr<Allocator::Memory>> blocks;
  int64_t new_bytes = 0;
  for (const Stage& stage : variant.staged.stages) {
    addresses.emplace_back();
    for (const Weight& weight : stage.schedule->weights) {
      const auto found = has_variants_ ? by_content_.find(content_of(weight)) : by_content_.end();
      const auto block = found == by_content_.end() ? nullptr : found->second.block.lock();
      addresses.back().push_back(block ? found->second.address : nullptr);
      if (!block) new_bytes += round_up(weight.bytes, kAlignment);
      if (block && std::ranges::count(blocks, block) == 0) blocks.push_back(block);
    }
  }
  std::byte* next = nullptr;
  if (new_bytes > 0) {
    blocks.push_back(std::make_shared<Allocator::Memory>(allocator_.allocate(new_bytes)));
    if (!(next = blocks.back()->get())) return false;
  }
  for (size_t stage = 0; stage < addresses.size(); ++stage)
    for (size_t i = 0; i < addresses[stage].size(); ++i) {
      Weight& weight = variant.staged.stages[stage].schedule->weights[i];
      if (addresses[stage][i] || weight.bytes == 0)
        weight.source = Tensor(weight.source.dtype(), {}, nullptr);
      else
        addresses[stage][i] = std::exchange(next, next + round_up(weight.bytes, kAlignment));
    }
  variant.weights.addresses = std::move(addresses);
  variant.weights.blocks = std::move(blocks);
  return true;
}

bool WeightStore::upload(Variant& variant, Stream& stream) {
  Variant::Weights& placed = variant.weights;
  if (placed.are_uploaded) return true;
  const std::scoped_lock lock(mutex_);
  if (placed.addresses.empty() && !place(variant)) return false;
  // Each source is freed as soon as it is uploaded, so that the host never holds all weights twice.
  // After a cancellation, the next call goes on with those that are left.
  for (size_t stage = 0; stage < placed.addresses.size(); ++stage)
    for (size_t i = 0; i < placed.addresses[stage].size(); ++i) {
      Weight& weight = variant.staged.stages[stage].schedule->weights[i];
      if (!weight.source.data()) continue;
      std::byte* const to = placed.addresses[stage][i];
      if (is_discrete_)
        stream.copy_and_wait(to, weight.packed().data(), weight.bytes);
      else
        weight.pack(to);
      if (has_variants_) by_content_[content_of(weight)] = {placed.blocks.back(), to};
      weight.source = {};
    }
  placed.are_uploaded = true;
  return true;
}

}  // namespace keel::core
