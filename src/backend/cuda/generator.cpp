#include "backend/cuda/generator.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <set>

#include "backend/cuda/nvrtc.h"
#include "base/os.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostCached = 4096;
constexpr int64_t kMostBlocks = 1 << 19;

}  // namespace

Generator::Generator(const Device& device) : device_(device) { require_nvrtc(device.architecture); }

void Generator::warm(const std::vector<Job>& jobs) {
  // What is in use lives on in the runs that hold it.
  if (sources_.size() > kMostCached) {
    sources_.clear();
    functions_.clear();
  }
  std::set<std::string> missing;
  for (const Job& job : jobs) {
    const KernelSource& source = source_of(job);
    std::string text = source.text(source.is_narrow(*job.bindings));
    if (!functions_.contains(text)) missing.insert(std::move(text));
  }
  const std::vector<std::string> texts(missing.begin(), missing.end());
  std::vector<std::string> cubins(texts.size());
  std::atomic<size_t> next = 0;
  std::vector<std::future<void>> workers(std::min<size_t>(texts.size(), os::available_cores()));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async | std::launch::deferred, [&] {
      for (size_t i = next++; i < texts.size(); i = next++)
        cubins[i] = compile(texts[i], device_.architecture);
    });
  for (std::future<void>& worker : workers) worker.get();
  for (size_t i = 0; i < texts.size(); ++i) load(texts[i], cubins[i]);
}

Enqueue Generator::bind(const Job& job) {
  const KernelSource& source = source_of(job);
  const Bindings& bindings = *job.bindings;
  const std::string text = source.text(source.is_narrow(bindings));
  if (!functions_.contains(text)) load(text, compile(text, device_.architecture));

  std::vector<uint64_t> words;
  for (const std::byte* input : job.inputs) words.push_back(address_of(input));
  words.insert(words.end(), {address_of(job.output), address_of(job.fault_word), job.first_fault});
  for (const int64_t parameter : bindings(source.parameters)) words.push_back(parameter);
  const auto blocks = static_cast<unsigned>(std::min(bindings(source.blocks), kMostBlocks));
  const auto threads = static_cast<unsigned>(source.threads);
  return [&driver = device_.driver, function = functions_.at(text), words, blocks,
          threads](CUstream stream) mutable {
    std::vector<void*> arguments;
    for (uint64_t& word : words) arguments.push_back(&word);
    const CUlaunchConfig config{blocks, 1, 1, threads, 1, 1, 0, stream, nullptr, 0};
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
