#include "backend/cpu/matrix/methods.h"

#include <algorithm>

#include "backend/cpu/matrix/amx_kernel.h"
#include "backend/cpu/matrix/product_kernel.h"
#include "backend/cpu/matrix/schedule.h"
#include "backend/cpu/matrix/sliding_kernel.h"
#include "backend/cpu/matrix/winograd_kernel.h"

namespace keel::core::cpu {
namespace {

// At most one, which is faster than the direct method.
struct Shortcut {
  std::optional<WinogradSchedule> winograd;
  std::optional<AmxSchedule> amx;

  Shortcut(const Product& product, const Machine& machine)
      : winograd(WinogradSchedule::of(product, machine)), amx(AmxSchedule::of(product, machine)) {
    if (winograd && amx) winograd->cost < amx->cost ? amx.reset() : winograd.reset();
  }

  int64_t workspace_bytes() const {
    return winograd ? winograd->workspace_bytes : amx ? amx->workspace_bytes : 0;
  }
};

}  // namespace

ProductWorkspace product_workspace(const Product& product, const Machine& machine) {
  if (product.is_depthwise)
    return {sliding_workspace_bytes(product), sliding_workspace_bytes(product)};
  const int64_t direct = Schedule(product, machine).workspace_bytes;
  return {direct, std::max(direct, Shortcut(product, machine).workspace_bytes())};
}

HostBackend::Kernel fastest_kernel(const Product& product, const Launch& launch, Machine& machine) {
  if (product.is_depthwise) return sliding_kernel(product, launch, machine);
  if (const Shortcut shortcut(product, machine);
      shortcut.workspace_bytes() <= launch.workspace_bytes) {
    if (shortcut.winograd) return winograd_kernel(product, *shortcut.winograd, launch, machine);
    if (shortcut.amx) return amx_kernel(product, *shortcut.amx, launch, machine);
  }
  return product_kernel(product, launch, machine);
}

}  // namespace keel::core::cpu
