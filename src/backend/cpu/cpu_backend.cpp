#include "backend/cpu/cpu_backend.h"

#include <algorithm>

#include "backend/cpu/machine.h"
#include "backend/cpu/matrix/attention_kernel.h"
#include "backend/cpu/matrix/methods.h"
#include "backend/cpu/nest/nest_kernel.h"
#include "backend/cpu/opaque_kernels.h"
#include "backend/cpu/peaks.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "plan/host_backend.h"

namespace keel::core {
namespace cpu {
namespace {

class CpuBackend final : public HostBackend {
 public:
  CpuBackend(const Kernels& kernels, int threads, Precision precision,
             std::vector<std::string> warnings)
      : machine_{kernels, ThreadPool(threads), precision == Precision::Bf16 && kernels.amx},
        warnings_(std::move(warnings)) {}

  std::string name() const override { return "cpu"; }
  Precision precision() const override {
    return machine_.rounds_to_bfloat16 ? Precision::Bf16 : Precision::Fp32;
  }
  std::vector<std::string> warnings() const override { return warnings_; }

  // The last cache is shared with other programs, however large it is, and each thread has a second
  // of its own.
  DeviceRates rates() const override {
    static const int64_t kShared = std::min<int64_t>(os::cache_bytes() / 4, 8 << 20);
    const int64_t own = int64_t{machine_.pool.threads()} << 20;
    return {.cache_bytes = static_cast<double>(std::max(kShared, own))};
  }

  bool has_attention(DType type, const Shape&, const Shape&) const override {
    return type == DType::F32;
  }

  bool multiplies(DType type) const override { return type != DType::F8; }
  int64_t channel_multiple(DType type) const override {
    return is_eight_bit(type) && multiplies(type) ? 4 : 1;
  }
  bool has_free_epilogues() const override { return true; }
  bool has_free_grouped_epilogues() const override { return true; }
  bool holds_channels_last() const override { return true; }
  bool has_pool_kernel(const Node& node) const override { return is_sliding_pool(node); }

  Layout weight_layout(const Node& node, const TensorType& weights) const override {
    return packed_layout(node, weights, machine_.kernels.matrix);
  }

  bool reads_in_place(const Node& node, size_t input, const Strided& operand) const override {
    const size_t rank = operand.type.rank();
    const auto is_contiguous = [&](size_t axis) {
      return operand.strides[axis].is(1) || operand.type.shape[axis].is(1);
    };
    if (input == 0 && is_eight_bit(operand.type.dtype)) return false;
    if (node.as<Conv>()) return input == 1 || is_contiguous(rank == 1 ? 0 : 1);
    // A matrix may be transposed, but what an epilogue adds may not.
    const bool is_matrix = input < 2 || node.as<Attention>();
    return is_contiguous(rank - 1) || (is_matrix && is_contiguous(rank - 2));
  }

  std::optional<Peaks> measure_peaks() override { return cpu::measure_peaks(machine_); }

  // A smaller product may be cut up differently and need more, so a counted one has room to spare.
  int64_t workspace_bytes(const Step& step, const Bindings& bindings) const override {
    constexpr int64_t kRoomPerThread = 512 << 10;
    const bool varies = step.node->role() == Role::Matrix && !step.count_symbols.empty();
    return std::max(needed_bytes(step, bindings, &ProductWorkspace::fastest),
                    varies ? kRoomPerThread * machine_.pool.threads() : 0);
  }

  Kernel kernel_for(const Launch& launch) override {
    const bool is_opaque = launch.step->node->role() == Role::Opaque;
    if (!launch.step->count_symbols.empty() &&
        needed_bytes(*launch.step, *launch.bindings, &ProductWorkspace::least) >
            launch.workspace_bytes)
      return is_opaque ? reference_kernel(launch) : nest_kernel(launch, machine_);
    if (is_opaque) return opaque_kernel(launch, machine_);
    if (const auto product = Product::of(*launch.step, *launch.bindings, machine_.kernels))
      return fastest_kernel(*product, launch, machine_);
    if (const auto attention = BlockedAttention::of(*launch.step, *launch.bindings, machine_))
      return attention->kernel(launch);
    return nest_kernel(launch, machine_);
  }

 private:
  int64_t needed_bytes(const Step& step, const Bindings& bindings,
                       int64_t ProductWorkspace::* which) const {
    if (step.node->role() == Role::Opaque) return opaque_workspace_bytes(step, bindings, machine_);
    if (const auto product = Product::of(step, bindings, machine_.kernels))
      return product_workspace(*product, machine_).*which;
    const auto attention = BlockedAttention::of(step, bindings, machine_);
    return attention ? attention->workspace_bytes() : 0;
  }

  mutable Machine machine_;  // Its pool is safe to share between threads.
  std::vector<std::string> warnings_;
};

}  // namespace
}  // namespace cpu

std::unique_ptr<Backend> make_cpu_backend(int threads, Precision precision,
                                          std::vector<std::string> warnings) {
  return std::make_unique<cpu::CpuBackend>(cpu::Kernels(cpu::choose_isa()), threads, precision,
                                           std::move(warnings));
}

std::unique_ptr<Backend> make_cpu_backend(const cpu::Kernels& kernels, int threads,
                                          Precision precision) {
  return std::make_unique<cpu::CpuBackend>(kernels, threads, precision, std::vector<std::string>());
}

}  // namespace keel::core
