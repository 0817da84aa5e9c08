// What passes between an isolated engine and its worker: a request, and then its reply.
#pragma once

#include <string>
#include <vector>

#include "platform/process.h"
#include "runtime/model.h"
#include "runtime/options.h"

namespace keel::core::isolation {

// A request starts with one of these. A reply starts with 0, or is a Code and a message.
enum class Request : uint8_t {
  Build,
  Plan,
  Run,
  Time,
  TimeRun,
  Profile,
  Statistics,
  Save,
  Prepare
};

// A list of values, to be taken in the order that they were put. A tensor that is put must last
// until it is sent. Taking what is not there is an `internal` error.
class Message {
 public:
  Message() = default;
  explicit Message(Request kind) { put_number(static_cast<int64_t>(kind)); }

  // Stays in step with the sender even if it throws for lack of memory for a tensor or a file.
  static Message receive(const os::Socket& socket);
  void send(const os::Socket& socket) const;

  Message& put_number(int64_t number);
  Message& put_text(std::string_view text);
  Message& put_tensor(const Tensor& tensor);
  Message& put_feed(const Feed& feed);
  Message& put_sections(const Sections& sections);
  Message& put_options(const Options& options);
  Message& put_source(const ModelSource& source);

  int64_t take_number();
  std::string take_text();
  Tensor take_tensor();
  // It points into `tensors`.
  Feed take_feed(std::map<std::string, Tensor>& tensors);
  Sections take_sections();
  Options take_options();
  std::shared_ptr<ModelSource> take_source();

 private:
  void put_type(DType dtype, const Extents& shape);
  Argument take_type();
  void put_blob(os::Bytes blob);
  os::Bytes take_blob();

  std::string fields_;
  std::vector<os::Bytes> blobs_;
  size_t bytes_taken_ = 0;  // Of the fields.
  size_t blobs_taken_ = 0;
};

}  // namespace keel::core::isolation
