#include "backend/cuda/driver/modules.h"

#include <algorithm>
#include <atomic>
#include <future>
#include <utility>

#include "base/cancellation.h"
#include "platform/os.h"
#include "platform/stack.h"

namespace keel::core::cuda {
namespace {

constexpr size_t kMostModules = 4096;

// Loading the PTX would do the same, but on one core, and with nothing to save.
std::string assemble(const Device& device, std::string ptx) {
  const Device::Current current(device);
  const Driver& driver = device.driver;
  CUlinkState link = nullptr;
  KEEL_CU(driver, cuLinkCreate, 0, nullptr, nullptr, &link);
  const Owned<CUlinkState> owner = own(device, link, driver.cuLinkDestroy);
  KEEL_CU(driver, cuLinkAddData, link, CU_JIT_INPUT_PTX, ptx.data(), ptx.size(), "kernel", 0,
          nullptr, nullptr);
  void* image = nullptr;
  size_t bytes = 0;
  KEEL_CU(driver, cuLinkComplete, link, &image, &bytes);
  return {static_cast<const char*>(image), bytes};
}

}  // namespace

Modules::Modules(const Device& device, const Card& card, FileCache& cache)
    : device_(device), cache_(cache), compiler_(card, device.driver_version) {}

std::string Modules::disk_key_of(const KernelSource& source) const {
  const Fingerprint key = source.fingerprint();
  return format("cubin\n{}\n{} {}", compiler_.identity(), key.high, key.low);
}

// On disk, a cubin is its symbol, a line break and its image.
Cubin Modules::compile(const KernelSource& source) const {
  Cubin cubin = compiler_.compile(source);
  if (compiler_.makes_ptx()) cubin.image = assemble(device_, std::move(cubin.image));
  cache_.write(disk_key_of(source), cubin.symbol + '\n' + cubin.image);
  return cubin;
}

Cubin Modules::find_or_compile(const KernelSource& source) const {
  const std::string saved = cache_.read(disk_key_of(source)).value_or("");
  const size_t line_break = saved.find('\n');
  if (line_break == std::string::npos) return compile(source);
  return {saved.substr(0, line_break), saved.substr(line_break + 1)};
}

void Modules::precompile(const std::set<KernelSource>& sources) {
  // A function that is in use stays loaded, because its runner shares it.
  if (modules_.size() > kMostModules) modules_.clear();
  std::vector<const KernelSource*> missing;
  for (const KernelSource& source : sources)
    if (!modules_.contains(source.fingerprint())) missing.push_back(&source);
  // The longest first, so that the cores finish together.
  std::ranges::sort(missing, std::greater(), &KernelSource::bytes);
  std::vector<Cubin> cubins(missing.size());
  std::atomic<size_t> next = 0;
  const Cancellation* cancellation = CancellationScope::current();
  std::vector<std::future<void>> workers(std::min<size_t>(missing.size(), os::available_cores()));
  for (std::future<void>& worker : workers)
    worker = std::async(std::launch::async | std::launch::deferred, [&] {
      const CancellationScope scope(cancellation);
      for (size_t i = next++; i < missing.size(); i = next++) {
        check_cancelled();
        os::with_ample_stack([&] { cubins[i] = find_or_compile(*missing[i]); });
      }
    });
  for (std::future<void>& worker : workers) worker.get();
  for (size_t i = 0; i < missing.size(); ++i)
    modules_[missing[i]->fingerprint()] = {std::move(cubins[i])};
}

std::shared_ptr<Function> Modules::load(const KernelSource& source) {
  const Fingerprint key = source.fingerprint();
  if (!modules_.contains(key)) modules_.emplace(key, Module{find_or_compile(source)});
  Module& entry = modules_.at(key);
  if (entry.function) return entry.function;
  const Driver& driver = device_.driver;
  CUmodule handle = nullptr;
  const CUresult result = driver.cuModuleLoadData(&handle, entry.cubin.image.data());
  // A saved cubin may come from a newer NVRTC than this driver can load.
  if (result == CUDA_ERROR_INVALID_IMAGE || result == CUDA_ERROR_NO_BINARY_FOR_GPU) {
    entry.cubin = compile(source);
    KEEL_CU(driver, cuModuleLoadData, &handle, entry.cubin.image.data());
  } else {
    driver.check(result, "cuModuleLoadData");
  }
  Function function{device_, compiler_.card(), own(device_, handle, driver.cuModuleUnload)};
  KEEL_CU(driver, cuModuleGetFunction, &function.entry, handle, entry.cubin.symbol.c_str());
  return entry.function = std::make_shared<Function>(std::move(function));
}

void Modules::mark_for_export(const std::set<KernelSource>& others) {
  for (auto& [key, entry] : modules_) entry.is_exported |= entry.function.use_count() > 1;
  for (const KernelSource& source : others)
    if (const auto found = modules_.find(source.fingerprint()); found != modules_.end())
      found->second.is_exported = true;
}

Modules::Cubins Modules::export_cubins() const {
  Cubins cubins;
  for (const auto& [key, entry] : modules_)
    if (entry.is_exported) cubins[key] = entry.cubin;
  return cubins;
}

void Modules::import_cubins(Cubins cubins) {
  for (auto& [key, cubin] : cubins) modules_.try_emplace(key, Module{std::move(cubin), {}, true});
}

}  // namespace keel::core::cuda
