#include "runtime/isolation/isolated_engine.h"

#include <algorithm>
#include <atomic>
#include <bit>
#include <limits>
#include <mutex>

#include "platform/fork.h"
#include "platform/path.h"
#include "runtime/isolation/message.h"

namespace keel::core {
namespace isolation {
namespace {

// A worker that takes longer to give up a call is taken to hang. It may be compiling a kernel.
constexpr double kSecondsToGiveUp = 5;

// One worker process. Any thread may call it.
class Worker {
 public:
  // A child that was forked while the worker's end of a socket is open here would keep it open, and
  // this process would never learn of the worker's death.
  static std::shared_ptr<Worker> start(const std::vector<std::string>& command) {
    const os::ForkScope forks(os::Forks::Forbidden);
    return std::make_shared<Worker>(command, os::Socket::make_pair());
  }
  Worker(const std::vector<std::string>& command, std::pair<os::Socket, os::Socket> ends)
      : control_(std::move(ends.first)), process_(command, ends.second) {}

  os::Socket connect() const {
    const os::ForkScope forks(os::Forks::Forbidden);
    auto [ours, theirs] = os::Socket::make_pair();
    control_.send_socket(theirs);
    return std::move(ours);
  }

  bool is_lost() const { return is_lost_; }

  // Ends the process, and says what happened to it. The first `cause` is kept.
  const std::string& lose(const char* cause) {
    const std::scoped_lock lock(mutex_);
    is_lost_ = true;
    process_.end();
    if (fate_.empty()) fate_ = cause ? cause : process_.fate();
    return fate_;
  }

 private:
  os::Socket control_;
  std::mutex mutex_;
  os::Child process_;
  std::string fate_;
  std::atomic<bool> is_lost_ = false;
};

// A line to one thread of a worker, and to that thread's session.
class Connection {
 public:
  explicit Connection(std::shared_ptr<Worker> worker) : worker_(std::move(worker)) {}
  Connection(const Connection&) = delete;
  Connection& operator=(const Connection&) = delete;
  ~Connection() { hang_up(); }

  bool is_lost() const { return worker_->is_lost(); }

  // Throws the error that the worker replies with.
  Message ask(const Message& request) {
    Message reply = exchange(request);
    const int64_t code = reply.take_number();
    if (code == 0) return reply;
    ensure(code > 0 && code <= static_cast<int64_t>(Code::Internal), "a reply has a known code");
    const Error error(static_cast<Code>(code), reply.take_text());
    if (error.code() == Code::DeviceLost) report_loss(format("failed: {}", error.what()).c_str());
    throw Error(error);
  }

 private:
  Message exchange(const Message& request) {
    try {
      if (!socket_) socket_.emplace(worker_->connect());
      request.send(*socket_);
      return Message::receive(*socket_);
    } catch (const Error& error) {
      if (error.code() == Code::DeviceLost) report_loss(nullptr);
      hang_up();
      throw;
    } catch (...) {
      hang_up();
      throw;
    }
  }

  [[noreturn]] void report_loss(const char* cause) {
    fail(Code::DeviceLost, "the next run starts a new worker process, as this one {}",
         worker_->lose(cause));
  }

  // Cancels the call in progress, and waits until the session has given its memory back.
  void hang_up() noexcept {
    if (!socket_) return;
    socket_->stop_sending();
    const Cancellation patience(kSecondsToGiveUp);
    const CancellationScope scope(&patience);
    try {
      try {
        socket_->receive(nullptr, std::numeric_limits<size_t>::max());
      } catch (const Error& error) {
        if (error.code() == Code::Cancelled)
          worker_->lose("was killed for ignoring a cancellation");
      }
    } catch (const std::bad_alloc&) {  // NOLINT(bugprone-empty-catch): only the message is lost.
    }
    socket_.reset();
  }

  std::shared_ptr<Worker> worker_;
  std::optional<os::Socket> socket_;
};

// Keeps one worker with the engine in it, and another for each forked child that asks. Any thread
// may call it.
class Supervisor {
 public:
  Supervisor(std::shared_ptr<const ModelSource> source, Options options,
             std::vector<std::string> command)
      : source_(std::move(source)), options_(std::move(options)), command_(std::move(command)) {
    device_ = start(current_.get().worker);
    // A later worker that finds no GPU must say so, and not take the CPU.
    options_.set("device", device_);
    if (!quantises(options_.precision)) return;
    // It must also give the same answers, whatever has become of the samples.
    options_.saved = ask(Message(Request::Save)).take_sections();
    options_.samples.clear();
    for (const char* key : {"calibration", "max-error"}) options_.given.erase(key);
  }

  const std::string& device() const { return device_; }

  // The caller must allow forks, as this may wait for another thread's build.
  std::shared_ptr<Worker> worker() {
    auto& [mutex, worker] = current_.get();
    const std::scoped_lock lock(mutex);
    if (!worker || worker->is_lost()) start(worker);
    return worker;
  }

  // On a connection of its own.
  Message ask(const Message& request) {
    const os::ForkScope forks(os::Forks::Allowed);
    return Connection(worker()).ask(request);
  }

 private:
  struct Current {
    std::mutex mutex;
    std::shared_ptr<Worker> worker;
  };

  // Returns the engine's device.
  std::string start(std::shared_ptr<Worker>& ready) const {
    Message request(Request::Build);
    request.put_text(KEEL_VERSION).put_options(options_).put_source(*source_);
    std::shared_ptr<Worker> worker = Worker::start(command_);
    std::string device = Connection(worker).ask(request).take_text();
    ready = std::move(worker);
    return device;
  }

  std::shared_ptr<const ModelSource> source_;
  Options options_;
  std::vector<std::string> command_;
  std::string device_;
  os::PerProcess<Current> current_;
};

class IsolatedSession final : public SessionService {
 public:
  explicit IsolatedSession(std::shared_ptr<Supervisor> supervisor)
      : supervisor_(std::move(supervisor)) {}

  std::vector<Tensor> run(const Feed& feed, const RunOptions& run_options) override {
    require_host_memory(feed, run_options);
    Message reply = ask(Message(Request::Run).put_feed(feed));
    std::vector<Tensor> results;
    for (int64_t left = reply.take_number(); left > 0; --left)
      results.push_back(reply.take_tensor());
    // Nothing is written until all are known to fit.
    std::vector<Tensor> outputs = results;
    for (size_t i = 0; i < std::min(results.size(), run_options.outputs.size()); ++i)
      if (run_options.outputs[i].tensor)
        outputs[i] = run_options.tensor_for(i, results[i].dtype(), results[i].shape());
    for (size_t i = 0; i < results.size(); ++i)
      if (outputs[i].data() != results[i].data())
        std::copy_n(results[i].data(), results[i].bytes(), outputs[i].data());
    return outputs;
  }

  double time() override {
    return std::bit_cast<double>(ask(Message(Request::Time)).take_number());
  }
  double time_run(const Feed& feed) override {
    require_host_memory(feed, {});
    return std::bit_cast<double>(ask(Message(Request::TimeRun).put_feed(feed)).take_number());
  }
  std::string profile() override { return ask(Message(Request::Profile)).take_text(); }
  std::string statistics() override { return ask(Message(Request::Statistics)).take_text(); }

 private:
  static void require_host_memory(const Feed& feed, const RunOptions& run_options) {
    if (run_options.needs_gpu(feed))
      fail(Code::InvalidInput,
           "an isolated engine cannot use this process's GPU memory or streams");
  }

  Message ask(const Message& request) {
    const os::ForkScope forks(os::Forks::Allowed);
    std::optional<Connection>& connection = connection_.get();
    if (!connection || connection->is_lost()) connection.emplace(supervisor_->worker());
    return connection->ask(request);
  }

  std::shared_ptr<Supervisor> supervisor_;
  os::PerProcess<std::optional<Connection>> connection_;
};

class IsolatedEngine final : public EngineService {
 public:
  explicit IsolatedEngine(std::shared_ptr<Supervisor> supervisor)
      : supervisor_(std::move(supervisor)) {}

  std::string device() const override { return supervisor_->device(); }

  std::string plan(const Feed& feed) override {
    return supervisor_->ask(Message(Request::Plan).put_feed(feed)).take_text();
  }

  void prepare(const Feed& feed) override {
    supervisor_->ask(Message(Request::Prepare).put_feed(feed));
  }

  Sections to_save() override { return supervisor_->ask(Message(Request::Save)).take_sections(); }

  // The worker's device never sees this process's memory.
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) override {
    return os::allocate_zeroed(bytes);
  }

  std::unique_ptr<SessionService> open_session() override {
    return std::make_unique<IsolatedSession>(supervisor_);
  }

 private:
  std::shared_ptr<Supervisor> supervisor_;
};

}  // namespace
}  // namespace isolation

std::string find_worker() {
  const std::string own = os::own_folder();
  for (const char* folder : {".", "bin", "../bin", "../../bin", KEEL_PROGRAMS_FROM_LIBRARY})
    if (const auto path = os::real_path(own + folder + "/keel-worker" + os::kProgramSuffix))
      return *path;
  fail(Code::DeviceUnavailable,
       "`isolate` needs the program keel-worker, which is neither in {0} nor in {0}../bin", own);
}

std::unique_ptr<EngineService> make_isolated_engine(std::shared_ptr<const ModelSource> source,
                                                    const Options& options,
                                                    std::vector<std::string> command) {
  if (options.shared_budget)
    fail(Code::InvalidInput, "an isolated engine is in another process, and cannot share a budget");
  const os::ForkScope forks(os::Forks::Allowed);
  return std::make_unique<isolation::IsolatedEngine>(
      std::make_shared<isolation::Supervisor>(std::move(source), options, std::move(command)));
}

}  // namespace keel::core
