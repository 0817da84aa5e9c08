#include "runtime/isolation/worker.h"

#include <bit>
#include <cstdlib>
#include <mutex>
#include <thread>

#include "platform/stack.h"
#include "runtime/handles.h"
#include "runtime/isolation/message.h"
#include "runtime/service.h"

namespace keel::core {
namespace isolation {
namespace {

// The worker's one engine, which the threads of all channels use.
class SharedEngine {
 public:
  explicit SharedEngine(BackendOpener open) : open_(open) {}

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

struct Channel {
  os::Socket socket;
  Cancellation cancellation;  // Requested when the caller hangs up.
};

// Answers the requests on one channel.
class RequestServer {
 public:
  explicit RequestServer(SharedEngine& shared) : shared_(shared) {}

  // Ends by throwing, once the caller has hung up.
  void serve(const Channel& channel) {
    for (const CancellationScope scope(&channel.cancellation);;) {
      reply_to_next(channel.socket).send(channel.socket);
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
      case Request::Build: shared_.build(request); return reply.put_text(shared_.engine().device());
      case Request::Plan: return reply.put_text(shared_.engine().plan(request.take_feed(inputs)));
      case Request::Prepare: shared_.engine().prepare(request.take_feed(inputs)); return reply;
      case Request::Run:
        inputs_.clear();
        outputs_ = session().run(request.take_feed(inputs_));
        reply.put_number(std::ssize(outputs_));
        for (const Tensor& output : outputs_) reply.put_tensor(output);
        return reply;
      case Request::Time: return reply.put_number(std::bit_cast<int64_t>(session().time()));
      case Request::TimeRun:
        return reply.put_number(
            std::bit_cast<int64_t>(session().time_run(request.take_feed(inputs))));
      case Request::Profile: return reply.put_text(session().profile());
      case Request::Statistics: return reply.put_text(session().statistics());
      case Request::Save: return reply.put_sections(shared_.engine().to_save());
    }
    fail(Code::Internal, "the worker does not know the request");
  }

  SessionService& session() {
    if (!session_) session_ = shared_.engine().open_session();
    return *session_;
  }

  SharedEngine& shared_;
  std::unique_ptr<SessionService> session_;
  std::map<std::string, Tensor> inputs_;  // Of the last run, which may be repeated.
  std::vector<Tensor> outputs_;           // Until they are sent.
};

// Gives each new channel a thread, and cancels the call of one that is hung up.
void accept_channels(const os::Socket& control, SharedEngine& shared) {
  for (std::vector<std::shared_ptr<Channel>> channels;;) {
    std::vector<const os::Socket*> sockets;
    sockets.reserve(channels.size());
    for (const auto& channel : channels) sockets.push_back(&channel->socket);
    if (const std::optional<size_t> gone = control.await(sockets)) {
      channels[*gone]->cancellation.request();
      channels.erase(channels.begin() + *gone);
      continue;
    }
    channels.emplace_back(new Channel{control.receive_socket(), {}});
    std::thread([&shared, channel = channels.back()] {
      keel_status_free(
          guarded([&] { os::with_ample_stack([&] { RequestServer(shared).serve(*channel); }); }));
      channel->socket.stop_sending();
    }).detach();
  }
}

}  // namespace
}  // namespace isolation

void serve_engine(BackendOpener open) {
  isolation::SharedEngine shared(open);
  const keel_status* end =
      guarded([&] { isolation::accept_channels(os::Socket::inherited(), shared); });
  // Threads may be in the middle of calls, so nothing is destroyed.
  std::_Exit(keel_status_code(end) == KEEL_DEVICE_LOST ? EXIT_SUCCESS : EXIT_FAILURE);
}

}  // namespace keel::core
