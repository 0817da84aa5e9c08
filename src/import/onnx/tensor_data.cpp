#include "import/onnx/tensor_data.h"

#include <charconv>
#include <cstring>

#include "import/stored_tensor.h"

namespace keel::core::onnx {
namespace {

int64_t external_number(const TensorProto& proto, std::string_view key, int64_t otherwise) {
  const auto entry = proto.external.find(key);
  if (entry == proto.external.end()) return otherwise;
  const std::string_view text = entry->second;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() || number < 0)
    fail(Code::InvalidModel, "\"{}\" is no valid {} of external data", text, key);
  return number;
}

}  // namespace

Tensor TensorData::load(const TensorProto& proto, const ElementType& type) {
  try {
    if (!type.narrow) return stored(proto, type.dtype, proto.shape);
    // A list of integers packs only the fields that divide a byte.
    const int bits = !proto.integers.empty() && 8 % type.narrow->bits != 0 ? 8 : type.narrow->bits;
    const int64_t count = stored_bytes(DType::U64, proto.shape) / size_of(DType::U64);
    const Tensor packed = stored(proto, DType::U8, {1, (count * bits + 7) / 8});
    return decoded(unpacked(packed, bits, count), *type.narrow).reshaped(proto.shape);
  } catch (const Error& error) {
    throw error.at(format("tensor \"{}\"", proto.name));
  }
}

Tensor TensorData::stored(const TensorProto& proto, DType dtype, const Extents& shape) {
  return stored_tensor(dtype, shape, elements(proto, dtype, stored_bytes(dtype, shape)));
}

os::Bytes TensorData::elements(const TensorProto& proto, DType dtype, int64_t needed) {
  if (proto.is_external) return external_elements(proto, needed);
  if (proto.pieces.size() == 1)
    return {source_.graph_file().share(proto.pieces[0]), std::ssize(proto.pieces[0])};
  std::string joined;
  for (const std::string_view piece : proto.pieces) joined += piece;
  if (dtype != DType::F32 && dtype != DType::F64)
    for (const int64_t& integer : proto.integers)
      joined.append(reinterpret_cast<const char*>(&integer), size_of(dtype));
  os::Bytes copy{os::allocate_zeroed(std::ssize(joined)), std::ssize(joined)};
  std::memcpy(copy.data.get(), joined.data(), joined.size());
  return copy;
}

os::Bytes TensorData::external_elements(const TensorProto& proto, int64_t needed) {
  const auto location = proto.external.find("location");
  if (location == proto.external.end())
    fail(Code::InvalidModel, "its external data has no location");
  const os::Bytes& file = source_.side_file(std::string(location->second));
  const int64_t offset = external_number(proto, "offset", 0);
  const int64_t length = external_number(proto, "length", needed);
  if (offset > file.size || length > file.size - offset)
    fail(Code::InvalidModel, "it needs {} bytes at offset {} of \"{}\", which has only {}", length,
         offset, location->second, file.size);
  return {file.share(file.text().substr(offset, length)), length};
}

}  // namespace keel::core::onnx
