// A model as its file has it. File formats and opsets end here.
#pragma once

#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "graph/builder.h"
#include "import/model_source.h"

namespace keel::core {

// An input or output as the file declares it.
struct Declaration {
  struct Size {
    int64_t value = -1;  // Negative if dynamic.
    std::string name;
    std::string denotation;  // What the axis is, such as DATA_BATCH, if the file says.
  };

  std::string name;
  std::optional<DType> dtype;              // Always known for the inputs of a supported model.
  std::optional<std::vector<Size>> shape;  // Empty if even the rank is left open.
  Extents usual_shape;  // The one that a dynamic input was meant for, if the file says.
};

struct ModelSummary {
  std::string format;
  std::string producer;
  std::map<std::string, int64_t> opsets;
  std::map<std::string, std::string> about;     // ONNX's own fields, such as `description`.
  std::map<std::string, std::string> metadata;  // Its author's.
  std::vector<OriginPtr> nodes;  // Of the main graph, each after those that it reads.
  std::vector<Declaration> inputs;
  std::vector<Declaration> optional_inputs;  // Constants, unless they are fed.
  std::vector<Declaration> outputs;
  std::map<std::string, int64_t> operators;  // How many of each.
  int64_t weight_tensors = 0;
  int64_t weight_bytes = 0;
  std::vector<std::string> unsupported;
};

// What is taken as fixed of the inputs, by name. An input with a value here becomes a constant.
struct Assumptions {
  std::map<std::string, Tensor> values;
  std::map<std::string, Extents> shapes;
};

// A graph, or else the inputs that decide its form, as the axes of a Slice or an open rank do.
// Once those are assumed, lowering gets further and may ask for more.
struct Lowered {
  std::optional<Graph> graph;
  std::set<std::string> needs_values;
  std::set<std::string> needs_shapes;
};

// What a model shares with those that it calls, while it is lowered.
struct Lowering {
  Builder builder;
  Lowered result;
  Value random_key;   // Null until a node draws from it.
  int64_t draws = 0;  // How many nodes have.
  Index iterations;   // Of the loops around the node being lowered.
};

struct Called {
  Values outputs;
  Values nodes;  // The first result of each node of the summary. Null if it has none.
};

class ModelFile {
 public:
  virtual ~ModelFile() = default;
  virtual const ModelSummary& summary() const = 0;
  // Throws `unsupported` with all that the summary lists. The graph does not need this object, and
  // its weights share memory with it. Any thread may call this.
  virtual Lowered lower(const Assumptions& assumptions) const = 0;
  // Lowers it within another model. If it `resizes`, its inputs need not have the fixed sizes that
  // it declares.
  virtual Called call(Lowering& caller, const Values& inputs, bool resizes) const = 0;
};

// `source` gains the files that are read, also by `lower`.
std::unique_ptr<ModelFile> read_model(const std::shared_ptr<ModelSource>& source);

}  // namespace keel::core
