#include "import/darknet/darknet_file.h"

#include <algorithm>

#include "base/checked.h"
#include "import/darknet/layers.h"
#include "platform/os.h"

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

// Darknet suppresses by its last head's `nms_kind`. Two kinds take Distance-IoU, whose penalty has
// this power. Any other word means plain IoU.
std::optional<double> diou_power(const Section& head) {
  constexpr double kUsualPower = 0.6;
  const std::string kind = head.kind != "region" ? head.text("nms_kind", "") : "";
  if (kind == "diounms") return head.real("beta_nms", kUsualPower);
  return kind == "greedynms" ? std::optional(kUsualPower) : std::nullopt;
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
    summary_.metadata = net.values;
    summary_.inputs = {{kInput,
                        DType::F32,
                        {{{-1, "batch"}, {usual_[1], ""}, {-1, "height"}, {-1, "width"}}},
                        usual_}};
    for (const Section& section : std::span(sections_).subspan(1)) {
      ++summary_.operators[section.kind];
      summary_.nodes.push_back(
          std::make_shared<Origin>(Origin{format("{}_{}", section.kind, summary_.nodes.size()),
                                          format("[{}] at line {}", section.kind, section.line)}));
      for (const std::string& missing : unsupported_in(section))
        if (std::ranges::count(summary_.unsupported, missing) == 0)
          summary_.unsupported.push_back(missing);
    }
    note_last_anchor();
    if (summary_.unsupported.empty()) survey();
    note_suppression();
  }

  const ModelSummary& summary() const override { return summary_; }

  Lowered lower(const Assumptions&) const override {
    Lowering lowering;
    Builder& builder = lowering.builder;
    const Shape shape{builder.input_size(0, 0, "batch"), usual_[1],
                      builder.input_size(0, 2, "height"), builder.input_size(0, 3, "width")};
    const Called called = call(lowering, {builder.add_input(kInput, {DType::F32, shape})}, false);
    for (size_t i = 0; i < called.outputs.size(); ++i)
      builder.add_output(summary_.outputs[i].name, called.outputs[i]);
    return {builder.finish()};
  }

  Called call(Lowering& caller, const Values& inputs, bool) const override {
    if (!summary_.unsupported.empty())
      fail(Code::Unsupported, "Keel does not support {}", join(summary_.unsupported));
    const os::Bytes& file = source_->weights_file();
    int64_t offset = header_bytes(file);
    if (file.size != offset + summary_.weight_bytes)
      fail(Code::InvalidModel, "\"{}\" has {} bytes, but the layers of its cfg need {}",
           *source_->weights_path, file.size, offset + summary_.weight_bytes);
    std::vector<Declaration> outputs;
    size_t asked = 0;
    const auto usual = [&](const Dim&) { return usual_sizes_.at(asked++); };
    return build(inputs.front(), outputs, usual, [&](const Extents& extents) {
      const std::string_view elements =
          file.text().substr(offset, element_count(extents) * size_of(DType::F32));
      offset += std::ssize(elements);
      return caller.builder.add_constant({DType::F32, extents, file.share(elements)});
    });
  }

 private:
  void note_last_anchor() {
    for (const Section& section : sections_) {
      try {
        if (is_head(section))
          for (const int64_t anchor : section.integers("mask"))
            last_anchor_ = std::max(last_anchor_, anchor);
      } catch (const Error& error) {
        throw error.at(format("[{}] at line {}", section.kind, section.line));
      }
    }
  }

  void note_suppression() {
    summary_.metadata.erase("diou_power");
    const auto head = std::find_if(sections_.rbegin(), sections_.rend(), is_head);
    if (head == sections_.rend()) return;
    try {
      if (const std::optional<double> power = diou_power(*head))
        summary_.metadata["diou_power"] = format("{}", *power);
    } catch (const Error& error) {
      throw error.at(format("[{}] at line {}", head->kind, head->line));
    }
  }

  // Checks the layers at the file's own size, and counts their weights.
  void survey() {
    Builder builder;
    const Value image = builder.add_input(kInput, {DType::F32, to_shape(usual_)});
    const auto usual = [&](const Dim& size) { return usual_sizes_.emplace_back(size.constant()); };
    build(image, summary_.outputs, usual, [&](const Extents& extents) {
      ++summary_.weight_tensors;
      summary_.weight_bytes = checked_add(summary_.weight_bytes,
                                          checked_mul(element_count(extents), size_of(DType::F32)));
      return builder.add_variable({DType::F32, to_shape(extents)});
    });
  }

  Called build(Value image, std::vector<Declaration>& outputs,
               const std::function<int64_t(const Dim&)>& usual,
               const std::function<Value(const Extents&)>& take) const {
    Called called;
    const auto add_output = [&](Value value) {
      outputs.push_back({summary_.nodes[called.nodes.size() - 1]->name, DType::F32});
      called.outputs.push_back(value);
    };
    for (const Section& section : std::span(sections_).subspan(1)) {
      const OriginPtr& origin = summary_.nodes[called.nodes.size()];
      image.builder().set_origins({origin});
      try {
        const LayerResult result =
            darknet::lower({section, image, called.nodes, take, usual, last_anchor_});
        called.nodes.push_back(result.value);
        if (result.detections) add_output(result.detections);
      } catch (const Error& error) {
        throw error.at(to_string(*origin));
      }
    }
    if (called.outputs.empty()) add_output(called.nodes.back());
    return called;
  }

  std::shared_ptr<ModelSource> source_;
  std::vector<Section> sections_;
  Extents usual_;
  Extents usual_sizes_;  // Those that the layers ask for, in turn.
  int64_t last_anchor_ = 0;
  ModelSummary summary_;
};

}  // namespace

std::unique_ptr<ModelFile> read(std::shared_ptr<ModelSource> source) {
  return std::make_unique<DarknetFile>(std::move(source));
}

}  // namespace keel::core::darknet
