// Giving values to the symbols and variables of symbolic integers.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <set>
#include <vector>

#include "base/box.h"
#include "graph/dim.h"

namespace keel::core {

// What a primitive's attributes call axis `axis` of its output. Kernels number their own variables
// from zero upwards.
inline Dim axis_variable(size_t axis, const Dim& extent) {
  return Dim::variable(-1 - static_cast<int>(axis), extent);
}
inline size_t axis_of(const Atom& variable) { return static_cast<size_t>(-1 - variable.id); }
Index axis_variables(const Shape& shape);
// Whether `x` holds the variable of that axis.
bool varies_along(const Dim& x, size_t axis);

inline Shape to_shape(const Extents& extents) { return {extents.begin(), extents.end()}; }
// Empty unless every size is a number.
std::optional<Extents> fixed(const Shape& shape);

// The ids of the symbols in `x`, and in the extents of its variables.
std::set<int> symbols_in(const Dim& x);

// Replaces symbols and variables, all at once, and simplifies.
class Substitution {
 public:
  using Rule = std::function<std::optional<Dim>(const Atom& leaf)>;

  explicit Substitution(Rule rule) : rule_(std::move(rule)) {}
  static Substitution of_variables(std::map<int, Dim> by_id);
  // Also in the extents of variables.
  static Substitution of_symbols(std::map<int, Dim> by_id);
  // Axis variables become `at`.
  static Substitution of_axes(Index at);

  Dim operator()(const Dim& x);
  Index operator()(const Index& xs);

 private:
  Dim replace(const AtomPtr& atom);

  Rule rule_;
  std::map<Fingerprint, Dim> done_;
};

// The value of each symbol, by its id.
struct Bindings {
  std::vector<int64_t> symbols;

  // `at` gives the axis variables.
  int64_t operator()(const Dim& x, const Point& at = {}) const;
  Extents operator()(const Shape& shape, const Point& at = {}) const;
  // Of a size without variables. One that overflows gives the greatest int64_t, and no error.
  int64_t saturated(const Dim& x) const;
  // Covers every value that `x` takes while the axis variables are in `box`.
  Interval over(const Dim& x, const Box& box) const;
  // Symbols become numbers; variables stay, with numbers for extents.
  Substitution substitution() const;
};

// offset + sum of strides[i] * variables[i]
struct Affine {
  Dim offset;
  Shape strides;
};

// `x` in that form, if it has it. A variable that is the number 0 gets stride 0.
std::optional<Affine> as_affine(const Dim& x, const Index& variables);

Dim dot(const Index& at, const Shape& strides);

}  // namespace keel::core
