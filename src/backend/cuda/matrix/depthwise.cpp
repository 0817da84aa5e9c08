#include "backend/cuda/matrix/depthwise.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/kernels/depthwise_params.h"
#include "backend/cuda/matrix/fused_epilogue.h"
#include "backend/cuda/matrix/implicit_gemm.h"
#include "backend/cuda/matrix/operands.h"
#include "base/checked.h"
#include "graph/primitives/conv.h"

namespace keel::core::cuda {
namespace {

using kernels::kDepthwiseThreads;

// What one thread computes.
struct DepthwiseTile {
  int64_t channels, width, height;

  int64_t sums() const { return channels * width * height; }
};
constexpr DepthwiseTile kDepthwiseTiles[] = {{2, 1, 1}, {4, 1, 1}, {8, 1, 1}, {2, 2, 2}, {4, 2, 1},
                                             {8, 2, 1}, {4, 2, 2}, {8, 2, 2}, {4, 4, 1}, {4, 4, 2},
                                             {2, 7, 1}, {4, 7, 1}, {2, 7, 2}, {4, 7, 2}};

class DepthwiseKernel {
 public:
  DepthwiseKernel(const ImplicitGemm& conv, const DepthwiseTile& tile, const Card& card)
      : conv_(conv), tile_(tile), card_(card) {}

  bool fits() const {
    constexpr int64_t kMostRegisters = 232;
    constexpr int64_t kMostColumns = 256;
    constexpr int64_t kLongestPitch = kIndexLimit / kMostColumns;
    return registers() <= kMostRegisters && columns() <= kMostColumns && threads() <= kIndexLimit &&
           std::max({conv_.in.pixel, conv_.out.pixel, conv_.residual.pixel}) <= kLongestPitch &&
           (tile_.height == 1 || (conv_.height.dilation == 1 && unrolls_lines()));
  }

  std::string name() const {
    return format("depthwise_{}x{}x{}", tile_.height, tile_.width, tile_.channels);
  }

  // In clocks: the time to issue the instructions, to move the data, and for one thread to end.
  double estimate(int sm_count) const {
    constexpr double kL1BytesPerClock = 64;
    constexpr double kMemoryBytesPerClock = 20;  // For one SM.
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int64_t loads = lines() * loaded_columns() + conv_.taps();
    const double instructions = real(tile_.sums() * (conv_.taps() + conv_.epilogue_cost) +
                                     loads * (tile_.channels + 3) + 60);
    const double threads_on_sm =
        real(ceil_div(ceil_div(threads(), kDepthwiseThreads), sm_count) * kDepthwiseThreads);
    const double issuing = threads_on_sm * instructions / (0.8 * card_.fp32_rate);
    const double loading =
        threads_on_sm * real(loads * tile_.channels * size_of(conv_.dtype)) / kL1BytesPerClock;
    const double streaming =
        real(conv_.m() * conv_.batches * 2 * conv_.out_bytes) / kMemoryBytesPerClock / sm_count;
    const double alone = 1500 + 2 * instructions + 100 * real(lines());
    return std::max({issuing, loading, streaming}) + (issuing + loading) / 4 + alone;
  }

  KernelSource source(const Step& step) const {
    constexpr int64_t kLargestSmallPatch = 256;  // Bytes.
    const int64_t patch_bytes =
        lines() * loaded_columns() * std::max<int64_t>(tile_.channels * size_of(conv_.dtype), 4);
    TemplateConfig config;
    config.add_constants({{"kSkipsPadding", patch_bytes > kLargestSmallPatch},
                          {"kTileX", tile_.width},
                          {"kTileY", tile_.height},
                          {"kUnrollsLines", unrolls_lines()},
                          {"kAllChannels", conv_.batches},
                          {"kTapsX", conv_.width.taps},
                          {"kTapsY", conv_.height.taps},
                          {"kStrideX", conv_.width.stride},
                          {"kStrideY", conv_.height.stride},
                          {"kDilationX", conv_.width.dilation},
                          {"kDilationY", conv_.height.dilation},
                          {"kInPitch", conv_.in.pixel},
                          {"kOutPitch", conv_.out.pixel},
                          {"kResidualPitch", conv_.residual.pixel}});
    config.add_type("In", stored_type(conv_.dtype));
    config.add_type("Weight", stored_type(step.inputs[1].type.dtype));
    add_epilogue(config, step, tile_.channels);
    return config.instantiate("depthwise");
  }

  Invocation invocation(const Request& request) const {
    kernels::DepthwiseParams p{request.input(0), request.input(1), epilogue_inputs(request)};
    p.out = request.output();
    p.in_pitches = {conv_.in.image, conv_.in.line};
    p.out_pitches = {conv_.out.image, conv_.out.line};
    p.residual_pitches = {conv_.residual.image, conv_.residual.line};
    p.images = conv_.images;
    p.in_height = conv_.height.in;
    p.in_width = conv_.width.in;
    p.out_height = conv_.height.out;
    p.out_width = conv_.width.out;
    p.pad_top = conv_.height.pad_begin;
    p.pad_left = conv_.width.pad_begin;
    p.tiles_x = divisor_of(tiles_x());
    p.tiles_y = divisor_of(tiles_y());
    p.is_reversed = request.is_reversed;
    p.live_images = live_count(request.live_rows, conv_.images / conv_.samples);
    const bool is_short = may_start_early(estimate(card_.sm_count));
    return {.blocks = ceil_div(threads(), kDepthwiseThreads),
            .threads = kDepthwiseThreads,
            .arguments = Arguments(p),
            .may_start_early = is_short,
            .needs_l1_cache = !is_short};
  }

 private:
  int64_t tiles_x() const { return ceil_div(conv_.width.out, tile_.width); }
  int64_t tiles_y() const { return ceil_div(conv_.height.out, tile_.height); }
  int64_t threads() const {
    return conv_.images * tiles_y() * tiles_x() * (conv_.batches / tile_.channels);
  }
  // Of a thread's input patch.
  int64_t lines() const { return (tile_.height - 1) * conv_.height.stride + conv_.height.taps; }
  int64_t columns() const { return (tile_.width - 1) * conv_.width.stride + conv_.width.span(); }
  int64_t loaded_columns() const { return std::min(columns(), tile_.width * conv_.width.taps); }
  // Longer code would be slow to compile, and would overflow the instruction cache.
  bool unrolls_lines() const { return tile_.sums() * conv_.taps() <= 3200; }
  // For the sums, a line of the patch, and the filter rows that the next line needs again.
  int64_t registers() const {
    return tile_.sums() +
           tile_.channels * (loaded_columns() * 3 / 2 + (tile_.height - 1) * conv_.width.taps + 2) +
           24;
  }

  ImplicitGemm conv_;
  DepthwiseTile tile_;
  const Card& card_;
};

// The most channels that a thread can load and store at once.
int64_t widest_access_of(const ImplicitGemm& conv, const Problem& problem) {
  int64_t widest = std::min({conv.widest_vector, 16 / size_of(conv.dtype), 16 / conv.out_bytes});
  for (const int64_t each : {problem.in[0].offset, conv.in.image, conv.in.line, conv.in.pixel})
    widest = std::gcd(widest, each);
  return widest;
}

class DepthwiseProvider final : public Provider {
 public:
  explicit DepthwiseProvider(const Card& card) : card_(card) {}

  std::string name() const override { return "depthwise"; }
  // Weights that are constant have their channels innermost.
  bool supports(const Step& step) const override {
    const auto* conv = step.node->as<Conv>();
    return conv && conv->is_depthwise(step.inputs[1].type.shape) && step.inputs[1].is_weight &&
           accumulates_in_32_bits(step);
  }

  Candidates candidates(const Request& request) override {
    const std::optional<ImplicitGemm> conv =
        supports(request.step()) ? ImplicitGemm::of(request.step(), request.problem) : std::nullopt;
    if (!conv || conv->is_pooled || conv->has_depth() || conv->in.batch != 1) return {};
    const int64_t widest = widest_access_of(*conv, request.problem);
    Candidates all;
    for (DepthwiseTile tile : kDepthwiseTiles) {
      tile.channels = std::min(tile.channels, widest);
      const auto kernel = std::make_shared<const DepthwiseKernel>(*conv, tile, card_);
      if (!kernel->fits() || std::ranges::count(all, kernel->name(), &Candidate::name) > 0)
        continue;
      all.push_back({.name = kernel->name(),
                     .kernel = kernel->name(),
                     .estimate = [kernel](int sm_count) { return kernel->estimate(sm_count); },
                     .source = [kernel](const Request& at) { return kernel->source(at.step()); },
                     .bind =
                         [kernel](const Request& at, const std::shared_ptr<Function>& function) {
                           return launcher_of(function, kernel->invocation(at));
                         }});
    }
    return all;
  }

 private:
  const Card& card_;
};

}  // namespace

std::unique_ptr<Provider> make_depthwise_provider(const Card& card) {
  return std::make_unique<DepthwiseProvider>(card);
}

}  // namespace keel::core::cuda
