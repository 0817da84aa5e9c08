#include "backend/cuda/matrix/tiled/provider.h"

#include "backend/cuda/matrix/tiled/flash_attention.h"
#include "backend/cuda/matrix/tiled/gemm.h"
#include "graph/primitives/attention.h"

namespace keel::core::cuda::tiled {
namespace {

class TiledProvider final : public Provider {
 public:
  TiledProvider(MathKind kind, const Card& card) : kind_(kind), card_(card) {}

  std::string name() const override { return name_of(kind_); }
  bool supports(const Step& step) const override { return step.node->role() == Role::Matrix; }

  // True only with a clear lead over FMA, which 3xTF32 lacks on a GeForce. Never on Turing: GTX 16
  // cards report the same architecture as RTX 20, and have mma.sync but no tensor cores.
  bool outclasses_later_providers(const Request& request) const override {
    constexpr int kTuring = 75;
    const std::optional<Math> math = Math::of(kind_, card_, request);
    return math && card_.architecture != kTuring && math->rate() >= 1.5 * card_.fp32_rate;
  }

  Candidates candidates(const Request& request) override {
    const std::optional<Math> math = Math::of(kind_, card_, request);
    if (!math) return {};
    return request.node().as<Attention>() ? flash_attention_candidates(*math, request)
                                          : gemm_candidates(*math, request);
  }

 private:
  MathKind kind_;
  const Card& card_;
};

}  // namespace

void add_providers(Providers& providers, const Card& card) {
  const auto add = [&](MathKind kind) {
    providers.push_back(std::make_unique<TiledProvider>(kind, card));
  };
  if (card.has_wmma) add(card.has_mma ? MathKind::Mma : MathKind::Wmma);
  if (card.has_tf32) add(MathKind::SplitTf32);
  add(MathKind::Simt);
}

}  // namespace keel::core::cuda::tiled
