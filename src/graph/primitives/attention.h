#pragma once

#include "graph/primitive.h"

namespace keel::core {

// softmax(scale * q k^T + bias) v, for q [B, H, Q, D], k [B, H, K, D] and v [B, H, K, E]. The bias
// is an optional fourth input [B or 1, H or 1, Q, K].
struct Attention final : Primitive {
  float scale;
  // If set, only this many of the K keys take part. The rest of k and v must be zeros.
  std::optional<Dim> live_keys;
  // A softmax that is NaN, as that of a row with every key masked is, gives weights of zero.
  bool zeroes_nan_weights = false;

  explicit Attention(float factor) : scale(factor) {}
  KEEL_PRIMITIVE(Attention, Matrix);
  bool depends_on_symbols() const override { return live_keys.has_value(); }
};

}  // namespace keel::core
