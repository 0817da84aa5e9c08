#include "backend/cpu/matrix/attention_kernel.h"

#include <algorithm>
#include <array>
#include <limits>
#include <utility>

#include "backend/cpu/parts.h"
#include "base/checked.h"

namespace keel::core::cpu {
namespace {

constexpr size_t kQueries = 0;
constexpr size_t kKeys = 1;
constexpr size_t kValues = 2;
constexpr size_t kBias = 3;

// Their scores stay in the L1 cache.
constexpr int64_t kMostBlockKeys = 96;

// The last two axes of an operand, from `row` and `column` on. An axis of size 1 is broadcast.
Grid matrix_of(std::byte* buffer, const OperandLayout& piece, std::array<int64_t, 4> corner) {
  float* first = reinterpret_cast<float*>(buffer) + piece.offset;
  for (size_t axis = 0; axis < corner.size(); ++axis)
    if (piece.shape[axis] > 1) first += corner[axis] * piece.strides[axis];
  return {first, piece.strides[2], piece.strides[3]};
}

}  // namespace

std::optional<BlockedAttention> BlockedAttention::of(const Step& step, const Bindings& bindings,
                                                     Machine& machine) {
  const auto* attention = step.node->as<Attention>();
  if (!attention || step.output.type.dtype != DType::F32) return std::nullopt;
  std::optional<Problem> problem = localise(step, bindings);
  if (!problem) return std::nullopt;
  return BlockedAttention(*std::move(problem), *attention, machine);
}

BlockedAttention::BlockedAttention(Problem problem, const Attention& attention, Machine& machine)
    : machine_(machine),
      problem_(std::move(problem)),
      scale_(attention.scale),
      zeroes_nan_weights_(attention.zeroes_nan_weights) {
  const Extents& out = problem_.out.shape;
  const Extents& keys = problem_.in[kKeys].shape;
  const MatrixKernels& kernels = machine.kernels.matrix;
  block_queries_ = round_up(even_part(out[2], kernels.panel_columns), kernels.vector_lanes);
  block_keys_ = round_up(even_part(keys[2], kMostBlockKeys), kTileRows);
  query_blocks_ = ceil_div(out[2], block_queries_);
  tasks_ = out[0] * out[1] * query_blocks_;
  thread_elements_ = checked_mul(block_queries_, keys[3] + block_keys_ + out[3] + 2);
}

int64_t BlockedAttention::workspace_bytes() const {
  return checked_mul(thread_elements_,
                     std::min<int64_t>(tasks_, machine_.pool.threads()) * int64_t{sizeof(float)});
}

HostBackend::Kernel BlockedAttention::kernel(const Launch& launch) const {
  ensure(launch.workspace_bytes >= workspace_bytes(), "an attention has its workspace");
  return {"attention", [*this, launch] {
            machine_.pool.run(tasks_, [&](int64_t task, int thread_index) {
              run_task(
                  launch, task,
                  reinterpret_cast<float*>(launch.workspace) + thread_index * thread_elements_);
            });
          }};
}

void BlockedAttention::run_task(const Launch& launch, int64_t task, float* memory) const {
  const Kernels& kernels = machine_.kernels;
  const auto copy = kernels.move.of(DType::F32).copy;
  const Extents& shape = problem_.out.shape;
  const int64_t keys = problem_.in[kKeys].shape[2];
  const int64_t depth = problem_.in[kKeys].shape[3];
  const int64_t batch = task / query_blocks_ / shape[1];
  const int64_t head = task / query_blocks_ % shape[1];
  const int64_t query = task % query_blocks_ * block_queries_;
  const int64_t count = std::min(block_queries_, shape[2] - query);
  const int64_t width = round_up(count, kernels.matrix.vector_lanes);
  const auto input = [&](size_t which, int64_t row, int64_t column) {
    return matrix_of(launch.inputs[which], problem_.in[which], {batch, head, row, column});
  };

  float* queries = memory;
  float* scores = queries + depth * width;
  float* sums = scores + block_keys_ * width;
  float* tops = sums + shape[3] * width;
  float* totals = tops + width;
  if (count < width) std::fill(queries, sums, 0.0F);
  std::fill_n(tops, width, -std::numeric_limits<float>::infinity());
  std::fill_n(totals, width, 0.0F);
  copy({queries, width, 1}, input(kQueries, query, 0).transposed(), depth, count);
  float scale = scale_;
  const Grid all_queries{queries, 0, 1};
  kernels.map.find({Op::Mul})({all_queries, {all_queries, {&scale, 0, 0}}, 1, depth * width});

  const auto multiply = [&](float* out, const Grid& a, int64_t rows, int64_t terms, const float* b,
                            bool resumes) {
    kernels.matrix.multiply_dense({a, b, out, width, rows, terms, width, resumes});
  };
  const bool has_bias = problem_.in.size() > kBias;
  for (int64_t key = 0; key < keys; key += block_keys_) {
    const int64_t block = std::min(block_keys_, keys - key);
    if (has_bias) copy({scores, width, 1}, input(kBias, query, key).transposed(), block, count);
    multiply(scores, input(kKeys, key, 0), block, depth, queries, has_bias);
    kernels.matrix.softmax(
        {scores, block, sums, key > 0 ? shape[3] : 0, tops, totals, width, key + block == keys});
    multiply(sums, input(kValues, key, 0).transposed(), shape[3], block, scores, key > 0);
  }
  // Weights of zero still pass on a NaN or an infinity among the values.
  for (int64_t lane = 0; zeroes_nan_weights_ && lane < count; ++lane) {
    if (totals[lane] > 0) continue;
    for (int64_t column = 0; column < shape[3]; ++column) {
      const Grid values = input(kValues, 0, column);
      float sum = 0;
      for (int64_t key = 0; key < keys; ++key) sum += 0 * *values.row<float>(key);
      sums[column * width + lane] = sum;
    }
  }
  copy(matrix_of(launch.output, problem_.out, {batch, head, query, 0}),
       Grid{sums, width, 1}.transposed(), count, shape[3]);
}

}  // namespace keel::core::cpu
