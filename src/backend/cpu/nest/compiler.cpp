#include "backend/cpu/nest/compiler.h"

#include <algorithm>
#include <cmath>
#include <map>
#include <optional>
#include <set>
#include <tuple>
#include <utility>

#include "backend/cpu/nest/assembler.h"
#include "base/error.h"

namespace keel::core::cpu {
namespace {

// Large enough to hide the cost of interpreting; a few registers of it fit in the L1 cache.
constexpr int64_t kLargestBlock = 2048;
constexpr int64_t kSmallestBlock = 16;

// Bools lie in memory as bytes.
DType type_in_memory(DType type) { return type == DType::Bool ? DType::U8 : type; }

bool is_bound(const Expr& x) { return x.number() && !std::isnan(*x.number()); }

bool has_exact_inverse(const Expr& x) {
  int exponent = 0;
  return x.number() && std::frexp(*x.number(), &exponent) == 0.5 && std::abs(exponent) < 100;
}

class Compiler {
 public:
  Compiler(const LoopNest& nest, const MapKernels& kernels, Blocking blocking)
      : nest_(nest), code_(kernels, std::move(blocking)) {
    nest.for_each_node([&](const Expr& x) {
      for (const Expr& arg : x->args) ++uses_[arg->fingerprint];
    });
  }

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
    switch (x->op) {
      case Op::Constant: return code_.constant(x->constant, x->type);
      case Op::Index: return size(x->dim);
      case Op::NonNegative: return code_.apply(Op::LessEqual, {code_.integer(0), size(x->dim)});
      case Op::Cast: return code_.convert(code_.convert(value(x[0]), x->stored), x->type);
      case Op::Select: return selection(x);
      case Op::Load: return load(x, Scalar());
      case Op::Check: code_.check(value(x[0]), x->slot); return value(x[1]);
      case Op::Fold:
      case Op::Across:
        return code_.fold(x->combine, x->type, x->op == Op::Fold ? x->variables : nest_.row,
                          [&] { return value(x[0]); });
      default: return arithmetic(x);
    }
  }

  // Padding with a constant is a load that fills with it.
  Value selection(const Expr& x) {
    const Expr& yes = x[1];
    if (yes->op == Op::Load && yes[0] == x[0] && x[2]->op == Op::Constant &&
        !is_narrow_float(yes->stored))
      return load(yes, x[2]->constant);
    return code_.apply(Op::Select, {value(x[0]), value(yes), value(x[2])});
  }

  Value arithmetic(const Expr& x) {
    ensure(is_unary(x->op) || is_binary(x->op), "a loop nest has no operands");
    if (x->op == Op::Not && x->type == DType::Bool)
      return code_.apply(Op::Xor, {value(x[0]), value(truth(true))});
    if (is_unary(x->op)) return code_.apply(x->op, {value(x[0])});
    if (x->type == DType::F32)
      if (const std::optional<Value> shorter = in_fewer_passes(x)) return *shorter;
    const Value first = value(x[0]);
    return code_.apply(x->op, {first, value(x[1])});
  }

  bool is_sole_use_of(Op op, const Expr& x) { return x->op == op && uses_[x->fingerprint] == 1; }

  // Cheaper instructions that give the same float32 values.
  std::optional<Value> in_fewer_passes(const Expr& x) {
    for (const size_t side : {1, 0}) {
      if (x->op != Op::Add || !is_sole_use_of(Op::Mul, x[side])) continue;
      const Value addend = value(x[1 - side]);
      const Value factor = value(x[side][0]);
      return code_.multiply_add(factor, value(x[side][1]), addend);
    }
    if (x->op == Op::Min && is_bound(x[1]) && is_sole_use_of(Op::Max, x[0]) && is_bound(x[0][1]))
      return code_.clamp(value(x[0][0]), value(x[0][1]), value(x[1]));
    if (x->op == Op::Div && has_exact_inverse(x[1]))
      return code_.apply(Op::Mul, {value(x[0]), value(1 / x[1])});
    return std::nullopt;
  }

  Value load(const Expr& x, Scalar fill) {
    const Value filler = code_.constant(fill, type_in_memory(x->stored));
    return code_.convert(code_.load(x->slot, place(x->dim, x[0]), filler), x->type);
  }

  Place place(const Dim& address, const Expr& valid) {
    Place result;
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
      (part.span & kAlongLanes ? by_lane : by_row).push_back({part, term.coefficient});
    }
    result.row_offsets = sum(address.constant(), std::move(by_row));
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
      if (part->op == Op::And)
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
      result = result.source == kAbsent ? factor : code_.apply(Op::Mul, {result, factor});
    }
    return result;
  }

  Value translate(const Atom& atom) {
    using enum Atom::Kind;
    ensure(atom.kind != Symbol, "a specialised nest has no symbols");
    if (atom.kind == Variable) {
      const auto computed = nest_.computed.find(atom.id);
      return computed == nest_.computed.end() ? code_.index(atom) : value(computed->second);
    }
    const Value a = size(atom.a);
    const Value b = size(atom.b);
    if (atom.kind == FloorDiv) return code_.floor_div(a, b);
    if (atom.kind == Broadcast)
      return code_.apply(Op::Select, {code_.apply(Op::Equal, {a, code_.integer(1)}), b, a});
    return code_.apply(atom.kind == Min ? Op::Min : Op::Max, {a, b});
  }

  const LoopNest& nest_;
  Assembler code_;
  std::map<Fingerprint, int> uses_;
};

}  // namespace

Code compile(const LoopNest& nest, Blocking blocking, DType output_type,
             const MapKernels& kernels) {
  return Compiler(nest, kernels, std::move(blocking)).run(output_type);
}

Code compile(const LoopNest& nest, DType output_type, const MapKernels& kernels) {
  for (int64_t elements = kLargestBlock;; elements /= 2) {
    Code code = compile(nest, choose_blocking(nest, elements), output_type, kernels);
    if (code.scratch_bytes <= kStackScratchBytes || elements == kSmallestBlock) return code;
  }
}

}  // namespace keel::core::cpu
