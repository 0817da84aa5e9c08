#include "graph/primitives/attention.h"

#include <algorithm>
#include <bit>
#include <numbers>

#include "backend/cuda/hopper/attention_source.h"
#include "backend/cuda/hopper/design.h"
#include "backend/cuda/hopper/parts.h"
#include "backend/cuda/hopper/prelude.h"
#include "backend/cuda/kernel_source.h"
#include "base/checked.h"

namespace keel::core::cuda::hopper {
namespace {

constexpr int64_t kPanelWidth = 64;
constexpr int64_t kPanelRowBytes = 128;

struct Form {
  int64_t groups;     // Of 64 queries.
  int64_t keys;       // In a tile.
  int64_t slots;      // Of the ring.
  int64_t residents;  // Blocks on one processor, if a head is one panel wide.
};
constexpr Form kForms[] = {{2, 64, 4, 2},  {1, 128, 2, 3}, {1, 64, 3, 4}, {2, 128, 3, 1},
                           {3, 128, 4, 1}, {1, 128, 3, 2}, {2, 80, 4, 2}, {2, 96, 3, 2}};

class AttentionKernel {
 public:
  AttentionKernel(const Launch& launch, Problem problem, const Form& form)
      : launch_(launch), problem_(std::move(problem)), form_(form) {}

  int64_t shared_bytes() const {
    return kSpareSharedBytes +
           (panels(0) * form_.groups * 64 + form_.slots * (panels(1) + panels(2)) * form_.keys) *
               kPanelRowBytes;
  }
  int64_t blocks() const { return query_tiles() * problem_.out.shape[0] * problem_.out.shape[1]; }

  // A tile takes a warpgroup about twice as long as it takes of the processor.
  double estimate(int processors) const {
    const int64_t tile = form_.keys * 3 * (panels(1) + panels(2)) + 100;
    const int64_t together = ceil_div(blocks(), processors) * form_.groups;
    const int64_t tiles = ceil_div(problem_.in[1].shape[2], form_.keys) + 1;
    return static_cast<double>(tiles * tile * (together + 1));
  }

  std::string text() const {
    const DType dtype = problem_.dtype;
    return with_prelude(
        format("{}{}{}{}#define kInfinity __int_as_float(0x7f800000)\n"
               "INLINE u32 pair_of(float a, float b) {{ return {}_word(a, b); }}\n"
               "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ "
               "TensorMap query_map, const __grid_constant__ TensorMap key_map, const "
               "__grid_constant__ TensorMap value_map{}) {{{}}}\n",
               kPrelude,
               constants({{"kGroups", form_.groups},
                          {"kKeys", form_.keys},
                          {"kSlots", form_.slots},
                          {"kKeyWidth", problem_.in[1].shape[3]},
                          {"kValueWidth", problem_.in[2].shape[3]}}),
               multiply_function(dtype, dtype, form_.keys, false),
               multiply_function(dtype, dtype, kPanelWidth, true),
               dtype == DType::F16 ? "half" : "bfloat", form_.groups * kWarpgroup,
               ceil_div(form_.residents, std::max(panels(1), panels(2))), kKernelName,
               arguments().declarations, kAttentionSource),
        true);
  }

  Invocation invocation(const Device& device) const {
    Invocation call{blocks(), static_cast<int>(form_.groups * kWarpgroup), arguments().words};
    for (size_t i = 0; i < 3; ++i) {
      const auto& [shape, strides, offset] = problem_.in[i];
      const Source source{launch_.inputs[i] + offset * size_of(problem_.dtype), problem_.dtype,
                          Extents(shape.rbegin(), shape.rend()),
                          Extents(strides.rbegin(), strides.rend())};
      call.maps.push_back(map_of_boxes(
          device, source, {kPanelWidth, i == 0 ? form_.groups * 64 : form_.keys, 1, 1}));
    }
    call.shared_bytes = shared_bytes();
    return call;
  }

 private:
  int64_t panels(size_t input) const { return ceil_div(problem_.in[input].shape[3], kPanelWidth); }
  int64_t query_tiles() const { return ceil_div(problem_.out.shape[2], form_.groups * 64); }

  Arguments arguments() const {
    const auto& [shape, strides, offset] = problem_.out;
    const float scale = launch_.step->node->as<Attention>()->scale * std::numbers::log2e_v<float>;
    Arguments all;
    all.add("u16* out", address_of(launch_.output) + offset * size_of(problem_.dtype));
    all.add("float scale", std::bit_cast<uint32_t>(scale));
    all.add_numbers("int", {{"heads", shape[1]},
                            {"queries", shape[2]},
                            {"keys", problem_.in[1].shape[2]},
                            {"query_tiles", query_tiles()}});
    all.add_numbers(
        "i64", {{"out_image", strides[0]}, {"out_head", strides[1]}, {"out_query", strides[2]}});
    return all;
  }

  const Launch& launch_;
  Problem problem_;
  Form form_;
};

}  // namespace

Designs attention_designs(const Device& device, const Launch& launch, const Problem& problem) {
  const auto* attention = launch.step->node->as<Attention>();
  if (!attention || !(attention->scale > 0) || problem.in.size() > 3 ||
      size_of(problem.dtype) != 2 || !is_aligned(problem.out, 3, problem.dtype))
    return {};
  for (const Piece& piece : problem.in)
    if (!is_aligned(piece, 3, problem.dtype) || piece.shape[3] % 8 != 0 ||
        piece.shape[3] > 2 * kPanelWidth || element_count(piece.shape) / piece.shape[3] > kMostRows)
      return {};
  Designs designs;
  for (uint32_t id = 0; id < std::size(kForms); ++id) {
    const auto kernel = std::make_shared<AttentionKernel>(launch, problem, kForms[id]);
    if (kernel->shared_bytes() > kMostSharedBytes) continue;
    designs.push_back(
        {id,
         format("attention {}x{}/{}", kForms[id].groups * 64, kForms[id].keys, kForms[id].slots),
         [kernel](int processors) { return kernel->estimate(processors); },
         [kernel] { return kernel->text(); },
         [kernel, &device] { return kernel->invocation(device); }});
  }
  return designs;
}

}  // namespace keel::core::cuda::hopper
