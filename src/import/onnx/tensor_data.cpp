#include "import/onnx/tensor_data.h"

#include <charconv>
#include <cstring>

#include "import/stored_tensor.h"

namespace keel::core::onnx {
namespace {

// With its closing slash.
std::string folder_of(const std::string& path) {
  const size_t slash = path.rfind('/');
  return slash == std::string::npos ? "./" : path.substr(0, slash + 1);
}

int64_t external_number(const TensorProto& proto, std::string_view key, int64_t otherwise) {
  const auto entry = proto.external.find(key);
  if (entry == proto.external.end()) return otherwise;
  const std::string_view text = entry->second;
  int64_t number = 0;
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number);
  if (error != std::errc() || end != text.end() || number < 0)
    fail(Code::InvalidModel, "\"{}\" is no valid {} of external data", text, key);
  return number;
}

}  // namespace

Tensor TensorData::load(const TensorProto& proto, DType dtype) {
  try {
    const int64_t needed = stored_bytes(dtype, proto.shape);
    return stored_tensor(dtype, proto.shape, elements(proto, dtype, needed));
  } catch (const Error& error) {
    throw error.at(format("tensor \"{}\"", proto.name));
  }
}

os::Bytes TensorData::elements(const TensorProto& proto, DType dtype, int64_t needed) {
  if (proto.is_external) return external_elements(proto, needed);
  if (proto.pieces.size() == 1) return {bytes_.share(proto.pieces[0]), std::ssize(proto.pieces[0])};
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
  const os::Bytes& file = side_file(std::string(location->second));
  const int64_t offset = external_number(proto, "offset", 0);
  const int64_t length = external_number(proto, "length", needed);
  if (offset > file.size || length > file.size - offset)
    fail(Code::InvalidModel, "it needs {} bytes at offset {} of \"{}\", which has only {}", length,
         offset, location->second, file.size);
  return {file.share(file.text().substr(offset)), length};
}

const os::Bytes& TensorData::side_file(const std::string& location) {
  const auto refuse = [&](const char* why) {
    fail(Code::InvalidModel, "the external data file \"{}\" {}", location.c_str(), why);
  };
  constexpr const char* kOutside = "is outside the model's folder";
  if (location.find('\0') != std::string::npos) refuse("has a null character in its name");
  if (location.starts_with('/') || ('/' + location + '/').find("/../") != std::string::npos)
    refuse(kOutside);
  const std::optional<std::string> real = os::real_path(folder_of(path_) + location);
  if (!real) refuse("is missing");

  // Download caches keep a model and its data as two links into one other folder.
  const auto is_in = [&](const std::string& folder) {
    const std::optional<std::string> root = os::real_path(folder);
    return root && real->starts_with(*root == "/" ? *root : *root + '/');
  };
  if (!is_in(folder_of(path_)) && !is_in(folder_of(os::real_path(path_).value_or(path_))))
    refuse(kOutside);
  if (!side_files_.contains(*real)) side_files_[*real] = os::read_file(*real);
  return side_files_[*real];
}

}  // namespace keel::core::onnx
