// Fourier transforms, as products with their matrices, and the windows that go with them.
#include <cmath>
#include <numbers>

#include "import/onnx/operators/matrix.h"

namespace keel::core::onnx {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

Expr exact(const Dim& size) { return cast(index_value(size), DType::F64); }

// a0 - a1 cos(t) + a2 cos(2t), over one turn.
Value cosine_window(const Call& call, double a0, double a1, double a2) {
  const Dim size = call.size_of(call[0]);
  const Dim period = call.flag("periodic", true) ? size : size - 1;
  const Value window = generate(call.builder(), {DType::F64, {size}}, [&](const Index& at) {
    const Expr angle = exact(at[0]) * kTurn / exact(period);
    return a0 - apply(Op::Cos, angle) * a1 + apply(Op::Cos, angle * 2) * a2;
  });
  return cast(window, call.dtype("output_datatype", DType::F32));
}

Results hamming_window(const Call& call) {
  if (call.opset() < 29) return cosine_window(call, 25.0 / 46, 21.0 / 46, 0);
  return cosine_window(call, call.real("alpha", 0.54), call.real("beta", 0.46), 0);
}

// Transforms the last axis but one to `length` points. The last axis has the real part, and the
// imaginary one if there is any. A one-sided spectrum is the first half of a real signal's.
Value fourier(Value x, const Dim& length, bool inverse, bool onesided) {
  Requirements& require = x.builder().require();
  const Dim parts = x.size(-1);
  require.nonnegative(min(parts - 1, 2 - parts), {"shape {} is not real or complex", x.shape()});
  require.nonnegative(length - 1, "the length of a transform must be positive");
  const Dim half = floor_div(length, 2) + 1;
  const bool mirrored = onesided && inverse;
  const Dim used = min(x.size(-2), mirrored ? half : length);
  const Shape result{onesided && !inverse ? half : length, mirrored ? 1 : 2};

  const Value matrix =
      generate(x.builder(), {DType::F64, Shape{used, parts} + result}, [&](const Index& at) {
        const Expr angle =
            exact(mod(at[0] * at[2], length)) * (inverse ? kTurn : -kTurn) / exact(length);
        // An imaginary part is a quarter turn ahead.
        const Expr weight = apply(Op::Cos, angle + exact(at[1] - at[3]) * (kTurn / 4));
        const Expr has_twin =
            truth(mirrored) & nonnegative(at[0] - 1) & nonnegative(length - 1 - at[0] * 2);
        return select(has_twin, weight * 2, weight) / exact(inverse ? length : 1);
      });
  const Shape lead = part_of(x.shape(), 0, x.rank() - 2);
  const Value rows =
      reshape(slice(cast(x, DType::F64), lead.size(), 0, used), lead + Shape{used * parts});
  const Value sums = matmul(rows, reshape(matrix, {used * parts, product(result)}));
  return cast(reshape(sums, lead + result), x.dtype());
}

Results dft(const Call& call) {
  const Value x = call[0];
  expect_rank(x, 2);
  const int64_t usual = call.opset() < 20 ? call.integer("axis", 1) : -2;
  const size_t axis = to_axis(call.optional(2) ? call.integer_of(call[2]) : usual, x.rank());
  if (axis + 1 == x.rank()) fail(Code::InvalidModel, "the last axis is not a signal's");
  const bool inverse = call.flag("inverse");
  const bool onesided = call.flag("onesided");
  const Dim given = x.shape()[axis];
  const Dim length = call.optional(1)      ? call.size_of(call[1])
                     : inverse && onesided ? (given - 1) * 2
                                           : given;
  return swap_axes(fourier(swap_axes(x, axis, x.rank() - 2), length, inverse, onesided), axis,
                   x.rank() - 2);
}

Results stft(const Call& call) {
  const Value signal = call[0];
  expect_rank(signal, 3, 3);
  const Value window = call.optional(2);
  const Dim step = call.size_of(call[1]);
  const Dim length = call.optional(3) ? call.size_of(call[3])
                     : window         ? window.size(0)
                                      : signal.size(1);
  call.require().nonnegative(
      min(min(step, length) - 1, signal.size(1) - length),
      {"frames of {}, {} apart, do not fit shape {}", length, step, signal.shape()});
  const Dim count = floor_div(signal.size(1) - length, step) + 1;
  Value frames = view(signal, {signal.size(0), count, length, signal.size(2)},
                      [&](const Index& at) { return Index{at[0], at[1] * step + at[2], at[3]}; });
  if (window) frames = frames * reshape(window, {length, 1});
  return fourier(frames, length, false, call.flag("onesided", true));
}

// Triangles whose corners are evenly spaced on the mel scale.
Results mel_weight_matrix(const Call& call) {
  constexpr double kCornerHertz = 700;
  const Dim bands = call.size_of(call[0]);
  const Dim length = call.size_of(call[1]);
  const auto real = [&](size_t input) { return cast(call.element_of(call[input]), DType::F64); };
  const Expr low = apply(Op::Log, real(3) / kCornerHertz + 1);
  const Expr step = (apply(Op::Log, real(4) / kCornerHertz + 1) - low) / exact(bands + 2);
  const auto corner = [&](const Dim& index) {
    const Expr hertz = (apply(Op::Exp, low + exact(index) * step) - 1) * kCornerHertz;
    return apply(Op::Floor, exact(length + 1) * hertz / real(2));
  };
  const Value weights = generate(
      call.builder(), {DType::F64, {floor_div(length, 2) + 1, bands}}, [&](const Index& at) {
        const Expr bin = exact(at[0]);
        const Expr centre = corner(at[1] + 1);
        const Expr foot = select(bin < centre, corner(at[1]), corner(at[1] + 2));
        const Expr width = maximum(apply(Op::Abs, foot - centre), 1);
        return maximum(1 - apply(Op::Abs, bin - centre) / width, 0);
      });
  return cast(weights, call.dtype("output_datatype", DType::F32));
}

constexpr Operator kSignalOperators[] = {
    {"HannWindow", [](const Call& call) -> Results { return cosine_window(call, 0.5, 0.5, 0); }},
    {"HammingWindow", hamming_window},
    {"BlackmanWindow",
     [](const Call& call) -> Results { return cosine_window(call, 0.42, 0.5, 0.08); }},
    {"DFT", dft, 3},
    {"STFT", stft, 4},
    {"MelWeightMatrix", mel_weight_matrix, 5},
};

}  // namespace

std::span<const Operator> signal_operators() { return kSignalOperators; }

}  // namespace keel::core::onnx
