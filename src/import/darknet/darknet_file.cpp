#include "import/darknet/darknet_file.h"

#include <algorithm>

#include "base/checked.h"
#include "base/os.h"
#include "import/darknet/layers.h"

namespace keel::core::darknet {
namespace {

constexpr const char* kInput = "image";

// Three int32 of version, and then how many images it was trained on: 64 bits from version 0.2.
int64_t header_bytes(const os::Bytes& file) {
  if (file.size < 12) return 20;
  const auto version = [&](int64_t i) { return load(file.data.get(), DType::I32, i).integer(); };
  if (version(0) > 1000 || version(1) > 1000)
    fail(Code::Unsupported, "weights of version {}.{}", version(0), version(1));
  return version(0) * 10 + version(1) >= 2 ? 20 : 16;
}

class DarknetFile final : public ModelFile {
 public:
  explicit DarknetFile(std::shared_ptr<ModelSource> source)
      : source_(std::move(source)), sections_(parse_config(source_->graph_file().text())) {
    const Section& net = sections_.front();
    try {
      usual_ = {1, net.integer("channels", {}), net.integer("height", {}),
                net.integer("width", {})};
    } catch (const Error& error) {
      throw error.at("[net]");
    }
    if (sections_.size() == 1) fail(Code::InvalidModel, "it has no layers");
    summary_.format = "darknet";
    summary_.inputs = {{kInput,
                        DType::F32,
                        {{{-1, "batch"}, {usual_[1], ""}, {-1, "height"}, {-1, "width"}}},
                        usual_}};
    for (const Section& section : std::span(sections_).subspan(1)) {
      ++summary_.operators[section.kind];
      for (const std::string& missing : unsupported_in(section))
        if (std::ranges::count(summary_.unsupported, missing) == 0)
          summary_.unsupported.push_back(missing);
    }
    if (summary_.unsupported.empty()) survey();
  }

  const ModelSummary& summary() const override { return summary_; }

  Lowered lower(const Assumptions&) const override {
    if (!summary_.unsupported.empty())
      fail(Code::Unsupported, "Keel does not support {}", join(summary_.unsupported));
    const os::Bytes& file = source_->weights_file();
    int64_t offset = header_bytes(file);
    if (file.size != offset + summary_.weight_bytes)
      fail(Code::InvalidModel, "\"{}\" has {} bytes, but the layers of its cfg need {}",
           *source_->weights_path, file.size, offset + summary_.weight_bytes);

    Builder builder;
    const Shape shape{builder.input_size(0, 0, "batch"), usual_[1],
                      builder.input_size(0, 2, "height"), builder.input_size(0, 3, "width")};
    return {build(builder, shape, [&](const Extents& extents) {
      const Tensor tensor(DType::F32, extents, file.share(file.text().substr(offset)));
      offset += tensor.bytes();
      return builder.add_constant(tensor);
    })};
  }

 private:
  // Checks the layers at the file's own size, and counts their weights.
  void survey() {
    Builder builder;
    const Graph graph = build(builder, to_shape(usual_), [&](const Extents& extents) {
      ++summary_.weight_tensors;
      summary_.weight_bytes = checked_add(summary_.weight_bytes,
                                          checked_mul(element_count(extents), size_of(DType::F32)));
      return builder.add_variable({DType::F32, to_shape(extents)});
    });
    for (const Port& output : graph.outputs) summary_.outputs.push_back({output.name, DType::F32});
  }

  Graph build(Builder& builder, const Shape& shape,
              const std::function<Value(const Extents&)>& take) const {
    const Value image = builder.add_input(kInput, {DType::F32, shape});
    const Bindings usual{{usual_[0], usual_[2], usual_[3]}};
    Values results;
    std::string name;
    for (const Section& section : std::span(sections_).subspan(1)) {
      name = format("{}_{}", section.kind, results.size());
      const auto origin = std::make_shared<Origin>(
          Origin{name, format("[{}] at line {}", section.kind, section.line)});
      builder.set_origins({origin});
      try {
        const LayerResult result = darknet::lower({section, image, results, take, usual});
        results.push_back(result.value);
        if (result.detections) builder.add_output(name, result.detections);
      } catch (const Error& error) {
        throw error.at(to_string(*origin));
      }
    }
    if (builder.graph().outputs.empty()) builder.add_output(name, results.back());
    return builder.finish();
  }

  std::shared_ptr<ModelSource> source_;
  std::vector<Section> sections_;
  Extents usual_;
  ModelSummary summary_;
};

}  // namespace

std::unique_ptr<ModelFile> read(std::shared_ptr<ModelSource> source) {
  return std::make_unique<DarknetFile>(std::move(source));
}

}  // namespace keel::core::darknet
