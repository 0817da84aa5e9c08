#include "backend/cpu/nest/compiler.h"

#include <algorithm>
#include <set>
#include <tuple>
#include <utility>

#include "backend/cpu/nest/assembler.h"
#include "backend/cpu/nest/index_range.h"
#include "backend/cpu/nest/splitting.h"
#include "base/error.h"

namespace keel::core::cpu {
namespace {

// A window's offsets are listed, and its sum is one chain.
constexpr double kMostWindowTaps = 256;

// Bools lie in memory as bytes.
DType type_in_memory(DType type) { return type == DType::Bool ? DType::U8 : type; }

bool sums_squares(const Expr& x) {
  return (x->op == Op::Fold || x->op == Op::Across) && x->combine == Op::Add &&
         x->type == DType::F32 && x[0]->op == Op::Mul && x[0][0] == x[0][1];
}

// Padding with a constant is a load that fills with it.
bool is_padded_load(const Expr& x) {
  return x->op == Op::Select && x[1]->op == Op::Load && x[1][0] == x[0] &&
         x[2]->op == Op::Constant && !is_narrow_float(x[1]->stored);
}

class Compiler {
 public:
  Compiler(NestAnalysis& analysis, const MapKernels& kernels, Blocking blocking)
      : analysis_(analysis),
        nest_(analysis.nest),
        code_(kernels, std::move(blocking), analysis.index_type) {}

  Code run(DType output_type) && {
    code_.open_outer_loops(nest_.kept);
    // They loop over the same variables as each other and the store, so they cannot nest.
    for (const Expr& reduction : nest_.reductions) value(reduction);
    code_.loop(nest_.reduces ? Index() : nest_.row, [&] {
      const Place to = place(nest_.address, nest_.stores);
      const Value result = code_.convert(value(nest_.value), output_type);
      code_.store(to, code_.convert(result, type_in_memory(output_type)));
    });
    return std::move(code_).finish();
  }

 private:
  struct Addend {
    Value value;
    int64_t coefficient;
  };

  Value value(const Expr& x) {
    return code_.remembered(x->fingerprint, [&] { return translate(x); });
  }

  Value translate(const Expr& x) {
    if (const std::optional<CompoundMatch>& match = analysis_.compound_at(x))
      return compound(*match, x->type);
    switch (x->op) {
      case Op::Constant: return code_.constant(x->constant, x->type);
      case Op::Index: return code_.convert(size(x->dim), DType::I64);
      case Op::NonNegative:
        return code_.apply_to_indices(Op::LessEqual, code_.integer(0), size(x->dim));
      case Op::Cast: {
        const Value from = x[0]->op == Op::Index ? size(x[0]->dim) : value(x[0]);
        return code_.convert(code_.convert(from, x->stored), x->type);
      }
      case Op::Select:
        if (is_padded_load(x)) return load(x[1], x[2]->constant);
        return code_.apply(Op::Select, {value(x[0]), value(x[1]), value(x[2])});
      case Op::Load: return load(x, Scalar());
      case Op::Check: code_.check(value(x[0]), x->slot); return value(x[1]);
      case Op::Fold:
        if (const std::optional<Value> pooled = window(x)) return *pooled;
        [[fallthrough]];
      case Op::Across:
        return code_.fold(x->combine, x->type, x->op == Op::Fold ? x->variables : nest_.row,
                          [&] { return term_of(x); });
      default: return arithmetic(x);
    }
  }

  // A pool that needs no masks combines its taps in registers.
  std::optional<Value> window(const Expr& fold) {
    const Expr& read = fold[0];
    double taps = 1;
    for (const Dim& variable : fold->variables) taps *= static_cast<double>(length_of(variable));
    if (read->op != Op::Load || read->stored != DType::F32 || !read[0].is(1) ||
        fold->combine == Op::Mul || taps < 1 || taps > kMostWindowTaps)
      return std::nullopt;
    Index loops = fold->variables;
    for (const Index* outer : {&nest_.kept, &nest_.row})
      loops.insert(loops.end(), outer->begin(), outer->end());
    const std::optional<Affine> address = as_affine(read->dim, loops);
    if (!address) return std::nullopt;
    Dim corner = read->dim;
    std::vector<int64_t> offsets{0};
    for (size_t i = 0; i < fold->variables.size(); ++i) {
      const int64_t stride = address->strides[i].constant();
      corner = corner - loops[i] * stride;
      for (const int64_t start : std::exchange(offsets, {}))
        for (int64_t tap = 0; tap < length_of(loops[i]); ++tap)
          offsets.push_back(start + tap * stride);
    }
    const Place from = place(corner, read[0]);
    if (from.lane_stride != 1) return std::nullopt;
    return code_.window(fold->combine, read->slot, from, std::move(offsets));
  }

  FoldTerm term_of(const Expr& fold) {
    if (!sums_squares(fold)) return {value(fold[0])};
    const Expr& distance = fold[0][0];
    const bool is_centred = distance->op == Op::Sub;
    const Value from = value(is_centred ? distance[0] : distance);
    return {from, value(is_centred ? distance[1] : number(0, DType::F32))};
  }

  Value arithmetic(const Expr& x) {
    ensure(is_unary(x->op) || is_binary(x->op), "a loop nest has no operands");
    if (x->op == Op::Not && x->type == DType::Bool)
      return code_.apply(Op::Xor, {value(x[0]), value(truth(true))});
    if (is_unary(x->op)) return code_.apply(x->op, {value(x[0])});
    const Value first = value(x[0]);
    if (x->op == Op::Div && x->type == DType::F32 && exact_inverse(x[1]))
      return code_.apply(Op::Mul, {first, value(1 / x[1])});
    return code_.apply(x->op, {first, value(x[1])});
  }

  Value compound(const CompoundMatch& match, DType type) {
    if (match.kind == Compound::SumOfProducts)
      if (const std::optional<Value> blended = blend(match.operands)) return *blended;
    // The longest first, while the others hold no register.
    std::vector<Expr> longest_first = match.operands;
    std::ranges::stable_sort(longest_first, std::greater(), [](const Expr& x) { return x->size; });
    for (const Expr& operand : longest_first) value(operand);
    Assembler::Operands operands;
    for (const Expr& operand : match.operands) operands.push_back(value(operand));
    return code_.compound(match.kind, type, operands);
  }

  // Interpolation weighs rows that are looked up, along one axis or two. They are read where they
  // lie, without a copy. Empty unless the factors of a SumOfProducts have that form.
  std::optional<Value> blend(const std::vector<Expr>& outer) {
    std::vector<Expr> factors;  // A weight and then a sample, for each tap.
    for (const Expr& sample : {outer[1], outer[3]})
      if (const auto& pair = analysis_.compound_at(sample);
          pair && pair->kind == Compound::SumOfProducts)
        factors.insert(factors.end(), pair->operands.begin(), pair->operands.end());
    const bool has_two_pairs = factors.size() == 2 * outer.size();
    if (!has_two_pairs) factors = outer;
    std::vector<Tap> taps;
    for (size_t i = 0; i < factors.size(); i += 2) {
      const std::optional<Tap> tap = tap_of(factors[i], factors[i + 1]);
      if (!tap) return std::nullopt;
      taps.push_back(*tap);
    }
    if (!has_two_pairs) return code_.blend_rows(taps, {});
    const Assembler::Operands weights{value(outer[0]), value(outer[2])};
    if ((weights[0].span | weights[1].span) & kAlongLanes) return std::nullopt;
    return code_.blend_rows(taps, weights);
  }

  std::optional<Tap> tap_of(const Expr& weight, const Expr& sample) {
    const Expr& read = is_padded_load(sample) && sample[2].is(0) ? sample[1] : sample;
    if (read->op != Op::Load || read->stored != DType::F32 || code_.index_type() != DType::I32)
      return std::nullopt;
    const Place from = place(read->dim, read[0]);
    if (from.lane_stride != 1 || from.row_offsets.source == kAbsent ||
        from.lane_mask.source != kAbsent || value(weight).span & kAlongLanes)
      return std::nullopt;
    return Tap{value(weight), read->slot, from};
  }

  Value load(const Expr& x, Scalar fill) {
    const Value filler = code_.constant(fill, type_in_memory(x->stored));
    return code_.convert(code_.load(x->slot, place(x->dim, x[0]), filler), x->type);
  }

  Place place(const Dim& address, const Expr& valid) {
    Place result;
    std::vector<Addend> uniform;
    std::vector<Addend> by_row;
    std::vector<Addend> by_lane;
    for (const Term& term : address.terms()) {
      const Atom& first = *term.factors[0];
      const bool is_stride = term.factors.size() == 1 && first.kind == Atom::Kind::Variable &&
                             code_.axis_of(first) != kUniform;
      if (is_stride)
        (code_.axis_of(first) == kAlongRows ? result.row_stride : result.lane_stride) =
            term.coefficient;
      const Value part = is_stride ? code_.first_index(first) : product(term);
      (part.span & kAlongLanes   ? by_lane
       : part.span == kAlongRows ? by_row
                                 : uniform)
          .push_back({part, term.coefficient});
    }
    // A gather takes offsets or a stride for the lanes, and is slow with both.
    if (!by_lane.empty() && result.lane_stride != 0)
      by_lane.push_back({code_.lane_numbers(), std::exchange(result.lane_stride, 0)});
    result.base = sum(address.constant(), std::move(uniform));
    if (!by_row.empty()) result.row_offsets = sum(0, std::move(by_row));
    if (!by_lane.empty()) result.lane_offsets = sum(0, std::move(by_lane));
    add_masks(valid, result);
    return result;
  }

  // Conditions that do not depend on the lane are tested once for a row.
  void add_masks(const Expr& valid, Place& place) {
    std::vector<Expr> pending{valid};
    std::set<Fingerprint> seen;
    std::vector<Value> conditions;
    while (!pending.empty()) {
      const Expr part = pending.back();
      pending.pop_back();
      if (part.is(1) || !seen.insert(part->fingerprint).second) continue;
      if (part->op == Op::And && !analysis_.compound_at(part))
        pending.insert(pending.end(), part->args.begin(), part->args.end());
      else
        conditions.push_back(value(part));
    }
    std::ranges::sort(conditions, is_cheaper);
    for (const Value& condition : conditions) {
      Value& mask = condition.span & kAlongLanes ? place.lane_mask : place.row_mask;
      mask = mask.source == kAbsent ? condition : code_.apply(Op::And, {mask, condition});
    }
  }

  // Combining values in this order leaves the most work small, or outside loops.
  static bool is_cheaper(const Value& a, const Value& b) {
    return std::tie(a.span, a.depth, a.source) < std::tie(b.span, b.depth, b.source);
  }

  Value sum(int64_t constant, std::vector<Addend> addends) {
    std::ranges::sort(addends, is_cheaper, &Addend::value);
    const Source zero = code_.integer(0).source;
    Value total = code_.integer(constant);
    for (const auto& [part, coefficient] : addends) {
      if (part.source == zero) continue;
      const bool is_whole = coefficient == 1 && total.source == zero;
      total = is_whole ? part : code_.multiply_add(part, code_.integer(coefficient), total);
    }
    return total;
  }

  Value size(const Dim& x) {
    std::vector<Addend> addends;
    for (const Term& term : x.terms()) addends.push_back({product(term), term.coefficient});
    return sum(x.constant(), std::move(addends));
  }

  Value product(const Term& term) {
    Value result;
    for (const AtomPtr& atom : term.factors) {
      const Value factor = code_.remembered(atom->fingerprint, [&] { return translate(*atom); });
      result = result.source == kAbsent ? factor : code_.apply_to_indices(Op::Mul, result, factor);
    }
    return result;
  }

  Value translate(const Atom& atom) {
    using enum Atom::Kind;
    ensure(atom.kind != Symbol, "a specialised nest has no symbols");
    if (atom.kind == Variable) {
      const auto computed = nest_.computed.find(atom.id);
      return computed == nest_.computed.end() ? code_.index(atom)
                                              : code_.as_index(index(computed->second));
    }
    const Value a = size(atom.a);
    const Value b = size(atom.b);
    if (atom.kind == FloorDiv) return code_.floor_div(a, b);
    if (atom.kind != Broadcast)
      return code_.apply_to_indices(atom.kind == Min ? Op::Min : Op::Max, a, b);
    const Value is_one = code_.apply_to_indices(Op::Equal, a, code_.integer(1));
    const DType type = (a.span | b.span) == kUniform ? DType::I64 : code_.index_type();
    return code_.apply(Op::Select, {is_one, code_.convert(b, type), code_.convert(a, type)});
  }

  // An int64 expression in the index type, for where its value is in that range.
  Value index(const Expr& x) {
    if (code_.index_type() == DType::I64) return value(x);
    if (x->op == Op::Cast && (x[0]->type == DType::F32 || x[0]->type == DType::I32))
      return value(cast(x[0], DType::I32));
    if ((x->op == Op::Min || x->op == Op::Max) && fits_int32(x))
      return code_.apply(x->op, {index(x[0]), index(x[1])});
    return code_.convert(value(x), DType::I32);
  }

  NestAnalysis& analysis_;
  const LoopNest& nest_;
  Assembler code_;
};

}  // namespace

NestAnalysis::NestAnalysis(const LoopNest& given) : nest(given), index_type(index_type_of(given)) {
  nest.for_each_node([&](const Expr& x) {
    for (const Expr& arg : x->args) ++uses_[arg->fingerprint];
    // Such a sum takes the differences in passing.
    if (sums_squares(x) && x[0][0]->op == Op::Sub) uses_[x[0][0]->fingerprint] -= 2;
  });
}

const std::optional<CompoundMatch>& NestAnalysis::compound_at(const Expr& x) {
  const auto [entry, is_new] = compounds_.try_emplace(x->fingerprint);
  if (is_new) entry->second = match_compound(x, uses_);
  return entry->second;
}

Code compile(NestAnalysis& analysis, Blocking blocking, DType output_type,
             const MapKernels& kernels) {
  return Compiler(analysis, kernels, std::move(blocking)).run(output_type);
}

}  // namespace keel::core::cpu
