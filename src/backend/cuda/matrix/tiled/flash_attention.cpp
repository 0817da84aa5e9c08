#include "backend/cuda/matrix/tiled/flash_attention.h"

#include <algorithm>
#include <numeric>

#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/matrix/implicit_gemm.h"
#include "backend/cuda/matrix/operands.h"
#include "base/checked.h"
#include "graph/primitives/attention.h"

namespace keel::core::cuda::tiled {
namespace {

constexpr size_t kQ = 0, kK = 1, kV = 2, kBias = 3;

struct AttentionTile {
  int64_t warps;
  int64_t warp_rows;
  int64_t keys;

  int64_t queries() const { return warps * warp_rows; }
};
constexpr AttentionTile kTiles[] = {{4, 32, 64}, {4, 32, 32}, {8, 16, 64}, {4, 16, 128},
                                    {4, 16, 64}, {4, 16, 32}, {2, 16, 64}, {2, 16, 16}};

// The widest vector, in elements, that divides `most` and the rows' length, and to which every row
// of the operand is aligned.
int64_t row_alignment(const OperandLayout& operand, int64_t most) {
  int64_t alignment = std::gcd(std::gcd(most, operand.offset), operand.shape[3]);
  for (size_t axis = 0; axis < 3; ++axis)
    if (operand.shape[axis] > 1) alignment = std::gcd(alignment, operand.strides[axis]);
  return alignment;
}

// Splits `width` into the fewest equal parts, of at most kWidest, for which `fits` holds, and sets
// `part` to their width, rounded up to `multiple`. `fits` reads `part`. This stops at kNarrowest or
// less even if that does not fit.
void divide(int64_t width, int64_t multiple, int64_t& part, const std::function<bool()>& fits) {
  constexpr int64_t kNarrowest = 64;
  constexpr int64_t kWidest = 256;
  for (int64_t parts = ceil_div(width, kWidest);; ++parts) {
    part = round_up(ceil_div(width, parts), multiple);
    if (part <= kNarrowest || fits()) return;
  }
}

// Operands are [image, head, token, element].
class FlashAttention {
 public:
  FlashAttention(const Math& math, Problem problem, const AttentionTile& tile)
      : math_(math), problem_(std::move(problem)), tile_(tile) {
    // The widest output tile that fits the registers, and then the widest panel that fits beside
    // it.
    const bool is_tf32 = math.kind != MathKind::Simt && math.shared_bytes() == 4;
    divide(width(kV), is_tf32 ? 32 : 16, tile_width_,
           [&] { return registers() <= kMostRegisters; });
    divide(width(kK), 16, panel_width_, [&] { return fits_shared_memory(); });
  }

  bool fits() const {
    const int64_t chunks_in_a_row = std::max(panel_width_, tile_width_) * math_.shared_bytes() / 16;
    return registers() <= kMostRegisters && fits_shared_memory() && chunks_in_a_row <= threads() &&
           blocks() <= kIndexLimit;
  }

  std::string name() const {
    return format("{}_flash_attention_{}x{}_{}warp", name_of(math_.kind), tile_.queries(),
                  tile_.keys, tile_.warps);
  }

  // In clocks.
  double estimate(int sm_count) const {
    const auto real = [](int64_t count) { return static_cast<double>(count); };
    const int64_t depth = round_up(width(kK), panel_width_) + tile_width_;
    const double scores = real(tile_.queries() * tile_.keys);
    const double multiplying = scores * real(depth) / math_.rate();
    const double reading = real(tile_.warps * tile_.keys * depth * math_.shared_bytes()) / 128 *
                           (math_.kind == MathKind::Simt ? 4 : 1);
    const double loading = real(tile_.keys * depth * size_of(problem_.dtype)) / 32;
    const double softmax = (scores + real(tile_.queries() * tile_width_) / 6) / 16;
    const double tile = std::max(multiplying, reading) +
                        (std::min(multiplying, reading) / 2 + softmax + loading) / 2;
    const double tiles = real(ceil_div(problem_.in[kK].shape[2], tile_.keys));
    const int64_t blocks_on_sm = ceil_div(blocks(), sm_count);
    const double waits = 600 * real(ceil_div(width(kK), panel_width_));
    const double alone = 1500 + tiles * (tile * std::max(4 / real(tile_.warps), 1.0) + waits);
    return std::max(real(blocks_on_sm) * tiles * tile,
                    real(ceil_div(blocks_on_sm, blocks_per_sm())) * alone);
  }

  KernelSource source(const Request& request) const {
    const DType dtype = problem_.dtype;
    const int64_t whole = 16 / math_.shared_bytes();
    int64_t access = whole;
    for (const size_t input : {kQ, kK, kV}) access = row_alignment(problem_.in[input], access);
    // The bias's alignment depends on the number of keys. If that can change, load either whole
    // chunks or single elements, so that all sizes need at most two kernels.
    int64_t bias_access = has_bias() ? row_alignment(problem_.in[kBias], whole) : 0;
    if (!request.has_static_shape && bias_access < whole)
      bias_access = std::min<int64_t>(bias_access, 1);
    const float scale = request.node().as<Attention>()->scale;
    TemplateConfig config;
    config.add_constants(
        {{"kMath", static_cast<int64_t>(math_.kind)},
         {"kThreads", threads()},
         {"kBlocksPerSm", math_.least_blocks_per_sm(threads(), registers(), shared_bytes())},
         {"kWarpRows", tile_.warp_rows},
         {"kTileKeys", tile_.keys},
         {"kKeyWidth", width(kK)},
         {"kValueWidth", width(kV)},
         {"kPanelWidth", panel_width_},
         {"kTileWidth", tile_width_},
         {"kAccess", access},
         {"kBiasAccess", bias_access},
         {"kHasAlignedPairs", row_alignment(problem_.out, 2) == 2},
         {"kZeroesNanWeights", request.node().as<Attention>()->zeroes_nan_weights},
         {"kScalesFirst", has_bias() || !(scale > 0) || !is_half(dtype)}});
    config.add_type("Stored", stored_type(dtype));
    config.add_type("Shared", stored_type(math_.shared_type(dtype)));
    config.add_function(format("template <int kBytes> using Layout = {}<kBytes>;", math_.layout()));
    config.add_function(
        format("static INLINE Vector<Stored, 2> narrow(float a, float b) {{ return {}; }}",
               spell_vector({"a", "b"}, dtype)));
    return config.instantiate("flash_attention");
  }

  Invocation invocation(const Request& request) const {
    const auto input = [&](size_t which) {
      return attention_operand(request.input(which), problem_.in[which]);
    };
    kernels::FlashAttentionParams p{input(kQ), input(kK), input(kV)};
    if (has_bias()) p.bias = input(kBias);
    p.out = attention_operand(request.output(), problem_.out);
    p.scale = request.node().as<Attention>()->scale;
    p.heads = divisor_of(problem_.out.shape[1]);
    p.queries = problem_.out.shape[2];
    p.keys = problem_.in[kK].shape[2];
    p.query_tiles = divisor_of(query_tiles());
    p.live_queries = live_count(request.live_rows);
    p.live_keys = live_count(request.live_keys);
    return {blocks(),
            static_cast<int>(threads()),
            Arguments(p),
            shared_bytes(),
            1,
            may_start_early(estimate(math_.card->sm_count))};
  }

 private:
  int64_t width(size_t input) const { return problem_.in[input].shape[3]; }
  bool has_bias() const { return problem_.in.size() > kBias; }
  int64_t threads() const { return tile_.warps * 32; }
  int64_t query_tiles() const { return ceil_div(problem_.out.shape[2], tile_.queries()); }
  int64_t blocks() const {
    return ceil_div(width(kV), tile_width_) * query_tiles() * problem_.out.shape[0] *
           problem_.out.shape[1];
  }
  // An estimate, on the high side, of the registers that a thread needs.
  int64_t registers() const {
    return math_.sum_registers(tile_.warp_rows, tile_.keys + tile_width_) +
           math_.fragment_registers(tile_.warp_rows, tile_.keys) +
           (math_.kind == MathKind::SplitTf32 ? 112
            : math_.shared_bytes() == 2       ? 56
                                              : 72);
  }
  int64_t shared_bytes() const {
    const auto pitch = [&](int64_t elements) {
      return math_.row_pitch(elements * math_.shared_bytes());
    };
    return (tile_.queries() + tile_.keys) * pitch(panel_width_) + tile_.keys * pitch(tile_width_) +
           (has_bias() ? tile_.queries() * pitch(tile_.keys) : 0);
  }
  bool fits_shared_memory() const { return shared_bytes() <= math_.card->shared_bytes_per_block; }
  int64_t blocks_per_sm() const {
    return occupancy(*math_.card, threads(), registers(), shared_bytes());
  }

  Math math_;
  Problem problem_;
  AttentionTile tile_;
  int64_t panel_width_ = 0;  // Of Q and K.
  int64_t tile_width_ = 0;   // Of V and the output.
};

bool suits_kernel(const Math& math, const Problem& problem) {
  const auto has_rows = [](const OperandLayout& operand) {
    return (operand.shape[3] == 1 || operand.strides[3] == 1) && operand.shape[2] <= kIndexLimit;
  };
  // The online softmax must know which thread holds which score, and wmma leaves that unspecified.
  return math.kind != MathKind::Wmma && has_rows(problem.out) &&
         std::ranges::all_of(problem.in, has_rows) &&
         (problem.in.size() <= kBias || problem.in[kBias].shape[3] == problem.in[kK].shape[2]) &&
         std::max(problem.in[kK].shape[3], problem.in[kV].shape[3]) <= kWidestHead;
}

}  // namespace

Candidates flash_attention_candidates(const Math& math, const Request& request) {
  if (!suits_kernel(math, request.problem)) return {};
  Candidates all;
  for (const AttentionTile& tile : kTiles) {
    const auto kernel = std::make_shared<const FlashAttention>(math, request.problem, tile);
    if (!kernel->fits()) continue;
    all.push_back({.name = kernel->name(),
                   .kernel = kernel->name(),
                   .estimate = [kernel](int sm_count) { return kernel->estimate(sm_count); },
                   .source = [kernel](const Request& at) { return kernel->source(at); },
                   .bind =
                       [kernel](const Request& at, const std::shared_ptr<Function>& function) {
                         return launcher_of(function, kernel->invocation(at));
                       }});
  }
  return all;
}

}  // namespace keel::core::cuda::tiled
