#include "graph/dim.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "base/checked.h"
#include "graph/dim_bounds.h"

namespace keel::core {
namespace {

using Kind = Atom::Kind;

// These bound the recursion and the time that a model can ask of the algebra.
constexpr int kMaxDepth = 96;
constexpr size_t kMaxTerms = 1024;
constexpr size_t kMaxFactors = 64;

[[noreturn]] void too_complex() {
  fail(Code::Unsupported, "its size arithmetic is too complex; export it with fixed sizes");
}

uint64_t scramble(uint64_t x, uint64_t odd) {
  x = (x ^ (x >> 32)) * odd;
  x = (x ^ (x >> 29)) * odd;
  return x ^ (x >> 32);
}

const Fingerprint& key(const AtomPtr& atom) { return atom->fingerprint; }

// Products of more factors come first, so a polynomial's first term is its leading one.
bool precedes(const Term& a, const Term& b) {
  if (a.factors.size() != b.factors.size()) return a.factors.size() > b.factors.size();
  return std::ranges::lexicographical_compare(a.factors, b.factors, {}, key, key);
}

int depth_of(const Dim& x) {
  int depth = 0;
  for (const Term& term : x.terms())
    for (const AtomPtr& factor : term.factors) depth = std::max(depth, factor->depth);
  return depth;
}

bool any_factor(const Dim& x, bool Atom::* flag) {
  return std::ranges::any_of(
      x.terms(), [&](const Term& term) { return std::ranges::any_of(term.factors, flag); });
}

Dim finish(Atom atom) {
  atom.has_variables =
      atom.kind == Kind::Variable || atom.a.has_variables() || atom.b.has_variables();
  atom.has_symbols = atom.kind == Kind::Symbol || atom.a.has_symbols() || atom.b.has_symbols();
  atom.depth = 1 + std::max(depth_of(atom.a), depth_of(atom.b));
  if (atom.depth > kMaxDepth) too_complex();
  atom.fingerprint = Fingerprint{1, static_cast<uint64_t>(atom.kind)}
                         .with(atom.id)
                         .with(atom.a.fingerprint())
                         .with(atom.b.fingerprint());
  return Dim(std::make_shared<const Atom>(std::move(atom)));
}

Dim compound(Kind kind, const Dim& a, const Dim& b) {
  const Range range = range_of(kind, range_of(a), range_of(b));
  if (range.low == range.high) return range.low;
  return finish({.kind = kind, .a = a, .b = b, .range = range});
}

bool is_operand(const Dim& x, Kind kind, const Dim& of) {
  const Atom* atom = of.atom();
  return atom && atom->kind == kind && (atom->a == x || atom->b == x);
}

Dim commutative(Kind kind, const Dim& a, const Dim& b) {
  if (is_operand(a, kind, b)) return b;
  if (is_operand(b, kind, a)) return a;
  return a.fingerprint() < b.fingerprint() ? compound(kind, a, b) : compound(kind, b, a);
}

// x = n * quotient + rest, where the quotient takes every term that `n` divides.
std::pair<Dim, Dim> split(const Dim& x, int64_t n) {
  std::vector<Term> divided;
  std::vector<Term> rest;
  for (const Term& term : x.terms()) {
    if (term.coefficient % n == 0)
      divided.push_back({term.coefficient / n, term.factors});
    else
      rest.push_back(term);
  }
  return {Dim(floor_div(x.constant(), n), std::move(divided)),
          Dim((x.constant() % n + n) % n, std::move(rest))};
}

bool provably_within(const Dim& x, const Dim& extent) {
  return provably_nonnegative(x) && provably_less(x, extent);
}

Dim divide_by_number(const Dim& x, int64_t n) {
  const auto [quotient, rest] = split(x, n);
  if (provably_within(rest, n)) return quotient;
  // (g * a + r) / (g * m) is a / m if 0 <= r < g.
  for (const Term& term : rest.terms()) {
    const int64_t g = std::gcd(term.coefficient % n, n);
    if (g == 1) continue;
    if (const auto [a, r] = split(rest, g); provably_within(r, g))
      return quotient + floor_div(a, n / g);
  }
  if (const int64_t g = std::gcd(common_coefficient(rest), n); g > 1)
    return quotient + floor_div(split(rest, g).first, n / g);
  // (y / m + c) / n is (y + m * c) / (m * n), which keeps a chain of strides flat.
  if (const Dim lone = rest - rest.constant(); const Atom* inner = lone.atom()) {
    const int64_t m = inner->b.value().value_or(0);
    if (inner->kind == Kind::FloorDiv && m > 0 && m < Dim::kMaxExtent / n)
      return quotient + floor_div(inner->a + m * rest.constant(), m * n);
  }
  return quotient + compound(Kind::FloorDiv, rest, n);
}

Dim divide_by_polynomial(const Dim& x, const Dim& divisor) {
  const Term& lead = divisor.terms().front();
  Dim quotient = 0;
  for (const Term& term : x.terms()) {
    if (lead.coefficient < 0 || term.coefficient % lead.coefficient != 0 ||
        !std::ranges::includes(term.factors, lead.factors, {}, key, key))
      continue;
    Term part{term.coefficient / lead.coefficient, {}};
    std::ranges::set_difference(term.factors, lead.factors, std::back_inserter(part.factors), {},
                                key, key);
    quotient = quotient + (part.factors.empty() ? Dim(part.coefficient) : Dim(0, {part}));
  }
  const Dim rest = x - quotient * divisor;
  if (rest.is(0) || provably_within(rest, divisor)) return quotient;
  if (divisor.terms().size() > 1 || divisor.constant() != 0)
    return compound(Kind::FloorDiv, x, divisor);
  return quotient + compound(Kind::FloorDiv, rest, divisor);
}

std::string describe(const Dim& x, int levels);

std::string describe(const Atom& atom, int levels) {
  if (atom.kind == Kind::Symbol) return atom.name;
  if (atom.kind == Kind::Variable) return format("i{}", atom.id);
  if (levels == 0) return "...";
  const std::string a = describe(atom.a, levels - 1);
  const std::string b = describe(atom.b, levels - 1);
  const auto grouped = [](const Dim& x, const std::string& text) {
    return x.value() || x.atom() ? text : "(" + text + ")";
  };
  if (atom.kind == Kind::FloorDiv)
    return format("floor({}/{})", grouped(atom.a, a), grouped(atom.b, b));
  if (atom.kind == Kind::Broadcast) return format("broadcast({}, {})", a, b);
  return format("{}({}, {})", atom.kind == Kind::Min ? "min" : "max", a, b);
}

std::string describe(const Dim& x, int levels) {
  std::string text;
  for (const Term& term : x.terms()) {
    if (term.coefficient > 0 && !text.empty()) text += '+';
    if (term.coefficient != 1)
      text += term.coefficient == -1 ? "-" : format("{}*", term.coefficient);
    for (const AtomPtr& factor : term.factors) text += describe(*factor, levels) + '*';
    text.pop_back();
  }
  if (text.empty()) return std::to_string(x.constant());
  return x.constant() == 0 ? text : format("{}{:+}", text, x.constant());
}

}  // namespace

Fingerprint Fingerprint::with(uint64_t word) const {
  const uint64_t first = scramble(high + word + 1, 0x9e3779b97f4a7c15);
  return {first + low, scramble((low ^ word) + first, 0xd6e8feb86659fd93)};
}

Dim::Dim(AtomPtr atom) : Dim(0, {Term{1, {std::move(atom)}}}) {}

Dim::Dim(int64_t constant, std::vector<Term> terms) : constant_(constant) {
  std::ranges::sort(terms, precedes);
  std::vector<Term> merged;
  for (Term& term : terms) {
    if (!merged.empty() && !precedes(merged.back(), term))
      merged.back().coefficient = checked_add(merged.back().coefficient, term.coefficient);
    else
      merged.push_back(std::move(term));
  }
  std::erase_if(merged, [](const Term& term) { return term.coefficient == 0; });
  if (merged.empty()) return;
  if (merged.size() > kMaxTerms || merged.front().factors.size() > kMaxFactors) too_complex();
  terms_ = std::make_shared<const std::vector<Term>>(std::move(merged));
}

Dim Dim::symbol(int id, std::string name, Range range) {
  return finish({.kind = Kind::Symbol, .id = id, .name = std::move(name), .range = range});
}

Dim Dim::variable(int id, const Dim& extent) {
  if (extent.is(1)) return 0;
  const Range range{0, std::max<int64_t>(range_of(extent - 1).high, 0)};
  return finish({.kind = Kind::Variable, .id = id, .a = extent, .range = range});
}

std::span<const Term> Dim::terms() const {
  return terms_ ? std::span<const Term>(*terms_) : std::span<const Term>();
}

const Atom* Dim::atom() const {
  if (constant_ != 0 || terms().size() != 1) return nullptr;
  const Term& term = terms_->front();
  return term.coefficient == 1 && term.factors.size() == 1 ? term.factors[0].get() : nullptr;
}

bool Dim::has_variables() const { return any_factor(*this, &Atom::has_variables); }
bool Dim::has_symbols() const { return any_factor(*this, &Atom::has_symbols); }

Fingerprint Dim::fingerprint() const {
  Fingerprint print{0, static_cast<uint64_t>(constant_)};
  for (const Term& term : terms()) {
    print = print.with(term.coefficient);
    for (const AtomPtr& factor : term.factors) print = print.with(factor->fingerprint);
  }
  return print;
}

Dim operator+(const Dim& a, const Dim& b) {
  std::vector<Term> terms(a.terms().begin(), a.terms().end());
  terms.insert(terms.end(), b.terms().begin(), b.terms().end());
  return {checked_add(a.constant(), b.constant()), std::move(terms)};
}

Dim operator*(const Dim& a, const Dim& b) {
  if (a.terms().size() * b.terms().size() > 16 * kMaxTerms) too_complex();
  std::vector<Term> terms;
  for (const Term& x : a.terms()) {
    terms.push_back({checked_mul(x.coefficient, b.constant()), x.factors});
    for (const Term& y : b.terms()) {
      Term& term = terms.emplace_back(Term{checked_mul(x.coefficient, y.coefficient), {}});
      std::ranges::merge(x.factors, y.factors, std::back_inserter(term.factors), {}, key, key);
    }
  }
  for (const Term& y : b.terms())
    terms.push_back({checked_mul(y.coefficient, a.constant()), y.factors});
  return {checked_mul(a.constant(), b.constant()), std::move(terms)};
}

Dim floor_div(const Dim& a, const Dim& b) {
  const std::optional<int64_t> n = b.value();
  if (!n) return divide_by_polynomial(a, b);
  if (a.value() || *n == 0) return floor_div(a.constant(), *n);
  if (*n < 0) return floor_div(-a, -b);
  return *n <= Dim::kMaxExtent ? divide_by_number(a, *n) : compound(Kind::FloorDiv, a, b);
}

Dim min(const Dim& a, const Dim& b) {
  if (range_of(a).high <= range_of(b).low) return a;
  if (range_of(b).high <= range_of(a).low || provably_nonnegative(a - b)) return b;
  return provably_nonnegative(b - a) ? a : commutative(Kind::Min, a, b);
}

Dim max(const Dim& a, const Dim& b) {
  if (range_of(a).high <= range_of(b).low) return b;
  if (range_of(b).high <= range_of(a).low || provably_nonnegative(a - b)) return a;
  return provably_nonnegative(b - a) ? b : commutative(Kind::Max, a, b);
}

Dim broadcast(const Dim& a, const Dim& b) {
  if (a.is(1) || a == b) return b;
  if (b.is(1) || a.value()) return a;
  // Sizes that cannot be broadcast are refused elsewhere, so the order does not matter.
  return b.value() ? b : commutative(Kind::Broadcast, a, b);
}

Dim product(std::span<const Dim> dims) {
  if (std::ranges::count(dims, Dim(0)) > 0) return 0;
  return std::accumulate(dims.begin(), dims.end(), Dim(1), std::multiplies<>());
}

Dim apply(Atom::Kind kind, const Dim& a, const Dim& b) {
  if (kind == Kind::FloorDiv) return floor_div(a, b);
  if (kind == Kind::Broadcast) return broadcast(a, b);
  return kind == Kind::Min ? min(a, b) : max(a, b);
}

int64_t common_coefficient(const Dim& x) {
  int64_t divisor = 0;
  for (const Term& term : x.terms()) divisor = std::gcd(divisor, checked_mul(term.coefficient, -1));
  return divisor;
}

Dim same_sign(const Dim& x) {
  const int64_t divisor = common_coefficient(x);
  return divisor > 1 ? floor_div(x, divisor) : x;
}

std::string to_string(const Dim& x) { return describe(x, 3); }

}  // namespace keel::core
