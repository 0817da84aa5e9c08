#include "backend/cuda/generator.h"

#include <algorithm>
#include <atomic>
#include <future>

#include "backend/cuda/nvrtc.h"
#include "base/os.h"
#include "base/stack.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostCached = 4096;
constexpr int64_t kMostBlocks = 1 << 19;

}  // namespace

Generator::Generator(const Device& device) : device_(device) { require_nvrtc(device.architecture); }

std::string Generator::text_of(const Job& job) {
  const KernelSource& source = source_of(job);
  return with_prelude(source.function, source.is_narrow(*job.bindings));
}

void Generator::warm(const std::set<std::string>& wanted) {
  // What is in use lives on in the runs that hold it.
  if (sources_.size() > kMostCached) {
    sources_.clear();
    functions_.clear();
  }
  std::vector<std::string> texts;
  std::ranges::copy_if(wanted, std::back_inserter(texts),
                       [&](const std::string& text) { return !functions_.contains(text); });
  std::vector<std::string> cubins(texts.size());
  std::atomic<size_t> next = 0;
  const Cancellation* cancellation = CancellationScope::current();
  std::vector<std::future<void>> workers(std::min<size_t>(texts.size(), os::available_cores()));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async | std::launch::deferred, [&] {
      const CancellationScope scope(cancellation);
      for (size_t i = next++; i < texts.size(); i = next++) {
        check_cancelled();
        os::with_ample_stack([&] { cubins[i] = compile(texts[i], device_.architecture); });
      }
    });
  for (std::future<void>& worker : workers) worker.get();
  for (size_t i = 0; i < texts.size(); ++i) load(texts[i], cubins[i]);
}

Enqueue Generator::bind(const Job& job) {
  const KernelSource& source = source_of(job);
  const Bindings& bindings = *job.bindings;
  std::vector<uint64_t> words(job.inputs.size());
  std::ranges::transform(job.inputs, words.begin(), address_of);
  words.insert(words.end(), {address_of(job.output), address_of(job.fault_word), job.first_fault});
  for (const int64_t parameter : bindings(source.parameters)) words.push_back(parameter);
  return bind(text_of(job), bindings(source.blocks), source.threads, std::move(words));
}

Enqueue Generator::bind(const std::string& text, int64_t blocks, int threads,
                        std::vector<uint64_t> words) {
  if (!functions_.contains(text)) load(text, compile(text, device_.architecture));
  const auto grid = static_cast<unsigned>(std::clamp<int64_t>(blocks, 1, kMostBlocks));
  CUlaunchConfig config{grid, 1, 1, static_cast<unsigned>(threads), 1, 1};
  return [&driver = device_.driver, function = functions_.at(text), words = std::move(words),
          config](CUstream stream) mutable {
    std::vector<void*> arguments(words.size());
    std::ranges::transform(words, arguments.begin(), [](uint64_t& word) { return &word; });
    config.hStream = stream;
    KEEL_CU(driver, cuLaunchKernelEx, &config, function->entry, arguments.data(), nullptr);
  };
}

const KernelSource& Generator::source_of(const Job& job) {
  return sources_.try_emplace(fingerprint_of(*job.nest, job.signature), *job.nest, job.signature)
      .first->second;
}

void Generator::load(const std::string& text, const std::string& cubin) {
  CUmodule module = nullptr;
  KEEL_CU(device_.driver, cuModuleLoadData, &module, cubin.data());
  Function function{own(device_, module, device_.driver.cuModuleUnload)};
  KEEL_CU(device_.driver, cuModuleGetFunction, &function.entry, module, kKernelName);
  functions_[text] = std::make_shared<Function>(std::move(function));
}

}  // namespace keel::core::cuda
