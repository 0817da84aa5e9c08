#include "backend/cuda/driver/launcher.h"

#include <array>
#include <utility>

namespace keel::core::cuda {
namespace {

void launch(const Function& function, Invocation& call, CUstream stream) {
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{.gridDimX = static_cast<unsigned>(call.blocks),
                        .gridDimY = 1,
                        .gridDimZ = 1,
                        .blockDimX = static_cast<unsigned>(call.threads),
                        .blockDimY = 1,
                        .blockDimZ = 1,
                        .sharedMemBytes = static_cast<unsigned>(call.shared_bytes),
                        .hStream = stream,
                        .attrs = attributes.data()};
  // The same flag compiled the kernel's wait: see wait_for_prior_kernels in kernels/prelude.cuh.
  if (function.card.has_dependent_launch && call.may_start_early) {
    CUlaunchAttribute& starts_early = attributes[config.numAttrs++];
    starts_early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    starts_early.value.programmaticStreamSerializationAllowed = 1;
  }
  if (call.cluster_blocks > 1) {
    CUlaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {static_cast<unsigned>(call.cluster_blocks), 1, 1};
  }
  const Driver& driver = function.device.driver;
  std::vector<void*> arguments = call.arguments.pointers();
  // Every driver for a card with those attributes has the newer call.
  if (config.numAttrs > 0)
    KEEL_CU(driver, cuLaunchKernelEx, &config, function.entry, arguments.data(), nullptr);
  else
    KEEL_CU(driver, cuLaunchKernel, function.entry, config.gridDimX, 1, 1, config.blockDimX, 1, 1,
            config.sharedMemBytes, stream, arguments.data(), nullptr);
}

}  // namespace

std::vector<void*> Arguments::pointers() {
  std::vector<void*> all;
  all.reserve(starts_.size());
  for (const size_t start : starts_) all.push_back(&words_[start]);
  return all;
}

Enqueue launcher_of(std::shared_ptr<Function> function, Invocation invocation) {
  ensure(invocation.shared_bytes <= function->card.shared_bytes_per_block,
         "a kernel fits the card's shared memory");
  if (invocation.shared_bytes > function->shared_bytes) {
    KEEL_CU(function->device.driver, cuFuncSetAttribute, function->entry,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(invocation.shared_bytes));
    function->shared_bytes = invocation.shared_bytes;
  }
  const int carveout = function->card.has_dependent_launch && !invocation.needs_l1_cache
                           ? CU_SHAREDMEM_CARVEOUT_MAX_SHARED
                           : CU_SHAREDMEM_CARVEOUT_DEFAULT;
  if (std::exchange(function->carveout, carveout) != carveout)
    KEEL_CU(function->device.driver, cuFuncSetAttribute, function->entry,
            CU_FUNC_ATTRIBUTE_PREFERRED_SHARED_MEMORY_CARVEOUT, carveout);
  return [function = std::move(function), call = std::move(invocation)](CUstream stream) mutable {
    launch(*function, call, stream);
  };
}

}  // namespace keel::core::cuda
