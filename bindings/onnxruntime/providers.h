// From ONNX Runtime's execution providers and their options, to Keel's.
#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <vector>

namespace keel::ort {

using Entries = std::map<std::string, std::string>;

// Sizes for the open dimensions of a model's inputs.
struct SizeOverrides {
  std::map<std::string, int64_t> by_name;
  std::map<std::string, int64_t> by_denotation;  // Such as DATA_BATCH, in either case.
};

constexpr const char* kCpuProvider = "CPUExecutionProvider";
constexpr const char* kCudaProvider = "CUDAExecutionProvider";
constexpr const char* kTensorRtProvider = "TensorrtExecutionProvider";

struct Provider {
  std::string name;
  Entries options;
};

struct Available {
  std::vector<std::string> names;  // The best first. Those for the GPU only if one seems usable.
  std::string warning;             // Why not, if NVIDIA's driver is installed.
};

// These two do not start CUDA, so that the caller may still fork.
Available available_providers();
// Throws `device_unavailable`, with the reason, unless it is one of those.
void require_provider(const std::string& name);

// A value that is not understood is `invalid_input`.
struct Setup {
  // `config` has the session's entries, of which those named keel.OPTION count. So does the
  // environment's KEEL_OPTIONS, above all else.
  Setup(const std::vector<Provider>& providers, int threads, const Entries& config,
        SizeOverrides overrides = {}, std::string optimised_model = "");

  Entries options{{"device", "cpu"}};
  bool uses_tf32 = false;  // Unless `options` or a saved engine name a precision.
  SizeOverrides sizes;
  std::string optimised_path;  // Where the client wants the optimised model, if it does.
  std::string data_folder;     // Of the external data of a model in memory.
  void* stream = nullptr;
  std::string cache_folder;  // Empty if engines are not saved.
  std::vector<std::string> warnings;
};

}  // namespace keel::ort
