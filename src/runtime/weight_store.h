// Puts an engine's weights on its device. Any thread may call it.
#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "runtime/variant.h"

namespace keel::core {

class WeightStore {
 public:
  // If `has_variants`, weights are found by their content, so that variants share equal ones.
  WeightStore(Allocator& allocator, bool is_discrete, bool has_variants)
      : allocator_(allocator), is_discrete_(is_discrete), has_variants_(has_variants) {}

  // Says whether the variant's weights are on the device, which they are unless it has no room.
  bool upload(Variant& variant, Stream& stream);

 private:
  struct Uploaded {
    std::weak_ptr<Allocator::Memory> block;
    std::byte* address = nullptr;
  };

  bool place(Variant& variant);

  Allocator& allocator_;
  bool is_discrete_;
  bool has_variants_;
  std::mutex mutex_;
  std::map<Fingerprint, Uploaded> by_content_;
};

}  // namespace keel::core
