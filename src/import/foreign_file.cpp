#include "import/foreign_file.h"

namespace keel::core {
namespace {

using namespace std::string_view_literals;

struct Signature {
  std::string_view bytes;
  const char* meaning;
  size_t offset = 0;
  std::string_view suffix;
};

constexpr const char* kPyTorch =
    "a PyTorch file; `torch.onnx.export` writes a model as ONNX, and `numpy.save` a tensor as .npy";
constexpr const char* kKeras = "a Keras or HDF5 file; tf2onnx converts a model to ONNX";
constexpr const char* kPicture =
    "a picture, which goes after the model in `keel classify`, `detect` or `upscale`";
constexpr const char* kTensorRt =
    "a TensorRT engine; Keel takes the ONNX file that it was built from";
constexpr std::string_view kZip = "PK\3\4";

// The first that fits counts.
constexpr Signature kSignatures[] = {
    {kZip, "a NumPy archive; save each array on its own with `numpy.save`", 0, ".npz"},
    {kZip, kKeras, 0, ".keras"},
    {kZip, "a ZIP archive, which must be unpacked", 0, ".zip"},
    {kZip, kPyTorch},
    {"\x80\x02", kPyTorch},
    {"\x80\x04\x95", "a Python pickle; a model must be exported as ONNX, and a tensor as .npy"},
    {"{\"", "a safetensors file, which has weights but no graph; export the model as ONNX", 8},
    {"\x89HDF", kKeras},
    {"TFL3", "a TensorFlow Lite model; tf2onnx converts it to ONNX", 4},
    {"ORTM", "in ONNX Runtime's own .ort format; Keel takes the ONNX file that it was made from",
     4},
    {"ftrt", kTensorRt},
    {"ptrt", kTensorRt},
    {"\x93NUMPY", "a NumPy array, which goes after `-i`"},
    {"\x89PNG", kPicture},
    {"\xff\xd8\xff", kPicture},
    {"GIF8", kPicture},
    {"WEBP", kPicture, 8},
    {"II*\0"sv, kPicture},
    {"MM\0*"sv, kPicture},
    {"BM", kPicture, 0, ".bmp"},
    {"ftyp", "a video or a picture, which goes after the model in a command such as `keel detect`",
     4},
    {"\x1f\x8b", "a gzip archive, which must be unpacked"},
    {"version https://git-lfs", "only a Git LFS pointer; `git lfs pull` fetches the real file"},
    {"<!DOCTYPE html", "a web page, as a failed download leaves"},
    {"<!doctype html", "a web page, as a failed download leaves"},
    {"", "a Darknet model's weights; give its .cfg file instead", 0, ".weights"},
};

}  // namespace

Error explained(const Error& error, std::string_view path, std::string_view content) {
  const std::string place = format("\"{}\"", path);
  if (error.code() == Code::InvalidModel || error.code() == Code::InvalidInput)
    for (const auto& [bytes, meaning, offset, suffix] : kSignatures)
      if (path.ends_with(suffix) && content.size() > offset &&
          content.substr(offset).starts_with(bytes))
        return Error(error.code(), format("it is {}", meaning)).at(place);
  return error.at(place);
}

}  // namespace keel::core
