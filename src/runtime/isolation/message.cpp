#include "runtime/isolation/message.h"

#include <functional>
#include <limits>
#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>

namespace keel::core::isolation {
namespace {

using protozero::pbf_wire_type;

// A message's values are the fields of a protobuf message. Tensors and files are too large to copy
// into that, so it has only their sizes, and they follow it on the socket.
enum Field : uint8_t { kNumber = 1, kText, kBlobSize };

void expect(bool holds) { ensure(holds, "a message between processes is whole"); }

// Reads the field at `offset` with `get`, and moves past it.
template <typename Get>
auto take_field(const std::string& fields, size_t& offset, Field field, const Get& get) {
  const auto type = field == kText ? pbf_wire_type::length_delimited : pbf_wire_type::varint;
  protozero::pbf_reader reader(fields.data() + offset, fields.size() - offset);
  expect(reader.next() && reader.tag_and_type() == protozero::tag_and_type(field, type));
  auto value = std::invoke(get, reader);
  offset = fields.size() - reader.length();
  return value;
}

}  // namespace

void Message::send(const os::Socket& socket) const {
  const uint64_t size = fields_.size();
  socket.send(std::string(reinterpret_cast<const char*>(&size), sizeof size) + fields_);
  for (const os::Bytes& blob : blobs_) socket.send(blob.text());
}

Message Message::receive(const os::Socket& socket) {
  uint64_t size = 0;
  socket.receive(&size, sizeof size);
  expect(size <= std::numeric_limits<protozero::pbf_length_type>::max());
  Message message;
  message.fields_.resize(size);
  socket.receive(message.fields_.data(), size);
  for (protozero::pbf_reader reader(message.fields_);
       reader.next(kBlobSize, pbf_wire_type::varint);)
    message.blobs_.push_back({nullptr, reader.get_int64()});

  std::exception_ptr shortage;
  for (os::Bytes& blob : message.blobs_) {
    expect(blob.size >= 0);
    try {
      if (!shortage) blob.data = os::allocate_zeroed(blob.size);
    } catch (...) {
      shortage = std::current_exception();
    }
    socket.receive(blob.data.get(), blob.size);
  }
  if (shortage) std::rethrow_exception(shortage);
  return message;
}

Message& Message::put_number(int64_t number) {
  protozero::pbf_writer(fields_).add_sint64(kNumber, number);
  return *this;
}

int64_t Message::take_number() {
  return take_field(fields_, bytes_taken_, kNumber, &protozero::pbf_reader::get_sint64);
}

Message& Message::put_text(std::string_view text) {
  protozero::pbf_writer(fields_).add_string(kText, text.data(), text.size());
  return *this;
}

std::string Message::take_text() {
  return take_field(fields_, bytes_taken_, kText, &protozero::pbf_reader::get_string);
}

void Message::put_blob(os::Bytes blob) {
  protozero::pbf_writer(fields_).add_int64(kBlobSize, blob.size);
  blobs_.push_back(std::move(blob));
}

os::Bytes Message::take_blob() {
  take_field(fields_, bytes_taken_, kBlobSize, &protozero::pbf_reader::get_int64);
  return std::move(blobs_.at(blobs_taken_++));
}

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
  put_blob({{std::shared_ptr<std::byte>(), tensor.data()}, tensor.bytes()});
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
  for (const auto& [path, bytes] : source.files) put_text(path).put_blob(bytes);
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
