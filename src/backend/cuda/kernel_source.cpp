#include "backend/cuda/kernel_source.h"

#include <algorithm>
#include <bit>

#include "backend/cuda/formula_writer.h"
#include "backend/cuda/lanes.h"
#include "backend/cuda/prelude.h"
#include "backend/cuda/spelling.h"
#include "base/error.h"
#include "graph/dim_bounds.h"
#include "passes/passes.h"

namespace keel::core::cuda {
namespace {

constexpr int64_t kWidestAccess = 16;
constexpr int64_t kUsualThreads = 256;
constexpr int64_t kMostThreads = 1024;
// Enough threads to fill any card.
constexpr double kFullCard = 1 << 18;

int64_t power_of_two_for(double count, int64_t most) {
  return static_cast<int64_t>(
      std::bit_ceil(static_cast<uint64_t>(std::clamp(count, 1.0, static_cast<double>(most)))));
}

// A block works on `items` values of the kept variables at once, and `sharers` threads walk each
// one's row. Neighbouring threads are neighbours in memory.
struct Team {
  int64_t items = kUsualThreads;
  int64_t sharers = 1;
  bool along_row = false;

  explicit Team(const LoopNest& nest) : along_row(nest.row_is_innermost) {
    constexpr double kTurns = 4;
    const double length = typical(product(extents_of(nest.row)));
    const Dim kept = product(extents_of(nest.kept));
    if (along_row) {
      sharers =
          std::max(power_of_two_for(length / kTurns, kMostThreads), power_of_two_for(length, 32));
      items = std::max<int64_t>(kUsualThreads / 2 / sharers, 1);
    } else if (!nest.row.empty()) {
      const double width = nest.kept.empty() ? 1 : typical(extent_of(nest.kept.back()));
      const double useful = kept.value() ? kFullCard / typical(kept) : length;
      sharers = power_of_two_for(std::min(length / kTurns, useful),
                                 kMostThreads / power_of_two_for(width, 8));
      items = std::max(kUsualThreads / sharers, power_of_two_for(width, 8));
    }
  }
  int64_t threads() const { return items * sharers; }
};

class KernelWriter {
 public:
  KernelWriter(FormulaWriter& out, std::vector<LoopNest> lanes, DType output)
      : out_(out), lanes_(std::move(lanes)), nest_(lanes_.front()), output_(output), team_(nest_) {}

  const Team& team() const { return team_; }
  Dim items() const { return product(extents_of(nest_.kept)); }

  void write() {
    const std::string count = out_.size(items());
    const std::string item = team_.along_row ? format("threadIdx.x / {}", team_.sharers)
                                             : format("threadIdx.x % {}", team_.items);
    if (nest_.reductions.empty() && team_.sharers == 1) {
      out_.open(
          format("for (I item = blockIdx.x * (I){0} + {1}; item < {2}; "
                 "item += gridDim.x * (I){0})",
                 team_.items, item, count));
      out_.line("constexpr bool live = true;");
    } else {
      // Spare threads repeat the last item, as all must take part in a reduction.
      out_.open(
          format("for (I first = blockIdx.x * (I){0}; first < {1}; "
                 "first += gridDim.x * (I){0})",
                 team_.items, count));
      out_.line(format("const bool live = first + (I)({}) < {};", item, count));
      out_.line(format("const I item = live ? first + (I)({}) : {} - 1;", item, count));
    }
    out_.line(team_.along_row     ? format("const I sharer = threadIdx.x % {};", team_.sharers)
              : team_.sharers > 1 ? format("const I sharer = threadIdx.x / {};", team_.items)
                                  : "constexpr I sharer = 0;");
    out_.unflatten(nest_.kept, "item");
    for (size_t i = 0; i < nest_.reductions.size(); ++i) write_reduction(i);
    if (nest_.reduces)
      write_stores(team_.along_row ? 1 : lanes_.size(), "live && sharer == 0");
    else
      for_each_in_row([&] { write_stores(lanes_.size(), "live"); });
    out_.close();
  }

 private:
  void for_each_in_row(const std::function<void()>& body) {
    constexpr int64_t kMostUnrolled = 4;
    const Dim length = product(extents_of(nest_.row));
    if (length.is(0)) return;
    // Unrolled whole, a short row is loaded once for all its passes.
    const Dim turns = ceil_div(length, team_.sharers);
    out_.open(format("#pragma unroll {}\nfor (I turn = 0; turn < {}; ++turn)", kMostUnrolled,
                     out_.size(turns)));
    out_.line(format("const I along = turn * {} + sharer;", team_.sharers));
    out_.open(provably_multiple(length, team_.sharers)
                  ? ""
                  : format("if (along < {})", out_.size(length)));
    out_.unflatten(nest_.row, "along");
    body();
    out_.close();
    out_.close();
  }

  void write_reduction(size_t which) {
    std::vector<Expr> parts;
    std::vector<std::string> totals;
    for (const LoopNest& lane : lanes_) {
      parts.push_back(lane.reductions[which]);
      const bool shares = team_.along_row && !totals.empty();
      totals.push_back(shares ? totals.front() : out_.start_total(parts.back()));
    }
    for_each_in_row([&] { out_.add_terms(totals, parts); });
    for (size_t i = 0; i < parts.size(); ++i) {
      const DType type = parts[i]->type;
      if (i == 0 || !team_.along_row)
        out_.line(
            format("{0} = across<{1}, {2}, {3}>({0}, []({4} a, {4} b) {{ return ({4}){5}; }});",
                   totals[i], team_.threads(), team_.sharers, team_.along_row ? 1 : team_.items,
                   value_type(type), spell(parts[i]->combine, type, "a", "b")));
      out_.bind(parts[i], totals[i]);
    }
  }

  void write_stores(size_t count, const char* condition) {
    std::vector<Expr> roots;
    for (size_t i = 0; i < count; ++i)
      roots.insert(roots.end(), {unrounded(lanes_[i].value, output_), lanes_[i].stores});
    const std::vector<std::string> names = out_.values(roots);
    for (size_t first = 0; first < count;) {
      size_t width =
          std::bit_floor(std::min<size_t>(count - first, kWidestAccess / size_of(output_)));
      while (width > 1 && !are_neighbours(first, width)) width /= 2;
      std::vector<std::string> elements;
      for (size_t i = first; i < first + width; ++i) elements.push_back(names[2 * i]);
      const std::string address = out_.size(lanes_[first].address);
      out_.line(format("if ({} && {}) {};", condition, names[2 * first + 1],
                       width == 1
                           ? format("out[{}] = {}", address, spell_store(elements[0], output_))
                           : format("put(out + {}, {})", address, spell_pack(elements, output_))));
      first += width;
    }
  }

  bool are_neighbours(size_t first, size_t width) const {
    const LoopNest& lead = lanes_[first];
    for (size_t i = 1; i < width; ++i)
      if (lanes_[first + i].address != lead.address + static_cast<int64_t>(i) ||
          lanes_[first + i].stores != lead.stores)
        return false;
    return provably_multiple(lead.address, static_cast<int64_t>(width));
  }

  FormulaWriter& out_;
  std::vector<LoopNest> lanes_;
  const LoopNest& nest_;
  DType output_;
  Team team_;
};

}  // namespace

KernelSource::KernelSource(const LoopNest& nest, const Signature& signature) {
  Lanes lanes = Lanes::of(nest, signature.output);
  FormulaWriter body(std::move(lanes.computed));
  body.line("await_earlier();");
  KernelWriter writer(body, std::move(lanes.nests), signature.output);
  writer.write();
  parameters = body.parameters();
  indices = body.indices();
  indices.push_back(product(extents_of(nest.row)));
  threads = static_cast<int>(writer.team().threads());
  blocks = ceil_div(writer.items(), writer.team().items);

  // A restricted input would be taken for constant, and could be read before it is awaited.
  const char* pointer = signature.in_place ? "*" : "* __restrict__";
  std::vector<std::string> arguments;
  arguments.reserve(signature.inputs.size() + 1 + parameters.size());
  for (const DType input : signature.inputs)
    arguments.push_back(format("const {}* in{}", stored_type(input), arguments.size()));
  arguments.push_back(
      format("{}{} out, u32* fault, u32 first_fault", stored_type(signature.output), pointer));
  for (size_t i = 0; i < parameters.size(); ++i) arguments.push_back(format("i64 p{}", i));
  function = format("extern \"C\" __global__ void __launch_bounds__({}) {}({}) {{\n{}}}\n", threads,
                    kKernelName, join(arguments), body.text());
}

bool KernelSource::is_narrow(const Bindings& bindings) const {
  // With room for a partial sum, or a loop's last step, to be twice as large.
  constexpr int64_t kLimit = int64_t{1} << 30;
  const auto leaf = [&](const Atom& atom) -> Range {
    if (atom.kind == Atom::Kind::Variable) return {0, bindings(atom.a)};
    return {bindings.symbols[atom.id], bindings.symbols[atom.id]};
  };
  return std::ranges::all_of(indices, [&](const Dim& index) {
    const Range range = range_of(index, leaf);
    return range.low > -kLimit && range.high < kLimit;
  });
}

std::string with_prelude(const std::string& function, bool narrow) {
  std::string text =
      format("typedef {0} I;\ntypedef unsigned {0} U;", narrow ? "int" : "long long");
  return text.append(kPrelude).append(function);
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
  return key.with(static_cast<uint64_t>(signature.output)).with(signature.in_place);
}

}  // namespace keel::core::cuda
