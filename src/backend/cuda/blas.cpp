#include "backend/cuda/blas.h"

#include <cublasLt.h>

#include <algorithm>
#include <numeric>

#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cuda {
namespace {

#define KEEL_BLAS_FUNCTIONS(X)             \
  X(cublasLtCreate)                        \
  X(cublasLtGetVersion)                    \
  X(cublasLtDestroy)                       \
  X(cublasLtGetStatusName)                 \
  X(cublasLtMatmulDescInit_internal)       \
  X(cublasLtMatmulDescSetAttribute)        \
  X(cublasLtMatrixLayoutInit_internal)     \
  X(cublasLtMatrixLayoutSetAttribute)      \
  X(cublasLtMatmulPreferenceInit_internal) \
  X(cublasLtMatmulPreferenceSetAttribute)  \
  X(cublasLtMatmulAlgoGetHeuristic)        \
  X(cublasLtMatmul)

struct Api {
  KEEL_BLAS_FUNCTIONS(KEEL_DECLARE)
};

// The first device to ask decides which CUDA's it is.
const Api& api(int toolkit = 13) {
  static const Api loaded = [&] {
    const Library library({format("libcublasLt.so.{}", toolkit), "libcublasLt.so.12"},
                          format("cuBLAS {}", toolkit));
    Api table;
    KEEL_BLAS_FUNCTIONS(KEEL_FIND)
    return table;
  }();
  return loaded;
}

void check(cublasStatus_t status) {
  if (status != CUBLAS_STATUS_SUCCESS)
    fail(status == CUBLAS_STATUS_ALLOC_FAILED ? Code::OutOfMemory : Code::Internal,
         "{} from cuBLASLt", api().cublasLtGetStatusName(status));
}

// A stack of matrices. cuBLAS reads column by column, so it sees row-major ones transposed.
struct Matrix {
  Run batch;
  Run rows;
  Run columns;
  int64_t alignment = 0;

  bool is_row_major() const { return columns.size == 1 || columns.stride == 1; }
  int64_t pitch() const {
    const auto [inner, outer] =
        is_row_major() ? std::pair(columns, rows) : std::pair(rows, columns);
    return outer.size == 1 ? inner.size : outer.stride;
  }
  bool is_valid() const {
    constexpr int64_t kLargest = std::numeric_limits<int32_t>::max();
    return (is_row_major() || rows.size == 1 || rows.stride == 1) && batch.stride >= 0 &&
           pitch() >= (is_row_major() ? columns : rows).size &&
           std::max({batch.size, rows.size, columns.size, pitch()}) <= kLargest;
  }
};

std::optional<Matrix> matrix_of(const Piece& piece, DType dtype, const Axes& batch,
                                const Axes& rows, size_t columns) {
  const std::optional<Run> stack = merged(piece, batch);
  const std::optional<Run> down = merged(piece, rows);
  if (!stack || !down) return std::nullopt;
  Matrix matrix{*stack, *down, *merged(piece, {columns})};
  matrix.alignment = std::gcd(alignment_of(piece, dtype),
                              std::gcd(matrix.pitch(), stack->stride) * size_of(dtype));
  return matrix.is_valid() ? std::optional(matrix) : std::nullopt;
}

// result = a b + residual
struct Product {
  Matrix a, b, residual, result;
};

std::optional<Product> product_over(const Request& request, const Axes& batch, const Axes& rows) {
  const auto& [dtype, in, out, before, after] = request.problem;
  const bool is_conv = request.node.as<Conv>() != nullptr;
  const size_t columns = is_conv ? 1 : out.shape.size() - 1;
  const size_t depth = is_conv ? 1 : in[1].shape.size() - 2;
  const auto a = matrix_of(in[0], dtype, batch, rows, columns);
  auto b = matrix_of(in[1], dtype, depth > 0 && !is_conv ? batch : Axes(), {depth},
                     is_conv ? 0 : depth + 1);
  const auto result = matrix_of(out, dtype, batch, rows, columns);
  const auto residual = epilogue_of(request.node).residual
                            ? matrix_of(in.back(), dtype, batch, rows, columns)
                            : result;
  if (!a || !b || !residual || !result || !result->is_row_major() || !residual->is_row_major())
    return std::nullopt;
  b->batch.size = a->batch.size;
  return Product{*a, *b, *residual, *result};
}

std::optional<Product> product_of(const Request& request) {
  const auto* conv = request.node.as<Conv>();
  if (conv ? conv->groups != 1 || !std::ranges::all_of(conv->windows, &Window::is_pointwise)
           : !request.node.as<MatMul>())
    return std::nullopt;
  Axes outer = plain_layout(request.node, request.problem.out.shape.size()).order;
  outer.pop_back();
  // With one b for all, the batch is just more rows.
  if (conv || request.problem.in[1].shape.size() == 2)
    if (const auto whole = product_over(request, {}, outer)) return whole;
  return product_over(request, {outer.begin(), outer.end() - 1}, {outer.back()});
}

template <typename Set, typename Object, typename Key, typename Value>
void set(Set setter, Object& object, Key key, const Value& value) {
  check(setter(&object, key, &value, sizeof value));
}

cublasLtMatrixLayoutOpaque_t layout_of(const Matrix& matrix, cudaDataType type) {
  cublasLtMatrixLayoutOpaque_t layout{};
  const auto [inner, outer] = matrix.is_row_major() ? std::pair(matrix.columns, matrix.rows)
                                                    : std::pair(matrix.rows, matrix.columns);
  check(api().cublasLtMatrixLayoutInit_internal(&layout, sizeof layout, type, inner.size,
                                                outer.size, matrix.pitch()));
  const auto setter = api().cublasLtMatrixLayoutSetAttribute;
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, static_cast<int32_t>(matrix.batch.size));
  set(setter, layout, CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, matrix.batch.stride);
  return layout;
}

// The transposed product, result^T = b^T a^T, which is column-major as the epilogues need.
struct Descriptors {
  Descriptors(const Product& product, const Request& request, bool bias, bool relu) {
    const DType dtype = request.problem.dtype;
    const cudaDataType type = dtype == DType::F16    ? CUDA_R_16F
                              : dtype == DType::BF16 ? CUDA_R_16BF
                                                     : CUDA_R_32F;
    const bool tf32 = dtype == DType::F32 && request.precision != Precision::Fp32;
    check(api().cublasLtMatmulDescInit_internal(
        &operation, sizeof operation, tf32 ? CUBLAS_COMPUTE_32F_FAST_TF32 : CUBLAS_COMPUTE_32F,
        CUDA_R_32F));
    const auto turn = [](const Matrix& m) { return m.is_row_major() ? CUBLAS_OP_N : CUBLAS_OP_T; };
    const auto setter = api().cublasLtMatmulDescSetAttribute;
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSA, turn(product.b));
    set(setter, operation, CUBLASLT_MATMUL_DESC_TRANSB, turn(product.a));
    set(setter, operation, CUBLASLT_MATMUL_DESC_EPILOGUE,
        bias ? (relu ? CUBLASLT_EPILOGUE_RELU_BIAS : CUBLASLT_EPILOGUE_BIAS)
             : (relu ? CUBLASLT_EPILOGUE_RELU : CUBLASLT_EPILOGUE_DEFAULT));
    first = layout_of(product.b, type);
    second = layout_of(product.a, type);
    residual = layout_of(product.residual, type);
    result = layout_of(product.result, type);
  }

  void set_bias(const void* bias) {
    set(api().cublasLtMatmulDescSetAttribute, operation, CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias);
  }

  cublasLtMatmulDescOpaque_t operation{};
  cublasLtMatrixLayoutOpaque_t first{}, second{}, residual{}, result{};
};

std::vector<cublasLtMatmulHeuristicResult_t> suggestions(cublasLtHandle_t handle, Descriptors& how,
                                                         const Product& product,
                                                         const Request& request) {
  cublasLtMatmulPreferenceOpaque_t wish{};
  check(api().cublasLtMatmulPreferenceInit_internal(&wish, sizeof wish));
  const auto setter = api().cublasLtMatmulPreferenceSetAttribute;
  set(setter, wish, CUBLASLT_MATMUL_PREF_MAX_WORKSPACE_BYTES, request.workspace_bytes);
  // The other ways to split the depth add up in the output's type, or in no fixed order.
  set(setter, wish, CUBLASLT_MATMUL_PREF_REDUCTION_SCHEME_MASK,
      uint32_t{CUBLASLT_REDUCTION_SCHEME_COMPUTE_TYPE});
  for (const auto& [key, matrix] :
       {std::pair{CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_A_BYTES, product.b},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_B_BYTES, product.a},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_C_BYTES, product.residual},
        {CUBLASLT_MATMUL_PREF_MIN_ALIGNMENT_D_BYTES, product.result}})
    set(setter, wish, key, static_cast<uint32_t>(matrix.alignment));
  std::vector<cublasLtMatmulHeuristicResult_t> found(request.most);
  int count = 0;
  const cublasStatus_t status = api().cublasLtMatmulAlgoGetHeuristic(
      handle, &how.operation, &how.first, &how.second, &how.residual, &how.result, &wish,
      static_cast<int>(found.size()), found.data(), &count);
  found.resize(status == CUBLAS_STATUS_SUCCESS ? count : 0);
  return found;
}

}  // namespace

Blas::Blas(const Device& device) : device_(device) {
  constexpr size_t kCuda13 = 130000;
  if (api(device.toolkit()).cublasLtGetVersion() >= kCuda13 && device.toolkit() < 13)
    fail(Code::DeviceUnavailable, "cuBLAS 13 was found, and this driver or card needs 12");
}

std::string Blas::version() {
  const size_t number = api().cublasLtGetVersion();
  return format("{}.{}", number / 10000, number / 100 % 100);
}

Routines Blas::routines(const Request& request) {
  const std::optional<Product> product = product_of(request);
  if (!product) return {};
  if (!handle_) {
    cublasLtHandle_t handle = nullptr;
    const cublasStatus_t status = api().cublasLtCreate(&handle);
    if (status != CUBLAS_STATUS_SUCCESS && status != CUBLAS_STATUS_ALLOC_FAILED)
      fail(Code::DeviceUnavailable, "cuBLAS cannot start: {}", api().cublasLtGetStatusName(status));
    check(status);
    handle_.reset(handle, [&device = device_](cublasLtHandle_t made) {
      device.quietly([&] { api().cublasLtDestroy(made); });
    });
  }

  const Epilogue epilogue = epilogue_of(request.node);
  const bool relu = Ramp::from(epilogue.activation).value_or(Ramp()).is_relu();
  Routines all;
  for (const Finish finish :
       {relu || !epilogue.activation ? Finish::All : Finish::AllButActivation, Finish::Nothing}) {
    const bool bias = finish != Finish::Nothing && epilogue.bias;
    const float beta = finish != Finish::Nothing && epilogue.residual ? 1 : 0;
    Product operands = *product;
    if (beta == 0) operands.residual = operands.result;
    Descriptors how(operands, request, bias, relu && finish == Finish::All);
    // Only its alignment is looked at here.
    if (bias)
      how.set_bias(reinterpret_cast<void*>(
          alignment_of(request.problem.in[Epilogue::kBiasInput], request.problem.dtype)));
    for (const auto& suggestion :
         suggestions(static_cast<cublasLtHandle_t>(handle_.get()), how, operands, request))
      all.push_back({"cuBLASLt", finish,
                     [handle = handle_, how, bias, beta, suggestion](const Call& call,
                                                                     CUstream stream) mutable {
                       const float alpha = 1;
                       if (bias) how.set_bias(call.inputs[Epilogue::kBiasInput]);
                       check(api().cublasLtMatmul(
                           static_cast<cublasLtHandle_t>(handle.get()), &how.operation, &alpha,
                           call.inputs[1], &how.first, call.inputs[0], &how.second, &beta,
                           beta == 0 ? call.output : call.inputs.back(), &how.residual, call.output,
                           &how.result, &suggestion.algo, call.workspace, suggestion.workspaceSize,
                           stream));
                     }});
    if (!all.empty()) break;
  }
  return all;
}

}  // namespace keel::core::cuda
