// What the C API asks of an engine and its sessions, in whichever process they live. Reports are
// the JSON of docs/api.md.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "runtime/options.h"
#include "runtime/run_options.h"

namespace keel::core {

// One call at a time. It may outlive its EngineService.
class SessionService {
 public:
  virtual ~SessionService() = default;
  virtual std::vector<Tensor> run(const Feed& feed, const RunOptions& run_options = {}) = 0;
  // For the runs that were enqueued.
  virtual void wait() {}
  // Waits for a CUDA stream of the caller's, if a run could use it.
  virtual void await_stream(void*) {}
  virtual double time() = 0;
  virtual double time_run(const Feed& feed) = 0;
  virtual std::string profile() = 0;
  virtual std::string statistics() = 0;
};

// Any thread may call it.
class EngineService {
 public:
  virtual ~EngineService() = default;
  virtual std::string device() const = 0;
  virtual std::string plan(const Feed& feed) = 0;
  virtual void prepare(const Feed& feed) = 0;
  // What it has learnt, for `Options::saved` of a later engine.
  virtual Sections to_save() = 0;
  virtual std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) = 0;
  virtual std::unique_ptr<SessionService> open_session() = 0;
};

std::unique_ptr<EngineService> make_local_engine(Model model, std::unique_ptr<Backend> backend,
                                                 const Options& options);

}  // namespace keel::core
