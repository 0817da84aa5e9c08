#include <random>

#include "backend/cuda/cuda_backend.h"
#include "platform/fork.h"
#include "runtime/calibration/calibrate.h"
#include "runtime/calibration/record.h"
#include "runtime/peaks.h"
#include "runtime/reports.h"
#include "runtime/service.h"

namespace keel::core {
namespace {

// Another version may mean other things by the same bytes.
constexpr const char* kCacheSection = "cache/" KEEL_VERSION;

// CUDA does not survive a fork, so a child never looks at what is on a GPU, and a fork need not
// wait for its calls.
os::Forks forks_during_calls(const Backend& backend) {
  return backend.is_discrete() ? os::Forks::Allowed : os::Forks::Forbidden;
}

uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

// Owns an Engine or a Session. If that is on a GPU, a forked child neither uses nor destroys it.
template <typename T>
class ForkAware {
 public:
  ForkAware(std::shared_ptr<T> object, const Backend& backend)
      : object_(std::move(object)), forks_(forks_during_calls(backend)) {}
  ForkAware(const ForkAware&) = delete;
  ForkAware& operator=(const ForkAware&) = delete;
  ~ForkAware() {
    if (is_stranded()) std::construct_at(&object_);  // Forgets the object.
  }

  template <typename Work>
  auto use(const Work& work) const {
    if (is_stranded()) throw gpu_lost_to_fork();
    const os::ForkScope forks(forks_);
    return work(object_);
  }

 private:
  bool is_stranded() const {
    return forks_ == os::Forks::Allowed && generation_ != os::fork_generation();
  }

  std::shared_ptr<T> object_;
  os::Forks forks_;
  uint32_t generation_ = os::fork_generation();
};

class LocalSession final : public SessionService {
 public:
  explicit LocalSession(const std::shared_ptr<Engine>& engine)
      : session_(std::make_shared<Session>(engine), engine->backend()) {}

  std::vector<Tensor> run(const Feed& feed, const RunOptions& run_options) override {
    return session_.use([&](const auto& session) { return session->run(feed, run_options); });
  }
  void wait() override {
    session_.use([](const auto& session) { session->wait(); });
  }
  void await_stream(void* stream) override {
    session_.use(
        [&](const auto& session) { session->engine().backend().await_callers_stream(stream); });
  }
  double time() override {
    return session_.use([](const auto& session) { return session->time(); });
  }
  double time_run(const Feed& feed) override {
    return session_.use([&](const auto& session) { return session->time_run(feed); });
  }
  std::string profile() override {
    return session_.use([](const auto& session) {
      const std::vector<ProfileEntry> entries = session->profile();
      return profile_report(entries, measure_peaks(session->engine()));
    });
  }
  std::string statistics() override {
    return session_.use([](const auto& session) { return statistics_report(session->engine()); });
  }

 private:
  ForkAware<Session> session_;
};

class LocalEngine final : public EngineService {
 public:
  LocalEngine(const std::shared_ptr<Engine>& engine, Sections learnt)
      : engine_(engine, engine->backend()), learnt_(std::move(learnt)) {}

  std::string device() const override {
    return engine_.use([](const auto& engine) { return engine->backend().name(); });
  }

  std::string plan(const Feed& feed) override {
    return engine_.use([&](const auto& engine) {
      engine->model().check(feed);
      return plan_report(*engine, engine->forecast(feed));
    });
  }

  void prepare(const Feed& feed) override {
    engine_.use([&](const auto& engine) { Session(engine).prepare(feed); });
  }

  Sections to_save() override {
    Sections sections = learnt_;
    sections[kCacheSection] =
        engine_.use([](const auto& engine) { return engine->backend().export_cache(); });
    return sections;
  }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return engine_.use(
        [&](const auto& engine) { return engine->backend().allocate_pinned(bytes); });
  }

  std::unique_ptr<SessionService> open_session() override {
    return engine_.use([](const auto& engine) { return std::make_unique<LocalSession>(engine); });
  }

 private:
  ForkAware<Engine> engine_;
  Sections learnt_;
};

}  // namespace

std::unique_ptr<EngineService> make_local_engine(Model model, std::unique_ptr<Backend> backend,
                                                 const Options& options) {
  if (const auto cache = options.saved.find(kCacheSection); cache != options.saved.end())
    backend->import_cache(cache->second);
  const std::shared_ptr<Backend> shared = std::move(backend);
  const os::ForkScope forks(forks_during_calls(*shared));
  auto calibration = calibrate(model, shared, options);
  // A saved calibration is passed on whole, even by a device that has no use for it.
  Sections learnt;
  if (calibration && options.has_samples())
    learnt[kCalibrationSection] = write_calibration(*calibration);
  else if (const auto saved = options.saved.find(kCalibrationSection); saved != options.saved.end())
    learnt.insert(*saved);
  return std::make_unique<LocalEngine>(
      std::make_shared<Engine>(std::move(model), shared, options.budget(), std::move(calibration),
                               options.seed ? *options.seed : fresh_seed()),
      std::move(learnt));
}

}  // namespace keel::core
