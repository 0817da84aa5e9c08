// The half of the CUDA backend that needs no GPU.
#include <gtest/gtest.h>

#include <set>
#include <thread>

#include "backend/cuda/codegen/nest_kernel.h"
#include "backend/cuda/codegen/opaque.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/matrix/epilogue_pass.h"
#include "backend/cuda/matrix/tuning_results.h"
#include "graph/control.h"
#include "graph/elementwise.h"
#include "graph/primitives/epilogue.h"
#include "unit/compilers.h"
#include "unit/fake_driver.h"
#include "unit/harness.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

Values divisions(Maker& m) {
  const Value quotient = m.input({4}, DType::I32) / m.input({4}, DType::I32);
  return {quotient, m.dynamic({3}, {0}) * m.weights({2, 1})};
}

std::shared_ptr<Engine> engine_on(const FakeDriver& fake, const Example& example,
                                  std::optional<int64_t> budget = std::nullopt) {
  return engine_for(example, make_cuda_backend(0, Precision::Fp32, &fake.table), budget);
}

// All the kernels of the cases that are not in `seen`, in one program.
std::string program_of(const Backend& backend, bool fits_32_bits, std::set<std::string>& seen) {
  std::string program = cuda::nest_preamble(fits_32_bits);
  const auto add = [&](const LoopNest& nest, const cuda::Signature& signature) {
    const cuda::NestKernel source(nest, signature);
    if (!seen.insert(source.function).second) return;
    program += format("\n#undef {0}\n#define {0} k{1}\n{2}", cuda::kNestKernelName, seen.size(),
                      source.function);
  };
  for (const Case& each : all_cases()) {
    SCOPED_TRACE(each.name);
    const Schedule schedule(optimise(Example(each.outputs).graph, backend), backend);
    for (const Step& step : schedule.steps) {
      if (step.node->role() == Role::Opaque) continue;
      cuda::Signature signature{{}, step.output.type.dtype};
      for (const Access& input : step.inputs) signature.inputs.push_back(input.type.dtype);
      add(step.nest, signature);
      signature.inputs.push_back(signature.output);
      if (step.node->role() == Role::Matrix && is_plain(*step.node))
        if (const auto nest = epilogue_pass(step, cuda::Fusion::None)) add(*nest, signature);
    }
  }
  return program;
}

TEST(CudaKernels, AllCompile) {
  const FakeDriver fake;
  std::set<std::string> seen;
  for (const auto& [precision, architecture] :
       {std::pair{Precision::Fp16, 90}, {Precision::Fp32, 75}}) {
    const auto backend = make_cuda_backend(0, precision, &fake.table);
    const std::string program = program_of(*backend, architecture == 90, seen);
    for (const cuda::Compiler& compiler : compilers_for(architecture))
      EXPECT_FALSE(compiler.compile({format("k{}", seen.size()), program}).image.empty());
  }
}

TEST(CudaKernels, ThoseOfOpaquePrimitivesCompile) {
  const FakeDriver fake;
  const auto backend = make_cuda_backend(0, Precision::Fp32, &fake.table);
  std::set<cuda::KernelSource> sources;
  for (const char* name :
       {"scans", "scatters", "compactions", "sorts", "suppression", "recurrences"}) {
    const Schedule schedule(optimise(example(name).graph, *backend), *backend);
    for (const Step& step : schedule.steps)
      if (step.node->role() == Role::Opaque)
        sources.insert(cuda::OpaqueKernel::of(step, example(name).bindings()).source);
  }
  EXPECT_GE(sources.size(), 4);
  for (const cuda::Compiler& compiler : compilers_for(75))
    for (const cuda::KernelSource& source : sources)
      EXPECT_FALSE(compiler.compile(source).image.empty());
}

TEST(CudaKernels, IndicesWidenBeforeTheyWouldOverflow) {
  const FakeDriver fake;
  const auto backend = make_cuda_backend(0, Precision::Fp32, &fake.table);
  const Example example(
      [](Maker& m) -> Values { return {apply(Op::Neg, m.dynamic({1, 8}, {0}))}; });
  const Schedule schedule(optimise(example.graph, *backend), *backend);
  const cuda::NestKernel source(schedule.steps.at(0).nest, {{DType::F32}, DType::F32});
  EXPECT_TRUE(source.indices_fit_32_bits({{1 << 20}}));
  EXPECT_FALSE(source.indices_fit_32_bits({{1 << 28}}));
}

TEST(CudaKernels, OnlyWeightsAreTouchedBeforeTheWait) {
  const FakeDriver fake;
  const auto backend = make_cuda_backend(0, Precision::Fp16, &fake.table);
  int early_weights = 0;
  for (const char* name : {"transformer", "residual_blocks", "upsampled_parts"}) {
    const Schedule schedule(optimise(example(name).graph, *backend), *backend);
    for (const Step& step : schedule.steps) {
      cuda::Signature signature{{}, step.output.type.dtype};
      for (const Access& input : step.inputs) {
        signature.inputs.push_back(input.type.dtype);
        signature.is_weight.push_back(input.is_weight);
      }
      const std::string text = cuda::NestKernel(step.nest, signature).function;
      const size_t wait = text.find("wait_for_prior_kernels");
      ASSERT_NE(wait, text.npos) << text;
      EXPECT_GT(std::min(text.find("out["), text.find("(out +")), wait) << text;
      for (size_t i = 0; i < step.inputs.size(); ++i) {
        const bool is_early = text.find(format("(in{} +", i)) < wait;
        EXPECT_TRUE(!is_early || signature.is_weight[i]) << text;
        early_weights += is_early;
      }
    }
  }
  EXPECT_GT(early_weights, 0);
}

// A kernel that started early and did not wait would race with the one before it.
TEST(CudaKernels, TheCardDecidesBothTheEarlyStartAndTheWait) {
  FakeDriver fake;
  const cuda::Device device(fake.table, 0);
  const cuda::Device::Current current(device);
  FileCache no_cache("");
  const cuda::KernelSource source{
      "waits", cuda::nest_preamble(true) + "__global__ void waits() { wait_for_prior_kernels(); }"};
  std::set<std::string> images;
  for (const bool is_allowed : {false, true}) {
    cuda::Card card = cuda::Card::of(device);
    card.has_dependent_launch = is_allowed;
    cuda::Modules modules(device, card, no_cache);
    cuda::launcher_of(modules.load(source), {1, 32})(nullptr);
    EXPECT_EQ(fake.dependent_launches, is_allowed);
    images.insert(modules.compiler().compile(source).image);
  }
  EXPECT_EQ(images.size(), 2);
}

TEST(CudaHost, AJetsonSharesTheHostsMemory) {
  FakeDriver fake;
  fake.architecture = 87;
  fake.free_bytes = 1 << 20;  // The rest is the page cache.
  const auto discrete = make_cuda_backend(0, Precision::Fp32, &fake.table);
  const std::shared_ptr<std::byte> pinned = discrete->allocate_pinned(64);
  EXPECT_LE(discrete->free_bytes(), fake.free_bytes);
  error_of(Code::InvalidInput, [&] { discrete->check_callers_memory(pinned.get(), 64); });

  fake.is_integrated = true;
  const auto jetson = make_cuda_backend(0, Precision::Fp32, &fake.table);
  EXPECT_GT(jetson->free_bytes(), fake.free_bytes);
  EXPECT_NO_THROW(jetson->check_callers_memory(pinned.get(), 64));
  error_of(Code::InvalidInput, [&] { jetson->check_callers_memory(pinned.get(), 65); });
}

TEST(CudaHost, AnOlderCardsCodeIsItsPtxWithinItsSharedMemory) {
  FakeDriver fake;
  const cuda::Device device(fake.table, 0);
  const cuda::Device::Current current(device);
  FileCache no_cache("");
  cuda::Card card = cuda::Card::of_architecture(86);
  card.gpu_architecture = fake.architecture;
  cuda::Modules modules(device, card, no_cache);
  const auto function = modules.load({"empty", "__global__ void empty() {}"});
  ASSERT_EQ(fake.assembled.size(), 1);
  EXPECT_NE(fake.assembled[0].find(".target sm_86"), std::string::npos);
  EXPECT_NO_THROW(cuda::launcher_of(function, {1, 32, {}, 99 << 10}));
  error_of(Code::Internal, [&] { cuda::launcher_of(function, {1, 32, {}, 100 << 10}); });
}

TEST(CudaHost, ThePaceFollowsTheCard) {
  FakeDriver fake;
  const auto rates = [&](Precision precision) {
    return make_cuda_backend(0, precision, &fake.table)->rates();
  };
  EXPECT_NEAR(rates(Precision::Fp32).operations, 4e13, 4e11);
  EXPECT_NEAR(rates(Precision::Fp16).operations, 5.35e14, 5e12);
  EXPECT_NEAR(rates(Precision::Fp16).bytes, 2.68e12, 2e10);
  fake.architecture = 86;
  EXPECT_LT(rates(Precision::Fp16).operations, 1e14);
}

TEST(CudaHost, ASavedCacheIsTakenWholeOrNotAtAll) {
  const cuda::Card card = cuda::Card::of_architecture(90);
  const Fingerprint key{1, 2};
  cuda::EngineCache cache;
  cache.tunings.by_layer[key] = {"sm90", "fastest", {"tiny", "huge"}};
  cache.cubins[key] = {"symbol", "image"};
  const std::string bytes = serialise(cache, card, 13000);

  const cuda::EngineCache read = parse_engine_cache(bytes, card, 13000);
  EXPECT_EQ(read.tunings.by_layer.at(key).winner, "fastest");
  EXPECT_EQ(serialise(read, card, 13000), bytes);
  const auto is_ignored = [](const std::string& given, const cuda::Card& on, int driver_version) {
    const cuda::EngineCache found = parse_engine_cache(given, on, driver_version);
    return found.cubins.empty() && found.tunings.by_layer.empty();
  };
  for (size_t size = 0; size < bytes.size(); ++size)
    EXPECT_TRUE(is_ignored(bytes.substr(0, size), card, 13000)) << size;
  EXPECT_TRUE(is_ignored(bytes, card, 12080));
  EXPECT_TRUE(is_ignored(bytes, cuda::Card::of_architecture(89), 13000));
}

TEST(CudaHost, AWarmRunIsOneGraphLaunch) {
  FakeDriver fake;
  const Example example(divisions);
  Session session(engine_on(fake, example));
  session.run(feed_of(example));
  EXPECT_EQ(fake.counts["cuGraphLaunch"], 0);
  session.run(feed_of(example));
  fake.counts.clear();
  session.run(feed_of(example));
  EXPECT_EQ(fake.counts["cuGraphLaunch"], 1);
  EXPECT_EQ(fake.counts["cuStreamSynchronize"], 1);
  for (const char* call : {"cuMemAlloc", "cuModuleLoadData", "cuLaunchKernelEx"})
    EXPECT_EQ(fake.counts[call], 0) << call;
}

TEST(CudaHost, ANewSizeCompilesNothing) {
  FakeDriver fake;
  Example example(divisions);
  Session session(engine_on(fake, example));
  session.run(feed_of(example));
  fake.counts.clear();
  example.inputs[2] = Tensor(DType::F32, {1001});
  EXPECT_EQ(session.run(feed_of(example))[1].shape(), (Extents{2, 1001}));
  EXPECT_EQ(fake.counts["cuModuleLoadData"], 0);
}

// Its loop makes stages, which hold their values in pooled blocks.
Values looped(Maker& m) {
  const Value x = m.dynamic({3}, {0});
  return loop(m.builder, truth(true), Dim(2), {x}, [](const Dim&, const Values& carried) {
    return Iteration{truth(true), {carried[0] + carried[0]}, {}};
  });
}

// Fails each call of a build, a run and its repeats in turn. Returns how many there are.
int fail_each_call(const Example& example, std::optional<int64_t> budget = std::nullopt) {
  int calls = 1;
  for (int failing = -1; failing < calls; ++failing) {
    SCOPED_TRACE(format("call {}", failing));
    FakeDriver fake;
    fake.failing = failing;
    fake.failure = failing % 2 ? CUDA_ERROR_ILLEGAL_ADDRESS : CUDA_ERROR_OUT_OF_MEMORY;
    std::optional<Session> session;
    const auto work = [&] {
      if (!session) session.emplace(engine_on(fake, example, budget));
      session->run(feed_of(example));
      session->time();
    };
    try {
      work();
      if (failing < 0) calls = fake.calls;
    } catch (const Error& error) {
      EXPECT_EQ(error.code(), failing % 2 ? Code::DeviceLost : Code::OutOfMemory) << error.what();
      for (const auto& [stream, copies] : fake.queued) EXPECT_TRUE(copies.empty());
      work();
    }
    session.reset();
    EXPECT_EQ(fake.misuses, std::vector<std::string>());
    EXPECT_EQ(fake.live.size(), 0);
    EXPECT_EQ(fake.pushed_contexts, 0);
    EXPECT_EQ(fake.capture_mode, CU_STREAM_CAPTURE_MODE_GLOBAL);
  }
  std::printf("%d driver calls were failed\n", calls);
  return calls;
}

TEST(CudaHost, AnyCallMayFail) {
  EXPECT_GT(fail_each_call(Example(divisions)), 30);
  EXPECT_GT(fail_each_call(Example(looped)), 30);
}

// Whole, it takes twice kTiledBudget.
Values pooled(Maker& m) { return {pool(m.input({1, 1, 256, 256}), Pool::Kind::Max, window(3))}; }
constexpr int64_t kTiledBudget = 256 << 10;

TEST(CudaHost, AnyCallOfATiledRunMayFail) {
  EXPECT_GT(fail_each_call(Example(pooled), kTiledBudget), 60);
}

TEST(CudaHost, TilesShareTheirKernels) {
  FakeDriver fake;
  const Example example(pooled);
  Session(engine_on(fake, example, kTiledBudget)).run(feed_of(example));
  EXPECT_GT(fake.counts["cuLaunchKernelEx"], 2);
  EXPECT_EQ(fake.counts["cuModuleLoadData"], 1);
}

TEST(CudaHost, ThreadsShareAnEngine) {
  FakeDriver fake;
  for (const auto& outputs : {divisions, looped}) {
    const auto engine =
        engine_for(Example(outputs), make_cuda_backend(0, Precision::Fp32, &fake.table));
    std::vector<std::jthread> threads(8);
    for (std::jthread& thread : threads)
      thread = std::jthread([&] {
        Example example(outputs);
        Session session(engine);
        for (int64_t size = 1; size < 20; ++size) {
          example.inputs.back() = Tensor(DType::F32, {size * 100});
          EXPECT_EQ(session.run(feed_of(example)).back().shape().back(), size * 100);
        }
      });
  }
  EXPECT_EQ(fake.misuses, std::vector<std::string>());
  EXPECT_EQ(fake.live.size(), 0);
}

TEST(CudaHost, SaysWhyAGpuIsUnusable) {
  FakeDriver fake;
  const auto refusal = [&](int ordinal) {
    return error_of(Code::DeviceUnavailable,
                    [&] { make_cuda_backend(ordinal, Precision::Fp32, &fake.table); });
  };
  EXPECT_EQ(refusal(1), "cannot use GPU 1: the driver finds 1 GPUs");
  fake.architecture = 52;
  EXPECT_NE(refusal(0).find("compute capability 5.2, and Keel needs 6.0"), std::string::npos);
  fake.version = 11020;
  fake.architecture = 86;
  EXPECT_NE(refusal(0).find("the driver is for CUDA 11.2"), std::string::npos);
}

}  // namespace
}  // namespace keel::core::test
