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
// A task's queries and their sums stay in the L2 cache.
constexpr int64_t kMostTaskQueries = 256;
constexpr int64_t kTaskElements = 32 << 10;
constexpr int64_t kFewestQueriesToPack = 96;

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
  const int64_t heads = out[0] * out[1];
  const int64_t depths = checked_add(keys[3], out[3]);
  panel_queries_ = round_up(even_part(out[2], kernels.panel_columns), kernels.vector_lanes);
  const int64_t panels = ceil_div(out[2], panel_queries_);
  const double cost = static_cast<double>(heads * out[2]) * keys[2] * depths / kernels.vector_lanes;
  const int64_t wanted = ceil_div(machine.tasks_for(cost), heads);
  const int64_t most_queries =
      std::min(kMostTaskQueries, kTaskElements / std::max<int64_t>(depths, 1));
  const int64_t task_panels =
      even_part(panels, std::min(ceil_div(panels, wanted), most_queries / panel_queries_));
  task_queries_ = task_panels * panel_queries_;
  tasks_per_head_ = ceil_div(out[2], task_queries_);
  tasks_ = heads * tasks_per_head_;
  block_keys_ = round_up(even_part(keys[2], kMostBlockKeys), kTileRows);
  const int64_t packed =
      task_queries_ >= kFewestQueriesToPack ? staggered(keys[3]) + staggered(out[3]) : 0;
  thread_elements_ = checked_mul(task_queries_, depths + 2) +
                     checked_mul(block_keys_, packed + kernels.widest_panel_columns);
  thread_elements_ = round_up(thread_elements_, kLineElements);
}

// Some queries of one head. Each block of keys and values serves all their panels in turn.
class BlockedAttention::Task {
 public:
  Task(const BlockedAttention& plan, const Launch& launch, int64_t index, float* memory)
      : plan_(plan),
        launch_(launch),
        kernels_(plan.machine_.kernels),
        keys_(plan.problem_.in[kKeys].shape[2]),
        depth_(plan.problem_.in[kKeys].shape[3]),
        value_depth_(plan.problem_.out.shape[3]),
        batch_(index / plan.tasks_per_head_ / plan.problem_.out.shape[1]),
        head_(index / plan.tasks_per_head_ % plan.problem_.out.shape[1]),
        first_query_(index % plan.tasks_per_head_ * plan.task_queries_),
        queries_(std::min(plan.task_queries_, plan.problem_.out.shape[2] - first_query_)),
        panels_(memory),
        scores_(panels_ + plan.task_queries_ * (depth_ + value_depth_ + 2)),
        packed_(scores_ + plan.block_keys_ * kernels_.matrix.widest_panel_columns) {}

  void run() const {
    for_each_panel([&](const Panel& panel) { start(panel); });
    for (int64_t key = 0; key < keys_; key += plan_.block_keys_) {
      const Interval block = Interval{key, key + plan_.block_keys_}.clip(keys_);
      const Grid keys = rows_of(kKeys, block, packed_);
      const Grid values = rows_of(kValues, block, packed_ + block.size() * staggered(depth_));
      for_each_panel([&](const Panel& panel) { attend(panel, block, keys, values); });
    }
    for_each_panel([&](const Panel& panel) { finish(panel); });
  }

 private:
  // Its matrices have a column for each query.
  struct Panel {
    int64_t first_query;
    int64_t count;
    int64_t width;
    float* queries;
    float* sums;
    float* tops;
    float* totals;
  };

  template <typename Visit>
  void for_each_panel(const Visit& visit) const {
    for (int64_t done = 0, count = 0; done < queries_; done += count) {
      const int64_t left = queries_ - done;
      count = left <= kernels_.matrix.widest_panel_columns ? left : plan_.panel_queries_;
      const int64_t width = round_up(count, kernels_.matrix.vector_lanes);
      float* queries = panels_ + done * (depth_ + value_depth_ + 2);
      float* sums = queries + depth_ * width;
      float* tops = sums + value_depth_ * width;
      visit(Panel{first_query_ + done, count, width, queries, sums, tops, tops + width});
    }
  }

  Grid input(size_t which, int64_t row, int64_t column) const {
    return matrix_of(launch_.inputs[which], plan_.problem_.in[which], {batch_, head_, row, column});
  }

  void copy(const Grid& to, const Grid& from, int64_t rows, int64_t lanes) const {
    kernels_.move.of(DType::F32).copy(to, from, rows, lanes);
  }

  // Rows that lie far apart would evict each other, so those that are read often are packed.
  Grid rows_of(size_t which, Interval block, float* room) const {
    const Grid rows = input(which, block.begin, 0);
    if (plan_.task_queries_ < kFewestQueriesToPack) return rows;
    const int64_t depth = which == kKeys ? depth_ : value_depth_;
    const Grid packed{room, staggered(depth), 1};
    copy(packed, rows, block.size(), depth);
    return packed;
  }

  // The columns beyond the panel's queries are zeros.
  void transpose(float* to, const Panel& panel, const Grid& from, int64_t rows) const {
    if (panel.count < panel.width) std::fill_n(to, rows * panel.width, 0.0F);
    copy({to, panel.width, 1}, from.transposed(), rows, panel.count);
  }

  void start(const Panel& panel) const {
    std::fill_n(panel.tops, panel.width, -std::numeric_limits<float>::infinity());
    std::fill_n(panel.totals, panel.width, 0.0F);
    transpose(panel.queries, panel, input(kQueries, panel.first_query, 0), depth_);
    float scale = plan_.scale_;
    const Grid all{panel.queries, 0, 1};
    kernels_.map.find({Op::Mul})({all, {all, {&scale, 0, 0}}, 1, depth_ * panel.width});
  }

  void attend(const Panel& panel, Interval block, const Grid& keys, const Grid& values) const {
    const auto multiply = [&](float* out, const Grid& a, int64_t rows, int64_t terms,
                              const float* b, bool resumes) {
      kernels_.matrix.multiply_dense({a,
                                      b,
                                      panel.width,
                                      out,
                                      panel.width,
                                      rows,
                                      terms,
                                      panel.width,
                                      resumes,
                                      {reinterpret_cast<uintptr_t>(b)}});
    };
    const bool has_bias = plan_.problem_.in.size() > kBias;
    const bool resumes = block.begin > 0;
    if (has_bias)
      transpose(scores_, panel, input(kBias, panel.first_query, block.begin), block.size());
    multiply(scores_, keys, block.size(), depth_, panel.queries, has_bias);
    kernels_.attention.softmax({scores_, block.size(), panel.sums, resumes ? value_depth_ : 0,
                                panel.tops, panel.totals, panel.width, block.end == keys_});
    multiply(panel.sums, values.transposed(), value_depth_, block.size(), scores_, resumes);
  }

  void finish(const Panel& panel) const {
    // Weights of zero still pass on a NaN or an infinity among the values.
    for (int64_t lane = 0; plan_.zeroes_nan_weights_ && lane < panel.count; ++lane) {
      if (panel.totals[lane] > 0) continue;
      for (int64_t column = 0; column < value_depth_; ++column) {
        const Grid values = input(kValues, 0, column);
        float sum = 0;
        for (int64_t key = 0; key < keys_; ++key) sum += 0 * *values.row<float>(key);
        panel.sums[column * panel.width + lane] = sum;
      }
    }
    copy(matrix_of(launch_.output, plan_.problem_.out, {batch_, head_, panel.first_query, 0}),
         Grid{panel.sums, panel.width, 1}.transposed(), panel.count, value_depth_);
  }

  const BlockedAttention& plan_;
  const Launch& launch_;
  const Kernels& kernels_;
  int64_t keys_;
  int64_t depth_;
  int64_t value_depth_;
  int64_t batch_;
  int64_t head_;
  int64_t first_query_;
  int64_t queries_;
  float* panels_;
  float* scores_;
  float* packed_;
};

int64_t BlockedAttention::workspace_bytes() const {
  return checked_mul(thread_elements_,
                     std::min<int64_t>(tasks_, machine_.pool.threads()) * int64_t{sizeof(float)});
}

HostBackend::Kernel BlockedAttention::kernel(const Launch& launch) const {
  ensure(launch.workspace_bytes >= workspace_bytes(), "an attention has its workspace");
  return {"attention", [*this, launch] {
            machine_.pool.run(tasks_, [&](int64_t task, int thread_index) {
              float* memory = reinterpret_cast<float*>(launch.workspace);
              Task(*this, launch, task, memory + thread_index * thread_elements_).run();
            });
          }};
}

}  // namespace keel::core::cpu
