// Keel's own kernels: compiled and loaded once each, and launched. One thread at a time may call
// this, with the device's context current.
#pragma once

#include <algorithm>
#include <map>
#include <memory>
#include <set>
#include <string>

#include "backend/cuda/nvrtc.h"
#include "backend/cuda/queue.h"
#include "base/file_cache.h"
#include "graph/dim.h"

namespace keel::core::cuda {

// One launch of a program's kernel, which calls `await_earlier` before it touches any tensor but a
// weight. Its arguments are the maps and then the words, of which it may take the low bits.
struct Invocation {
  int64_t blocks = 1;
  int threads = 0;
  std::vector<uint64_t> words;
  std::vector<CUtensorMap> maps;
  int64_t shared_bytes = 0;
  int64_t cluster = 1;  // Of blocks.
};

// For a kernel that does all the work with any number of blocks.
inline int64_t at_most_a_grid(int64_t blocks) { return std::clamp<int64_t>(blocks, 1, 1 << 19); }

// A kernel in the driver.
struct Function {
  Owned<CUmodule> module;
  CUfunction entry = nullptr;
  int64_t shared_bytes = 0;  // That it may have.
};

class Modules {
 public:
  using Cubins = std::map<Fingerprint, std::string>;  // By that of their text.

  // Loads NVRTC, or throws `device_unavailable`.
  Modules(const Device& device, FileCache& cache);

  const Compiler& compiler() const { return compiler_; }
  // Compiles on all cores what `load` would compile one by one.
  void warm(const std::set<std::string>& texts);
  std::shared_ptr<Function> load(const std::string& text);
  Enqueue bind(std::shared_ptr<Function> function, Invocation invocation) const;

  // Marks what is bound now, and these texts, as worth saving.
  void keep(const std::set<std::string>& texts);
  Cubins kept() const;
  void restore(Cubins cubins);

 private:
  struct Program {
    std::string cubin;
    std::shared_ptr<Function> function;  // Once it is loaded.
    bool is_kept = false;
  };

  // Through the cache on disk, unless `anew`. Any thread may call it.
  std::string cubin_of(const std::string& text, bool anew = false) const;

  const Device& device_;
  FileCache& cache_;
  Compiler compiler_;
  std::map<Fingerprint, Program> programs_;
};

}  // namespace keel::core::cuda
