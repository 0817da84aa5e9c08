#include "backend/cuda/codegen/nest_kernel.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/codegen/coarsening.h"
#include "backend/cuda/codegen/formula_writer.h"
#include "backend/cuda/codegen/spelling.h"
#include "base/error.h"
#include "graph/dim_bounds.h"
#include "passes/passes.h"

namespace keel::core::cuda {
namespace {

constexpr int64_t kUsualThreads = 256;
constexpr int64_t kMostThreads = 1024;
// Enough threads to fill any card.
constexpr double kThreadsToFillCard = 1 << 18;

int64_t power_of_two_for(double count, int64_t most) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp(count, 1.0, static_cast<double>(most)))));
}

// How a block's threads divide a nest. An item is one value of the kept variables. A block takes
// `items` of them at once, and `row_threads` threads walk each item's row together. Consecutive
// threads go along the row if that is innermost, and otherwise along the items, so that accesses
// coalesce.
struct BlockLayout {
  int64_t items = kUsualThreads;
  int64_t row_threads = 1;
  bool along_row = false;

  explicit BlockLayout(const LoopNest& nest) : along_row(nest.row_is_innermost) {
    constexpr double kIterations = 4;
    constexpr double kFewItems = 512;
    const double length = typical(product(extents_of(nest.row)));
    const Dim kept = product(extents_of(nest.kept));
    // The threads that a row can have before the card is full.
    const double useful = kept.value() ? kThreadsToFillCard / typical(kept) : length;
    if (along_row) {
      row_threads = std::max(power_of_two_for(length / kIterations, kMostThreads),
                             power_of_two_for(std::min(length, useful / 2), 32));
      items = std::max<int64_t>(kUsualThreads / 2 / row_threads, 1);
    } else if (!nest.row.empty()) {
      // A block takes eight neighbouring items, which fill a cache line. If there are so few items
      // that most SMs would then have no block, it takes two, which fill a sector.
      const double width = nest.kept.empty() ? 1 : typical(extent_of(nest.kept.back()));
      const int64_t neighbours =
          power_of_two_for(width, kept.value() && typical(kept) < kFewItems ? 2 : 8);
      row_threads =
          power_of_two_for(std::min(length / kIterations, useful), kMostThreads / 2 / neighbours);
      items = std::max(kUsualThreads / row_threads, neighbours);
    }
  }
  int64_t threads() const { return items * row_threads; }
};

class KernelWriter {
 public:
  KernelWriter(FormulaWriter& out, std::vector<LoopNest> elements, const Signature& signature)
      : out_(out),
        elements_(std::move(elements)),
        nest_(elements_.front()),
        output_(signature.output),
        // With held counts a kernel may have to stop before it loads anything.
        is_weight_(signature.reads_counts() ? std::vector<bool>() : signature.is_weight),
        layout_(nest_) {}

  const BlockLayout& layout() const { return layout_; }
  Dim items() const { return product(extents_of(nest_.kept)); }

  void write() {
    const std::string count = out_.size(items());
    const std::string item = layout_.along_row ? format("threadIdx.x / {}", layout_.row_threads)
                                               : format("threadIdx.x % {}", layout_.items);
    const std::string row_thread =
        layout_.along_row ? format("const I row_thread = threadIdx.x % {};", layout_.row_threads)
        : layout_.row_threads > 1 ? format("const I row_thread = threadIdx.x / {};", layout_.items)
                                  : "constexpr I row_thread = 0;";
    const std::string blocks = out_.size(ceil_div(items(), layout_.items));
    const std::string own_item = format("(is_reversed ? {} - 1 - block : block) * {} + (I)({})",
                                        blocks, layout_.items, item);
    // Spare threads repeat the last item, if all must take part in a reduction.
    const bool threads_work_alone = nest_.reductions.empty() && layout_.row_threads == 1;
    out_.open_main_loop(
        format("#pragma unroll 1\nfor (I block = blockIdx.x; block < {}; block += gridDim.x)",
               blocks),
        format(threads_work_alone ? "const I item = {0};\nif (item >= {1}) continue;\nconstexpr "
                                    "bool in_bounds = true;\n{2}"
                                  : "const bool in_bounds = {0} < {1};\nconst I item = in_bounds ? "
                                    "{0} : {1} - 1;\n{2}",
               own_item, count, row_thread),
        is_weight_);
    out_.unflatten(nest_.kept, "item");
    for (size_t i = 0; i < nest_.reductions.size(); ++i) write_reduction(i);
    if (nest_.reduces)
      write_stores(layout_.along_row ? 1 : elements_.size(), "in_bounds && row_thread == 0");
    else
      for_each_in_row([&](const std::string& in_row) {
        write_stores(elements_.size(), "in_bounds && " + in_row);
      });
    out_.close_main_loop();
  }

 private:
  // `body` gets a condition, and must have no effect unless that holds.
  void for_each_in_row(const std::function<void(const std::string&)>& body) {
    constexpr int64_t kMostUnrolled = 4;
    const Dim length = product(extents_of(nest_.row));
    if (length.is(0)) return;
    // A short row stays in registers from one reduction to the next. Spare threads repeat its end.
    const Dim iterations = ceil_div(length, layout_.row_threads);
    if (length.value() && iterations.constant() <= kMostUnrolled) {
      for (int64_t first = 0; first < length.constant(); first += layout_.row_threads)
        out_.in_iteration(first / layout_.row_threads, [&] {
          const int64_t left = length.constant() - first;
          const bool is_whole = left >= layout_.row_threads;
          out_.unflatten(nest_.row,
                         is_whole ? format("({} + row_thread)", first)
                                  : format("({} + least<I>(row_thread, {}))", first, left - 1));
          body(is_whole ? "true" : format("row_thread < {}", left));
        });
      return;
    }
    out_.open(format("#pragma unroll {}\nfor (I iteration = 0; iteration < {}; ++iteration)",
                     kMostUnrolled, out_.size(iterations)));
    out_.line(format("const I along = iteration * {} + row_thread;", layout_.row_threads));
    out_.open(provably_multiple(length, layout_.row_threads)
                  ? ""
                  : format("if (along < {})", out_.size(length)));
    out_.unflatten(nest_.row, "along");
    body("true");
    out_.close();
    out_.close();
  }

  void write_reduction(size_t which) {
    std::vector<Expr> parts;
    std::vector<std::string> totals;
    for (const LoopNest& element : elements_) {
      parts.push_back(element.reductions[which]);
      const bool shares = layout_.along_row && !totals.empty();
      totals.push_back(shares ? totals.front() : out_.start_total(parts.back()));
    }
    for_each_in_row([&](const std::string& in_row) { out_.add_terms(totals, parts, in_row); });
    const size_t distinct = layout_.along_row ? 1 : totals.size();
    const std::string all = out_.new_name();
    const char* type = value_type(parts.front()->type);
    out_.line(format("{} {}[] = {{{}}};", type, all, join(std::span(totals).first(distinct))));
    // Every thread evaluates the checks, so those too need the whole total.
    const bool is_for_all = !nest_.reduces || nest_.reductions.size() > 1 || !nest_.faults.empty();
    out_.line(format(
        "block_reduce<{0}, {1}, {2}, {3}>({4}, []({5} a, {5} b) {{ return ({5}){6}; }});",
        layout_.threads(), layout_.row_threads, layout_.along_row ? 1 : layout_.items, is_for_all,
        all, type, spell(parts.front()->combine, parts.front()->type, "a", "b")));
    for (size_t i = 0; i < parts.size(); ++i)
      out_.bind(parts[i], format("{}[{}]", all, i % distinct));
  }

  void write_stores(size_t count, const std::string& condition) {
    std::vector<Expr> roots;
    for (size_t i = 0; i < count; ++i)
      roots.insert(roots.end(), {unrounded(elements_[i].value, output_), elements_[i].stores});
    const std::vector<std::string> names = out_.values(roots);
    for (size_t first = 0; first < count;) {
      size_t width =
          std::bit_floor(std::min<size_t>(count - first, kWidestAccess / size_of(output_)));
      while (width > 1 && !are_neighbours(first, width)) width /= 2;
      std::vector<std::string> values;
      for (size_t i = first; i < first + width; ++i) values.push_back(names[2 * i]);
      const std::string address = out_.size(elements_[first].address);
      out_.line(format("if ({} && {}) {};", condition, names[2 * first + 1],
                       width == 1 ? format("out[{}] = {}", address, spell_store(values[0], output_))
                                  : format("store_vector(out + {}, {})", address,
                                           spell_vector(values, output_))));
      first += width;
    }
  }

  bool are_neighbours(size_t first, size_t width) const {
    const LoopNest& head = elements_[first];
    for (size_t i = 1; i < width; ++i)
      if (elements_[first + i].address != head.address + static_cast<int64_t>(i) ||
          elements_[first + i].stores != head.stores)
        return false;
    return provably_multiple(head.address, static_cast<int64_t>(width));
  }

  FormulaWriter& out_;
  std::vector<LoopNest> elements_;
  const LoopNest& nest_;
  DType output_;
  std::vector<bool> is_weight_;
  BlockLayout layout_;
};

}  // namespace

NestKernel::NestKernel(const LoopNest& nest, const Signature& signature)
    : count_entries(signature.count_entries) {
  CoarsenedNest coarsened = CoarsenedNest::of(nest, signature.output);
  FormulaWriter body(std::move(coarsened.computed));
  body.read_from_count_table(count_entries);
  if (signature.status_entry)
    body.line(format("if ({} != 0) return;", body.count_table_at(*signature.status_entry)));
  // Loads and checks that no loop changes come before the loops, so an empty result must stop here.
  if (!count_entries.empty()) {
    const Dim stored =
        product(extents_of(nest.kept)) * (nest.reduces ? 1 : product(extents_of(nest.row)));
    body.line(format("if ({} <= 0) return;", body.size(stored)));
  }
  KernelWriter writer(body, std::move(coarsened.elements), signature);
  writer.write();
  parameters = body.parameters();
  loads = body.loads();
  indices = body.indices();
  indices.push_back(product(extents_of(nest.row)));
  threads = static_cast<int>(writer.layout().threads());
  blocks = ceil_div(writer.items(), writer.layout().items);

  // Inputs are not __restrict__. The compiler would treat them as read-only, and could load them
  // ahead of wait_for_prior_kernels.
  const char* pointer = signature.in_place ? "*" : "* __restrict__";
  std::vector<std::string> arguments;
  arguments.reserve(signature.inputs.size() + 1 + parameters.size());
  for (const DType input : signature.inputs)
    arguments.push_back(format("const {}* in{}", stored_type(input), arguments.size()));
  arguments.push_back(format("{}{} out, u32* fault, u32 first_fault, bool is_reversed",
                             stored_type(signature.output), pointer));
  if (signature.reads_counts()) arguments.emplace_back("const i64* counts");
  for (size_t i = 0; i < parameters.size(); ++i) arguments.push_back(format("i64 p{}", i));
  function = format(
      "extern \"C\" __global__ void __launch_bounds__({}) {}({}) "
      "{{\nlet_next_kernel_start();\n{}}}\n",
      threads, kNestKernelName, join(arguments), body.text());
}

bool NestKernel::indices_fit_32_bits(const Bindings& bindings) const {
  // With room for a partial sum, or a loop's last step, to be twice as large.
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto leaf = [&](const Atom& atom) -> Range {
    if (atom.kind == Atom::Kind::Variable) return {0, bindings(atom.a)};
    const int64_t value = bindings.symbols[atom.id];
    return {count_entries.contains(atom.id) ? 0 : value, value};
  };
  return std::ranges::all_of(indices, [&](const Dim& index) {
    const Range range = range_of(index, leaf);
    return range.low > -kLimit && range.high < kLimit;
  });
}

KernelSource NestKernel::source_for(const Bindings& bindings) const {
  return {kNestKernelName, nest_preamble(indices_fit_32_bits(bindings)) + function};
}

std::string nest_preamble(bool indices_fit_32_bits) {
  return "#include \"backend/cuda/kernels/prelude.cuh\"\n" + index_types(indices_fit_32_bits);
}

Fingerprint fingerprint_of(const LoopNest& nest, const Signature& signature) {
  Fingerprint key = nest.value->fingerprint.with(nest.stores->fingerprint);
  key = key.with(nest.address.fingerprint()).with(nest.reduces).with(nest.row_is_innermost);
  for (const Index* loops : {&nest.kept, &nest.row}) {
    key = key.with(loops->size());
    for (const Dim& variable : *loops) key = key.with(variable.fingerprint());
  }
  for (const auto& [id, formula] : nest.computed) key = key.with(id).with(formula->fingerprint);
  for (const DType input : signature.inputs) key = key.with(static_cast<uint64_t>(input));
  for (const bool is_weight : signature.is_weight) key = key.with(is_weight);
  for (const auto& [symbol, entry] : signature.count_entries) key = key.with(symbol).with(entry);
  key = key.with(signature.status_entry.value_or(-1));
  return key.with(static_cast<uint64_t>(signature.output)).with(signature.in_place);
}

}  // namespace keel::core::cuda
