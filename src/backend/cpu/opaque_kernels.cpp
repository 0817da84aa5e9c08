#include "backend/cpu/opaque_kernels.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>
#include <optional>
#include <utility>

#include "backend/cpu/matrix/recurrence_kernel.h"
#include "base/checked.h"
#include "graph/primitives/opaque.h"

namespace keel::core::cpu {
namespace {

using Work = std::function<void()>;

bool is_whole_and_dense(const Step& step, const Bindings& bindings) {
  const auto is_plain = [&](const Access& access) {
    const Extents shape = bindings(access.type.shape);
    const Extents strides = bindings(access.strides);
    int64_t expected = 1;
    for (size_t axis = shape.size(); axis-- > 0; expected *= shape[axis])
      if (shape[axis] > 1 && strides[axis] != expected) return false;
    return expected > 0 && access.window(bindings) == whole(shape);
  };
  return is_plain(step.output) && std::ranges::all_of(step.inputs, is_plain);
}

template <typename T = std::byte>
T* first_of(const Access& access, std::byte* buffer, const Bindings& bindings) {
  return reinterpret_cast<T*>(access.view(buffer, bindings).data);
}

// Sorts whole, dense rows of float32. An entry is a key above a position, so that ties keep their
// order.
class Selection {
 public:
  static std::optional<Selection> of(const Step& step, const Bindings& bindings,
                                     const Machine& machine) {
    const auto* sort = step.node->as<Sort>();
    if (!sort || step.inputs[0].type.dtype != DType::F32) return std::nullopt;
    const Extents shape = bindings(step.inputs[0].type.shape);
    if (shape[1] > std::numeric_limits<uint32_t>::max()) return std::nullopt;
    Selection found;
    found.rows_ = shape[0];
    found.length_ = shape[1];
    found.count_ = bindings(sort->count);
    found.flip_ = sort->descending ? ~0U : 0;
    found.room_ = std::min(found.length_, 2 * found.count_ + kLeastSpareRoom);
    found.tasks_ = std::min(shape[0], machine.tasks_for(2.0 * shape[0] * shape[1]));
    return found;
  }

  int64_t workspace_bytes(const Machine& machine) const {
    return std::min<int64_t>(tasks_, machine.pool.threads()) * room_ * int64_t{sizeof(uint64_t)};
  }

  Work work(const Launch& launch, ThreadPool& pool) const {
    const auto* x = first_of<float>(launch.step->inputs[0], launch.inputs[0], *launch.bindings);
    auto* out = first_of<int64_t>(launch.step->output, launch.output, *launch.bindings);
    auto* workspace = reinterpret_cast<uint64_t*>(launch.workspace);
    return [*this, x, out, workspace, &pool] {
      pool.run(tasks_, [&](int64_t task, int thread_index) {
        for (int64_t row = rows_ * task / tasks_; row < rows_ * (task + 1) / tasks_; ++row)
          select(x + row * length_, out + row * count_, workspace + thread_index * room_);
      });
    };
  }

 private:
  static constexpr int64_t kLeastSpareRoom = 32;
  static constexpr int64_t kMostInserted = 8;
  static constexpr float kNoBar = std::numeric_limits<float>::quiet_NaN();

  uint64_t entry(const float* row, int64_t position) const {
    constexpr uint32_t kSign = 1U << 31;
    const auto bits = std::bit_cast<uint32_t>(row[position]);
    const uint32_t magnitude = bits & ~kSign;
    const bool is_nan = magnitude > std::bit_cast<uint32_t>(INFINITY);
    const uint32_t key = is_nan ? ~0U : (bits & kSign) != 0 ? kSign - magnitude : kSign + magnitude;
    return uint64_t{key ^ flip_} << 32 | static_cast<uint64_t>(position);
  }

  // Most elements lose at a glance to an earlier one that is kept. None loses to a NaN this way.
  bool loses(float later, float kept) const { return flip_ != 0 ? later <= kept : later >= kept; }

  // The first few stay in order as they are found.
  void insert_each(const float* row, int64_t* out) const {
    uint64_t first[kMostInserted];
    std::fill_n(first, count_, ~uint64_t{0});
    float last = kNoBar;
    for (int64_t i = 0; i < length_; ++i) {
      if (loses(row[i], last)) continue;
      uint64_t next = entry(row, i);
      for (int64_t place = 0; place < count_; ++place)
        next = std::max(next, std::exchange(first[place], std::min(first[place], next)));
      if (i + 1 >= count_) last = row[static_cast<uint32_t>(first[count_ - 1])];
    }
    for (int64_t i = 0; i < count_; ++i) out[i] = static_cast<uint32_t>(first[i]);
  }

  // Whenever the room is full, all but the first are dropped, and later ones must beat the last.
  void select(const float* row, int64_t* out, uint64_t* kept) const {
    if (count_ <= kMostInserted) return insert_each(row, out);
    uint64_t bar = ~uint64_t{0};
    float last = kNoBar;
    int64_t size = 0;
    for (int64_t i = 0; i < length_; ++i) {
      if (loses(row[i], last)) continue;
      const uint64_t next = entry(row, i);
      if (next > bar) continue;
      kept[size++] = next;
      if (size < room_ && i + 1 < length_) continue;
      check_cancelled();
      std::nth_element(kept, kept + count_ - 1, kept + size);
      size = count_;
      bar = kept[count_ - 1];
      last = row[static_cast<uint32_t>(bar)];
    }
    std::nth_element(kept, kept + count_ - 1, kept + size);
    std::sort(kept, kept + count_);
    for (int64_t i = 0; i < count_; ++i) out[i] = static_cast<uint32_t>(kept[i]);
  }

  int64_t rows_ = 0;
  int64_t length_ = 0;
  int64_t count_ = 0;
  int64_t room_ = 0;
  int64_t tasks_ = 1;
  uint32_t flip_ = 0;
};

template <typename Element, typename Total>
Work running_sums(const Launch& launch) {
  const Extents shape = (*launch.bindings)(launch.step->output.type.shape);
  const auto* x = first_of<Element>(launch.step->inputs[0], launch.inputs[0], *launch.bindings);
  auto* out = first_of<Element>(launch.step->output, launch.output, *launch.bindings);
  return [=, length = shape[1], end = shape[0] * shape[1]] {
    for (int64_t start = 0; start < end; start += length) {
      Total total = 0;
      for (int64_t i = start; i < start + length; ++i) out[i] = static_cast<Element>(total += x[i]);
    }
  };
}

Work replaced_rows(const Launch& launch) {
  const Step& step = *launch.step;
  const Bindings& bindings = *launch.bindings;
  const Extents shape = bindings(step.output.type.shape);
  const auto* data = first_of(step.inputs[0], launch.inputs[0], bindings);
  const auto* positions = first_of<int64_t>(step.inputs[1], launch.inputs[1], bindings);
  const auto* updates = first_of(step.inputs[2], launch.inputs[2], bindings);
  auto* out = first_of(step.output, launch.output, bindings);
  return [=, count = bindings(step.inputs[1].type.shape[0]), rows = shape[0],
          bytes = shape[1] * size_of(step.output.type.dtype)] {
    std::memcpy(out, data, rows * bytes);
    for (int64_t i = 0; i < count; ++i)
      if (positions[i] >= 0 && positions[i] < rows)
        std::memcpy(out + positions[i] * bytes, updates + i * bytes, bytes);
  };
}

Work true_positions(const Launch& launch) {
  const Step& step = *launch.step;
  const Bindings& bindings = *launch.bindings;
  const auto* flags = first_of<uint8_t>(step.inputs[0], launch.inputs[0], bindings);
  auto* out = first_of<int64_t>(step.output, launch.output, bindings);
  return [=, length = bindings(step.inputs[0].type.shape[0]),
          most = bindings(step.output.type.shape[0]) - 1] {
    constexpr int64_t kWord = sizeof(uint64_t);
    int64_t count = 0;
    for (int64_t start = 0; start < length && count < most; start += kWord) {
      const int64_t end = std::min(start + kWord, length);
      uint64_t word = 1;
      if (end - start == kWord) std::memcpy(&word, flags + start, kWord);
      if (word == 0) continue;
      // Without a branch on the flag: a position that is not wanted is overwritten by the next.
      for (int64_t i = start; i < end && count < most; ++i) {
        out[1 + count] = i;
        count += flags[i] != 0;
      }
    }
    out[0] = count;
  };
}

Work work_for(const Launch& launch, Machine& machine) {
  const Step& step = *launch.step;
  if (!is_whole_and_dense(step, *launch.bindings)) return nullptr;
  if (const auto selection = Selection::of(step, *launch.bindings, machine))
    return selection->work(launch, machine.pool);
  if (const auto recurrence = BlockedRecurrence::of(step, *launch.bindings, machine))
    return recurrence->work(launch, machine);
  if (const auto* scatter = step.node->as<Scatter>(); scatter && !scatter->combine)
    return replaced_rows(launch);
  if (step.node->as<Compact>()) return true_positions(launch);
  const auto* scan = step.node->as<Scan>();
  if (!scan || scan->combine != Op::Add) return nullptr;
  switch (step.output.type.dtype) {
    case DType::F32: return running_sums<float, double>(launch);
    case DType::I32: return running_sums<uint32_t, uint32_t>(launch);
    case DType::I64: return running_sums<uint64_t, uint64_t>(launch);
    default: return nullptr;
  }
}

}  // namespace

int64_t opaque_workspace_bytes(const Step& step, const Bindings& bindings, const Machine& machine) {
  if (!is_whole_and_dense(step, bindings)) return 0;
  if (const auto recurrence = BlockedRecurrence::of(step, bindings, machine))
    return recurrence->workspace_bytes();
  const auto selection = Selection::of(step, bindings, machine);
  return selection ? selection->workspace_bytes(machine) : 0;
}

HostBackend::Kernel opaque_kernel(const Launch& launch, Machine& machine) {
  Work work = work_for(launch, machine);
  if (!work) return HostBackend::reference_kernel(launch);
  return {launch.step->node->op->name(), std::move(work)};
}

}  // namespace keel::core::cpu
