#include "import/tensor_file.h"

#include <array>
#include <charconv>
#include <utility>

#include "import/foreign_file.h"
#include "import/onnx/proto.h"
#include "import/stored_tensor.h"

namespace keel::core {
namespace {

constexpr std::string_view kNpyMagic = "\x93NUMPY";
constexpr size_t kNpyAlignment = 64;

// NumPy's name for a type, less the byte order: "f4".
std::string npy_type(DType dtype) {
  const char* integer = is_signed_integer(dtype) ? "i" : "u";
  return format("{}{}",
                is_float(dtype)        ? "f"
                : dtype == DType::Bool ? "b"
                                       : integer,
                size_of(dtype));
}

[[noreturn]] void damaged_header() { fail(Code::InvalidInput, "its .npy header is damaged"); }

std::string_view without_leading(std::string_view text, std::string_view characters) {
  return text.substr(std::min(text.find_first_not_of(characters), text.size()));
}

// The header is a Python dictionary. This is all of it from the value of `key` on.
std::string_view value_of(std::string_view header, std::string_view key) {
  const size_t at = header.find(key);
  if (at == std::string_view::npos) damaged_header();
  return without_leading(header.substr(at + key.size()), "'\": ");
}

Extents parse_shape(std::string_view text) {
  if (!text.starts_with('(')) damaged_header();
  Extents shape;
  for (text = without_leading(text.substr(1), " "); !text.starts_with(')');) {
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), shape.emplace_back());
    if (error != std::errc()) damaged_header();
    text = without_leading(text.substr(end - text.data()), "L, ");  // Python 2 wrote 3L.
  }
  return shape;
}

DType parse_type(std::string_view description) {
  using enum DType;
  for (const DType dtype : {F16, F32, F64, I8, I16, I32, I64, U8, U16, U32, U64, Bool})
    if (without_leading(description, "<>|=") == npy_type(dtype)) return dtype;
  fail(Code::InvalidInput, "no input can have the NumPy type \"{}\"", description);
}

Tensor parse_npy(const os::Bytes& file) {
  std::string_view rest = file.text().substr(kNpyMagic.size());
  const auto take = [&](size_t count) {
    if (count > rest.size()) damaged_header();
    return std::exchange(rest, rest.substr(count)).substr(0, count);
  };
  const int version = static_cast<unsigned char>(take(2)[0]);
  if (version < 1 || version > 3) fail(Code::InvalidInput, ".npy version {} is unknown", version);
  const DType length_type = version == 1 ? DType::U16 : DType::U32;
  const std::string_view header =
      take(load(take(size_of(length_type)).data(), length_type, 0).integer());

  std::string_view description = value_of(header, "descr");
  description = description.substr(0, description.find_first_of("'\""));
  const DType dtype = parse_type(description);
  const Extents shape = parse_shape(value_of(header, "shape"));
  const std::string_view order = value_of(header, "fortran_order");
  if (!order.starts_with("True") && !order.starts_with("False")) damaged_header();

  Tensor stored = stored_tensor(dtype, shape, {file.share(rest), std::ssize(rest)});
  if (description.starts_with('>'))
    for (int64_t at = 0, end = stored.bytes(); at < end; at += size_of(dtype))
      std::reverse(stored.data() + at, stored.data() + at + size_of(dtype));
  const bool aligned = (file.size - std::ssize(rest)) % size_of(dtype) == 0;
  if (order.starts_with("False")) return aligned ? stored : stored.converted(dtype);

  TensorView columns = stored.view();
  columns.strides = row_major_strides(Extents(shape.rbegin(), shape.rend()));
  std::ranges::reverse(columns.strides);
  Tensor rows(dtype, shape);
  copy_window(columns, rows.view());
  return rows;
}

}  // namespace

NamedTensor read_tensor(const std::string& path) { return parse_tensor(os::read_file(path), path); }

NamedTensor parse_tensor(const os::Bytes& file, const std::string& path) {
  try {
    if (file.text().starts_with(kNpyMagic)) return {"", parse_npy(file)};
    if (path.ends_with(".npy")) fail(Code::InvalidInput, "it is not in NumPy's .npy format");
    ModelSource source(path);
    source.files[path] = file;
    NamedTensor named = onnx::parse_tensor(source);
    // A copy, as the caller may hand it to code that needs its elements aligned.
    return {named.name, named.tensor.converted(named.tensor.dtype())};
  } catch (const Error& error) {
    const Code code = error.code() == Code::InvalidModel ? Code::InvalidInput : error.code();
    const bool is_npy = file.text().starts_with(kNpyMagic);
    throw explained(Error(code, error.what()), path, is_npy ? "" : file.text());
  }
}

void write_npy(const Tensor& tensor, const std::string& path) {
  const Tensor data = tensor.dtype() == DType::BF16 ? tensor.converted(DType::F32) : tensor;
  std::string header = format("{{'descr': '{}{}', 'fortran_order': False, 'shape': ({}{}), }}",
                              size_of(data.dtype()) == 1 ? '|' : '<', npy_type(data.dtype()),
                              join(data.shape()), data.shape().size() == 1 ? "," : "");
  std::array<char, 4> version_and_length{1, 0};
  const size_t unpadded = kNpyMagic.size() + version_and_length.size() + header.size() + 1;
  header += std::string(-unpadded % kNpyAlignment, ' ') + '\n';
  store(version_and_length.data(), DType::U16, 1, Scalar::of_integer(std::ssize(header)));
  os::write_file(path,
                 {kNpyMagic,
                  {version_and_length.data(), version_and_length.size()},
                  header,
                  {reinterpret_cast<const char*>(data.data()), static_cast<size_t>(data.bytes())}});
}

}  // namespace keel::core
