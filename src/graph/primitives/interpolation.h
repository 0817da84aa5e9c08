// What Resize and GridSample share: the weight of a sample at some distance from a position.
#pragma once

#include <cmath>

#include "graph/expr.h"

namespace keel::core {

struct Filter {
  enum class Kind : uint8_t { Nearest, Linear, Cubic };

  Kind kind = Kind::Nearest;
  double cubic_a = -0.75;

  // The samples that count along one axis.
  int64_t taps() const { return kind == Kind::Nearest ? 1 : kind == Kind::Linear ? 2 : 4; }

  double weight(double distance) const {
    const double d = std::fabs(distance);
    if (kind == Kind::Nearest) return 1;
    if (kind == Kind::Linear) return std::max(1 - d, 0.0);
    return d <= 1 ? near(d) : d < 2 ? far(d) : 0;
  }

  Expr weight(const Expr& distance) const {
    const Expr d = apply(Op::Abs, distance);
    if (kind == Kind::Linear) return maximum(1 - d, 0);
    return select(d <= 1, near(d), select(d < 2, far(d), number(0, d->type)));
  }

  // Of tap `tap`, when the position is `fraction` past the sample before it.
  Expr tap_weight(int64_t tap, const Expr& fraction) const {
    if (kind == Kind::Nearest) return number(1, fraction->type);
    if (kind == Kind::Linear) return tap == 0 ? 1 - fraction : fraction;
    const Expr d =
        tap < 2 ? fraction + static_cast<double>(1 - tap) : static_cast<double>(tap - 1) - fraction;
    return tap == 1 || tap == 2 ? near(d) : far(d);
  }

 private:
  template <typename T>
  T near(const T& d) const {
    return ((cubic_a + 2) * d - (cubic_a + 3)) * d * d + 1;
  }
  template <typename T>
  T far(const T& d) const {
    return (((d - 5) * d + 8) * d - 4) * cubic_a;
  }
};

}  // namespace keel::core
