#include "backend/cuda/providers.h"

#include "backend/cuda/matrix/depthwise.h"
#include "backend/cuda/matrix/sm90/provider.h"
#include "backend/cuda/matrix/tiled/provider.h"
#include "backend/cuda/vendor/library_provider.h"

namespace keel::core::cuda {

Providers make_providers(const Device& device, const Card& card) {
  Providers all;
  all.push_back(make_depthwise_provider(card));
  if (card.has_wgmma) all.push_back(sm90::make_provider(device, card));
  tiled::add_providers(all, card);
  add_library_providers(all, device);
  return all;
}

}  // namespace keel::core::cuda
