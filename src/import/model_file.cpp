#include "import/model_file.h"

#include "import/darknet/darknet_file.h"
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

std::unique_ptr<ModelFile> read_model(const std::shared_ptr<ModelSource>& source) {
  source->graph_file();  // Its errors name it already.
  try {
    if (source->weights_path) return darknet::read(source);
    return std::make_unique<OnnxFile>(onnx::resolve(onnx::parse_model(*source)));
  } catch (const Error& error) {
    throw error.at(format("\"{}\"", source->path));
  }
}

}  // namespace keel::core
