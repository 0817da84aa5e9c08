#include "backend/cuda/matrix/sm90/flash_attention.h"

#include <algorithm>
#include <numbers>

#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/matrix/implicit_gemm.h"
#include "backend/cuda/matrix/operands.h"
#include "backend/cuda/matrix/sm90/tma.h"
#include "backend/cuda/matrix/sm90/wgmma.h"
#include "base/checked.h"
#include "graph/primitives/attention.h"

namespace keel::core::cuda::sm90 {
namespace {

using kernels::kPanelWidth;

constexpr size_t kQ = 0, kK = 1, kV = 2;

struct AttentionTile {
  int64_t warpgroups;
  int64_t keys;
  int64_t stages;
  int64_t blocks_per_sm;  // The occupancy to compile for, if a head is one panel wide.
  int64_t key_splits = 1;

  int64_t queries() const { return warpgroups * kernels::kWgmmaM; }
  int threads() const {
    return static_cast<int>(key_splits * warpgroups * kernels::kWarpgroupThreads);
  }
};
constexpr AttentionTile kTiles[] = {{2, 64, 4, 2},    {1, 128, 2, 3},   {1, 64, 3, 4},
                                    {2, 128, 3, 1},   {3, 128, 4, 1},   {1, 128, 3, 2},
                                    {2, 80, 4, 2},    {2, 96, 3, 1},    {1, 128, 3, 1, 2},
                                    {1, 80, 2, 2, 2}, {1, 96, 3, 1, 3}, {1, 64, 3, 1, 4}};

// Operands are [image, head, token, element].
class FlashAttention {
 public:
  FlashAttention(const Problem& problem, const AttentionTile& tile)
      : problem_(problem), tile_(tile) {}

  int64_t shared_bytes() const {
    const int64_t rows = panels(kQ) * tile_.queries() +
                         tile_.key_splits * tile_.stages * (panels(kK) + panels(kV)) * tile_.keys;
    return kSharedOverheadBytes + rows * kernels::kPanelRowBytes;
  }

  // In clocks. An SM's warpgroups share its tensor cores. A single warpgroup keeps them only about
  // half busy, which this models by counting one extra warpgroup.
  double estimate(int sm_count) const {
    const int64_t tile_clocks = tile_.keys * 3 * (panels(kK) + panels(kV)) + 100;
    const int64_t blocks_on_sm = ceil_div(blocks(), sm_count);
    const int64_t tiles = ceil_div(problem_.in[kK].shape[2], tile_.keys * tile_.key_splits);
    const int64_t merging = 250 * (tile_.key_splits - 1) * blocks_on_sm;
    return static_cast<double>(
        tile_clocks * (tiles * (blocks_on_sm * tile_.warpgroups * tile_.key_splits + 1) +
                       blocks_on_sm * tile_.warpgroups + 1) +
        merging);
  }

  KernelSource source(const Attention& attention) const {
    const DType dtype = problem_.dtype;
    TemplateConfig config;
    config.add_constants(
        {{"kThreads", tile_.threads()},
         {"kBlocksPerSm", ceil_div(tile_.blocks_per_sm, std::max(panels(kK), panels(kV)))},
         {"kWarpgroups", tile_.warpgroups},
         {"kTileKeys", tile_.keys},
         {"kStages", tile_.stages},
         {"kKeySplits", tile_.key_splits},
         {"kZeroesNanWeights", attention.zeroes_nan_weights},
         {"kKeyWidth", problem_.in[kK].shape[3]},
         {"kValueWidth", problem_.in[kV].shape[3]}});
    config.add_type("Stored", stored_type(dtype));
    config.add_function(wgmma_from_shared(dtype, dtype, tile_.keys));
    config.add_function(wgmma_from_registers(dtype, kPanelWidth));
    config.add_function(
        format("static INLINE u32 pack(float a, float b) {{ return {}_word(a, b); }}",
               stored_type(dtype)));
    return config.instantiate("sm90_flash_attention");
  }

  Invocation invocation(const Device& device, const Request& request) const {
    const auto map_of = [&](size_t input, int64_t tokens) {
      const OperandLayout& operand = problem_.in[input];
      return tiled_map(device,
                       {request.input(input), problem_.dtype,
                        Extents(operand.shape.rbegin(), operand.shape.rend()),
                        Extents(operand.strides.rbegin(), operand.strides.rend())},
                       {kPanelWidth, tokens, 1, 1});
    };
    kernels::AttentionParams p{map_of(kQ, tile_.queries()), map_of(kK, tile_.keys),
                               map_of(kV, tile_.keys),
                               attention_operand(request.input(kV), problem_.in[kV]),
                               attention_operand(request.output(), problem_.out)};
    p.scale = request.node().as<Attention>()->scale * std::numbers::log2e_v<float>;
    p.heads = problem_.out.shape[1];
    p.queries = problem_.out.shape[2];
    p.keys = problem_.in[kK].shape[2];
    p.query_tiles = query_tiles();
    p.is_reversed = request.is_reversed;
    p.live_queries = live_count(request.live_rows);
    p.live_keys = live_count(request.live_keys);
    return {blocks(), tile_.threads(), Arguments(p), shared_bytes()};
  }

 private:
  int64_t panels(size_t input) const { return ceil_div(problem_.in[input].shape[3], kPanelWidth); }
  int64_t query_tiles() const { return ceil_div(problem_.out.shape[2], tile_.queries()); }
  int64_t blocks() const { return query_tiles() * problem_.out.shape[0] * problem_.out.shape[1]; }

  const Problem& problem_;
  const AttentionTile& tile_;
};

// The kernel takes 16-bit floats, keys of up to four panels, values of up to two, and no bias.
bool suits_kernel(const Attention& attention, const Problem& problem) {
  return attention.scale > 0 && problem.in.size() == 3 && size_of(problem.dtype) == 2 &&
         problem.out.shape[3] <= 2 * kPanelWidth &&
         has_aligned_rows(problem.out, 3, problem.dtype) &&
         std::ranges::all_of(problem.in, [&](const OperandLayout& operand) {
           const int64_t width = operand.shape[3];
           return has_aligned_rows(operand, 3, problem.dtype) && width % 8 == 0 &&
                  width <= 4 * kPanelWidth && element_count(operand.shape) / width <= kIndexLimit;
         });
}

}  // namespace

Candidates flash_attention_candidates(const Device& device, const Card& card,
                                      const Request& request) {
  if (!suits_kernel(*request.node().as<Attention>(), request.problem)) return {};
  const auto problem = std::make_shared<const Problem>(request.problem);
  Candidates all;
  for (const AttentionTile& tile : kTiles) {
    if (FlashAttention(*problem, tile).shared_bytes() > card.shared_bytes_per_block) continue;
    const std::string name =
        format("sm90_flash_attention_{}x{}_{}stage{}", tile.queries(), tile.keys, tile.stages,
               tile.key_splits > 1 ? format("_split{}", tile.key_splits) : "");
    all.push_back(
        {.name = name,
         .kernel = name,
         .estimate = [problem,
                      tile](int sms) { return FlashAttention(*problem, tile).estimate(sms); },
         .source =
             [tile](const Request& at) {
               return FlashAttention(at.problem, tile).source(*at.node().as<Attention>());
             },
         .bind =
             [&device, tile](const Request& at, const std::shared_ptr<Function>& function) {
               return launcher_of(function,
                                  FlashAttention(at.problem, tile).invocation(device, at));
             }});
  }
  return all;
}

}  // namespace keel::core::cuda::sm90
