#include "backend/cuda/matrix/sm90/gemm.h"

#include "backend/cuda/codegen/template_config.h"
#include "backend/cuda/matrix/fused_epilogue.h"
#include "backend/cuda/matrix/operands.h"
#include "backend/cuda/matrix/sm90/gemm_tiling.h"
#include "backend/cuda/matrix/sm90/tma.h"
#include "backend/cuda/matrix/sm90/wgmma.h"
#include "base/checked.h"
#include "graph/primitives/epilogue.h"

namespace keel::core::cuda::sm90 {
namespace {

class GemmKernel {
 public:
  GemmKernel(const Request& request, const ImplicitGemm& gemm, const GemmTiling& tiling)
      : request_(request), step_(request.step()), gemm_(gemm), tiling_(tiling) {}

  KernelSource source() const {
    const int64_t row_bytes = tiling_.pixels_per_row * tiling_.chunk_bytes;
    const int64_t line_bytes = (has_halo() ? tiling_.box_width : 8) * row_bytes;
    // Without a halo, the producer walks through the taps and the main loop sees only one.
    const ImplicitGemm::Axis height = has_halo() ? gemm_.height : ImplicitGemm::Axis();
    const ImplicitGemm::Axis width = has_halo() ? gemm_.width : ImplicitGemm::Axis();
    TemplateConfig config;
    config.add_constants({{"kThreads", tiling_.threads()},
                          {"kBlocksPerSm", tiling_.blocks_per_sm()},
                          {"kConsumerRegisters", tiling_.consumer_registers()},
                          {"kLoader", static_cast<int64_t>(tiling_.loader)},
                          {"kConsumers", tiling_.consumers},
                          {"kWarpgroups", tiling_.warpgroups},
                          {"kSubtiles", tiling_.subtiles},
                          {"kTileN", tiling_.tile_n},
                          {"kIsPooled", gemm_.is_pooled},
                          {"kSkipsTaps", tiling_.skips_taps},
                          {"kSplitK", tiling_.split_k},
                          {"kPartialSumBytes", tiling_.partial_sum_bytes()},
                          {"kOutPanelBytes", tiling_.out_panel_bytes()},
                          {"kChunk", chunk()},
                          {"kChunkBytes", tiling_.chunk_bytes},
                          {"kAStageBytes", tiling_.a_stage_bytes()},
                          {"kARowBytes", row_bytes},
                          {"kALineBytes", line_bytes},
                          {"kStrideY", height.stride},
                          {"kTapsY", height.taps},
                          {"kTapsX", width.taps},
                          {"kTapYBytes", height.dilation * line_bytes},
                          {"kTapXBytes", width.dilation * tiling_.chunk_bytes},
                          {"kStageTaps", tiling_.stage_taps},
                          {"kHasPartialGroup", has_partial_group()},
                          {"kBTapBytes", tiling_.b_tap_bytes()},
                          {"kBStageBytes", tiling_.b_stage_bytes()},
                          {"kPreloadRegisters", tiling_.spare_registers()}});
    config.add_function(wgmma_from_shared(gemm_.dtype, step_.inputs[1].type.dtype, tiling_.tile_n));
    add_epilogue(config, step_, tiling_.vector_width);
    return config.instantiate("sm90_gemm");
  }

  Invocation invocation(const Device& device) const {
    return {tiling_.grid(tiling_.card->sm_count), static_cast<int>(tiling_.threads()),
            Arguments(params(device)), tiling_.shared_bytes(), tiling_.split_k};
  }

 private:
  bool has_halo() const { return tiling_.loader == ALoader::Halo; }
  bool has_partial_group() const {
    return tiling_.vector_width > 2 && gemm_.n % (4 * tiling_.vector_width) != 0;
  }
  // The TMA loads that bring one tap of B.
  int64_t b_loads() const {
    return has_partial_group() ? tiling_.tile_n / (4 * tiling_.vector_width) : 1;
  }
  int64_t chunk() const { return tiling_.chunk_bytes / size_of(gemm_.dtype); }

  kernels::PixelStrides in_vectors(const ImplicitGemm::Pitches& pitches) const {
    const int64_t width = tiling_.vector_width;
    if (!has_halo()) return {0, 0, *gemm_.row_pitch(pitches) / width};
    return {pitches.image / width, pitches.line / width, pitches.pixel / width};
  }

  kernels::GemmParams params(const Device& device) const {
    const ImplicitGemm::Axis& height = gemm_.height;
    const ImplicitGemm::Axis& width = gemm_.width;
    const int64_t pixels_per_row = tiling_.pixels_per_row;
    kernels::GemmParams p{{a_map(device), b_map(device)}, epilogue_inputs(request_)};
    p.out = request_.output();
    if (tiling_.is_staged) {
      p.maps.out = staged_map(device, p.out, gemm_.out);
      if (const void* residual = p.epilogue_inputs.residual)
        p.maps.residual = staged_map(device, residual, gemm_.residual);
    }
    p.out_strides = in_vectors(gemm_.out);
    p.residual_strides = in_vectors(gemm_.residual);
    p.height = has_halo() ? height.out >> int{gemm_.is_pooled} : 1;
    p.width = has_halo() ? width.out >> int{gemm_.is_pooled} : gemm_.m();
    p.vectors = gemm_.n / tiling_.vector_width;
    p.m_tiles = tiling_.m_tiles;
    p.n_tiles = divisor_of(tiling_.n_tiles);
    p.patches_x = divisor_of(ceil_div(width.out, 8));
    p.patches_y = divisor_of(ceil_div(height.out, tiling_.tile_m() / 8));
    p.x = width.for_kernel();
    p.y = height.for_kernel();
    p.x.stride = width.stride / pixels_per_row;
    p.x.pad_begin = ceil_div(width.pad_begin, pixels_per_row);
    p.halo_offset =
        has_halo() ? (p.x.pad_begin * pixels_per_row - width.pad_begin) * tiling_.chunk_bytes : 0;
    p.channels = gemm_.channels;
    p.k_chunks = divisor_of(tiling_.k_chunks);
    p.k_steps = tiling_.k_steps;
    p.a_bytes = tiling_.a_bytes();
    p.a_stages = tiling_.a_stages;
    p.b_stages = tiling_.b_stages;
    p.out_stages = tiling_.out_stages;
    p.b_is_resident = tiling_.b_is_resident;
    p.next_weights = prefetch_of(request_.next_weights, tiling_.grid(tiling_.card->sm_count));
    p.is_reversed = request_.is_reversed;
    p.live_rows = live_rows();
    p.b_is_constant = step_.inputs[1].is_weight && !p.live_rows.count;
    return p;
  }

  kernels::LiveCount live_rows() const {
    if (!has_halo()) return gemm_.live_rows(request_.live_rows);
    const int64_t rows = tiling_.m_tiles * tiling_.tile_m();
    return live_count(gemm_.is_conv && rows <= kIndexLimit ? request_.live_rows : nullptr,
                      rows / gemm_.samples);
  }

  kernels::TensorMap a_map(const Device& device) const {
    const int64_t pixels_per_row = tiling_.pixels_per_row;
    const ImplicitGemm::Pitches& in = gemm_.in;
    TmaTensor tensor{request_.input(0),
                     gemm_.dtype,
                     {gemm_.channels * pixels_per_row, gemm_.width.in / pixels_per_row,
                      gemm_.height.in, gemm_.images},
                     {1, in.pixel * pixels_per_row, in.line, in.image}};
    if (tiling_.loader == ALoader::Im2col) {
      const auto windows_of = [](const ImplicitGemm::Axis& axis) {
        return Im2colAxis{static_cast<int>(axis.pad_begin), static_cast<int>(axis.last_window()),
                          static_cast<int>(axis.stride)};
      };
      return im2col_map(device, tensor, chunk(), tiling_.box_width, windows_of(gemm_.width),
                        windows_of(gemm_.height));
    }
    if (tiling_.loader == ALoader::Matrix) {
      tensor.shape = {gemm_.channels, gemm_.m(), 1, 1};
      tensor.strides[1] = *gemm_.row_pitch(in);
    }
    return tiled_map(device, tensor,
                     {chunk() * pixels_per_row, tiling_.box_width, tiling_.box_height, 1});
  }

  // wgmma gives a thread two of every eight columns of the accumulators. For wider vectors, the
  // map's three middle axes permute each group of four vectors of B's columns, so that a thread's
  // pairs are neighbouring channels. The last axis counts groups, so it can only end with a whole
  // one. If N does not, the third axis counts all vectors instead, and each group is one load.
  kernels::TensorMap b_map(const Device& device) const {
    const int64_t width = tiling_.vector_width;
    const int64_t pitch = gemm_.weight_pitch;
    const int64_t group = width > 2 ? 4 * width : 1;
    Extents box{chunk(), 1, 1, 1, tiling_.tile_n / group / b_loads()};
    if (width > 2) box[1] = 2, box[2] = 4, box[3] = width / 2;
    Extents shape = box;
    shape[0] = gemm_.taps() * gemm_.channels;
    if (has_partial_group())
      shape[2] = gemm_.n / width;
    else
      shape[4] = gemm_.n / group;
    return tiled_map(device,
                     {request_.input(1),
                      gemm_.dtype,
                      shape,
                      {1, pitch, width * pitch, 2 * pitch, group * pitch}},
                     box);
  }

  // The output or the residual, as bytes. A box is one panel of a tile.
  kernels::TensorMap staged_map(const Device& device, const void* data,
                                const ImplicitGemm::Pitches& pitches) const {
    const int64_t size = gemm_.out_bytes;
    const int64_t width = has_halo() ? 8 : tiling_.tile_m();
    TmaTensor tensor{static_cast<const std::byte*>(data),
                     DType::U8,
                     {gemm_.n * size, gemm_.width.out, gemm_.height.out, gemm_.images},
                     {1, pitches.pixel * size, pitches.line * size, pitches.image * size}};
    if (!has_halo()) {
      tensor.shape = {gemm_.n * size, gemm_.m(), 1, 1};
      tensor.strides[1] = *gemm_.row_pitch(pitches) * size;
    }
    return tiled_map(device, tensor,
                     {tiling_.out_panel_bytes(), width, tiling_.tile_m() / width, 1});
  }

  const Request& request_;
  const Step& step_;
  const ImplicitGemm& gemm_;
  const GemmTiling& tiling_;
};

bool uses_tensor_cores(const Request& request) {
  const DType dtype = request.step().inputs[0].type.dtype;
  if (dtype == DType::F32) return request.precision != Precision::Fp32;
  return is_half(dtype) || !is_plain(request.node());
}

// The kernel takes one GEMM over at most two spatial axes, with operands that the TMA can load.
bool suits_kernel(const ImplicitGemm& gemm, const Problem& problem) {
  const int64_t whole = 16 / size_of(gemm.dtype);
  const size_t rank = problem.in[0].shape.size();
  return gemm.batches == 1 && !gemm.has_depth() && gemm.widest_vector >= 2 &&
         has_aligned_rows(problem.in[0], gemm.is_conv ? 1 : rank - 1, gemm.dtype) &&
         gemm.weight_access.pitch == 1 && gemm.weight_pitch > 0 && gemm.weight_pitch % whole == 0 &&
         problem.in[1].offset % whole == 0 && (gemm.taps() == 1 || gemm.channels % whole == 0);
}

}  // namespace

Candidates gemm_candidates(const Device& device, const Card& card, const Request& request) {
  const auto found =
      uses_tensor_cores(request) ? ImplicitGemm::of(request.step(), request.problem) : std::nullopt;
  if (!found || !suits_kernel(*found, request.problem)) return {};
  const auto gemm = std::make_shared<const ImplicitGemm>(*found);
  Candidates all;
  for (const GemmTile& tile : all_gemm_tiles()) {
    const std::optional<GemmTiling> fitting = GemmTiling::of(*gemm, tile, card);
    if (!fitting) continue;
    const auto tiling = std::make_shared<const GemmTiling>(*fitting);
    all.push_back(
        {.name = tile.name(),
         .kernel = tile.name(),
         .estimate = [=](int sm_count) { return tiling->estimate(*gemm, sm_count); },
         .source = [=](const Request& at) { return GemmKernel(at, *gemm, *tiling).source(); },
         .bind =
             [=, &device](const Request& at, const std::shared_ptr<Function>& function) {
               const GemmTiling trimmed = tiling->trimmed(tiling->card->sm_count);
               return launcher_of(function, GemmKernel(at, *gemm, trimmed).invocation(device));
             }});
  }
  return all;
}

}  // namespace keel::core::cuda::sm90
