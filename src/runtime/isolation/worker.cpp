#include "runtime/isolation/worker.h"

#include <bit>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "base/stack.h"
#include "runtime/handles.h"
#include "runtime/isolation/message.h"
#include "runtime/service.h"

namespace keel::core {
namespace isolation {
namespace {

// What the threads share.
class Workshop {
 public:
  explicit Workshop(BackendOpener open) : open_(open) {}

  void build(Message& request) {
    if (const std::string version = request.take_text(); version != KEEL_VERSION)
      fail(Code::DeviceUnavailable, "keel-worker is of version {}, and the library of {}",
           KEEL_VERSION, version);
    const Options options = request.take_options();
    Model model(read_model(request.take_source()));
    const std::scoped_lock lock(mutex_);
    engine_ = make_local_engine(std::move(model), open_(options), options);
  }

  EngineService& engine() {
    const std::scoped_lock lock(mutex_);
    ensure(engine_ != nullptr, "the engine is built first");
    return *engine_;
  }

 private:
  BackendOpener open_;
  std::mutex mutex_;
  std::unique_ptr<EngineService> engine_;
};

struct Line {
  os::Socket socket;
  Cancellation cancellation;  // Requested when the caller hangs up.
};

// Answers the requests on one line.
class Attendant {
 public:
  explicit Attendant(Workshop& workshop) : workshop_(workshop) {}

  // Ends by throwing, once the caller has hung up.
  void serve(const Line& line) {
    for (const CancellationScope scope(&line.cancellation);;) {
      reply_to_next(line.socket).send(line.socket);
      outputs_.clear();
    }
  }

 private:
  Message reply_to_next(const os::Socket& socket) {
    std::optional<Message> request;
    try {
      request = Message::receive(socket);
      return answer(std::move(*request));
    } catch (const Error& error) {
      if (!request && error.code() != Code::OutOfMemory) throw;
      return refusal();
    } catch (...) {
      if (!request) throw;  // The rest of it would be taken for the next.
      return refusal();
    }
  }

  // For the exception that is being handled.
  static Message refusal() {
    const std::unique_ptr<keel_status, void (*)(keel_status*)> status(current_status(),
                                                                      keel_status_free);
    return Message()
        .put_number(keel_status_code(status.get()))
        .put_text(keel_status_message(status.get()));
  }

  Message answer(Message request) {
    Message reply;
    reply.put_number(0);
    std::map<std::string, Tensor> inputs;
    switch (static_cast<Request>(request.take_number())) {
      case Request::Build:
        workshop_.build(request);
        return reply.put_text(workshop_.engine().device());
      case Request::Plan: return reply.put_text(workshop_.engine().plan(request.take_feed(inputs)));
      case Request::Prepare: workshop_.engine().prepare(request.take_feed(inputs)); return reply;
      case Request::Run:
        inputs_.clear();
        outputs_ = session().run(request.take_feed(inputs_));
        reply.put_number(std::ssize(outputs_));
        for (const Tensor& output : outputs_) reply.put_tensor(output);
        return reply;
      case Request::Time: return reply.put_number(std::bit_cast<int64_t>(session().time()));
      case Request::Profile: return reply.put_text(session().profile());
      case Request::Statistics: return reply.put_text(session().statistics());
      case Request::Save: return reply.put_sections(workshop_.engine().to_save());
    }
    fail(Code::Internal, "the worker does not know the request");
  }

  SessionService& session() {
    if (!session_) session_ = workshop_.engine().open_session();
    return *session_;
  }

  Workshop& workshop_;
  std::unique_ptr<SessionService> session_;
  std::map<std::string, Tensor> inputs_;  // Of the last run, which may be repeated.
  std::vector<Tensor> outputs_;           // Until they are sent.
};

// Gives each new line a thread, and cancels the call of one that is hung up.
void operate(const os::Socket& control, Workshop& workshop) {
  for (std::vector<std::shared_ptr<Line>> lines;;) {
    std::vector<const os::Socket*> sockets;
    sockets.reserve(lines.size());
    for (const auto& line : lines) sockets.push_back(&line->socket);
    if (const std::optional<size_t> gone = control.await(sockets)) {
      lines[*gone]->cancellation.request();
      lines.erase(lines.begin() + *gone);
      continue;
    }
    lines.emplace_back(new Line{control.receive_socket(), {}});
    std::thread([&workshop, line = lines.back()] {
      keel_status_free(
          guarded([&] { os::with_ample_stack([&] { Attendant(workshop).serve(*line); }); }));
      line->socket.stop_sending();
    }).detach();
  }
}

}  // namespace
}  // namespace isolation

void serve_engine(BackendOpener open) {
  isolation::Workshop workshop(open);
  const keel_status* end = guarded([&] { isolation::operate(os::Socket::inherited(), workshop); });
  // Threads may be in the middle of calls, so nothing is destroyed.
  std::_Exit(keel_status_code(end) == KEEL_DEVICE_LOST ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace keel::core
