// What every primitive provides. Each is one record in primitives/.
#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/error.h"
#include "graph/bindings.h"
#include "graph/expr.h"
#include "graph/requirement.h"
#include "graph/tensor.h"

namespace keel::core {

using Axes = std::vector<size_t>;

constexpr size_t kMaxRank = 16;

struct TensorType {
  DType dtype = DType::F32;
  Shape shape;

  size_t rank() const { return shape.size(); }
  bool operator==(const TensorType&) const = default;
};

// What a shape rule sees.
struct Inference {
  std::vector<TensorType> in;
  Requirements& requirements;
};

// What a footprint sees: the whole tensors' sizes.
struct Sizes {
  const Bindings& bindings;
  std::vector<Extents> in;
  Extents out;
};

// What a reference kernel sees. It fills `out`'s window, and each input holds at least its
// footprint.
struct Operands {
  const Bindings& bindings;
  std::vector<TensorView> in;
  TensorView out;
};

// What a primitive writes the formula of one output element with. Fusion is one primitive's `read`
// being answered by another's formula.
class Scope {
 public:
  using Body = std::function<Expr(const Index&)>;

  virtual ~Scope() = default;
  virtual const TensorType& input(size_t which) const = 0;
  virtual size_t input_count() const = 0;
  virtual const TensorType& output() const = 0;

  // Where `valid` is false, `at` may be out of range: nothing is accessed, and any value results.
  virtual Expr read_where(const Expr& valid, size_t which, const Index& at) = 0;
  Expr read(size_t which, const Index& at) { return read_where(truth(true), which, at); }
  // Zero where `valid` is false.
  Expr read_or_zero(const Expr& valid, size_t which, const Index& at) {
    return select(valid, read_where(valid, which, at), number(0, input(which).dtype));
  }
  // An int64 that is in [0, extent), for use as an index.
  virtual Dim index(const Expr& value, const Dim& extent) = 0;
  // `body` combined over a box of its own.
  virtual Expr fold(Op combine, const Shape& extents, const Body& body) = 0;
  // `body` combined over `at` with `axes` ranging over the first input; computed once a row.
  virtual Expr across(Op combine, const Axes& axes, const Index& at, const Body& body) = 0;
  // `value`. Where not `ok`, the run fails with `invalid_input` and this message.
  virtual Expr checked(const Expr& ok, const Expr& value, const std::string& message) = 0;
};

// How passes treat a primitive.
enum class Role : uint8_t {
  Source,       // Has no kernel.
  Elementwise,  // Reads its inputs at the output's own index.
  Movement,     // Copies one element to each output element.
  Sampling,     // Reads several elements, or ones that the data choose.
  Row,          // Combines along axes.
  Matrix,       // Has a kernel of its own in each fast backend.
  Opaque,       // Has no formula, as its elements depend on one another.
};

class Primitive {
 public:
  virtual ~Primitive() = default;
  virtual const char* name() const = 0;
  virtual Role role() const = 0;
  // Does all the checking, so kernels do none but of the data.
  virtual TensorType infer(Inference& given) const = 0;
  // The part of input `which` that the non-empty box `out` reads.
  virtual Box footprint(size_t which, const Box& out, const Sizes& sizes) const = 0;
  // The plain kernel that all others are tested against.
  virtual void reference(const Operands& io) const = 0;
  // The output element at `at`, which generated kernels are made from.
  virtual Expr element(Scope& scope, const Index& at) const = 0;
  // Whether its attributes hold a symbol, so that constant inputs do not make it a constant.
  virtual bool depends_on_symbols() const { return false; }
};

// Declares the members that every computed primitive defines.
#define KEEL_PRIMITIVE(Name, its_role)                                            \
  const char* name() const override { return #Name; }                             \
  Role role() const override { return Role::its_role; }                           \
  TensorType infer(Inference& given) const override;                              \
  Box footprint(size_t which, const Box& out, const Sizes& sizes) const override; \
  void reference(const Operands& io) const override;                              \
  Expr element(Scope& scope, const Index& at) const override

// The index into an operand that is broadcast along its missing and size-1 axes.
template <typename Coordinate, typename Size>
std::vector<Coordinate> broadcast_index(const std::vector<Coordinate>& at,
                                        const std::vector<Size>& operand) {
  std::vector<Coordinate> index(at.end() - std::ssize(operand), at.end());
  for (size_t axis = 0; axis < operand.size(); ++axis)
    if (operand[axis] == 1) index[axis] = 0;
  return index;
}

inline Box broadcast_footprint(const Box& out, const Extents& operand) {
  Box box(out.end() - std::ssize(operand), out.end());
  for (size_t axis = 0; axis < operand.size(); ++axis)
    if (operand[axis] == 1) box[axis] = {0, 1};
  return box;
}

// Whether each size of `operand` is the number 1 or the same as `shape`'s.
inline bool broadcasts_to(const Shape& operand, const Shape& shape) {
  return operand.size() <= shape.size() &&
         std::equal(operand.rbegin(), operand.rend(), shape.rbegin(),
                    [](const Dim& own, const Dim& size) { return own.is(1) || own == size; });
}

}  // namespace keel::core
