#include "backend/cuda/matrix/sm90/provider.h"

#include "backend/cuda/matrix/sm90/flash_attention.h"
#include "backend/cuda/matrix/sm90/gemm.h"
#include "graph/primitives/attention.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"

namespace keel::core::cuda::sm90 {
namespace {

class Sm90Provider final : public Provider {
 public:
  Sm90Provider(const Device& device, const Card& card) : device_(device), card_(card) {}

  std::string name() const override { return "sm90"; }
  bool outclasses_later_providers(const Request&) const override { return true; }
  bool supports(const Step& step) const override {
    return step.node->as<Conv>() || step.node->as<MatMul>() || step.node->as<Attention>();
  }
  Candidates candidates(const Request& request) override {
    return request.node().as<Attention>() ? flash_attention_candidates(device_, card_, request)
                                          : gemm_candidates(device_, card_, request);
  }

 private:
  const Device& device_;
  const Card& card_;
};

}  // namespace

std::unique_ptr<Provider> make_provider(const Device& device, const Card& card) {
  return std::make_unique<Sm90Provider>(device, card);
}

}  // namespace keel::core::cuda::sm90
