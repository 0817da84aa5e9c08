#include "backend/cuda/codegen/opaque.h"

#include <bit>

#include "backend/cuda/codegen/formula_writer.h"
#include "backend/cuda/codegen/grid.h"
#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/kernels/opaque_params.h"
#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "graph/primitives/opaque.h"

namespace keel::core::cuda {
namespace {

using namespace keel::kernels;

template <typename Params>
Invocation pass(const Launch& launch, int64_t blocks, int threads, const Params& params) {
  return {grid_for(*launch.step, blocks, threads), threads, Arguments(params)};
}

// In integers, because the workspace is null while its size is being planned.
void* workspace_at(const Launch& launch, int64_t offset) {
  return reinterpret_cast<void*>(address_of(launch.workspace) + offset);
}

Extents shape_of(const Launch& launch, size_t input) {
  return (*launch.bindings)(launch.step->inputs[input].type.shape);
}

const long long* in_count_table(const int64_t* entry) {
  return reinterpret_cast<const long long*>(entry);
}

Size size_for(const Launch& launch, const Dim& size) {
  return {(*launch.bindings)(size), in_count_table(launch.count_entry(size))};
}

Size size_for(const Launch& launch, size_t input, size_t axis) {
  return size_for(launch, launch.step->inputs[input].type.shape[axis]);
}

const long long* status_of(const Launch& launch) {
  const std::optional<size_t> entry = launch.step->status_entry;
  return entry && launch.counts ? in_count_table(launch.counts + *entry) : nullptr;
}

TemplateConfig element_config(const Launch& launch) {
  const DType dtype = launch.step->inputs[0].type.dtype;
  TemplateConfig config;
  config.add_type("Element", stored_type(dtype));
  config.add_function(
      format("static INLINE {} load(Element x) {{ return widen(x); }}", value_type(dtype)));
  return config;
}

// Floats are accumulated as doubles, so that the order of the terms hardly changes the result.
TemplateConfig reduction_config(const Launch& launch, Op op) {
  const DType dtype = launch.step->output.type.dtype;
  const DType total = is_float(dtype) ? DType::F64 : dtype;
  TemplateConfig config = element_config(launch);
  config.add_type("Total", value_type(total));
  config.add_function(format("static INLINE Total identity() {{ return {}; }}",
                             literal(identity_of(op, total), total)));
  config.add_function(format("static INLINE Total combine(Total a, Total b) {{ return {}; }}",
                             spell(op, total, "a", "b")));
  config.add_function(format("static INLINE Element to_element(Total x) {{ return {}; }}",
                             spell_store("x", dtype)));
  return config;
}

TemplateConfig sort_config(const Launch& launch, const Sort& op) {
  TemplateConfig config = element_config(launch);
  config.add_constants({{"kDescending", op.descending}});
  return config;
}

OpaqueKernel scan(const Scan& op, const Launch& launch) {
  constexpr int64_t kTile = 2048;
  constexpr int64_t kMostTiles = 1024;
  const Extents x = shape_of(launch, 0);
  const int64_t tiles = std::clamp<int64_t>(ceil_div(x[1], kTile), 1, kMostTiles);
  OpaqueKernel kernel{reduction_config(launch, op.combine).instantiate("scan")};
  ScanParams params{launch.inputs[0],
                    launch.output,
                    launch.workspace,
                    status_of(launch),
                    size_for(launch, 0, 0),
                    size_for(launch, 0, 1),
                    tiles};
  if (tiles > 1) kernel.passes.push_back(pass(launch, x[0] * tiles, kScanThreads, params));
  params.has_tile_totals = true;
  kernel.passes.push_back(pass(launch, x[0] * tiles, kScanThreads, params));
  kernel.workspace_bytes = tiles == 1 ? 0 : x[0] * tiles * size_of(DType::F64);
  return kernel;
}

OpaqueKernel scatter(const Scatter& op, const Launch& launch) {
  const Extents data = shape_of(launch, 0);
  const int64_t updates = shape_of(launch, 1)[0];
  const TensorType& type = launch.step->output.type;
  const int64_t vector_width = 16 / size_of(type.dtype);
  const bool copies_vectors = !op.combine && provably_multiple(type.shape[1], vector_width);
  const int64_t width = copies_vectors ? data[1] / vector_width : data[1];
  TemplateConfig config =
      op.combine ? reduction_config(launch, *op.combine) : element_config(launch);
  config.add_constants({{"kReduces", op.combine.has_value()}});
  config.add_type("Item", copies_vectors ? "uint4" : "Element");
  OpaqueKernel kernel{config.instantiate("scatter")};
  for (const auto& [phase, items] : {std::pair{ScatterPhase::Clear, data[0]},
                                     {ScatterPhase::Link, updates},
                                     {ScatterPhase::Apply, data[0] * width}})
    kernel.passes.push_back(
        pass(launch, ceil_div(items, kScatterThreads), kScatterThreads,
             ScatterParams{launch.inputs[0], launch.inputs[1], launch.inputs[2], launch.output,
                           launch.workspace, status_of(launch), size_for(launch, 0, 0),
                           size_for(launch, 1, 0), size_for(launch, 0, 1), phase}));
  kernel.workspace_bytes = checked_mul(data[0] + (op.combine ? updates : 0), size_of(DType::U64));
  return kernel;
}

OpaqueKernel compact(const Launch& launch) {
  const int64_t tiles =
      std::clamp<int64_t>(ceil_div(shape_of(launch, 0)[0], kCompactChunk), 1, kCompactThreads);
  OpaqueKernel kernel{TemplateConfig().instantiate("compact")};
  CompactParams params{launch.inputs[0],       launch.output,
                       launch.workspace,       status_of(launch),
                       size_for(launch, 0, 0), size_for(launch, launch.step->output.type.shape[0]),
                       static_cast<int>(tiles)};
  if (tiles > 1) kernel.passes.push_back(pass(launch, tiles, kCompactThreads, params));
  params.has_tile_counts = true;
  kernel.passes.push_back(pass(launch, tiles, kCompactThreads, params));
  kernel.workspace_bytes = tiles == 1 ? 0 : tiles * size_of(DType::I64);
  return kernel;
}

// Empty if the keys have 64 bits, or if a merge sort is faster.
std::optional<OpaqueKernel> radix_select(const Sort& op, const Launch& launch) {
  constexpr int64_t kMostComparisons = int64_t{1} << 27;
  constexpr int64_t kBlocks = 256;
  constexpr int64_t kBlockElements = 4 * kSortThreads;
  const Extents x = shape_of(launch, 0);
  const int64_t rows = x[0];
  const int64_t wanted = (*launch.bindings)(op.count);
  const int64_t finalists = x[1] <= kMostRanked ? x[1] : std::max<int64_t>(2 * wanted, 1024);
  if (size_of(launch.step->inputs[0].type.dtype) > 4 || x[1] > int64_t{1} << 31 ||
      finalists > kMostRanked ||
      rows > kMostComparisons / (finalists * std::max<int64_t>(finalists, 1024)))
    return std::nullopt;
  const int64_t index_bits = std::bit_width(static_cast<uint64_t>(x[1] - 1) | 1);
  const int64_t digits = finalists == x[1] ? 0 : ceil_div(32 + index_bits, kDigitBits);
  const int64_t histogram_bytes =
      digits ? rows * ((digits << kDigitBits) + 2) * size_of(DType::U32) : 0;
  OpaqueKernel kernel{sort_config(launch, op).instantiate("radix_select")};
  RadixSelectParams params{launch.inputs[0], launch.output, launch.workspace,
                           workspace_at(launch, histogram_bytes), status_of(launch)};
  params.rows = size_for(launch, 0, 0);
  params.length = size_for(launch, 0, 1);
  params.keep = size_for(launch, op.count);
  params.most_finalists = finalists;
  params.index_shift = 32 - index_bits;
  params.digits = digits;
  for (params.phase = digits ? 0 : 2; params.phase <= digits + 2; ++params.phase) {
    const int64_t useful_blocks = params.phase == 0            ? 1
                                  : params.phase == digits + 2 ? ceil_div(finalists, 32)
                                                               : ceil_div(x[1], kBlockElements);
    params.blocks_per_row = std::min(useful_blocks, ceil_div(kBlocks, rows));
    kernel.passes.push_back(pass(launch, rows * params.blocks_per_row, kSortThreads, params));
  }
  kernel.workspace_bytes = digits ? histogram_bytes + rows * finalists * size_of(DType::U64) : 0;
  return kernel;
}

OpaqueKernel merge_sort(const Sort& op, const Launch& launch) {
  const Extents x = shape_of(launch, 0);
  const int64_t wanted = (*launch.bindings)(op.count);
  OpaqueKernel kernel{sort_config(launch, op).instantiate("merge_sort")};
  // The sorted runs of a row after one pass.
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

  // Each pass reads one half of the workspace and writes the other.
  const int64_t half = most_entries * (size_of(launch.step->inputs[0].type.dtype) == 8 ? 16 : 8);
  // The workspace for the largest sizes must also do for smaller ones, which may use radix_select.
  constexpr int64_t kMostSelectedRows = 128;
  constexpr int64_t kSelectBytesPerRow = 96 << 10;
  kernel.workspace_bytes = std::max(
      2 * half, x[1] > kMostRanked ? std::min(x[0], kMostSelectedRows) * kSelectBytesPerRow : 0);
  MergeSortParams params{launch.inputs[0],
                         launch.output,
                         {launch.workspace, workspace_at(launch, half)},
                         status_of(launch),
                         size_for(launch, 0, 0),
                         size_for(launch, 0, 1),
                         size_for(launch, op.count)};
  for (params.pass = 0; params.pass < std::ssize(levels); ++params.pass) {
    const Level read = params.pass == 0 ? Level{levels[0].runs, span} : levels[params.pass - 1];
    const int64_t entries = x[0] * read.runs * read.length;
    const int64_t blocks = ceil_div(entries, params.pass == 0 ? kSortTile : kSortThreads);
    kernel.passes.push_back(pass(launch, blocks, kSortThreads, params));
  }
  return kernel;
}

OpaqueKernel sort(const Sort& op, const Launch& launch) {
  const Extents x = shape_of(launch, 0);
  if (x[1] >= std::numeric_limits<uint32_t>::max())
    fail(Code::Unsupported, "sorting {} elements at once on a GPU", x[1]);
  if (element_count(x) > 0)
    if (std::optional<OpaqueKernel> kernel = radix_select(op, launch)) return *std::move(kernel);
  return merge_sort(op, launch);
}

OpaqueKernel nms(const Launch& launch) {
  const Extents candidates = shape_of(launch, 1);
  const int64_t rows = candidates[0] * candidates[1];
  const int64_t chunks = ceil_div(candidates[2], kNmsChunk);
  const int64_t masks =
      std::min<int64_t>(rows * std::min<int64_t>(chunks, kMostMaskedChunks) * chunks, kMostMasks);
  // The kernel decides for itself, as held counts may make the rows few and short enough.
  const bool may_have_masks =
      chunks >= kFewestMaskedChunks &&
      (masks == rows * chunks * chunks || !launch.step->count_symbols.empty());
  OpaqueKernel kernel{TemplateConfig().instantiate("nms")};
  NmsParams params{.boxes = launch.inputs[0],
                   .candidates = launch.inputs[1],
                   .iou_threshold = launch.inputs[2],
                   .most_kept = launch.inputs[3],
                   .out = launch.output,
                   .scratch = launch.workspace,
                   .status = status_of(launch),
                   .images = size_for(launch, 1, 0),
                   .classes = size_for(launch, 1, 1),
                   .box_count = size_for(launch, 0, 1),
                   .candidate_count = size_for(launch, 1, 2),
                   .makes_masks = true};
  if (may_have_masks) kernel.passes.push_back(pass(launch, masks, kNmsThreads, params));
  params.makes_masks = false;
  kernel.passes.push_back(pass(launch, rows, kNmsThreads, params));
  // The workspace must never shrink as sizes grow: data-dependent sizes are planned at their bound.
  kernel.workspace_bytes =
      std::max(checked_mul(element_count(candidates), 4 * size_of(DType::F32)),
               chunks >= kFewestMaskedChunks ? masks * kNmsChunk * kNmsChunk / 8 : 0);
  return kernel;
}

OpaqueKernel recurrence(const Recurrence& op, const Launch& launch) {
  const Extents weights = shape_of(launch, 1);
  const Extents terms = shape_of(launch, 2);
  const DType dtype = launch.step->output.type.dtype;
  FormulaWriter advance({});
  advance.open("static INLINE void advance(const Element* operands, Element* states, i64 size)");
  for (int slot = 0; slot < Recurrence::kMostOperands; ++slot)
    advance.bind(operand(slot, dtype), format("operands[{}]", slot));
  int states = 0;
  for (const std::string& value : advance.values(op.formulas))
    advance.line(format("states[{} * size] = {};", states++, value));
  advance.close();
  TemplateConfig config = element_config(launch);
  config.add_constants({{"kStates", states}, {"kGates", weights[2]}, {"kTerms", terms[3]}});
  config.add_function(advance.text());
  const int64_t sequences = terms[0] * terms[2];
  return {config.instantiate("recurrence"),
          {pass(launch, sequences, kRecurrenceThreads,
                RecurrenceParams{launch.inputs[0], launch.inputs[1], launch.inputs[2],
                                 launch.output, launch.workspace, status_of(launch),
                                 size_for(launch, 2, 0), size_for(launch, 2, 1),
                                 size_for(launch, 2, 2), size_for(launch, 2, 4)})},
          checked_mul(sequences, weights[2] * weights[3] * size_of(dtype))};
}

}  // namespace

OpaqueKernel OpaqueKernel::of(const Launch& launch) {
  const Step& step = *launch.step;
  ensure(step.output.extent == step.output.type.shape, "an opaque step is whole");
  if (const auto* op = step.node->as<Scan>()) return scan(*op, launch);
  if (const auto* op = step.node->as<Scatter>()) return scatter(*op, launch);
  if (step.node->as<Compact>()) return compact(launch);
  if (const auto* op = step.node->as<Sort>()) return sort(*op, launch);
  if (const auto* op = step.node->as<Recurrence>()) return recurrence(*op, launch);
  ensure(step.node->as<Suppress>(), "every opaque primitive has a GPU kernel");
  return nms(launch);
}

OpaqueKernel OpaqueKernel::of(const Step& step, const Bindings& bindings) {
  return of({&step, &bindings, std::vector<std::byte*>(step.inputs.size())});
}

}  // namespace keel::core::cuda
