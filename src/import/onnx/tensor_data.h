// Where the elements of a TensorProto are: in one of its fields, or in a file beside the model.
#pragma once

#include <map>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensor.h"
#include "import/model_source.h"
#include "import/onnx/narrow_type.h"

namespace keel::core::onnx {

struct TensorProto {
  std::string name;
  int64_t type = 0;
  Extents shape;
  std::vector<std::string_view> pieces;  // Of raw_data, float_data or double_data.
  std::vector<int64_t> integers;         // Also the bits of 16-bit floats.
  bool is_external = false;
  std::map<std::string_view, std::string_view> external;
};

class TensorData {
 public:
  // The source's own file holds the pieces of every TensorProto.
  explicit TensorData(ModelSource& source) : source_(source) {}

  // Shares the file's bytes where it can. Throws `invalid_model`, naming the tensor.
  Tensor load(const TensorProto& proto, const ElementType& type);

 private:
  Tensor stored(const TensorProto& proto, DType dtype, const Extents& shape);
  os::Bytes elements(const TensorProto& proto, DType dtype, int64_t needed);
  os::Bytes external_elements(const TensorProto& proto, int64_t needed);

  ModelSource& source_;
};

}  // namespace keel::core::onnx
