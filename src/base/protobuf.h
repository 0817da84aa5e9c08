// For editing a protobuf message: what is not understood of it is copied as it is.
#pragma once

#include <protozero/pbf_reader.hpp>
#include <protozero/pbf_writer.hpp>
#include <string>
#include <string_view>
#include <vector>

namespace keel::core::protobuf {

struct Field {
  uint32_t number = 0;
  std::string_view encoded;  // With its tag.
  std::string_view payload;  // Of a string or a message. Empty for a number.
};

// Throws a `protozero::exception` if the message is damaged.
inline std::vector<Field> fields_of(std::string_view message) {
  std::vector<Field> fields;
  protozero::pbf_reader reader(message.data(), message.size());
  for (const char* start = message.data(); reader.next(); start = reader.data().data()) {
    Field& field = fields.emplace_back(Field{reader.tag()});
    if (reader.wire_type() == protozero::pbf_wire_type::length_delimited) {
      const protozero::data_view view = reader.get_view();
      field.payload = {view.data(), view.size()};
    } else {
      reader.skip();
    }
    field.encoded = {start, reader.data().data()};
  }
  return fields;
}

// Of a repeated string or message.
inline std::vector<std::string_view> payloads_of(std::string_view message, uint32_t number) {
  std::vector<std::string_view> payloads;
  for (const Field& field : fields_of(message))
    if (field.number == number) payloads.push_back(field.payload);
  return payloads;
}

// Of a single one, which is empty if it is left out.
inline std::string_view payload_of(std::string_view message, uint32_t number) {
  const std::vector<std::string_view> all = payloads_of(message, number);
  return all.empty() ? std::string_view() : all.back();
}

// The message with another payload for a single string or message.
inline std::string with_payload(std::string_view message, uint32_t number,
                                std::string_view payload) {
  std::string edited;
  for (const Field& field : fields_of(message))
    if (field.number != number) edited += field.encoded;
  protozero::pbf_writer(edited).add_bytes(number, payload.data(), payload.size());
  return edited;
}

}  // namespace keel::core::protobuf
