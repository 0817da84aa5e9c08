// Keel's own matrix kernels. The case list only meets the candidates that win, so these try the
// others.
#include <gtest/gtest.h>

#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/driver/modules.h"
#include "backend/cuda/driver/queue.h"
#include "backend/cuda/matrix/sm90/provider.h"
#include "graph/elementwise.h"
#include "graph/movement.h"
#include "graph/primitives/attention.h"
#include "platform/os.h"
#include "unit/backends.h"
#include "unit/compilers.h"
#include "unit/fake_driver.h"
#include "unit/layers.h"

namespace keel::core::test {
namespace {

Value attend(Maker& m, int64_t queries, int64_t keys, int64_t key_width, int64_t value_width) {
  return m.builder.add(Attention(0.7F),
                       {m.input({2, 2, queries, key_width}), m.input({2, 2, keys, key_width}),
                        m.input({2, 2, keys, value_width})});
}

#define CASE(name, ...) {#name, [](Maker& m) -> Values { __VA_ARGS__; }}

// The last matrix step of each is tried.
std::vector<Case> layers() {
  std::vector<Case> all {
    CASE(residual, const Value x = conv(m, m.input({2, 8, 19, 21}), 64, window(1));
         return {leaky(conv(m, x, 64, window(3)) + x)}),
        CASE(three_chunks, return {conv(m, m.input({1, 96, 17, 9}), 96, window(3))}),
        CASE(deep, return {relu(conv(m, m.input({3, 256, 7, 7}), 136, window(3)))}),
        CASE(folded, return {conv(m, m.input({2, 16, 37, 22}), 32, window(3, 2))}),
        CASE(folded_wide, return {conv(m, m.input({1, 32, 20, 36}), 48, window(5, 2))}),
        CASE(uneven, return {conv(m, m.input({2, 24, 15, 13}), 40, {3, 3, 2, 1, 2})}),
        CASE(dilated, return {conv(m, m.input({1, 8, 21, 18}), 8, window(3, 1, 3))}),
        CASE(skipping, return {conv(m, m.input({3, 128, 14, 15}), 256, window(1, 2))}),
        CASE(line, return {conv(m, m.input({2, 40, 150}), 16, window(5))}),
        CASE(rows, return {gelu(linear(m, m.input({3, 111, 520}), 384))}),
        CASE(many_rows, return {linear(m, m.input({70001, 16}), 32)}),
        CASE(some_rows,
             return {linear(m, slice(linear(m, m.input({3, 50, 8}), 64), 1, 1, 45), 24)}),
        CASE(attention, return {attend(m, 150, 333, 64, 64)}),
        CASE(short_attention, return {attend(m, 3, 5, 24, 40)}),
        CASE(wide_attention, return {attend(m, 70, 128, 128, 72)}),
  };
  std::ranges::copy_if(all_cases(), std::back_inserter(all), [](const Case& each) {
    return each.name.find("8_conv") != each.name.npos ||
           each.name.find("8_matmul") != each.name.npos;
  });
  return all;
}

cuda::Request request_for(const Launch& launch, Precision precision) {
  return {launch, *localise(*launch.step, *launch.bindings), precision};
}

const Launch& last_matrix(const std::vector<Launch>& launches) {
  return *std::find_if(launches.rbegin(), launches.rend(),
                       [](const Launch& each) { return each.step->node->role() == Role::Matrix; });
}

// KEEL_CANDIDATES asks for more than a few of each layer's.
TEST_P(OnBackend, EveryCandidateGivesTheReferenceAnswer) {
  if (!backend().multiplies(DType::F8)) GTEST_SKIP() << "Keel has no matrix kernel here";
  const size_t wanted = std::stoi(os::environment("KEEL_CANDIDATES").value_or("8"));
  const cuda::Device device(cuda::Driver::installed(), 0);
  const cuda::Device::Current current(device);
  const cuda::Queue queue(device);
  FileCache cache;
  cuda::Modules modules(device, cuda::Card::of(device), cache);
  const auto provider = cuda::sm90::make_provider(device, modules.compiler().card());
  std::mt19937 random(1);
  for (const Case& each : layers()) {
    const Example example(each.outputs);
    const std::vector<Tensor> expected = run_reference(example);
    GuardedRun run(example, backend(), optimise(example.graph, backend()));
    const std::vector<Launch> launches = run.launches();
    run.run(launches);
    const Launch& launch = last_matrix(launches);
    std::vector<Launch> rest(launches.begin() + (&launch - launches.data()) + 1, launches.end());
    for (size_t i = 0; i < rest.size(); ++i) rest[i].after.assign(i > 0, i - 1);

    const cuda::Request request = request_for(launch, backend().precision());
    cuda::Candidates candidates = provider->candidates(request);
    std::ranges::shuffle(candidates, random);
    candidates.resize(std::min(candidates.size(), wanted));
    std::set<cuda::KernelSource> sources;
    for (const cuda::Candidate& candidate : candidates) sources.insert(candidate.source(request));
    modules.precompile(sources);
    const Buffer& buffer = run.schedule.program.buffers[launch.step->output.buffer];
    const Tensor poison(DType::U8, {buffer.bytes(run.plan.bindings)});
    std::fill_n(poison.data(), poison.bytes(), kPoison);
    for (const cuda::Candidate& candidate : candidates) {
      run.write({run.plan.buffers[launch.step->output.buffer].offset, poison.bytes()}, poison);
      candidate.bind(request, modules.load(candidate.source(request)))(queue.stream());
      queue.wait();
      run.run(rest);
      EXPECT_EQ(difference(run.outputs(), expected, tolerance()), "")
          << each.name << ", " << candidate.name;
    }
  }
}

TEST(HopperKernels, ACandidateOfEachKindCompiles) {
  const FakeDriver fake;
  const auto backend = make_cuda_backend(0, Precision::Fp16, &fake.table);
  const cuda::Device device(fake.table, 0);
  const cuda::Card card = cuda::Card::of(device);
  const auto provider = cuda::sm90::make_provider(device, card);
  const std::map<std::string, std::string> names{
      {"residual", "sm90_gemm_halo_128x64_1wg_pingpong"},
      {"deep", "sm90_gemm_im2col_64x32_1wg_splitk4"},
      {"rows", "sm90_gemm_128x32_2wg"},
      {"attention", "sm90_flash_attention_128x64_4stage"}};
  for (const Case& each : layers()) {
    if (!names.contains(each.name)) continue;
    const Example example(each.outputs);
    const GuardedRun run(example, *backend, optimise(example.graph, *backend));
    const std::vector<Launch> launches = run.launches();
    const cuda::Request request = request_for(last_matrix(launches), Precision::Fp16);
    const cuda::Candidates all = provider->candidates(request);
    // Winners are saved by name.
    for (const cuda::Candidate& candidate : all)
      EXPECT_EQ(std::ranges::count(all, candidate.name, &cuda::Candidate::name), 1);
    const auto found = std::ranges::find(all, names.at(each.name), &cuda::Candidate::name);
    ASSERT_NE(found, all.end()) << each.name;
    for (const cuda::Compiler& compiler : compilers_for(90))
      EXPECT_FALSE(compiler.card().has_wgmma &&
                   compiler.compile(found->source(request)).image.empty());
  }
}

}  // namespace
}  // namespace keel::core::test
