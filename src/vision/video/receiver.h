// A source's frames, which a thread of its own receives as they come.
#pragma once

#include <chrono>
#include <condition_variable>
#include <functional>
#include <thread>

#include "vision/video/connection.h"
#include "vision/video/reader.h"

namespace keel::vision {

struct VideoOptions {
  bool tolerates_damage = false;  // A live source's always is.
  // By default a camera is, and an address that has neither a duration nor a size.
  std::optional<bool> is_live;
  double reconnect_seconds = 30;
  // It is called often while a frame is awaited, and may throw.
  std::function<void()> check = [] {};
  // It is told, on any thread, when a live source is lost and when it is back.
  std::function<void(std::string_view)> warn = [](std::string_view) {};
};

// Of a live source only the newest frame is kept, and it is connected to again if it ends or falls
// silent. Any other is read no faster than its frames are taken.
class Receiver {
 public:
  // Waits for the first frame.
  Receiver(Source source, VideoOptions options);
  Receiver(const Receiver&) = delete;
  Receiver& operator=(const Receiver&) = delete;
  ~Receiver();

  const VideoStream& stream() const { return stream_; }
  // With its planes, and a time that ascends. Null at the end.
  std::optional<Frame> next();
  // Any thread may call it. There are no more frames then.
  void stop();

  SpareFrames spares;

 private:
  using Clock = std::chrono::steady_clock;
  using Lock = std::unique_lock<std::mutex>;

  void await_frame(Lock& lock);
  // These run on its own thread.
  void receive();
  bool connect();
  void pass_frames();
  bool deliver(Frame frame, Clock::time_point due);
  bool disconnect();
  [[noreturn]] void give_up(const std::string& what) const;

  Source source_;
  VideoOptions options_;
  VideoStream stream_;
  std::optional<Yuv> yuv_;  // Once the first connection has been described.
  Clock::time_point first_arrival_;
  std::optional<double> last_seconds_;

  std::mutex mutex_;  // For the rest.
  std::condition_variable has_changed_;
  std::optional<Connection> connection_;
  std::optional<Frame> newest_;
  int64_t dropped_ = 0;
  Clock::time_point silent_since_;
  bool is_connected_ = false;
  bool has_fallen_silent_ = false;
  bool is_stopped_ = false;
  bool has_ended_ = false;
  std::exception_ptr failure_;
  std::thread thread_;
};

}  // namespace keel::vision
