#include "backend/cuda/matrix/tiled/gemm.h"

#include <array>
#include <bit>
#include <numeric>

#include "backend/cuda/codegen/spelling.h"
#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/matrix/fused_epilogue.h"
#include "backend/cuda/matrix/operands.h"
#include "backend/cuda/matrix/tiled/gemm_tiling.h"
#include "base/checked.h"

namespace keel::core::cuda::tiled {
namespace {

// How far a window or a tap can reach beyond the input, in elements.
double overhang_of(const ImplicitGemm& gemm) {
  const auto along = [](const ImplicitGemm::Axis& axis, int64_t pitch) {
    return static_cast<double>(axis.overhang()) * static_cast<double>(std::abs(pitch));
  };
  return along(gemm.depth, gemm.in.plane) + along(gemm.height, gemm.in.line) +
         along(gemm.width, gemm.in.pixel);
}

// Whether an int holds the distance between any two places that the kernel computes.
bool has_small_offsets(const OperandLayout& operand, double overhang) {
  int64_t reach = 0;
  for (size_t axis = 0; axis < operand.shape.size(); ++axis)
    reach += (operand.shape[axis] - 1) * std::abs(operand.strides[axis]);
  return static_cast<double>(reach) + overhang <= kIndexLimit;
}

class GemmKernel {
 public:
  GemmKernel(const Request& request, const ImplicitGemm& gemm, const GemmTiling& tiling)
      : request_(request), step_(request.step()), gemm_(gemm), tiling_(tiling) {}

  KernelSource source() const {
    const GemmTile& tile = tiling_.tile;
    TemplateConfig config;
    config.add_constants(
        {{"kMath", static_cast<int64_t>(tiling_.math.kind)},
         {"kThreads", tiling_.threads()},
         {"kBlocksPerSm", tiling_.math.least_blocks_per_sm(tiling_.threads(), tiling_.registers(),
                                                           tiling_.shared_bytes())},
         {"kTileM", tile.m},
         {"kTileN", tile.n},
         {"kWarpM", tile.warp_m},
         {"kWarpN", tile.warp_n},
         {"kWarpsK", tile.warps_k},
         {"kRowBytes", tile.row_bytes},
         {"kStages", tile.stages},
         {"kThreadChannels", tiling_.thread_channels},
         {"kSkipsTaps", gemm_.skips_taps()},
         {"kKeepsPointers", tiling_.keeps_pointers()},
         {"kPreloads", preloads()},
         {"kEpilogueRows", epilogue_rows()},
         {"kOutAxes", out_axes()}});
    config.add_type("Layout", format("{}<kRowBytes>", tiling_.math.layout()).c_str());
    config.add_type("A", operand_type(0, tiling_.a).c_str());
    config.add_type("B", operand_type(1, tiling_.b).c_str());
    add_epilogue(config, step_, tiling_.vector_width);
    return config.instantiate("tiled_gemm");
  }

  Enqueue launcher(const std::shared_ptr<Function>& function, int64_t splits) const {
    const auto threads = static_cast<int>(tiling_.threads());
    kernels::TiledGemmParams p = params();
    p.splits = divisor_of(splits);
    const int64_t blocks = tiling_.m_tiles * tiling_.n_tiles * gemm_.batches * splits;
    p.next_weights = prefetch_of(request_.next_weights, blocks);
    const bool is_short =
        may_start_early(tiling_.estimate(gemm_, splits, tiling_.math.card->sm_count));
    Enqueue multiply = launcher_of(function, {.blocks = blocks,
                                              .threads = threads,
                                              .arguments = Arguments(p),
                                              .shared_bytes = tiling_.shared_bytes(),
                                              .may_start_early = is_short,
                                              .needs_l1_cache = !is_short});
    if (splits == 1) return multiply;
    p.is_reduction = 1;
    const int64_t vectors = gemm_.batches * gemm_.m() * gemm_.n / tiling_.vector_width;
    return
        [multiply, reduce = launcher_of(function, {.blocks = ceil_div(vectors, threads),
                                                   .threads = threads,
                                                   .arguments = Arguments(p),
                                                   .needs_l1_cache = !is_short})](CUstream stream) {
          multiply(stream);
          reduce(stream);
        };
  }

 private:
  int64_t out_axes() const { return gemm_.output_is_matrix() ? 0 : kernels::kMostSpatialAxes; }

  // Whether the epilogue's operands fit beside the main loop's registers, with as many blocks on an
  // SM.
  bool preloads() const {
    constexpr int64_t kRoomyRegisters = 200;  // The estimate is rough, and a spill costs more.
    const GemmTile& tile = tiling_.tile;
    const int64_t per_channel = (epilogue_of(*step_.node).is_plain() ? gemm_.out_bytes : 8) +
                                tiling_.thread_rows() * gemm_.residual_bytes;
    const int64_t registers = tiling_.registers() + tile.warp_n / 4 * per_channel / 4;
    return tiling_.vector_width == tiling_.thread_channels && registers <= kRoomyRegisters &&
           occupancy(*tiling_.math.card, tiling_.threads(), registers, tiling_.shared_bytes()) ==
               tiling_.blocks_per_sm();
  }

  // How many of a thread's rows the epilogue takes at once: as many as fit, with their residuals,
  // in 256 bytes, which is 64 registers.
  int64_t epilogue_rows() const {
    const int64_t row_bytes = tiling_.tile.warp_n / 4 * (gemm_.residual_bytes + gemm_.out_bytes);
    const auto fitting =
        static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(256 / row_bytes)));
    return std::gcd(std::max<int64_t>(fitting, 1), tiling_.thread_rows());
  }

  std::string operand_type(size_t input, const LoaderConfig& loader) const {
    const DType stored = step_.inputs[input].type.dtype;
    return format(
        "keel::kernels::GemmOperand<{}, {}, {}, {}, {}, {}, {}, {}, {}>", stored_type(stored),
        stored_type(tiling_.math.shared_type(stored)),
        has_small_offsets(request_.problem.in[input], input == 0 ? overhang_of(gemm_) : 0) ? "int"
                                                                                           : "i64",
        loader.axes, loader.access, loader.is_transposed,
        loader.axes > 0 && gemm_.taps() > 1 && tiling_.tile.n <= 64, input == 0 && gemm_.is_pooled,
        gemm_.width.taps + gemm_.height.taps + gemm_.depth.taps <= kernels::kMostMaskedTaps);
  }

  // A tensor's strides in multiples of `unit` elements, for a kernel that splits a row's index into
  // `axes` spatial coordinates and an image. With no axes, the tensor is a plain matrix.
  kernels::TensorPitches pitches_of(const ImplicitGemm::Pitches& pitches, int64_t axes,
                                    int64_t unit) const {
    if (axes == 0) return {pitches.batch / unit, *gemm_.row_pitch(pitches) / unit};
    return {pitches.batch / unit,
            pitches.image / unit,
            {pitches.pixel / unit, pitches.line / unit, pitches.plane / unit}};
  }

  kernels::TiledGemmParams params() const {
    const int64_t width = tiling_.vector_width;
    kernels::TiledGemmParams p{request_.input(0), request_.input(1), epilogue_inputs(request_)};
    p.out = request_.output();
    p.partial_sums = request_.launch.workspace;
    p.a_pitches = pitches_of(gemm_.in, tiling_.a.axes, 1);
    p.a_pitches.channel = gemm_.in_access.pitch;
    p.b_pitches = {gemm_.weight_batch_pitch, gemm_.weight_pitch, {}, gemm_.weight_access.pitch};
    p.out_pitches = pitches_of(gemm_.out, out_axes(), width);
    p.residual_pitches = pitches_of(gemm_.residual, out_axes(), width);
    const std::array innermost_first{gemm_.width, gemm_.height, gemm_.depth};
    for (size_t i = 0; i < innermost_first.size(); ++i) {
      p.axes[i] = innermost_first[i].for_kernel();
      if (gemm_.is_pooled && i < 2) p.axes[i].windows = divisor_of(innermost_first[i].out / 2);
    }
    p.channels = divisor_of(gemm_.channels);
    p.m = divisor_of(gemm_.m());
    p.vectors = divisor_of(gemm_.n / width);
    p.n = gemm_.n;
    p.k = gemm_.k();
    p.batches = gemm_.batches;
    p.group_vectors = gemm_.is_conv ? gemm_.n / width : 0;
    p.m_tiles = tiling_.m_tiles;
    p.tiles = divisor_of(tiling_.m_tiles * tiling_.n_tiles);
    p.band_tiles =
        divisor_of(std::min<int64_t>(tiling_.m_tiles, kernels::kBandHeight) * tiling_.n_tiles);
    p.last_band_height = divisor_of((tiling_.m_tiles - 1) % kernels::kBandHeight + 1);
    p.is_reversed = request_.is_reversed;
    p.live_rows = gemm_.live_rows(request_.live_rows);
    return p;
  }

  const Request& request_;
  const Step& step_;
  const ImplicitGemm& gemm_;
  const GemmTiling& tiling_;
};

}  // namespace

Candidates gemm_candidates(const Math& math, const Request& request) {
  const std::optional<ImplicitGemm> found = ImplicitGemm::of(request.step(), request.problem);
  // Groups this small are depthwise or nearly so, and would leave a tile almost empty.
  constexpr int64_t kLeastGroupWeights = 16;
  if (!found ||
      (found->is_conv && found->batches > 1 && found->channels * found->n < kLeastGroupWeights))
    return {};
  const auto gemm = std::make_shared<const ImplicitGemm>(*found);
  const int64_t sum_bytes = gemm->batches * gemm->m() * gemm->n * 4;
  Candidates all;
  for (const GemmTiling& each : GemmTiling::all_for(*gemm, math, request.has_static_shape)) {
    const auto tiling = std::make_shared<const GemmTiling>(each);
    const std::string kernel = each.name();
    // Split K only until there are about four blocks for each SM, and into parts that average at
    // least two k-steps.
    const int64_t blocks = each.m_tiles * each.n_tiles * gemm->batches;
    const int64_t most_splits =
        std::min(ceil_div(4 * math.card->sm_count, blocks), ceil_div(gemm->k(), each.step_k()) / 2);
    for (const int64_t splits : {1, 2, 3, 4, 5, 6, 7, 8, 16, 32}) {
      if (splits > 1 && (splits > most_splits || gemm->is_pooled)) break;
      all.push_back(
          {.name = splits > 1 ? format("{}_splitk{}", kernel, splits) : kernel,
           .kernel = kernel,
           .workspace_bytes = splits > 1 ? splits * sum_bytes : 0,
           .estimate = [=](int sm_count) { return tiling->estimate(*gemm, splits, sm_count); },
           .source = [=](const Request& at) { return GemmKernel(at, *gemm, *tiling).source(); },
           .bind =
               [=](const Request& at, const std::shared_ptr<Function>& function) {
                 return GemmKernel(at, *gemm, *tiling).launcher(function, splits);
               }});
    }
  }
  return all;
}

}  // namespace keel::core::cuda::tiled
