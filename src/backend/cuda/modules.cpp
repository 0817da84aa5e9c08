#include "backend/cuda/modules.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <array>
#include <atomic>
#include <future>
#include <utility>

#include "backend/cuda/kernel_source.h"
#include "base/os.h"
#include "base/stack.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostCached = 4096;

Fingerprint fingerprint_of(std::string_view text) {
  const XXH128_hash_t hash = XXH3_128bits(text.data(), text.size());
  return {hash.high64, hash.low64};
}

void launch(const Device& device, CUfunction entry, Invocation& call, CUstream stream) {
  std::vector<void*> arguments;
  arguments.reserve(call.maps.size() + call.words.size());
  for (CUtensorMap& map : call.maps) arguments.push_back(&map);
  for (uint64_t& word : call.words) arguments.push_back(&word);
  std::array<CUlaunchAttribute, 2> attributes{};
  CUlaunchConfig config{.gridDimX = static_cast<unsigned>(call.blocks),
                        .gridDimY = 1,
                        .gridDimZ = 1,
                        .blockDimX = static_cast<unsigned>(call.threads),
                        .blockDimY = 1,
                        .blockDimZ = 1,
                        .sharedMemBytes = static_cast<unsigned>(call.shared_bytes),
                        .hStream = stream,
                        .attrs = attributes.data()};
  if (device.architecture >= 90) {
    CUlaunchAttribute& starts_early = attributes[config.numAttrs++];
    starts_early.id = CU_LAUNCH_ATTRIBUTE_PROGRAMMATIC_STREAM_SERIALIZATION;
    starts_early.value.programmaticStreamSerializationAllowed = 1;
  }
  if (call.cluster > 1) {
    CUlaunchAttribute& cluster = attributes[config.numAttrs++];
    cluster.id = CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION;
    cluster.value.clusterDim = {static_cast<unsigned>(call.cluster), 1, 1};
  }
  KEEL_CU(device.driver, cuLaunchKernelEx, &config, entry, arguments.data(), nullptr);
}

}  // namespace

Modules::Modules(const Device& device, FileCache& cache)
    : device_(device), cache_(cache), compiler_(device.architecture, device.driver_version) {}

std::string Modules::cubin_of(const std::string& text, bool anew) const {
  const std::string key = format("cubin\n{}\n{}", compiler_.identity(), text);
  if (std::optional<std::string> known = anew ? std::nullopt : cache_.read(key))
    return *std::move(known);
  std::string cubin = compiler_.compile(text);
  cache_.write(key, cubin);
  return cubin;
}

void Modules::warm(const std::set<std::string>& texts) {
  // What is in use lives on in the runs that hold it.
  if (programs_.size() > kMostCached) programs_.clear();
  std::vector<std::string> missing;
  std::ranges::copy_if(texts, std::back_inserter(missing), [&](const std::string& text) {
    return !programs_.contains(fingerprint_of(text));
  });
  // The longest first, so that the cores finish together.
  std::ranges::sort(missing, std::greater(), &std::string::size);
  std::vector<std::string> cubins(missing.size());
  std::atomic<size_t> next = 0;
  const Cancellation* cancellation = CancellationScope::current();
  std::vector<std::future<void>> workers(std::min<size_t>(missing.size(), os::available_cores()));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async | std::launch::deferred, [&] {
      const CancellationScope scope(cancellation);
      for (size_t i = next++; i < missing.size(); i = next++) {
        check_cancelled();
        os::with_ample_stack([&] { cubins[i] = cubin_of(missing[i]); });
      }
    });
  for (std::future<void>& worker : workers) worker.get();
  for (size_t i = 0; i < missing.size(); ++i)
    programs_[fingerprint_of(missing[i])] = {std::move(cubins[i])};
}

Enqueue Modules::bind(std::shared_ptr<Function> function, Invocation invocation) const {
  if (invocation.shared_bytes > function->shared_bytes) {
    KEEL_CU(device_.driver, cuFuncSetAttribute, function->entry,
            CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES,
            static_cast<int>(invocation.shared_bytes));
    function->shared_bytes = invocation.shared_bytes;
  }
  return [&device = device_, function = std::move(function), call = std::move(invocation)](
             CUstream stream) mutable { launch(device, function->entry, call, stream); };
}

std::shared_ptr<Function> Modules::load(const std::string& text) {
  const Fingerprint key = fingerprint_of(text);
  if (!programs_.contains(key)) programs_.emplace(key, Program{cubin_of(text)});
  Program& program = programs_.at(key);
  if (program.function) return program.function;
  CUmodule module = nullptr;
  const CUresult result = device_.driver.cuModuleLoadData(&module, program.cubin.data());
  // A saved cubin may be of a compiler that this driver does not know.
  if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
    program.cubin = cubin_of(text, /*anew=*/true);
    KEEL_CU(device_.driver, cuModuleLoadData, &module, program.cubin.data());
  } else {
    device_.driver.check(result, "cuModuleLoadData");
  }
  Function function{own(device_, module, device_.driver.cuModuleUnload)};
  KEEL_CU(device_.driver, cuModuleGetFunction, &function.entry, module, kKernelName);
  return program.function = std::make_shared<Function>(std::move(function));
}

void Modules::keep(const std::set<std::string>& texts) {
  for (auto& [key, program] : programs_) program.is_kept |= program.function.use_count() > 1;
  for (const std::string& text : texts)
    if (const auto found = programs_.find(fingerprint_of(text)); found != programs_.end())
      found->second.is_kept = true;
}

Modules::Cubins Modules::kept() const {
  Cubins cubins;
  for (const auto& [key, program] : programs_)
    if (program.is_kept) cubins[key] = program.cubin;
  return cubins;
}

void Modules::restore(Cubins cubins) {
  for (auto& [key, cubin] : cubins) programs_.try_emplace(key, Program{std::move(cubin), {}, true});
}

}  // namespace keel::core::cuda
