// Reads a Darknet .cfg, and lowers it with as many weights as it asks for. What follows a null
// byte is the start of the weights file.
#include "fuzz/fuzzing.h"
#include "import/model_file.h"

using namespace keel::core;

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr int64_t kMostWeightBytes = 1 << 16;
  constexpr int64_t kOldHeaderBytes = 16;
  return fuzz::allowing_refusal([&] {
    const size_t config = std::find(data, data + size, 0) - data;
    const auto source = std::make_shared<ModelSource>("model.cfg");
    source->is_sealed = true;
    source->files[source->path] = fuzz::copy_of(data, config);
    const std::unique_ptr<ModelFile> file = read_model(source);

    std::vector<uint8_t> weights(data + std::min(config + 1, size), data + size);
    weights.resize(kOldHeaderBytes + std::min(file->summary().weight_bytes, kMostWeightBytes));
    source->files[*source->weights_path] = fuzz::copy_of(weights.data(), weights.size());
    file->lower({});
  });
}
