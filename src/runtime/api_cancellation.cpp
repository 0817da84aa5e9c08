#include "platform/thread_value.h"
#include "runtime/handles.h"

using namespace keel::core;

struct keel_cancellation {
  std::shared_ptr<Cancellation> shared;
};

const Cancellation* keel::core::callers_cancellation() {
  return static_cast<const Cancellation*>(os::thread_value());
}

keel_status* keel_cancellation_create(double seconds, keel_cancellation** cancellation) {
  return guarded([&] {
    keel_cancellation*& result = required(cancellation, "cancellation");
    if (!(seconds >= 0)) fail(Code::InvalidInput, "a time limit cannot be {} s", seconds);
    result = new keel_cancellation{std::make_shared<Cancellation>(seconds)};
  });
}

void keel_cancellation_obey(const keel_cancellation* cancellation) {
  os::set_thread_value(cancellation ? cancellation->shared : nullptr);
}

void keel_cancellation_request(keel_cancellation* cancellation) { cancellation->shared->request(); }

void keel_cancellation_free(keel_cancellation* cancellation) { delete cancellation; }
