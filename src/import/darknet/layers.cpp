#include "import/darknet/layers.h"

#include <algorithm>

#include "base/checked.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "graph/primitives/pool.h"
#include "graph/primitives/row.h"

namespace keel::core::darknet {
namespace {

using Activation = Expr (*)(const Expr&);

Activation activation_named(std::string_view name) {
  static constexpr std::pair<std::string_view, Activation> kAll[] = {
      {"linear", [](const Expr& x) { return x; }},
      {"leaky", [](const Expr& x) { return select(x < 0, x * 0.1, x); }},
      {"relu", [](const Expr& x) { return maximum(x, 0); }},
      {"relu6", [](const Expr& x) { return clamp(x, 0, 6); }},
      {"logistic", [](const Expr& x) { return apply(Op::Sigmoid, x); }},
      {"tanh", [](const Expr& x) { return apply(Op::Tanh, x); }},
      {"elu", [](const Expr& x) { return select(x < 0, apply(Op::Exp, x) - 1, x); }},
      {"swish", [](const Expr& x) { return x * apply(Op::Sigmoid, x); }},
      {"mish", [](const Expr& x) { return x * apply(Op::Tanh, apply(Op::Softplus, x)); }}};
  for (const auto& [known, activation] : kAll)
    if (known == name) return activation;
  return nullptr;
}

Value activated(const Layer& layer, Value x, const char* otherwise) {
  return map(activation_named(layer.section.text("activation", otherwise)), x);
}

// A negative number counts back from this layer.
Values referred(const Layer& layer, const std::string& key) {
  Values values;
  for (const int64_t number : layer.section.integers(key)) {
    const int64_t index = number < 0 ? std::ssize(layer.earlier) + number : number;
    if (index < 0 || index >= std::ssize(layer.earlier))
      fail(Code::InvalidModel, "{} has {}, which is not an earlier layer", key, number);
    values.push_back(layer.earlier[index]);
  }
  if (values.empty()) fail(Code::InvalidModel, "it has no key \"{}\"", key);
  return values;
}

int64_t channels_of(Value x) { return x.size(1).constant(); }

int64_t share(int64_t channels, int64_t groups) {
  if (channels % groups != 0)
    fail(Code::InvalidModel, "{} channels cannot be cut into {} groups", channels, groups);
  return channels / groups;
}

// Reads the batch norm, if there is one, and gives what applies it and the bias.
std::function<Value(Value)> read_normalisation(const Layer& layer, Value bias) {
  const auto per_channel = [](Value vector) { return along_axis(vector, 1, 4); };
  if (!layer.section.flag("batch_normalize")) return [=](Value x) { return x + per_channel(bias); };
  const Extents shape = *fixed(bias.shape());
  const Value gain = layer.take(shape);
  const Value mean = layer.take(shape);
  const Value scale =
      map([](const Expr& a, const Expr& variance) { return a / apply(Op::Sqrt, variance + 1e-5); },
          gain, layer.take(shape));
  return [=](Value x) {
    return map([](const Expr& v, const Expr& a, const Expr& b) { return v * a + b; }, x,
               per_channel(scale), per_channel(bias - mean * scale));
  };
}

Windows windows_of(const Section& section, const Window& window) {
  Windows windows(2, window);
  windows[0].stride = section.integer("stride_y", window.stride);
  windows[1].stride = section.integer("stride_x", window.stride);
  return windows;
}

LayerResult convolutional(const Layer& layer) {
  const Section& keys = layer.section;
  const int64_t filters = keys.integer("filters", 1);
  const int64_t size = keys.integer("size", 1);
  const int64_t groups = keys.integer("groups", 1);
  const int64_t dilation = size == 1 ? 1 : keys.integer("dilation", 1);
  const int64_t padding = (keys.flag("pad") ? size / 2 : keys.integer("padding", 0, 0)) * dilation;
  const Value x = layer.input();
  const auto normalise = read_normalisation(layer, layer.take({filters}));
  const Value weights = layer.take({filters, share(channels_of(x), groups), size, size});
  const Conv conv(windows_of(keys, {size, keys.integer("stride", 1), dilation, padding, padding}),
                  groups, {});
  return {activated(layer, normalise(x.builder().add(conv, {x, weights})), "logistic")};
}

LayerResult connected(const Layer& layer) {
  const int64_t outputs = layer.section.integer("output", 1);
  const Value x = layer.input();
  const int64_t inputs = layer.usual(x.size(1) * x.size(2) * x.size(3));
  const Value bias = layer.take({outputs});
  const Value weights = swap_axes(layer.take({outputs, inputs}), 0, 1);
  const Value sums = x.builder().add(MatMul(), {reshape(x, {x.size(0), inputs}), weights});
  const Value result = read_normalisation(layer, bias)(reshape(sums, {x.size(0), outputs, 1, 1}));
  return {activated(layer, result, "logistic")};
}

LayerResult maxpool(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 1);
  const int64_t size = layer.section.integer("size", stride);
  const int64_t padding = layer.section.integer("padding", size - 1, 0);
  const Window window{size, stride, 1, padding / 2, padding - padding / 2};
  return {layer.image.builder().add(Pool(Pool::Kind::Max, windows_of(layer.section, window)),
                                    {layer.input()})};
}

LayerResult avgpool(const Layer& layer) {
  return {layer.image.builder().add(Reduce(Op::Add, {2, 3}, true), {layer.input()})};
}

LayerResult softmax(const Layer& layer) {
  const Value x = layer.input();
  const int64_t groups = layer.section.integer("groups", 1);
  const double temperature = layer.section.real("temperature", 1);
  const Value rows =
      reshape(map([&](const Expr& v) { return v / temperature; }, x),
              {x.size(0), groups, share(channels_of(x), groups) * x.size(2) * x.size(3)});
  return {reshape(x.builder().add(Softmax({2}), {rows}), x.shape())};
}

LayerResult route(const Layer& layer) {
  const int64_t groups = layer.section.integer("groups", 1);
  const int64_t group = layer.section.integer("group_id", 0, 0);
  if (group >= groups) fail(Code::InvalidModel, "group_id={} with groups={}", group, groups);
  Values parts = referred(layer, "layers");
  for (Value& part : parts) {
    const int64_t count = share(channels_of(part), groups);
    part = slice(part, 1, group * count, count);
  }
  return {concat(parts, 1)};
}

// Of two layers with different channel counts, those that both have are added. An earlier layer
// that is a whole number of times as large is sampled at that stride.
LayerResult shortcut(const Layer& layer) {
  Value sum = layer.input();
  for (const Value& other : referred(layer, "from")) {
    const int64_t stride =
        std::max<int64_t>(floor_div(layer.usual(other.size(3)), layer.usual(sum.size(3))), 1);
    for (const int64_t axis : {2, 3})
      sum.builder().require().equal(sum.size(axis), floor_div(other.size(axis), stride),
                                    {"cannot add shapes {} and {}", sum.shape(), other.shape()});
    sum = sum + view(pad_to(other, 1, sum.size(1)), sum.shape(), [&](const Index& at) {
            return Index{at[0], at[1], at[2] * stride, at[3] * stride};
          });
  }
  return {activated(layer, sum, "linear")};
}

LayerResult multiply(const Layer& layer) {
  const Value other = referred(layer, "from").front();
  return {activated(layer, other * broadcast_to(layer.input(), other.shape()), "linear")};
}

// A negative stride sums blocks of that size.
LayerResult upsample(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 2, -Dim::kMaxExtent);
  if (stride == 0) fail(Code::InvalidModel, "stride must not be 0");
  const double scale = layer.section.real("scale", 1);
  const Value x = map([&](const Expr& v) { return v * scale; }, layer.input());
  if (stride < 0)
    return {x.builder().add(Pool(Pool::Kind::Sum, Windows(2, {-stride, -stride})), {x})};
  return {view(x, {x.size(0), x.size(1), x.size(2) * stride, x.size(3) * stride},
               [&](const Index& at) -> Index {
                 return {at[0], at[1], floor_div(at[2], stride), floor_div(at[3], stride)};
               })};
}

// YOLOv2's weights expect this odd order: the input's memory is taken for a larger image of fewer
// channels, whose pixels move into channels, and that is taken for the output's memory.
LayerResult reorg(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 1);
  const Shape in = layer.input().shape();
  const int64_t fewer = share(in[1].constant(), stride * stride);
  const Value split = reshape(layer.input(), {in[0], fewer, in[2], stride, in[3], stride});
  return {reshape(
      transpose(split, {0, 3, 5, 1, 2, 4}),
      {in[0], in[1] * stride * stride, floor_div(in[2], stride), floor_div(in[3], stride)})};
}

// Moves each block of pixels into channels, with the block's position counting most.
LayerResult reorg3d(const Layer& layer) {
  const int64_t stride = layer.section.integer("stride", 1);
  const Shape in = layer.input().shape();
  const Dim rows = floor_div(in[2], stride);
  const Dim columns = floor_div(in[3], stride);
  const Value split = reshape(layer.input(), {in[0], in[1], rows, stride, columns, stride});
  return {reshape(transpose(split, {0, 3, 5, 1, 2, 4}),
                  {in[0], in[1] * stride * stride, rows, columns})};
}

// Takes the centre, and moves its values from [0, 1] to [-1, 1].
LayerResult crop(const Layer& layer) {
  Value x = layer.input();
  for (const auto& [axis, key] : {std::pair{2, "crop_height"}, {3, "crop_width"}}) {
    const int64_t size = layer.section.integer(key, 1);
    x.builder().require().nonnegative(x.size(axis) - size,
                                      {"cannot crop shape {} to {}", layer.input().shape(), size});
    x = slice(x, axis, floor_div(x.size(axis) - size, 2), size);
  }
  return {layer.section.flag("noadjust") ? x : map([](const Expr& v) { return v * 2 - 1; }, x)};
}

// The width and height of the `count` anchors that a head's mask names.
Tensor priors_of(const Layer& layer, int64_t count) {
  const int64_t total = layer.section.integer("num", 1);
  const std::vector<double> anchors = layer.section.reals("anchors");
  // A decimal comma, or a lost one, would shift every later anchor. The masks can vouch for more.
  const bool are_all_named = layer.last_anchor >= total && anchors.size() % 2 == 0 &&
                             std::ssize(anchors) / 2 - 1 == layer.last_anchor;
  if (std::ssize(anchors) != 2 * total && !are_all_named)
    fail(Code::InvalidModel, "num={} needs {} numbers in anchors, which has {}", total, 2 * total,
         anchors.size());
  Extents mask = layer.section.integers("mask");
  while (std::ssize(mask) < count) mask.push_back(std::ssize(mask));
  Tensor priors(DType::F32, {count, 2});
  for (int64_t i = 0; i < 2 * count; ++i) {
    const int64_t index = mask[i / 2];
    if (index < 0 || 2 * index + 1 >= std::ssize(anchors))
      fail(Code::InvalidModel, "anchor {} is not among the {} in anchors", index,
           anchors.size() / 2);
    priors.set(i, from_real(anchors[2 * index + i % 2], DType::F32));
  }
  return priors;
}

LayerResult head(const Layer& layer) {
  const Section& keys = layer.section;
  const bool is_region = keys.kind == "region";
  const bool is_squashed = keys.kind == "yolo" && keys.flag("new_coords");
  // A Gaussian head follows each coordinate with its uncertainty.
  const bool is_gaussian = keys.kind == "Gaussian_yolo";
  const int64_t step = is_gaussian ? 2 : 1;
  const int64_t classes = keys.integer("classes", 20);
  const int64_t fields = 4 * step + 1 + classes;
  const Extents mask = keys.integers("mask");
  const Value x = layer.input();
  const int64_t count = mask.empty() ? keys.integer("num", 1) : std::ssize(mask);
  if (channels_of(x) != fields * count)
    fail(Code::InvalidModel,
         "classes={} with {} anchors needs filters={} in the layer before it, which has {}",
         classes, count, fields * count, channels_of(x));

  Builder& builder = x.builder();
  const Value priors = builder.add_constant(priors_of(layer, count));
  const Shape cells{x.size(0), x.size(2), x.size(3), count, fields};
  const Value raw = reshape(transpose(x, {0, 2, 3, 1}), cells);
  const auto probability = [&](int64_t first, int64_t length, int64_t apart = 1) {
    const Value part = slice(raw, 4, first, length, apart);
    return is_squashed ? part : apply(Op::Sigmoid, part);
  };
  // [width, height] of a value, and [column, row] of each cell.
  const auto size_of = [&](Value of) {
    return cast(vector_of(builder, {of.size(3), of.size(2)}), DType::F32);
  };
  const Value corner =
      generate(builder, {DType::F32, {cells[1], cells[2], 1, 2}},
               [](const Index& at) { return real_value(at[1] + at[3] * (at[0] - at[1])); });
  const double stretch = keys.real("scale_x_y", 1);
  const Value offset =
      map([&](const Expr& p) { return p * stretch - (stretch - 1) / 2; }, probability(0, 2, step));
  const Value growth =
      map([&](const Expr& t) { return is_squashed ? 4 * t * t : apply(Op::Exp, t); },
          slice(raw, 4, 2 * step, 2, step));
  const Value objectness = probability(4 * step, 1);
  Value by_class = is_region && keys.flag("softmax")
                       ? builder.add(Softmax({4}), {slice(raw, 4, 5, classes)})
                       : probability(4 * step + 1, classes);
  if (is_gaussian)
    by_class = map([](const Expr& p, const Expr& doubt) { return p * (1 - doubt); }, by_class,
                   builder.add(Reduce(Op::Add, {4}, true), {probability(1, 4, step)}));
  const Value rows = concat(
      {(corner + offset) / size_of(x), growth * priors / size_of(is_region ? x : layer.image),
       objectness, objectness * by_class},
      4);
  return {x, reshape(rows, {cells[0], cells[1] * cells[2] * count, classes + 5})};
}

LayerResult unchanged(const Layer& layer) { return {layer.input()}; }

struct Kind {
  std::string_view name;
  LayerResult (*lower)(const Layer&);
  // The keys that would change its result or its weights, and that Keel does not have.
  std::vector<const char*> refused;
};

const Kind* find_kind(std::string_view name) {
  static const std::vector<const char*> kConvolutional{
      "antialiasing",   "binary",  "cbn",    "coordconv",   "dontload",
      "dontloadscales", "flipped", "rotate", "share_index", "stretch",
      "stretch_sway",   "sway",    "xnor"};
  static const Kind kAll[] = {{"convolutional", convolutional, kConvolutional},
                              {"conv", convolutional, kConvolutional},
                              {"connected", connected, {"dontload", "dontloadscales"}},
                              {"maxpool", maxpool, {"antialiasing", "maxpool_depth"}},
                              {"max", maxpool, {"antialiasing", "maxpool_depth"}},
                              {"avgpool", avgpool},
                              {"avg", avgpool},
                              {"softmax", softmax, {"spatial", "tree"}},
                              {"route", route},
                              {"shortcut", shortcut, {"weights_type", "alpha", "beta"}},
                              {"scale_channels", multiply},
                              {"sam", multiply},
                              {"upsample", upsample},
                              {"reorg", reorg, {"reverse", "flatten", "extra"}},
                              {"reorg3d", reorg3d, {"reverse"}},
                              {"crop", crop},
                              {"Gaussian_yolo", head, {"map", "yolo_point"}},
                              {"yolo", head, {"map", "embedding_layer"}},
                              {"region", head, {"tree", "map", "background"}},
                              {"dropout", unchanged},
                              {"cost", unchanged}};
  const Kind* found = std::ranges::find(kAll, name, &Kind::name);
  return found == std::end(kAll) ? nullptr : found;
}

}  // namespace

bool is_head(const Section& section) {
  const Kind* kind = find_kind(section.kind);
  return kind && kind->lower == head;
}

std::vector<std::string> unsupported_in(const Section& section) {
  const Kind* kind = find_kind(section.kind);
  if (!kind) return {format("layer [{}]", section.kind)};
  std::vector<std::string> all;
  for (const std::string key : kind->refused) {
    const char* neutral = key == "alpha" || key == "beta" ? "1"
                          : key == "weights_type"         ? "none"
                          : key == "yolo_point"           ? "center"
                                                          : "0";
    const bool is_set =
        key == "share_index" ? section.values.contains(key) : section.text(key, neutral) != neutral;
    if (is_set) all.push_back(format("key {} of [{}]", key, section.kind));
  }
  if (const std::string name = section.text("activation", "linear"); !activation_named(name))
    all.push_back(format("activation \"{}\"", name));
  return all;
}

LayerResult lower(const Layer& layer) { return find_kind(layer.section.kind)->lower(layer); }

}  // namespace keel::core::darknet
