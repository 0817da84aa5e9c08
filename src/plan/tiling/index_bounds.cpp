#include "plan/tiling/index_bounds.h"

#include <array>
#include <cmath>
#include <numeric>

#include "base/checked.h"
#include "graph/dim_bounds.h"
#include "plan/tiling/cyclic.h"

namespace keel::core::tiling {
namespace {

using Kind = Atom::Kind;

constexpr size_t kMostUnknowns = 32;
constexpr size_t kMostForms = 256;
constexpr double kLargestMagnitude = 0x1p60;

double absolute(int64_t x) { return std::fabs(static_cast<double>(x)); }

}  // namespace

std::optional<IndexBounds> IndexBounds::of(const Dim& index, int64_t extent) {
  IndexBounds bounds;
  bounds.extent_ = extent;
  const std::optional<Form> form = bounds.form_of(index);
  if (!form || extent == 0) return std::nullopt;
  bounds.index_ = bounds.variants_of(*form);
  Form cyclic = *form;
  std::ranges::replace_if(cyclic.coefficients, [&](int64_t c) { return c % extent == 0; }, 0);
  if (cyclic.coefficients != form->coefficients) bounds.cyclic_ = bounds.variants_of(cyclic);
  return bounds;
}

std::optional<IndexBounds::Form> IndexBounds::form_of(const Dim& x) {
  Form form{.constant = {x.constant(), x.constant()}, .magnitude = absolute(x.constant())};
  for (const Term& term : x.terms()) {
    const Atom& atom = *term.factors.front();
    const std::optional<size_t> which = term.factors.size() == 1 ? unknown_for(atom) : std::nullopt;
    if (!which) return std::nullopt;
    form.coefficients.resize(std::max(form.coefficients.size(), *which + 1));
    form.coefficients[*which] = term.coefficient;
    form.magnitude += absolute(term.coefficient) *
                      (1 + std::max(absolute(atom.range.low), absolute(atom.range.high)));
  }
  return form.magnitude < kLargestMagnitude ? std::optional(form) : std::nullopt;
}

std::optional<size_t> IndexBounds::unknown_for(const Atom& atom) {
  if (const auto found = known_.find(atom.fingerprint); found != known_.end()) return found->second;
  Unknown unknown{atom.kind};
  if (atom.kind == Kind::Variable) {
    unknown.axis = axis_of(atom);
  } else {
    if (atom.kind == Kind::FloorDiv && atom.b.value().value_or(0) <= 0) return std::nullopt;
    const std::optional<Form> a = form_of(atom.a);
    const std::optional<Form> b = a ? form_of(atom.b) : std::nullopt;
    if (!a || !b) return std::nullopt;
    unknown.a = variants_of(*a);
    unknown.b = variants_of(*b);
  }
  if (unknowns_.size() == kMostUnknowns) return std::nullopt;
  unknowns_.push_back(std::move(unknown));
  return known_[atom.fingerprint] = unknowns_.size() - 1;
}

// c * (x / n) is c * (x - r) / n.
std::optional<IndexBounds::Form> IndexBounds::without_quotient(const Form& form,
                                                               size_t which) const {
  const Form& x = unknowns_[which].a.front();
  const int64_t n = unknowns_[which].b.front().constant.low;
  const int64_t common = std::gcd(form.coefficients[which], n);
  const int64_t scale = n / common;
  const int64_t times = form.coefficients[which] / common;
  Form result{.magnitude = absolute(scale) * std::max(form.magnitude, absolute(form.denominator)) +
                           absolute(times) * (x.magnitude + absolute(n))};
  if (result.magnitude >= kLargestMagnitude) return std::nullopt;
  const auto [low, high] = std::minmax({times * x.constant.low, times * (x.constant.low - n + 1)});
  result.constant = {form.constant.low * scale + low, form.constant.high * scale + high};
  result.denominator = form.denominator * scale;
  for (size_t i = 0; i < form.coefficients.size(); ++i)
    result.coefficients.push_back(i == which ? 0 : form.coefficients[i] * scale);
  for (size_t i = 0; i < x.coefficients.size(); ++i)
    result.coefficients[i] += times * x.coefficients[i];
  return result;
}

IndexBounds::Forms IndexBounds::variants_of(const Form& form) const {
  Forms forms{form};
  // Terms of one sign cannot cancel.
  if (std::ranges::none_of(form.coefficients, [](int64_t c) { return c < 0; })) return forms;
  for (size_t which = form.coefficients.size(); which-- > 0;) {
    if (unknowns_[which].kind != Kind::FloorDiv) continue;
    for (size_t i = 0, count = forms.size(); i < count && forms.size() < kMostForms; ++i)
      if (forms[i].coefficients[which] != 0)
        if (std::optional<Form> other = without_quotient(forms[i], which))
          forms.push_back(*std::move(other));
  }
  return forms;
}

Range IndexBounds::range_of(const Forms& forms, const Range* unknowns) {
  Range range{std::numeric_limits<int64_t>::min(), std::numeric_limits<int64_t>::max()};
  for (const Form& form : forms) {
    auto [low, high] = form.constant;
    for (size_t i = 0; i < form.coefficients.size(); ++i) {
      const int64_t c = form.coefficients[i];
      low += c * (c > 0 ? unknowns[i].low : unknowns[i].high);
      high += c * (c > 0 ? unknowns[i].high : unknowns[i].low);
    }
    range = {std::max(range.low, ceil_div(low, form.denominator)),
             std::min(range.high, floor_div(high, form.denominator))};
  }
  return range;
}

Interval IndexBounds::over(const Box& box, bool may_wrap) const {
  std::array<Range, kMostUnknowns> ranges;
  for (size_t i = 0; i < unknowns_.size(); ++i) {
    const auto& [kind, axis, a, b] = unknowns_[i];
    ranges[i] = kind == Kind::Variable
                    ? Range{box[axis].begin, box[axis].end - 1}
                    : core::range_of(kind, range_of(a, ranges.data()), range_of(b, ranges.data()));
  }
  const auto interval_of = [&](const Forms& forms) {
    const Range range = range_of(forms, ranges.data());
    return Interval{range.low, range.high + 1};
  };
  const Interval straight = interval_of(index_).clip(extent_);
  if (!may_wrap || cyclic_.empty()) return straight;
  const Interval around = interval_of(cyclic_);
  return around.size() < straight.size() / 2 ? modulo(around, extent_) : straight;
}

}  // namespace keel::core::tiling
