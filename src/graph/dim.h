// Symbolic integers: the sizes of tensors, and the index arithmetic of kernels.
#pragma once

#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

namespace keel::core {

struct Atom;
using AtomPtr = std::shared_ptr<const Atom>;

// 128 bits of structure. Equal fingerprints are taken as equal expressions, which makes comparing
// two deep expressions as cheap as comparing two numbers.
struct Fingerprint {
  uint64_t high = 0;
  uint64_t low = 0;

  Fingerprint with(uint64_t word) const;
  Fingerprint with(const Fingerprint& other) const { return with(other.high).with(other.low); }
  auto operator<=>(const Fingerprint&) const = default;
};

// Inclusive bounds. The extremes of int64_t stand for no bound.
struct Range {
  int64_t low = 0;
  int64_t high = 0;
};

struct Term {
  int64_t coefficient = 1;
  std::vector<AtomPtr> factors;  // Sorted by fingerprint, and never empty.
};

// A polynomial over atoms, kept in one canonical form. A remainder is written x - n * (x / n), so
// splitting an index and joining it again cancels by plain algebra.
class Dim {
 public:
  static constexpr int64_t kMaxExtent = int64_t{1} << 48;

  Dim(int64_t value = 0) : constant_(value) {}
  explicit Dim(AtomPtr atom);
  // Terms in any order.
  Dim(int64_t constant, std::vector<Term> terms);

  // A number that is known once the inputs' shapes are.
  static Dim symbol(int id, std::string name, Range range = {0, kMaxExtent});
  // A number in [0, extent) that varies inside a kernel.
  static Dim variable(int id, const Dim& extent);

  std::optional<int64_t> value() const {
    return terms_ ? std::nullopt : std::optional<int64_t>(constant_);
  }
  bool is(int64_t number) const { return !terms_ && constant_ == number; }
  int64_t constant() const { return constant_; }
  std::span<const Term> terms() const;
  // Null unless the whole expression is one atom.
  const Atom* atom() const;
  bool has_variables() const;
  bool has_symbols() const;
  Fingerprint fingerprint() const;

  // Equal for all values of the symbols, as far as the canonical form shows.
  bool operator==(const Dim& other) const { return fingerprint() == other.fingerprint(); }

 private:
  int64_t constant_;
  std::shared_ptr<const std::vector<Term>> terms_;
};

struct Atom {
  enum class Kind : uint8_t { Symbol, Variable, FloorDiv, Min, Max, Broadcast };

  Kind kind;
  int id = 0;  // Of a symbol or variable.
  Dim a;       // The first operand, or a variable's extent.
  Dim b;
  std::string name;
  Range range;
  bool has_variables = false;
  bool has_symbols = false;
  int depth = 0;
  Fingerprint fingerprint;

  bool is_leaf() const { return kind == Kind::Symbol || kind == Kind::Variable; }
};

using Shape = std::vector<Dim>;
using Index = std::vector<Dim>;

Dim operator+(const Dim& a, const Dim& b);
Dim operator*(const Dim& a, const Dim& b);
inline Dim operator-(const Dim& a) { return a * -1; }
inline Dim operator-(const Dim& a, const Dim& b) { return a + -b; }
Dim floor_div(const Dim& a, const Dim& b);
inline Dim ceil_div(const Dim& a, const Dim& b) { return floor_div(a + b - 1, b); }
inline Dim mod(const Dim& a, const Dim& b) { return a - b * floor_div(a, b); }
Dim min(const Dim& a, const Dim& b);
Dim max(const Dim& a, const Dim& b);
inline Dim clamp(const Dim& x, const Dim& low, const Dim& high) { return min(max(x, low), high); }
inline Dim abs(const Dim& x) { return max(max(x, -x), 0); }
// `b` if `a` is 1, otherwise `a`.
Dim broadcast(const Dim& a, const Dim& b);
Dim product(std::span<const Dim> dims);

// What the atom of that kind is for these operands.
Dim apply(Atom::Kind kind, const Dim& a, const Dim& b);

// The greatest number that divides every coefficient; 0 for a constant.
int64_t common_coefficient(const Dim& x);
inline bool provably_multiple(const Dim& x, int64_t n) {
  return common_coefficient(x) % n == 0 && x.constant() % n == 0;
}
// The smallest expression that is negative exactly when `x` is.
Dim same_sign(const Dim& x);

std::string to_string(const Dim& x);

}  // namespace keel::core
