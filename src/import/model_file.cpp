#include "import/model_file.h"

#include "import/onnx/lower.h"

namespace keel::core {
namespace {

class OnnxFile final : public ModelFile {
 public:
  explicit OnnxFile(onnx::ResolvedModel model) : model_(std::move(model)) {}

  const ModelSummary& summary() const override { return model_.summary; }
  Lowered lower(const Assumptions& assumptions) const override {
    return onnx::lower(model_, assumptions);
  }

 private:
  onnx::ResolvedModel model_;
};

}  // namespace

std::unique_ptr<ModelFile> read_model(const std::string& path) {
  const os::Bytes bytes = os::read_file(path);
  try {
    if (path.ends_with(".cfg")) fail(Code::Unsupported, "Keel does not read Darknet models yet");
    return std::make_unique<OnnxFile>(onnx::resolve(onnx::parse_model(bytes, path)));
  } catch (const Error& error) {
    throw error.at(format("\"{}\"", path));
  }
}

}  // namespace keel::core
