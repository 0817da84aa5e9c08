#include "backend/cuda/cuda_stream.h"

#include <utility>

#include "backend/cuda/cuda_runner.h"
#include "backend/cuda/driver/transfers.h"

namespace keel::core::cuda {

BackendState::BackendState(const Driver& driver, int ordinal, Precision precision)
    : device(driver, ordinal, /*measures_context=*/true), selector(device, precision) {}

// A failure of the device is left for the next call that can report it.
class CudaStream::Event final : public Fence {
 public:
  explicit Event(const Device& device)
      : device_(device), event_(make_event(device, CU_EVENT_DISABLE_TIMING)) {}

  CUevent get() const { return event_.get(); }
  bool has_passed() const noexcept override {
    CUresult result = CUDA_SUCCESS;
    device_.try_in_context([&] { result = device_.driver.cuEventQuery(get()); });
    return result != CUDA_ERROR_NOT_READY;
  }
  void wait() const noexcept override {
    device_.try_in_context([&] { device_.driver.cuEventSynchronize(get()); });
  }

 private:
  const Device& device_;
  Owned<CUevent> event_;
};

CudaStream::CudaStream(BackendState& state)
    : state_(state), device_(state.device), queue_(device_), faults_(device_) {}

CudaStream::~CudaStream() {
  if (has_enqueued_) enqueued_->wait();  // Those runs write to the fault log.
}

std::unique_ptr<Runner> CudaStream::prepare(const std::vector<Launch>& launches,
                                            std::byte* fault_word) {
  const Device::Current current(device_);
  is_busy_ = true;
  return make_cuda_runner(state_, queue_, launches, fault_word);
}

CUstream CudaStream::target() {
  if (callers_) return *callers_;
  is_busy_ = true;
  return queue_.stream();
}

void CudaStream::copy(const Transfer& transfer) {
  const Device::Current current(device_);
  enqueue_copy(device_, transfer, target());
}

void CudaStream::log_faults(CUdeviceptr word, const Faults& faults) {
  faults_.record(word, faults, target(), is_captured());
  if (faults_.is_full() && !callers_) wait();
}

void CudaStream::wait() {
  if (has_enqueued_ || is_busy_) {
    const Device::Current current(device_);
    if (has_enqueued_) KEEL_CU(device_.driver, cuEventSynchronize, enqueued_->get());
    if (is_busy_) {
      const std::unique_lock may_spin(state_.spinning, std::try_to_lock);
      may_spin ? queue_.wait() : queue_.sleep();
    }
    has_enqueued_ = is_busy_ = false;
  }
  enqueued_faults_ = 0;
  faults_.check();
}

void CudaStream::abandon() noexcept {
  device_.try_in_context([&] {
    if (std::exchange(is_busy_, false)) device_.driver.cuStreamSynchronize(queue_.stream());
    for (auto& [stream, is_busy] : copies_)
      if (std::exchange(is_busy, false)) device_.driver.cuStreamSynchronize(stream.get());
  });
  faults_.truncate(enqueued_faults_);
}

double CudaStream::time(const std::function<void()>& work) {
  const Device::Current current(device_);
  const double milliseconds = queue_.time([&](CUstream) { work(); });
  is_busy_ = false;
  wait();
  return milliseconds;
}

void CudaStream::begin_copy(const Transfer& transfer, Direction direction) {
  const Device::Current current(device_);
  auto& [stream, is_busy] = copies_[static_cast<size_t>(direction)];
  if (!stream) stream = make_stream(device_);
  is_busy = true;
  enqueue_copy(device_, transfer, stream.get());
}

void CudaStream::end_copies() {
  for (auto& [stream, is_busy] : copies_) {
    if (!is_busy) continue;
    const Device::Current current(device_);
    KEEL_CU(device_.driver, cuStreamSynchronize, stream.get());
    is_busy = false;
  }
}

std::shared_ptr<Fence> CudaStream::enqueue_on(void* callers, const Fence* after,
                                              const std::function<void()>& work) {
  const Device::Current current(device_);
  const Driver& driver = device_.driver;
  auto* const stream = static_cast<CUstream>(callers);
  is_captured_ = is_being_captured(device_, stream);
  // A capture may not depend on work outside it, so the host waits for that.
  if (is_captured_ && after) after->wait();
  if (is_captured_ || is_busy_ || faults_.is_full()) wait();
  if (!enqueued_) enqueued_ = std::make_shared<Event>(device_);
  if (!is_captured_ && after && after != enqueued_.get())
    KEEL_CU(driver, cuStreamWaitEvent, stream, static_cast<const Event*>(after)->get(), 0);
  if (has_enqueued_) KEEL_CU(driver, cuStreamWaitEvent, stream, enqueued_->get(), 0);

  callers_ = stream;
  try {
    work();
    if (!is_captured_) KEEL_CU(driver, cuEventRecord, enqueued_->get(), stream);
  } catch (...) {
    callers_.reset();
    if (!is_captured_) driver.cuStreamSynchronize(stream);
    throw;
  }
  callers_.reset();
  if (is_captured_) return nullptr;
  has_enqueued_ = true;
  enqueued_faults_ = faults_.size();
  return enqueued_;
}

}  // namespace keel::core::cuda
