// Compiles and loads each of Keel's own kernels once. One thread at a time may call this, with the
// device's context current.
#pragma once

#include <map>
#include <memory>
#include <set>

#include "backend/cuda/driver/launcher.h"
#include "backend/cuda/driver/nvrtc.h"
#include "platform/file_cache.h"

namespace keel::core::cuda {

class Modules {
 public:
  using Cubins = std::map<Fingerprint, Cubin>;  // By the fingerprint of their source.

  // Loads NVRTC, or throws `device_unavailable`.
  Modules(const Device& device, const Card& card, FileCache& cache);

  const Compiler& compiler() const { return compiler_; }
  // Compiles on all cores what `load` would compile one by one.
  void precompile(const std::set<KernelSource>& sources);
  // The function must not outlive this.
  std::shared_ptr<Function> load(const KernelSource& source);

  // Marks the kernels that are in use now, and those of `others`, to be saved with an engine.
  void mark_for_export(const std::set<KernelSource>& others);
  Cubins export_cubins() const;
  void import_cubins(Cubins cubins);

 private:
  struct Module {
    Cubin cubin;
    std::shared_ptr<Function> function;  // Null until it is loaded.
    bool is_exported = false;
  };

  // Any thread may call these two. The first tries the cache on disk, and the second fills it.
  Cubin find_or_compile(const KernelSource& source) const;
  Cubin compile(const KernelSource& source) const;
  std::string disk_key_of(const KernelSource& source) const;

  const Device& device_;
  FileCache& cache_;
  Compiler compiler_;
  std::map<Fingerprint, Module> modules_;
};

}  // namespace keel::core::cuda
