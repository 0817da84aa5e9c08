#include "runtime/calibration/calibrate.h"
#include "runtime/calibration/record.h"
#include "runtime/reports.h"
#include "runtime/service.h"

namespace keel::core {
namespace {

// Another version may mean other things by the same bytes.
constexpr const char* kCacheSection = "cache/" KEEL_VERSION;

class LocalSession final : public SessionService {
 public:
  explicit LocalSession(std::shared_ptr<Engine> engine) : session_(std::move(engine)) {}

  std::vector<Tensor> run(const Feed& feed, const Delivery& delivery) override {
    return session_.run(feed, delivery);
  }
  void await_stream(void* stream) override {
    session_.engine().backend().await_callers_stream(stream);
  }
  double time() override { return session_.time(); }
  std::string profile() override {
    const std::vector<ProfileEntry> entries = session_.profile();
    return profile_report(entries, session_.engine().backend().measure_peaks());
  }
  std::string statistics() override { return statistics_report(session_.engine()); }

 private:
  Session session_;
};

class LocalEngine final : public EngineService {
 public:
  LocalEngine(std::shared_ptr<Engine> engine, Sections learnt)
      : engine_(std::move(engine)), learnt_(std::move(learnt)) {}

  std::string device() const override { return engine_->backend().name(); }

  std::string plan(const Feed& feed) override {
    engine_->model().check(feed);
    return plan_report(*engine_, engine_->forecast(feed));
  }

  Sections to_save() override {
    Sections sections = learnt_;
    sections[kCacheSection] = engine_->backend().export_cache();
    return sections;
  }

  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return engine_->backend().allocate_pinned(bytes);
  }

  std::unique_ptr<SessionService> open_session() override {
    return std::make_unique<LocalSession>(engine_);
  }

 private:
  std::shared_ptr<Engine> engine_;
  Sections learnt_;
};

}  // namespace

std::unique_ptr<EngineService> make_local_engine(Model model, std::unique_ptr<Backend> backend,
                                                 const Options& options) {
  if (const auto cache = options.saved.find(kCacheSection); cache != options.saved.end())
    backend->import_cache(cache->second);
  const std::shared_ptr<Backend> shared = std::move(backend);
  auto calibration = calibrate(model, shared, options);
  // A saved calibration is passed on whole, even by a device that has no use for it.
  Sections learnt;
  if (calibration && options.has_samples())
    learnt[kCalibrationSection] = write_calibration(*calibration);
  else if (const auto saved = options.saved.find(kCalibrationSection); saved != options.saved.end())
    learnt.insert(*saved);
  return std::make_unique<LocalEngine>(
      std::make_shared<Engine>(std::move(model), shared, options.memory, std::move(calibration)),
      std::move(learnt));
}

}  // namespace keel::core
