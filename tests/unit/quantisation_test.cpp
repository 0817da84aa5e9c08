// The passes that make 8-bit layers: what they store, and what comes of it.
#include "graph/quantisation.h"
#include "backend/cpu/cpu_backend.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/conv.h"
#include "graph/primitives/matmul.h"
#include "plan/host_backend.h"
#include "runtime/calibration/calibrate.h"
#include "runtime/calibration/deviation.h"
#include "runtime/calibration/record.h"
#include "unit/amx.h"
#include "unit/backends.h"
#include "unit/layers.h"
#include "unit/random_graph.h"

namespace keel::core::test {
namespace {

using enum DType;
using Verdict = CalibratedLayer::Verdict;

// The CPU's kernels, behind the passes of a GPU that has 8-bit ones.
class EightBitHost final : public HostBackend {
 public:
  std::string name() const override { return "eight-bit host"; }
  bool multiplies(DType) const override { return true; }
  bool has_free_epilogues() const override { return true; }
  bool has_attention(DType, const Shape&, const Shape&) const override { return true; }
  int64_t channel_multiple(DType dtype) const override { return 16 / size_of(dtype); }
  bool reads_in_place(const Node& node, size_t input, const Strided& operand) const override {
    return cpu_->reads_in_place(node, input, operand);
  }
  int64_t workspace_bytes(const Step& step, const Bindings& bindings) const override {
    return cpu_->workspace_bytes(step, bindings);
  }
  Kernel kernel_for(const Launch& launch) override {
    return dynamic_cast<HostBackend&>(*cpu_).kernel_for(launch);
  }

 private:
  std::unique_ptr<Backend> cpu_ = make_cpu_backend(1);
};

// Each kernel's last primitive, and the type that it stores.
std::string kernels_of(const Program& program) {
  std::vector<std::string> kernels;
  for (ValueId value = 0; value < program.graph.nodes.size(); ++value) {
    const Node& node = program.graph[value];
    if (program.placements[value].has_kernel)
      kernels.push_back(format("{} {}", node.op->name(), node.type.dtype));
  }
  return join(kernels);
}

int64_t eight_bit_layers(const Program& program) {
  return std::ranges::count_if(program.graph.nodes, [&](const Node& node) {
    return node.role() == Role::Matrix && is_eight_bit(program.graph[node.inputs[0]].type.dtype);
  });
}

std::shared_ptr<const Calibration> calibration_of(const Example& example, const char* precision,
                                                  const std::shared_ptr<Backend>& backend,
                                                  const char* max_error = "1") {
  Options options;
  options.set("precision", precision);
  options.set("max-error", max_error);
  Sample& sample = options.samples.emplace_back();
  for (const Tensor& input : example.inputs) sample.push_back({"", input});
  return calibrate(Model(example.graph), backend, options);
}

std::vector<Tensor> outputs_of(const Example& example, Backend& backend, Program program) {
  GuardedRun run(example, backend, std::move(program));
  run.run(run.launches());
  return run.outputs();
}

float error_in(const std::vector<Tensor>& outputs, const Example& example) {
  Deviation deviation;
  deviation.add(run_reference(example), outputs);
  return deviation.relative();
}

Values small_resnet(Maker& m) {
  Value x = relu(conv(m, m.input({2, 3, 24, 24}), 16, window(7, 2)));
  x = pool(x, Pool::Kind::Max, window(3, 2));
  x = relu(conv(m, relu(conv(m, x, 16, window(3))), 16, window(3)) + x);
  const Value shortcut = conv(m, x, 32, window(1, 2));
  x = relu(conv(m, relu(conv(m, x, 32, window(3, 2))), 32, window(3)) + shortcut);
  return {linear(m, reshape(x, {2, 32 * 9}), 16)};
}

Values small_transformer(Maker& m) { return {transformer(m, m.input({2, 9, 32}))}; }

TEST(Quantisation, OnlyEightBitsPassBetweenIntegerLayers) {
  const auto host = std::make_shared<EightBitHost>();
  const Example example(small_resnet);
  const auto calibration = calibration_of(example, "int8", host);
  Program program = optimise(example.graph, *host, calibration.get());
  EXPECT_EQ(kernels_of(program),
            "Map int8, Map int8, Conv uint8, Map uint8, Conv uint8, Conv uint8, Conv uint8, "
            "Conv int8, Conv uint8, Map uint8, MatMul float32");
  const float error = error_in(outputs_of(example, *host, std::move(program)), example);
  EXPECT_LT(error, 0.04);
  EXPECT_NEAR(calibration->error, error, error / 100);
}

TEST(Quantisation, NormsAndActivationsStoreEightBitFloats) {
  const auto host = std::make_shared<EightBitHost>();
  const Example example(small_transformer);
  const auto calibration = calibration_of(example, "fp8", host);
  EXPECT_EQ(calibration->layers.at(1).verdict, Verdict::FollowsAttention);
  Program program = optimise(example.graph, *host, calibration.get());
  EXPECT_EQ(kernels_of(program),
            "Map float8, MatMul float32, Attention float32, MatMul float32, Map float8, "
            "MatMul float8, MatMul float32");
  EXPECT_LT(error_in(outputs_of(example, *host, std::move(program)), example), 0.08);
}

TEST(Quantisation, TheCpuRoundsAsEightBitKernelsDo) {
  const auto host = std::make_shared<EightBitHost>();
  const auto cpu = make_cpu_backend(1);
  for (const char* precision : {"int8", "fp8"}) {
    const Example example(small_resnet);
    const auto calibration = calibration_of(example, precision, host);
    const auto on = [&](Backend& backend) {
      return outputs_of(example, backend, optimise(example.graph, backend, calibration.get()));
    };
    EXPECT_EQ(difference(on(*cpu), on(*host), 1e-5), "") << precision;
  }
}

TEST_P(OnBackend, CalibratedNetworksStayNearTheReference) {
  const std::shared_ptr<Backend> borrowed(&backend(), [](Backend*) {});
  for (const auto& [network, precision, most] :
       {std::tuple{&small_resnet, "int8", 0.04}, {&small_transformer, "fp8", 0.08}}) {
    const Example example(network);
    const auto calibration = calibration_of(example, precision, borrowed);
    Program program = optimise(example.graph, backend(), calibration.get());
    EXPECT_LT(error_in(outputs_of(example, backend(), std::move(program)), example), most);
  }
}

TEST(Quantisation, RandomGraphsLoseWhatIsReported) {
  const auto host = std::make_shared<EightBitHost>();
  int64_t layers = 0;
  for (int seed = 0; seed < 200; ++seed) {
    const Example example(random_case(seed).outputs);
    const auto calibration = calibration_of(example, seed % 2 ? "int8" : "fp8", host, "0.1");
    Program program = optimise(example.graph, *host, calibration.get());
    layers += eight_bit_layers(program);
    EXPECT_LE(error_in(outputs_of(example, *host, std::move(program)), example), 0.11) << seed;
  }
  EXPECT_GT(layers, 50);
}

TEST(Quantisation, ARecordIsReadBackOrRefused) {
  const Example example(small_resnet);
  const std::string bytes =
      write_calibration(*calibration_of(example, "int8", make_cpu_backend(1), "0.01"));
  EXPECT_EQ(write_calibration(read_calibration(bytes)), bytes);
  for (size_t size = 0; size < bytes.size(); ++size)
    error_of(Code::InvalidModel, [&] { read_calibration(bytes.substr(0, size)); });
}

// QuantizeLinear and DequantizeLinear. Steps are powers of two, so that floats are exact too.
Value round_trip(Value x, double step, DType dtype, double zero) {
  const double largest = largest_of(dtype);
  const Value integers = map(
      [&](const Expr& v) {
        return cast(clamp(apply(Op::Round, v / step) + zero, largest - 255, largest), dtype);
      },
      x);
  return map([&](const Expr& v) { return (cast(v, F32) - zero) * step; }, integers);
}

Value stepped(Maker& m, const Extents& shape, int64_t most = 127) {
  return map([](const Expr& v) { return cast(v, F32) / 512; },
             m.integers(shape, I8, -most - 1, most));
}

Value stepped_conv(Maker& m, Value x, const Window& each) {
  // Channels seldom reach the end of a scale that they share.
  const Value weights = stepped(m, {16, x.size(1).constant(), each.size, each.size}, 40);
  return m.builder.add(Conv(Windows(2, each), 1, {.bias = true}), {x, weights, stepped(m, {16})});
}

Example quantised_model(DType dtype, double zero) {
  return Example([=](Maker& m) -> Values {
    const auto narrow = [&](Value x) { return round_trip(x, 1.0 / 32, dtype, zero); };
    Value x = narrow(relu(stepped_conv(m, narrow(m.input({2, 3, 12, 12})), window(3, 2))));
    x = pool(x, Pool::Kind::Max, window(3, 2));
    x = narrow(stepped_conv(m, x, window(3)) + x);
    return {narrow(matmul(reshape(x, {2, 16 * 9}), stepped(m, {16 * 9, 10})))};
  });
}

constexpr std::pair<DType, double> kZeroPoints[] = {{I8, 0},   {U8, 0},  {I8, -128},
                                                    {U8, 128}, {I8, -7}, {U8, 99}};

TEST(QuantisedModels, MultiplyIntegersAndGiveTheirDefinedResults) {
  EightBitHost host;
  for (const auto& [dtype, zero] : kZeroPoints) {
    const Example example = quantised_model(dtype, zero);
    Program program = optimise(example.graph, host);
    EXPECT_EQ(eight_bit_layers(program), 3) << zero;
    EXPECT_EQ(difference(outputs_of(example, host, std::move(program)), run_reference(example), 0),
              "")
        << zero;
  }
  EXPECT_EQ(kernels_of(optimise(quantised_model(I8, -128).graph, host)),
            "Map uint8, Conv uint8, Map uint8, Conv uint8, Map uint8, MatMul uint8, Map float32");
}

TEST(QuantisedModels, WeightsThatAreNoIntegersStayFloats) {
  const Example example([](Maker& m) -> Values {
    return {conv(m, round_trip(m.input({1, 16, 5, 5}), 1.0 / 64, I8, 0), 16, window(3))};
  });
  EXPECT_EQ(eight_bit_layers(optimise(example.graph, EightBitHost())), 0);
}

TEST_P(OnBackend, QuantisedModelsGiveTheReferenceAnswer) {
  for (const auto& [dtype, zero] : kZeroPoints) {
    const Example example = quantised_model(dtype, zero);
    EXPECT_EQ(difference(run_guarded(example, backend()), run_reference(example), tolerance()), "")
        << zero;
  }
}

// With each kind of kernel for bytes.
void expect_exact_on_the_cpu(const Example& example) {
  const std::vector<Tensor> expected = run_reference(example);
  for (const cpu::Isa isa : {cpu::Isa::Baseline, cpu::Isa::Avx2, cpu::Isa::Avx512, cpu::Isa::Amx}) {
    const cpu::Kernels kernels = isa == cpu::Isa::Amx
                                     ? kernels_preferring_amx()
                                     : cpu::Kernels(std::min(isa, cpu::choose_isa()));
    const std::unique_ptr<Backend> backend = make_cpu_backend(kernels, 2, Precision::Fp32);
    EXPECT_EQ(difference(run_guarded(example, *backend), expected, 0), "") << static_cast<int>(isa);
  }
}

// The steps make few inputs large enough to saturate a sum of 16 bits, or most of them.
TEST(QuantisedModels, AreExactOnTheCpuAtAnyDepth) {
  for (const auto& [type, zero_point] : kZeroPoints) {
    const DType dtype = type;
    const double zero = zero_point;
    const Example example([=](Maker& m) -> Values {
      Values products;
      for (const auto& [rows, depth, steps] :
           {std::tuple{53, 4, 256}, {1, 12, 256}, {14, 20, 64}, {37, 200, 256}, {17, 1100, 64}}) {
        const Value x = round_trip(m.input({rows, depth}), 1.0 / steps, dtype, zero);
        products.push_back(matmul(x, stepped(m, {depth, depth > 1000 ? 40 : 89})));
      }
      for (const double slope : {0.0, 0.125}) {
        const auto leak = [=](const Expr& v) { return select(v < 0, v * slope, v); };
        const Value x = round_trip(map(leak, m.input({40, 24})), 1.0 / 128, dtype, zero);
        const Value y = map(leak, matmul(x, stepped(m, {24, 21})));
        products.push_back(round_trip(y, 3.0 / 512, dtype, zero));
      }
      return products;
    });
    EXPECT_EQ(eight_bit_layers(optimise(example.graph, *make_cpu_backend(1))), 7);
    expect_exact_on_the_cpu(example);
    expect_exact_on_the_cpu(quantised_model(dtype, zero));
  }
}

TEST(QuantisedModels, AnActivationThatEndsInFloat8IsNotTakenForAQuantiser) {
  expect_exact_on_the_cpu(Example([](Maker& m) -> Values {
    const Expr activation = maximum(operand(0, F32), 0) * 1.5 * 0.25;
    const Epilogue epilogue{.activation = activation, .scale = true, .result = F8};
    const Value product = m.builder.add(
        MatMul(epilogue), {cast(m.input({5, 8}, I32, -4, 4), F32), m.integers({8, 24}, F32, -4, 4),
                           m.integers({24}, F32, 1, 3)});
    return {product};
  }));
}

TEST(QuantisedModels, LayersWithGroupsQuantiseTheirOwnSumsOnTheCpu) {
  for (const int64_t groups : {4, 24}) {
    const Example example([=](Maker& m) -> Values {
      const Value x = round_trip(m.input({1, 24, 9, 7}), 1.0 / 64, U8, 99);
      const Value y = m.builder.add(Conv(Windows(2, window(3)), groups, {.bias = true}),
                                    {x, stepped(m, {24, 24 / groups, 3, 3}), stepped(m, {24})});
      return {round_trip(relu(y), 1.0 / 128, I8, -7)};
    });
    EXPECT_NE(kernels_of(optimise(example.graph, *make_cpu_backend(1))).find("Conv int8"),
              std::string::npos);
    expect_exact_on_the_cpu(example);
  }
}

}  // namespace
}  // namespace keel::core::test
