// The values that a View's index takes over a box, more closely than interval arithmetic gives
// them.
//
// A remainder is written x - n * (x / n), whose terms would each be bounded alone. So the index is
// also kept in the forms that result from replacing some of its quotients x / n by (x - r) / n, for
// an r in [0, n). Each form gives a bound, and they all hold.
#pragma once

#include <map>
#include <optional>
#include <vector>

#include "graph/bindings.h"

namespace keel::core::tiling {

class IndexBounds {
 public:
  // Of an index that has no symbols, into an axis of this extent. Empty if it multiplies variables
  // or could overflow.
  static std::optional<IndexBounds> of(const Dim& index, int64_t extent);

  // Clipped to the axis. With `may_wrap`, it is cyclic where that is much shorter.
  Interval over(const Box& box, bool may_wrap) const;

 private:
  // (constant + sum of coefficients[i] * unknown i) / denominator
  struct Form {
    Range constant;
    std::vector<int64_t> coefficients;
    int64_t denominator = 1;
    double magnitude = 0;  // Bounds every partial sum of the numerator.
  };
  // Forms of one value. The first is as it was written.
  using Forms = std::vector<Form>;

  // An atom, whose operands hold only earlier unknowns.
  struct Unknown {
    Atom::Kind kind;
    size_t axis = 0;  // Of a variable.
    Forms a;
    Forms b;
  };

  std::optional<Form> form_of(const Dim& x);
  std::optional<size_t> unknown_for(const Atom& atom);
  std::optional<Form> without_quotient(const Form& form, size_t which) const;
  Forms variants_of(const Form& form) const;
  static Range range_of(const Forms& forms, const Range* unknowns);

  int64_t extent_ = 0;
  std::vector<Unknown> unknowns_;
  std::map<Fingerprint, size_t> known_;
  Forms index_;
  Forms cyclic_;  // Without the terms that are multiples of the extent, if there are any.
};

}  // namespace keel::core::tiling
