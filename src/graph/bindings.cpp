#include "graph/bindings.h"

#include <algorithm>
#include <utility>

#include "base/checked.h"
#include "graph/dim_bounds.h"

namespace keel::core {
namespace {

using Kind = Atom::Kind;

class Evaluator {
 public:
  Evaluator(const Bindings& bindings, const Point& at) : bindings_(bindings), at_(at) {}

  int64_t of(const Dim& x) {
    int64_t sum = x.constant();
    for (const Term& term : x.terms()) {
      int64_t part = term.coefficient;
      for (const AtomPtr& factor : term.factors) part = checked_mul(part, of(*factor));
      sum = checked_add(sum, part);
    }
    return sum;
  }

 private:
  int64_t of(const Atom& atom) {
    if (atom.kind == Kind::Symbol) return bindings_.symbols.at(atom.id);
    if (atom.kind == Kind::Variable) return at_.at(axis_of(atom));
    if (atom.depth <= 4) return compute(atom);
    // Deep atoms share operands, and would take exponential time.
    if (const auto seen = seen_.find(&atom); seen != seen_.end()) return seen->second;
    const int64_t value = compute(atom);
    return seen_[&atom] = value;
  }

  int64_t compute(const Atom& atom) {
    const int64_t a = of(atom.a);
    const int64_t b = of(atom.b);
    if (atom.kind == Kind::FloorDiv) return floor_div(a, b);
    if (atom.kind == Kind::Broadcast) return a == 1 ? b : a;
    return atom.kind == Kind::Min ? std::min(a, b) : std::max(a, b);
  }

  const Bindings& bindings_;
  const Point& at_;
  std::map<const Atom*, int64_t> seen_;
};

void find_symbols(const Dim& x, std::set<const Atom*>& seen, std::set<int>& ids) {
  for (const Term& term : x.terms())
    for (const AtomPtr& atom : term.factors) {
      if (!atom->has_symbols || !seen.insert(atom.get()).second) continue;
      if (atom->kind == Kind::Symbol) ids.insert(atom->id);
      find_symbols(atom->a, seen, ids);
      find_symbols(atom->b, seen, ids);
    }
}

}  // namespace

std::set<int> symbols_in(const Dim& x) {
  std::set<const Atom*> seen;
  std::set<int> ids;
  find_symbols(x, seen, ids);
  return ids;
}

bool varies_along(const Dim& x, size_t axis) {
  for (const Term& term : x.terms())
    for (const AtomPtr& atom : term.factors) {
      if (!atom->has_variables) continue;
      if (atom->is_leaf() ? axis_of(*atom) == axis
                          : varies_along(atom->a, axis) || varies_along(atom->b, axis))
        return true;
    }
  return false;
}

Index axis_variables(const Shape& shape) {
  Index at;
  for (size_t axis = 0; axis < shape.size(); ++axis) at.push_back(axis_variable(axis, shape[axis]));
  return at;
}

std::optional<Extents> fixed(const Shape& shape) {
  Extents extents;
  for (const Dim& size : shape) {
    if (!size.value()) return std::nullopt;
    extents.push_back(size.constant());
  }
  return extents;
}

Substitution Substitution::of_variables(std::map<int, Dim> by_id) {
  return Substitution([by_id = std::move(by_id)](const Atom& leaf) -> std::optional<Dim> {
    const auto found = by_id.find(leaf.id);
    if (leaf.kind != Kind::Variable || found == by_id.end()) return std::nullopt;
    return found->second;
  });
}

Substitution Substitution::of_symbols(std::map<int, Dim> by_id) {
  return Substitution([by_id = std::move(by_id)](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == Kind::Variable)
      return leaf.has_symbols ? std::optional(Dim::variable(leaf.id, of_symbols(by_id)(leaf.a)))
                              : std::nullopt;
    const auto found = by_id.find(leaf.id);
    return found == by_id.end() ? std::nullopt : std::optional(found->second);
  });
}

Substitution Substitution::of_axes(Index at) {
  return Substitution([at = std::move(at)](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind != Kind::Variable || leaf.id >= 0) return std::nullopt;
    return at.at(axis_of(leaf));
  });
}

Dim Substitution::operator()(const Dim& x) {
  Dim sum = x.constant();
  for (const Term& term : x.terms()) {
    Dim part = term.coefficient;
    for (const AtomPtr& factor : term.factors) part = part * replace(factor);
    sum = sum + part;
  }
  return sum;
}

Index Substitution::operator()(const Index& xs) {
  Index results;
  for (const Dim& x : xs) results.push_back((*this)(x));
  return results;
}

Dim Substitution::replace(const AtomPtr& atom) {
  if (const auto seen = done_.find(atom->fingerprint); seen != done_.end()) return seen->second;
  Dim result(atom);
  if (atom->is_leaf()) {
    result = rule_(*atom).value_or(result);
  } else if (const Dim a = (*this)(atom->a), b = (*this)(atom->b); a != atom->a || b != atom->b) {
    result = apply(atom->kind, a, b);
  }
  return done_[atom->fingerprint] = result;
}

int64_t Bindings::operator()(const Dim& x, const Point& at) const {
  return Evaluator(*this, at).of(x);
}

Extents Bindings::operator()(const Shape& shape, const Point& at) const {
  Evaluator evaluator(*this, at);
  Extents extents;
  extents.reserve(shape.size());
  for (const Dim& size : shape) extents.push_back(evaluator.of(size));
  return extents;
}

int64_t Bindings::saturated(const Dim& x) const {
  const auto leaf = [&](const Atom& atom) {
    return Range{symbols.at(atom.id), symbols.at(atom.id)};
  };
  return range_of(x, leaf).high;
}

Interval Bindings::over(const Dim& x, const Box& box) const {
  const Range range = range_of(x, [&](const Atom& leaf) -> Range {
    if (leaf.kind == Kind::Symbol) return {symbols.at(leaf.id), symbols.at(leaf.id)};
    const Interval& axis = box.at(axis_of(leaf));
    return {axis.begin, axis.end - 1};
  });
  return {range.low, std::min(range.high, Dim::kMaxExtent) + 1};
}

Substitution Bindings::substitution() const {
  return Substitution([bindings = *this](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == Kind::Symbol) return bindings.symbols.at(leaf.id);
    return Dim::variable(leaf.id, bindings(leaf.a));
  });
}

std::optional<Affine> as_affine(const Dim& x, const Index& variables) {
  Affine affine{x.constant(), Shape(variables.size(), 0)};
  for (const Term& term : x.terms()) {
    Dim* sum = &affine.offset;
    Dim part = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (!factor->has_variables) {
        part = part * Dim(factor);
        continue;
      }
      const auto variable = std::ranges::find(variables, Dim(factor));
      if (variable == variables.end() || sum != &affine.offset) return std::nullopt;
      sum = &affine.strides[variable - variables.begin()];
    }
    *sum = *sum + part;
  }
  return affine;
}

Dim dot(const Index& at, const Shape& strides) {
  Dim sum = 0;
  for (size_t axis = 0; axis < at.size(); ++axis) sum = sum + at[axis] * strides[axis];
  return sum;
}

}  // namespace keel::core
