#include "backend/cuda/hopper/design.h"
#include "backend/cuda/hopper/finish.h"
#include "backend/cuda/hopper/prelude.h"
#include "backend/cuda/hopper/product_source.h"
#include "backend/cuda/hopper/tiling.h"
#include "backend/cuda/kernel_source.h"
#include "backend/cuda/spelling.h"
#include "base/checked.h"
#include "graph/primitives/epilogue.h"

namespace keel::core::cuda::hopper {
namespace {

struct Layer {
  const Device& device;
  const Launch& launch;
  Problem problem;
  Product product;
};

class ProductKernel {
 public:
  ProductKernel(const Layer& layer, const Tiling& tiling)
      : layer_(layer), step_(*layer.launch.step), product_(layer.product), tiling_(tiling) {}

  std::string text() const {
    const bool is_integer = !is_float(product_.dtype);
    return with_prelude(
        format(
            "{}{}typedef {} Out;\ntypedef {} Sum;\n"
            "INLINE u32 bits_of(Sum x) {{ return {}(x); }}\n"
            "INLINE Sum sum_of(u32 x) {{ return {}(x); }}\n{}#define kResidual in{}\n"
            "extern \"C\" __global__ void __launch_bounds__({}, {}) {}(const __grid_constant__ "
            "TensorMap pixel_map, const __grid_constant__ TensorMap weight_map{}) {{\n{}{}}}\n",
            kPrelude, definitions(), stored_type(step_.output.type.dtype),
            is_integer ? "int" : "float", is_integer ? "" : "__float_as_uint",
            is_integer ? "" : "__uint_as_float",
            multiply_function(product_.dtype, step_.inputs[1].type.dtype, tiling_.columns, false),
            step_.inputs.size() - 1, tiling_.threads(), tiling_.workers() == 1 ? 2 : 1, kKernelName,
            arguments().declarations, finish_function(step_, tiling_.lanes), kProductSource),
        false);
  }

  Invocation invocation() const {
    return {tiling_.grid(layer_.device.processors),
            static_cast<int>(tiling_.threads()),
            arguments().words,
            {pixel_map(), weight_map()},
            tiling_.shared_bytes(),
            tiling_.splits};
  }

 private:
  bool has_patches() const { return tiling_.feed == Feed::Patches; }
  int64_t chunk() const { return tiling_.chunk_bytes / size_of(product_.dtype); }
  const std::byte* start_of(size_t input) const {
    return layer_.launch.inputs[input] +
           layer_.problem.in[input].offset * size_of(step_.inputs[input].type.dtype);
  }

  // As many runs as take about 32 registers with what they load.
  int64_t batch() const {
    const int64_t runs = tiling_.columns / (4 * tiling_.lanes);
    const int64_t bytes = 2 * tiling_.lanes * (product_.residual_bytes + 2);
    int64_t count = std::clamp<int64_t>((tiling_.workers() > 2 ? 128 : 256) / bytes, 1, runs);
    while (runs % count != 0) --count;
    return count;
  }

  std::string definitions() const {
    const int64_t row_bytes = tiling_.fold * tiling_.chunk_bytes;
    const int64_t line_bytes = (has_patches() ? tiling_.patch_width : 8) * row_bytes;
    const Product::Axis down = has_patches() ? product_.down : Product::Axis();
    const Product::Axis across = has_patches() ? product_.across : Product::Axis();
    return constants({{"kTapsOfWindows", static_cast<int64_t>(Feed::TapsOfWindows)},
                      {"kPatches", static_cast<int64_t>(Feed::Patches)},
                      {"kFeed", static_cast<int64_t>(tiling_.feed)},
                      {"kTeams", tiling_.teams},
                      {"kGroups", tiling_.groups},
                      {"kBlocks", tiling_.blocks},
                      {"kColumns", tiling_.columns},
                      {"kSplits", tiling_.splits},
                      {"kLanes", tiling_.lanes},
                      {"kBatch", batch()},
                      {"kChunk", chunk()},
                      {"kChunkBytes", tiling_.chunk_bytes},
                      {"kRowBytes", row_bytes},
                      {"kLineBytes", line_bytes},
                      {"kLinesApart", down.stride},
                      {"kTapsDown", down.taps},
                      {"kTapsAcross", across.taps},
                      {"kTapDownBytes", down.dilation * line_bytes},
                      {"kTapAcrossBytes", across.dilation * tiling_.chunk_bytes},
                      {"kSlotTaps", tiling_.slot_taps},
                      {"kTapBytes", tiling_.columns * tiling_.chunk_bytes},
                      {"kPixelBytes", tiling_.pixel_bytes()},
                      {"kPixelSlotBytes", tiling_.pixel_slot_bytes()},
                      {"kWeightSlotBytes", tiling_.weight_slot_bytes()},
                      {"kResidualBytes", product_.residual_bytes},
                      {"kWorkerRegisters", tiling_.worker_registers()},
                      {"kCopierRegisters", kCopierRegisters}});
  }

  Arguments arguments() const {
    Arguments all;
    // The second is only there for kResidual to name when there is no residual.
    for (size_t i = 1; i < step_.inputs.size(); ++i)
      all.add(format("const {}* in{}", stored_type(step_.inputs[i].type.dtype), i),
              address_of(start_of(i)));
    all.add("Out* __restrict__ out",
            address_of(layer_.launch.output) + layer_.problem.out.offset * product_.out_bytes);
    // In runs. Without patches, the result is one long line.
    const auto in_runs = [&](const Product::Pitches& pitches) -> Product::Pitches {
      const int64_t lanes = tiling_.lanes;
      if (!has_patches()) return {0, 0, *product_.row_pitch(pitches) / lanes};
      return {pitches.image / lanes, pitches.line / lanes, pitches.pixel / lanes};
    };
    const Product::Pitches out = in_runs(product_.out);
    const Product::Pitches residual = in_runs(product_.residual);
    all.add_numbers("i64", {{"out_image", out.image},
                            {"out_y", out.line},
                            {"out_x", out.pixel},
                            {"residual_image", residual.image},
                            {"residual_y", residual.line},
                            {"residual_x", residual.pixel}});
    const Product::Axis& down = product_.down;
    const Product::Axis& across = product_.across;
    const int64_t left = ceil_div(across.before, tiling_.fold);
    all.add_numbers("int", {{"height", has_patches() ? down.out : 1},
                            {"width", has_patches() ? across.out : product_.rows()},
                            {"runs", product_.columns / tiling_.lanes},
                            {"tiles", tiling_.tiles()},
                            {"column_tiles", tiling_.column_tiles},
                            {"tiles_across", ceil_div(across.out, 8)},
                            {"tiles_down", ceil_div(down.out, tiling_.rows() / 8)},
                            {"windows_across", across.out},
                            {"windows_down", down.out},
                            {"step_across", across.stride / tiling_.fold},
                            {"step_down", down.stride},
                            {"left", left},
                            {"top", down.before},
                            {"phase", has_patches() * (left * tiling_.fold - across.before) *
                                          tiling_.chunk_bytes},
                            {"filter_width", across.taps},
                            {"dilation_across", across.dilation},
                            {"dilation_down", down.dilation},
                            {"channels", product_.channels},
                            {"chunks", tiling_.chunks},
                            {"all_steps", tiling_.steps},
                            {"pixel_slots", tiling_.pixel_slots},
                            {"weight_slots", tiling_.weight_slots},
                            {"weights_stay", tiling_.weights_stay},
                            {"weights_are_constant", step_.inputs[1].is_weight}});
    return all;
  }

  CUtensorMap pixel_map() const {
    const int64_t fold = tiling_.fold;
    const Product::Pitches& in = product_.in;
    Source source{
        start_of(0),
        product_.dtype,
        {product_.channels * fold, product_.across.in / fold, product_.down.in, product_.images},
        {1, in.pixel * fold, in.line, in.image}};
    if (tiling_.feed == Feed::TapsOfWindows) {
      const auto sweep = [](const Product::Axis& axis) {
        return Sweep{static_cast<int>(axis.before), static_cast<int>(axis.beyond()),
                     static_cast<int>(axis.stride)};
      };
      return map_of_windows(layer_.device, source, chunk(), tiling_.rows(), sweep(product_.across),
                            sweep(product_.down));
    }
    if (tiling_.feed == Feed::Rows) {
      source.shape = {product_.channels, product_.rows(), 1, 1};
      source.strides[1] = *product_.row_pitch(in);
    }
    return map_of_boxes(layer_.device, source,
                        {chunk() * fold, tiling_.patch_width, tiling_.patch_height, 1});
  }

  // A thread has two of every eight columns of the sums. With more lanes than two, its pairs are
  // given neighbouring channels.
  CUtensorMap weight_map() const {
    const int64_t lanes = tiling_.lanes;
    const int64_t pitch = product_.column_pitch;
    Extents shape = lanes > 2 ? Extents{2, 4, lanes / 2} : Extents{1, 1, 1};
    const int64_t group = element_count(shape);
    shape.insert(shape.begin(), product_.taps() * product_.channels);
    shape.push_back(product_.columns / group);
    Extents box = shape;
    box.front() = chunk();
    box.back() = tiling_.columns / group;
    return map_of_boxes(
        layer_.device,
        {start_of(1), product_.dtype, shape, {1, pitch, lanes * pitch, 2 * pitch, group * pitch}},
        box);
  }

  const Layer& layer_;
  const Step& step_;
  const Product& product_;
  const Tiling& tiling_;
};

std::string name_of(const Tiling& tiling) {
  constexpr const char* kFeeds[] = {"rows", "windows", "patches"};
  return format("{} {}x{} by {}x{}{}", kFeeds[static_cast<size_t>(tiling.feed)], tiling.rows(),
                tiling.columns, tiling.teams, tiling.groups,
                tiling.splits > 1 ? format(" in {} parts", tiling.splits) : "");
}

}  // namespace

Designs product_designs(const Device& device, const Launch& launch, const Problem& problem,
                        Precision precision) {
  const std::optional<Product> product = Product::of(*launch.step, problem, precision);
  if (!product) return {};
  const auto layer = std::make_shared<const Layer>(Layer{device, launch, problem, *product});
  Designs designs;
  for (uint32_t id = 0; id < all_choices().size(); ++id) {
    const std::optional<Tiling> found = Tiling::of(*product, all_choices()[id]);
    if (!found) continue;
    const auto tiling = std::make_shared<const Tiling>(*found);
    designs.push_back(
        {id, name_of(*tiling),
         [=](int processors) { return tiling->estimate(layer->product, processors); },
         [=] { return ProductKernel(*layer, *tiling).text(); },
         [=] {
           return ProductKernel(*layer, tiling->trimmed(layer->device.processors)).invocation();
         }});
  }
  return designs;
}

}  // namespace keel::core::cuda::hopper
