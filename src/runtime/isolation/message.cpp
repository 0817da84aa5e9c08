#include "runtime/isolation/message.h"

#include <algorithm>
#include <array>

#include "base/limits.h"

namespace keel::core::isolation {
namespace {

void expect(bool holds) { ensure(holds, "a message between processes is whole"); }

}  // namespace

// On the wire: how many numbers and blobs, the numbers, the blobs' sizes, and the blobs.
void Message::send(const os::Socket& socket) const {
  std::vector<int64_t> head{std::ssize(numbers_), std::ssize(blobs_)};
  head.insert(head.end(), numbers_.begin(), numbers_.end());
  for (const os::Bytes& blob : blobs_) head.push_back(blob.size);
  socket.send({reinterpret_cast<const char*>(head.data()), head.size() * sizeof(int64_t)});
  for (const os::Bytes& blob : blobs_) socket.send(blob.text());
}

Message Message::receive(const os::Socket& socket) {
  std::array<uint64_t, 2> counts{};
  socket.receive(counts.data(), sizeof counts);
  const auto [numbers, blobs] = counts;
  expect(std::max(numbers, blobs) <= limits::kEntries);
  std::vector<int64_t> head(numbers + blobs);
  socket.receive(head.data(), head.size() * sizeof(int64_t));

  Message message;
  std::exception_ptr shortage;
  message.blobs_.resize(blobs);
  for (size_t i = 0; i < blobs; ++i) {
    os::Bytes& blob = message.blobs_[i];
    blob.size = head[numbers + i];
    expect(blob.size >= 0);
    try {
      if (!shortage) blob.data = os::allocate_zeroed(blob.size);
    } catch (...) {
      shortage = std::current_exception();
    }
    socket.receive(blob.data.get(), blob.size);
  }
  if (shortage) std::rethrow_exception(shortage);
  head.resize(numbers);
  message.numbers_ = std::move(head);
  return message;
}

Message& Message::put_number(int64_t number) {
  numbers_.push_back(number);
  return *this;
}

int64_t Message::take_number() {
  expect(numbers_taken_ < numbers_.size());
  return numbers_[numbers_taken_++];
}

os::Bytes Message::take_blob() {
  expect(blobs_taken_ < blobs_.size());
  return std::move(blobs_[blobs_taken_++]);
}

Message& Message::put_text(std::string_view text) {
  blobs_.push_back({os::allocate_zeroed(std::ssize(text)), std::ssize(text)});
  std::ranges::copy(text, reinterpret_cast<char*>(blobs_.back().data.get()));
  return *this;
}

std::string Message::take_text() { return std::string(take_blob().text()); }

void Message::put_type(DType dtype, const Extents& shape) {
  put_number(static_cast<int64_t>(dtype)).put_number(std::ssize(shape));
  for (const int64_t size : shape) put_number(size);
}

Argument Message::take_type() {
  const std::optional<DType> dtype = dtype_from_number(take_number());
  expect(dtype.has_value());
  Argument type{*dtype, {}};
  for (int64_t axes = take_number(); axes > 0; --axes) {
    type.shape.push_back(take_number());
    expect(type.shape.back() >= 0);
  }
  return type;
}

Message& Message::put_tensor(const Tensor& tensor) {
  put_type(tensor.dtype(), tensor.shape());
  blobs_.push_back({{std::shared_ptr<std::byte>(), tensor.data()}, tensor.bytes()});
  return *this;
}

Tensor Message::take_tensor() {
  const Argument type = take_type();
  const os::Bytes elements = take_blob();
  Tensor tensor(type.dtype, type.shape, elements.data);
  expect(tensor.bytes() == elements.size);
  return tensor;
}

Message& Message::put_feed(const Feed& feed) {
  put_number(std::ssize(feed));
  for (const auto& [name, fed] : feed) {
    put_text(name).put_number(fed.tensor != nullptr);
    if (fed.tensor)
      put_tensor(*fed.tensor);
    else
      put_type(fed.dtype, fed.shape);
  }
  return *this;
}

Feed Message::take_feed(std::map<std::string, Tensor>& tensors) {
  Feed feed;
  for (int64_t left = take_number(); left > 0; --left) {
    const std::string name = take_text();
    if (take_number()) {
      const Tensor& tensor = tensors[name] = take_tensor();
      feed[name] = {tensor.dtype(), tensor.shape(), &tensor};
    } else {
      feed[name] = take_type();
    }
  }
  return feed;
}

Message& Message::put_sections(const Sections& sections) {
  put_number(std::ssize(sections));
  for (const auto& [name, content] : sections) put_text(name).put_text(content);
  return *this;
}

Sections Message::take_sections() {
  Sections sections;
  for (int64_t left = take_number(); left > 0; --left) {
    const std::string name = take_text();
    sections[name] = take_text();
  }
  return sections;
}

Message& Message::put_options(const Options& options) {
  put_sections(options.given).put_sections(options.saved);
  put_number(std::ssize(options.samples));
  for (const Sample& sample : options.samples) {
    put_number(std::ssize(sample));
    for (const auto& [name, tensor] : sample) put_text(name).put_tensor(tensor);
  }
  return *this;
}

Options Message::take_options() {
  Options options;
  for (const auto& [key, value] : take_sections()) options.set(key, value);
  options.saved = take_sections();
  for (int64_t samples = take_number(); samples > 0; --samples) {
    Sample& sample = options.samples.emplace_back();
    for (int64_t left = take_number(); left > 0; --left)
      sample.push_back({take_text(), take_tensor()});
  }
  return options;
}

Message& Message::put_source(const ModelSource& source) {
  put_text(source.path).put_number(source.weights_path.has_value());
  if (source.weights_path) put_text(*source.weights_path);
  put_number(std::ssize(source.files));
  for (const auto& [path, bytes] : source.files) put_text(path).blobs_.push_back(bytes);
  put_number(std::ssize(source.side_paths));
  for (const auto& [location, path] : source.side_paths) put_text(location).put_text(path);
  put_number(std::ssize(source.callees));
  for (const auto& callee : source.callees) put_source(*callee);
  return *this;
}

std::shared_ptr<ModelSource> Message::take_source() {
  auto source = std::make_shared<ModelSource>(take_text());
  source->is_sealed = true;
  if (take_number()) source->weights_path = take_text();
  for (int64_t left = take_number(); left > 0; --left) {
    const std::string path = take_text();
    source->files[path] = take_blob();
  }
  for (int64_t left = take_number(); left > 0; --left) {
    const std::string location = take_text();
    source->side_paths[location] = take_text();
  }
  for (int64_t left = take_number(); left > 0; --left) source->callees.push_back(take_source());
  return source;
}

}  // namespace keel::core::isolation
