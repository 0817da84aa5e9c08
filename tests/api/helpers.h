// Models, tensors and errors for the tests of the public API.
#pragma once

#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <limits>

#include "keel/keel.hpp"
#include "support/models.h"

namespace keel::support {

using Floats = std::vector<float>;

// As the `trips` of a loop.
constexpr int64_t kEndless = std::numeric_limits<int64_t>::max();

class TemporaryFile {
 public:
  explicit TemporaryFile(const std::string& bytes)
      : path((std::filesystem::temp_directory_path() / "keel-XXXXXX").string()) {
    close(mkstemp(path.data()));
    std::ofstream(path, std::ios::binary) << bytes;
  }
  TemporaryFile(const TemporaryFile&) = delete;
  TemporaryFile& operator=(const TemporaryFile&) = delete;
  ~TemporaryFile() { unlink(path.c_str()); }

  std::string path;
};

// Its file is gone when this returns.
inline Model model_of(const std::string& bytes) { return Model(TemporaryFile(bytes).path); }

inline Options on(const char* device, bool isolate = false) {
  Options options;
  options.set("device", device).set("threads", "2").set("isolate", isolate ? "true" : "false");
  return options;
}

template <typename T>
Tensor tensor_of(keel_dtype dtype, const Shape& shape, const std::vector<T>& elements) {
  const Tensor tensor = Tensor::zeros(dtype, shape);
  std::ranges::copy(elements, tensor.data<T>().begin());
  return tensor;
}

inline Tensor floats(const Floats& elements) {
  return tensor_of(KEEL_FLOAT32, {std::ssize(elements)}, elements);
}
inline Tensor integers(const Shape& elements) {
  return tensor_of(KEEL_INT64, {std::ssize(elements)}, elements);
}
inline Tensor integer(int64_t value) { return tensor_of(KEEL_INT64, {}, Shape{value}); }

// Multiples of 1/4, so that small sums of products are exact.
inline Tensor pattern(const Shape& shape) {
  const Tensor tensor = Tensor::zeros(KEEL_FLOAT32, shape);
  int next = 0;
  for (float& element : tensor.data<float>()) element = static_cast<float>(next++ % 11) / 4 - 1;
  return tensor;
}

inline Floats answer(Session& session, const std::vector<Tensor>& inputs) {
  const Tensor output = session.run(inputs).front();
  return {output.data<float>().begin(), output.data<float>().end()};
}

// "cancelled: the call was cancelled", for example, or "ok".
template <typename Work>
std::string outcome_of(const Work& work) {
  try {
    work();
    return "ok";
  } catch (const Error& error) {
    return keel_code_name(error.code()) + std::string(": ") + error.what();
  }
}

template <typename Work>
std::string code_of(const Work& work) {
  const std::string outcome = outcome_of(work);
  return outcome.substr(0, outcome.find(':'));
}

}  // namespace keel::support
