#include "import/model_file.h"

#include <cstring>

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

std::unique_ptr<ModelFile> read_model(const std::string& path,
                                      const std::optional<std::string>& weights) {
  const os::Bytes bytes = os::read_file(path);
  try {
    const size_t stem = path.size() - std::min<size_t>(path.size(), 4);
    if (weights || strcasecmp(path.c_str() + stem, ".cfg") == 0)
      return darknet::read(bytes.text(), weights.value_or(path.substr(0, stem) + ".weights"));
    return std::make_unique<OnnxFile>(onnx::resolve(onnx::parse_model(bytes, path)));
  } catch (const Error& error) {
    throw error.at(format("\"{}\"", path));
  }
}

}  // namespace keel::core
