// Detects on a worker thread while a camera delivers frames: camera MODEL IMAGE...
//
// The worker always takes the newest frame, so a slow model drops frames and never falls behind.
// Image files stand in for the camera.
#include <condition_variable>
#include <iostream>
#include <keel/vision.hpp>
#include <mutex>
#include <thread>

namespace {

class LatestFrame {
 public:
  void put(keel::Tensor frame) {
    const std::scoped_lock lock(mutex_);
    frame_ = std::move(frame);
    changed_.notify_one();
  }
  // Empty once the thread is asked to stop and no frame is left.
  std::optional<keel::Tensor> take(const std::stop_token& stop) {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, stop, [&] { return frame_.has_value(); });
    return std::exchange(frame_, std::nullopt);
  }

 private:
  std::mutex mutex_;
  std::condition_variable_any changed_;
  std::optional<keel::Tensor> frame_;
};

void report(const keel::Error& error) {
  std::cerr << keel_code_name(error.code()) << ": " << error.what() << '\n';
}

void watch(const std::stop_token& stop, keel::vision::Detector& detect, LatestFrame& latest) {
  while (const std::optional<keel::Tensor> frame = latest.take(stop)) {
    try {
      for (const keel::vision::Detection& found : detect(*frame))
        std::cout << found.label << ' ' << found.score << '\n';
    } catch (const keel::Error& error) {
      report(error);  // The detector is still good for the next frame.
    }
  }
}

}  // namespace

int main(int argc, char** argv) {
  if (argc < 3) {
    std::cerr << "usage: camera MODEL IMAGE...\n";
    return 2;
  }
  try {
    keel::vision::Detector detect(argv[1], {{"memory", "512MiB"}});
    LatestFrame latest;
    const std::jthread worker(watch, std::ref(detect), std::ref(latest));
    for (int i = 2; i < argc; ++i) {
      latest.put(keel::vision::read_image(argv[i]));
      std::this_thread::sleep_for(std::chrono::milliseconds(33));
    }
  } catch (const keel::Error& error) {
    report(error);
    return 1;
  }
}
