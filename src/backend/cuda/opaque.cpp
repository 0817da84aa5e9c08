#include "backend/cuda/opaque.h"

#include <bit>

#include "backend/cuda/formula_writer.h"
#include "backend/cuda/kernel_source.h"
#include "backend/cuda/opaque_sources.h"
#include "backend/cuda/sort_sources.h"
#include "backend/cuda/spelling.h"
#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "graph/primitives/opaque.h"

namespace keel::core::cuda {
namespace {

uint64_t word(const std::byte* pointer) { return reinterpret_cast<uint64_t>(pointer); }
uint64_t word(int64_t number) { return number; }

template <typename... Args>
OpaqueKernel::Pass pass(int64_t blocks, Args... args) {
  return {blocks, {word(args)...}};
}

Extents shape_of(const Launch& launch, size_t input) {
  return (*launch.bindings)(launch.step->inputs[input].type.shape);
}

std::string text_of(const Launch& launch, const std::string& definitions, const char* source) {
  const DType dtype = launch.step->inputs[0].type.dtype;
  return with_prelude(
      format("#define KERNEL(threads) extern \"C\" __global__ void __launch_bounds__(threads) {}\n"
             "typedef {} T;\nINLINE {} load(T x) {{ return widen(x); }}\n{}{}",
             kKernelName, stored_type(dtype), value_type(dtype), definitions, source),
      false);
}

// Floats are combined as doubles, so that the order hardly shows.
std::string combining(Op op, DType dtype) {
  const DType total = is_float(dtype) ? DType::F64 : dtype;
  return format(
      "typedef {0} Total;\n#define kIdentity {1}\n"
      "INLINE Total combine(Total a, Total b) {{ return {2}; }}\n"
      "INLINE T narrow(Total x) {{ return {3}; }}\n",
      value_type(total), literal(identity_of(op, total), total), spell(op, total, "a", "b"),
      spell_store("x", dtype));
}

OpaqueKernel scan(const Scan& op, const Launch& launch) {
  constexpr int64_t kTile = 2048;
  constexpr int64_t kMostTiles = 1024;
  const Extents x = shape_of(launch, 0);
  const int64_t tiles = std::clamp<int64_t>(ceil_div(x[1], kTile), 1, kMostTiles);
  OpaqueKernel kernel{
      text_of(launch, combining(op.combine, launch.step->output.type.dtype), kScanSource),
      kScanThreads};
  for (int64_t totals_known = tiles == 1; totals_known <= 1; ++totals_known)
    kernel.passes.push_back(pass(x[0] * tiles, launch.inputs[0], launch.output, launch.workspace,
                                 x[0], x[1], tiles, totals_known));
  kernel.workspace_bytes = tiles == 1 ? 0 : x[0] * tiles * size_of(DType::F64);
  return kernel;
}

OpaqueKernel scatter(const Scatter& op, const Launch& launch) {
  const Extents data = shape_of(launch, 0);
  const int64_t updates = shape_of(launch, 1)[0];
  const TensorType& type = launch.step->output.type;
  const int64_t lanes = 16 / size_of(type.dtype);
  const bool is_wide = !op.combine && provably_multiple(type.shape[1], lanes);
  const int64_t width = is_wide ? data[1] / lanes : data[1];
  const std::string definitions = combining(op.combine.value_or(Op::Max), type.dtype) +
                                  format("#define COMBINES {}\ntypedef {} Item;\n",
                                         int{op.combine.has_value()}, is_wide ? "uint4" : "T");
  OpaqueKernel kernel{text_of(launch, definitions, kScatterSource), kScanThreads};
  for (const int64_t count : {data[0], updates, data[0] * width})
    kernel.passes.push_back(
        pass(ceil_div(count, kernel.threads), launch.inputs[0], launch.inputs[1], launch.inputs[2],
             launch.output, launch.workspace, data[0], updates, width, std::ssize(kernel.passes)));
  kernel.workspace_bytes = checked_mul(data[0] + (op.combine ? updates : 0), size_of(DType::U64));
  return kernel;
}

std::string keys_for(const Sort& op) {
  return format("constexpr bool kDescending = {};\n{}", op.descending, kKeySource);
}

// Empty if sorting is the faster way.
std::optional<OpaqueKernel> select_first(const Sort& op, const Launch& launch) {
  constexpr int64_t kMostComparisons = int64_t{1} << 27;
  constexpr int64_t kBlocks = 256;
  constexpr int64_t kBlockElements = 4 * kSortThreads;
  const Extents x = shape_of(launch, 0);
  const int64_t rows = x[0];
  const int64_t wanted = (*launch.bindings)(op.count);
  const int64_t enough = x[1] <= kMostRanked ? x[1] : std::max<int64_t>(2 * wanted, 1024);
  if (size_of(launch.step->inputs[0].type.dtype) > 4 || x[1] > int64_t{1} << 31 ||
      enough > kMostRanked || rows > kMostComparisons / (enough * std::max<int64_t>(enough, 1024)))
    return std::nullopt;
  const int64_t index_bits = std::bit_width(static_cast<uint64_t>(x[1] - 1) | 1);
  const int64_t digits = enough == x[1] ? 0 : ceil_div(32 + index_bits, kDigitBits);
  const int64_t count_bytes =
      digits ? rows * ((digits << kDigitBits) + 2) * size_of(DType::U32) : 0;
  OpaqueKernel kernel{text_of(launch, keys_for(op), kSelectSource), kSortThreads};
  for (int64_t phase = digits ? 0 : 2; phase <= digits + 2; ++phase) {
    const int64_t useful = phase == 0            ? 1
                           : phase == digits + 2 ? ceil_div(enough, 32)
                                                 : ceil_div(x[1], kBlockElements);
    const int64_t parts = std::min(useful, ceil_div(kBlocks, rows));
    kernel.passes.push_back(pass(rows * parts, launch.inputs[0], launch.output, launch.workspace,
                                 static_cast<int64_t>(word(launch.workspace)) + count_bytes, rows,
                                 x[1], wanted, enough, parts, 32 - index_bits, digits, phase));
  }
  kernel.workspace_bytes = digits ? count_bytes + rows * enough * size_of(DType::U64) : 0;
  return kernel;
}

OpaqueKernel sort(const Sort& op, const Launch& launch) {
  const Extents x = shape_of(launch, 0);
  const int64_t wanted = (*launch.bindings)(op.count);
  if (x[1] >= std::numeric_limits<uint32_t>::max())
    fail(Code::Unsupported, "sorting {} elements at once on a GPU", x[1]);
  if (element_count(x) > 0)
    if (std::optional<OpaqueKernel> kernel = select_first(op, launch)) return *std::move(kernel);
  OpaqueKernel kernel{text_of(launch, keys_for(op), kSortSource), kSortThreads};
  struct Level {
    int64_t runs;
    int64_t length;
  };
  const auto span =
      static_cast<int64_t>(std::bit_ceil<uint64_t>(std::min<int64_t>(x[1], kSortTile)));
  std::vector<Level> levels{{ceil_div(x[1], span), std::min(span, wanted)}};
  int64_t most_entries = 0;
  for (Level last = levels.back(); last.runs > 1; last = levels.back()) {
    most_entries = std::max(most_entries, checked_mul(x[0], last.runs * last.length));
    levels.push_back({ceil_div(last.runs, 2), std::min(2 * last.length, wanted)});
  }

  // Two halves of the workspace take turns.
  const int64_t half = most_entries * (size_of(launch.step->inputs[0].type.dtype) == 8 ? 16 : 8);
  // No less than selecting takes at smaller sizes, so that the largest give a bound.
  constexpr int64_t kMostSelected = 128;
  constexpr int64_t kSelectingBytes = 96 << 10;
  kernel.workspace_bytes =
      std::max(2 * half, x[1] > kMostRanked ? std::min(x[0], kMostSelected) * kSelectingBytes : 0);
  int64_t from = 0;
  for (size_t i = 0; i < levels.size(); ++i) {
    const Level read = i == 0 ? Level{levels[0].runs, span} : levels[i - 1];
    const auto to = static_cast<int64_t>(
        i + 1 == levels.size() ? 0 : word(launch.workspace) + i % 2 * word(half));
    const int64_t entries = x[0] * read.runs * read.length;
    kernel.passes.push_back(pass(ceil_div(entries, i == 0 ? kSortTile : kSortThreads),
                                 launch.inputs[0], launch.output, from, to, x[0], x[1], read.runs,
                                 read.length, levels[i].length));
    from = to;
  }
  return kernel;
}

OpaqueKernel suppress(const Launch& launch) {
  constexpr int64_t kChunk = 128;
  constexpr int64_t kMostMasks = 64 * 64;  // Each of a chunk by a chunk.
  const Extents candidates = shape_of(launch, 1);
  const int64_t rows = candidates[0] * candidates[1];
  const int64_t chunks = ceil_div(candidates[2], kChunk);
  const bool has_masks = chunks > 2 && chunks <= 64 && rows * chunks * chunks <= kMostMasks;
  const std::vector<std::byte*>& in = launch.inputs;
  OpaqueKernel kernel{text_of(launch, "", kSuppressSource), kSuppressThreads};
  for (int64_t masking = has_masks; masking >= 0; --masking)
    kernel.passes.push_back(pass(masking ? rows * chunks * chunks : rows, in[0], in[1], in[2],
                                 in[3], launch.output, launch.workspace,
                                 has_masks ? launch.workspace : nullptr, rows, candidates[1],
                                 shape_of(launch, 0)[1], candidates[2], masking));
  // It grows with the sizes, as a bound for sizes that the data decide must.
  const int64_t masks = std::min(rows * std::min<int64_t>(chunks, 64) * chunks, kMostMasks);
  kernel.workspace_bytes = std::max(checked_mul(element_count(candidates), 4 * size_of(DType::F32)),
                                    chunks > 2 ? masks * kChunk * kChunk / 8 : 0);
  return kernel;
}

OpaqueKernel recurrence(const Recurrence& op, const Launch& launch) {
  const Extents weights = shape_of(launch, 1);
  const Extents terms = shape_of(launch, 2);
  const DType dtype = launch.step->output.type.dtype;
  FormulaWriter advance({});
  advance.open("INLINE void advance(const T* operands, T* states, i64 size)");
  for (int slot = 0; slot < Recurrence::kMostOperands; ++slot)
    advance.bind(operand(slot, dtype), format("operands[{}]", slot));
  int state = 0;
  for (const std::string& value : advance.values(op.formulas))
    advance.line(format("states[{} * size] = {};", state++, value));
  advance.close();
  const std::string definitions =
      format("constexpr int kStates = {}, kGates = {}, kTerms = {};\n{}", state, weights[2],
             terms[3], advance.text());
  const int64_t sequences = terms[0] * terms[2];
  return {text_of(launch, definitions, kRecurrenceSource),
          kRecurrenceThreads,
          {pass(sequences, launch.inputs[0], launch.inputs[1], launch.inputs[2], launch.output,
                launch.workspace, sequences, terms[1], terms[2], terms[4])},
          checked_mul(sequences, weights[2] * weights[3] * size_of(dtype))};
}

}  // namespace

OpaqueKernel OpaqueKernel::of(const Launch& launch) {
  const Step& step = *launch.step;
  ensure(step.output.extent == step.output.type.shape, "an opaque step is whole");
  if (const auto* op = step.node->as<Scan>()) return scan(*op, launch);
  if (const auto* op = step.node->as<Scatter>()) return scatter(*op, launch);
  if (const auto* op = step.node->as<Sort>()) return sort(*op, launch);
  if (const auto* op = step.node->as<Recurrence>()) return recurrence(*op, launch);
  ensure(step.node->as<Suppress>(), "every opaque primitive has a GPU kernel");
  return suppress(launch);
}

OpaqueKernel OpaqueKernel::of(const Step& step, const Bindings& bindings) {
  return of({&step, &bindings, std::vector<std::byte*>(step.inputs.size())});
}

}  // namespace keel::core::cuda
