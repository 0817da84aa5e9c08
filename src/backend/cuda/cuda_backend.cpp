#include "backend/cuda/cuda_backend.h"

#include <algorithm>

#include "backend/cuda/codegen/coarsening.h"
#include "backend/cuda/codegen/opaque.h"
#include "backend/cuda/cuda_stream.h"
#include "backend/cuda/driver/transfers.h"
#include "backend/cuda/matrix/tiled/flash_attention.h"
#include "backend/cuda/vendor/library_provider.h"
#include "graph/dim_bounds.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "passes/passes.h"

namespace keel::core {
namespace cuda {
namespace {

// Tensor cores take their operands 16 bytes at a time.
constexpr int64_t kOperandAlignment = 16;

// Whether these axes, outermost first, can be merged into one.
bool can_merge(const Strided& operand, const Axes& axes) {
  std::optional<Dim> next;
  for (size_t i = axes.size(); i-- > 0;) {
    const Dim& size = operand.type.shape[axes[i]];
    if (size.is(1)) continue;
    if (next && *next != operand.strides[axes[i]]) return false;
    next = operand.strides[axes[i]] * size;
  }
  return true;
}

// Whether `inner` is contiguous, and the rows along it are aligned and do not overlap.
bool provably_has_aligned_rows(const Strided& operand, size_t inner) {
  const int64_t multiple = kOperandAlignment / size_of(operand.type.dtype);
  const Shape& shape = operand.type.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim& stride = operand.strides[axis];
    if (axis == inner || shape[axis].is(1)) continue;
    const bool is_apart =
        stride.value() ? provably_nonnegative(stride - shape[inner]) : provably_nonnegative(stride);
    if (!provably_multiple(stride, multiple) || !is_apart) return false;
  }
  return operand.strides[inner].is(1) && provably_multiple(operand.offset, multiple);
}

// Tensor cores load both operands along K. A large product is worth a copy of one that lies the
// other way, while a small one loads it an element at a time.
bool needs_k_innermost(const Node& node) {
  constexpr double kLargeSide = 256;
  const Shape& shape = node.type.shape;
  return node.as<MatMul>() && typical(shape.back()) >= kLargeSide &&
         typical(shape[shape.size() - 2]) >= kLargeSide;
}

// Splitting these pays even for an output with about as many tiles as the card has SMs.
bool has_long_sums(const Step& step) {
  constexpr double kLong = 8192;
  const Shape& weights = step.inputs[1].type.shape;
  return step.node->as<Conv>() && typical(product({weights.begin() + 1, weights.end()})) >= kLong;
}

bool is_dense_half_layer(const Step& step) {
  const auto* conv = step.node->as<Conv>();
  return is_half(step.inputs[0].type.dtype) && step.inputs[1].is_weight &&
         (conv ? conv->groups == 1 && conv->windows.size() <= 2 : step.inputs[1].type.rank() == 2);
}

// A second, each way: what 16 lanes reach of PCIe 5 from Hopper on, of 4 from Ampere on, and of 3.
double pcie_bytes(const Card& card) {
  return card.architecture >= 90 ? 4.8e10 : card.architecture >= 80 ? 2.4e10 : 1.2e10;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Driver& driver, int ordinal, Precision precision)
      : state_(driver, ordinal, precision), precision_(state_.selector.precision()) {}

  std::string name() const override { return format("cuda:{}", state_.device.ordinal); }
  Precision precision() const override { return precision_; }
  int64_t context_bytes() const override { return state_.device.context_bytes; }
  double context_seconds() const override { return state_.device.seconds_to_start; }
  std::optional<GpuSetup> gpu_setup() const override {
    return GpuSetup{format("sm_{}", card().architecture), state_.selector.libraries()};
  }
  bool is_discrete() const override { return true; }

  // Leaves a margin for CUDA graphs, and for the kernels that libraries load on first use.
  int64_t free_bytes() const override {
    constexpr size_t kMargin = 384 << 20;
    const Device::Current current(state_.device);
    size_t free = 0;
    size_t total = 0;
    KEEL_CU(state_.device.driver, cuMemGetInfo, &free, &total);
    // Where memory is shared with the host, the driver leaves out the page cache, which the system
    // gives up when it is asked to. The host's figure also knows a container's limit.
    if (card().shares_host_memory) free = os::free_memory();
    return static_cast<int64_t>(free - std::min(kMargin, free / 2));
  }

  // The shares of the peak rates that large layers reach were found on an H100.
  DeviceRates rates() const override {
    return {
        .operations = precision_ == Precision::Fp32
                          ? 0.6 * card().fp32_flops
                          : std::max(0.5 * card().tensor_flops, 0.6 * card().fp32_flops),
        .bytes = 0.8 * card().memory_bytes,
        .copied_bytes = card().shares_host_memory ? 0.3 * card().memory_bytes : pcie_bytes(card()),
        .launch_seconds = 3e-6,
        .copy_seconds = 2e-5};
  }

  DType matrix_type(DType dtype) const override {
    if (dtype == DType::BF16 && !card().has_bf16) return DType::F32;
    return dtype == DType::F32 && stores_halves(precision_) ? DType::F16 : dtype;
  }

  bool multiplies(DType dtype) const override { return dtype != DType::F8 || card().has_fp8; }
  bool has_free_epilogues() const override { return true; }
  bool pools_in_convolutions() const override { return true; }
  bool launches_at_capacity() const override { return true; }
  bool favours_wide_layers() const override { return true; }
  bool evaluates_every_part() const override { return true; }
  int64_t longest_shared_axis() const override { return kLongestSharedAxis; }

  int64_t channel_multiple(DType dtype) const override {
    const bool has_tensor_cores =
        is_eight_bit(dtype) ? multiplies(dtype) : compute_type(dtype) == DType::F32;
    return has_tensor_cores ? kOperandAlignment / size_of(dtype) : 1;
  }

  // Flash attention computes the scores again for each tile of a wide head, so it is slower there
  // than two GEMMs, and is only worth it for scores that may be too large to store.
  bool has_attention(DType dtype, const Shape& queries, const Shape& values) const override {
    constexpr int64_t kWidestFastHead = 256;
    constexpr int64_t kMostStoredScores = int64_t{1} << 24;
    if (compute_type(dtype) != DType::F32 || !queries.back().value() || !values.back().value())
      return false;
    const int64_t width = std::max(queries.back().constant(), values.back().constant());
    const Dim scores = product({queries.begin(), queries.end() - 1}) * values[values.size() - 2];
    return width <= kWidestFastHead || (width <= tiled::kWidestHead &&
                                        (!scores.value() || scores.constant() > kMostStoredScores));
  }

  Axes operand_order(const Node& node, size_t input, size_t rank) const override {
    Axes order = plain_layout(node, rank).order;
    if (input == 1 && needs_k_innermost(node)) std::swap(order[rank - 2], order.back());
    return order;
  }

  // K is innermost. A depthwise filter has its channels there instead, which threads load as
  // vectors.
  Layout weight_layout(const Node& node, const TensorType& weights) const override {
    Layout layout = plain_layout(node, weights.rank());
    Axes& order = layout.order;
    const auto* conv = node.as<Conv>();
    if (!conv) std::swap(order[order.size() - 2], order.back());
    if (conv && conv->is_depthwise(weights.shape))
      std::rotate(order.begin(), order.begin() + 1, order.end());
    return layout;
  }

  bool reads_in_place(const Node& node, size_t input, const Strided& operand) const override {
    Axes outer = plain_layout(node, operand.type.rank()).order;
    const size_t inner = outer.back();
    outer.pop_back();
    if (node.as<Attention>()) return input < 3 && provably_has_aligned_rows(operand, inner);
    if (outer.empty()) return false;
    if (node.as<Conv>())
      return input != 1 && provably_has_aligned_rows(operand, inner) && can_merge(operand, outer);
    const size_t rows = outer.back();
    outer.pop_back();
    const auto [along_k, other] = input == 0 ? std::pair{inner, rows} : std::pair{rows, inner};
    return input < 2 && can_merge(operand, outer) &&
           (provably_has_aligned_rows(operand, along_k) ||
            (!needs_k_innermost(node) && provably_has_aligned_rows(operand, other)));
  }

  // A matrix step gets room for split-K: eight float32 partial sums of a small output. Hopper's
  // kernels add those up in shared memory. Room that goes unused would only keep branches from
  // running side by side, so the layers that they are sure to take get little or none.
  int64_t workspace_bytes(const Step& step, const Bindings& bindings) const override {
    constexpr int64_t kLeast = 64 << 10;
    constexpr int64_t kMost = 8 << 20;
    constexpr int64_t kBytesAnElement = 32;
    if (step.node->role() == Role::Opaque) return OpaqueKernel::of(step, bindings).workspace_bytes;
    if (!suits_libraries(step) && (is_plain(*step.node) || card().has_wgmma)) return 0;
    if (step.node->as<Attention>() || (card().has_wgmma && is_dense_half_layer(step)))
      return kLeast;
    const int64_t elements = element_count(bindings(step.output.extent));
    const int64_t most = has_long_sums(step) ? 4 * kMost : kMost;
    return kLeast + std::min(elements, most / kBytesAnElement) * kBytesAnElement;
  }

  std::string export_cache() override {
    const std::scoped_lock lock(state_.selector_mutex);
    return state_.selector.export_cache();
  }

  void import_cache(std::string_view bytes) override {
    const std::scoped_lock lock(state_.selector_mutex);
    state_.selector.import_cache(bytes);
  }

  std::byte* allocate(int64_t bytes) override {
    const Device::Current current(state_.device);
    const Driver& driver = state_.device.driver;
    CUdeviceptr memory = 0;
    const CUresult result = driver.cuMemAlloc(&memory, bytes);
    if (result == CUDA_ERROR_OUT_OF_MEMORY) return nullptr;
    driver.check(result, "cuMemAlloc");
    return reinterpret_cast<std::byte*>(memory);
  }

  void release(std::byte* memory, int64_t) noexcept override {
    state_.device.try_in_context([&] { state_.device.driver.cuMemFree(address_of(memory)); });
  }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return cuda::allocate_pinned(state_.device, bytes);
  }
  // Kernels read whole 16-byte words.
  bool can_read(const Tensor& tensor) const override {
    return reinterpret_cast<uintptr_t>(tensor.data()) % kAlignment == 0 &&
           tensor.bytes() % 16 == 0 && is_mapped(state_.device, tensor.data(), tensor.bytes());
  }
  std::shared_ptr<std::byte> allocate_for_caller(int64_t bytes) override {
    return cuda::allocate_for_caller(state_.device, bytes);
  }
  void check_callers_memory(const std::byte* memory, int64_t bytes) const override {
    cuda::check_callers_memory(state_.device, memory, bytes);
  }
  void await_callers_stream(void* stream) const override {
    cuda::await_callers_stream(state_.device, static_cast<CUstream>(stream));
  }

  std::unique_ptr<Stream> open_stream() override {
    const Device::Current current(state_.device);
    return std::make_unique<CudaStream>(state_);
  }

 private:
  const Card& card() const { return state_.selector.card(); }

  BackendState state_;
  Precision precision_;
};

}  // namespace
}  // namespace cuda

Error gpu_lost_to_fork() {
  return {Code::DeviceUnavailable,
          "this process was forked after its parent had started CUDA, which does not survive that; "
          "fork before using the GPU, start children anew (in Python, with the start method "
          "`spawn`), or use the option `isolate`"};
}

std::shared_ptr<std::byte> allocate_on_gpu(int ordinal, int64_t bytes) {
  return cuda::allocate_for_caller({cuda::Driver::installed(), ordinal}, bytes);
}

std::shared_ptr<std::byte> allocate_pinned_for_gpu(int ordinal, int64_t bytes) {
  return cuda::allocate_pinned({cuda::Driver::installed(), ordinal}, bytes);
}

void await_gpu(int ordinal) {
  const cuda::Device device(cuda::Driver::installed(), ordinal);
  const cuda::Device::Current current(device);
  device.driver.check(device.driver.cuCtxSynchronize(), "cuCtxSynchronize");
}

void copy_through_gpu(std::byte* to, bool is_to_gpu, const std::byte* from, bool is_from_gpu,
                      int64_t bytes) {
  if (bytes > 0)
    cuda::copy_callers(cuda::Driver::installed(), to, is_to_gpu, from, is_from_gpu, bytes);
}

std::unique_ptr<Backend> make_cuda_backend(int ordinal, Precision precision,
                                           const cuda::Driver* driver) {
  return std::make_unique<cuda::CudaBackend>(driver ? *driver : cuda::Driver::installed(), ordinal,
                                             precision);
}

}  // namespace keel::core
