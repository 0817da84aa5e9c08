#include "import/model_file.h"

#include "import/darknet/darknet_file.h"
#include "import/foreign_file.h"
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
  Called call(Lowering& caller, const Values& inputs, bool resizes) const override {
    return onnx::call(model_, caller, inputs, resizes);
  }

 private:
  onnx::ResolvedModel model_;
};

onnx::ModelProto operators_beside(ModelSource& model) {
  if (!model.has_side_file(kOperatorsFile)) return {};
  ModelSource source(kOperatorsFile);
  source.files[source.path] = model.side_file(kOperatorsFile);
  source.is_sealed = true;
  try {
    return onnx::parse_model(source);
  } catch (const Error& error) {
    throw error.at(format("\"{}\"", kOperatorsFile));
  }
}

}  // namespace

std::unique_ptr<ModelFile> read_model(const std::shared_ptr<ModelSource>& source) {
  const os::Bytes file = source->graph_file();  // Its errors name it already.
  try {
    if (source->weights_path) return darknet::read(source);
    onnx::ResolvedModel model =
        onnx::resolve(onnx::parse_model(*source), [&] { return operators_beside(*source); });
    for (const auto& callee : source->callees) model.callees.push_back(read_model(callee));
    return std::make_unique<OnnxFile>(std::move(model));
  } catch (const Error& error) {
    throw explained(error, source->path, file.text());
  }
}

}  // namespace keel::core
