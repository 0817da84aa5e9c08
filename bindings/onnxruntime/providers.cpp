#include "onnxruntime/providers.h"

#include <charconv>
#include <nlohmann/json.hpp>
#include <sstream>

#include "keel/keel.hpp"
#include "platform/os.h"

namespace keel::ort {
namespace {

class Reader {
 public:
  explicit Reader(const Provider& provider) : options_(provider.options) {}

  std::string text(const std::string& key) const {
    return options_.contains(key) ? options_.at(key) : "";
  }

  uint64_t number(const std::string& key) const {
    const std::string given = text(key);
    const char* const end = given.data() + given.size();
    uint64_t value = 0;
    if (const auto read = std::from_chars(given.data(), end, value);
        !given.empty() && (read.ptr != end || read.ec != std::errc()))
      throw Error(KEEL_INVALID_INPUT, "the provider option " + key + " is \"" + given +
                                          "\", which is not a whole number");
    return value;
  }

  bool flag(const std::string& key, bool fallback = false) const {
    const std::string given = text(key);
    if (given.empty()) return fallback;
    if (given == "false" || given == "False") return false;
    return given == "true" || given == "True" || number(key) != 0;
  }

 private:
  const Entries& options_;
};

}  // namespace

Available available_providers() {
  const nlohmann::json gpu = nlohmann::json::parse(inspect_gpu());
  const std::string problem = gpu.at("problem");
  if (problem.empty()) return {{kTensorRtProvider, kCudaProvider, kCpuProvider}, ""};
  const std::string warning = "only the CPU is offered, as the GPU cannot be used: " + problem;
  return {{kCpuProvider}, gpu.at("has_driver") ? warning : ""};
}

void require_provider(const std::string& name) {
  if (name == kCpuProvider) return;
  if (name != kCudaProvider && name != kTensorRtProvider)
    throw Error(KEEL_DEVICE_UNAVAILABLE, "Keel has no " + name);
  const std::string problem = nlohmann::json::parse(inspect_gpu()).at("problem");
  if (!problem.empty()) throw Error(KEEL_DEVICE_UNAVAILABLE, name + " needs a GPU: " + problem);
}

Setup::Setup(const std::vector<Provider>& providers, int threads, const Entries& config,
             SizeOverrides overrides, std::string optimised_model)
    : sizes(std::move(overrides)), optimised_path(std::move(optimised_model)) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;
  if (threads > 0) options["threads"] = std::to_string(threads);
  // One engine does all the work, so a GPU provider after the first adds only what that left open.
  for (const Provider& provider : providers) {
    if (provider.name == kCpuProvider) break;
    const Reader given(provider);
    if (options["device"] == "cpu") {
      options["device"] = "cuda:" + std::to_string(given.number("device_id"));
      // NVIDIA's libraries obey this variable, whatever ONNX Runtime asks of them.
      uses_tf32 = core::os::environment("NVIDIA_TF32_OVERRIDE") != "0";
    }
    if (const uint64_t limit = given.number("gpu_mem_limit"); limit > 0 && limit < kNoLimit)
      options.emplace("memory", std::to_string(limit));
    if (given.flag("trt_fp16_enable")) options.emplace("precision", "fp16");
    uses_tf32 &= given.flag("use_tf32", true);
    if (!stream) stream = reinterpret_cast<void*>(given.number("user_compute_stream"));
    if (given.flag("trt_engine_cache_enable"))
      cache_folder =
          given.text("trt_engine_cache_path").empty() ? "." : given.text("trt_engine_cache_path");
    if (given.flag("trt_int8_enable"))
      warnings.emplace_back(
          "trt_int8_enable has no effect: a quantised model runs in INT8 as it is, and any other "
          "needs the options precision and calibration");
  }
  constexpr std::string_view kPrefix = "keel.";
  for (const auto& [key, value] : config) {
    if (key.starts_with(kPrefix)) options[key.substr(kPrefix.size())] = value;
    if (key == "session.model_external_initializers_file_folder_path") data_folder = value;
  }
  std::istringstream words(core::os::environment("KEEL_OPTIONS").value_or(""));
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    options[word.substr(0, equals)] = equals == std::string::npos ? "" : word.substr(equals + 1);
  }
  if (const auto cache = options.extract("cache")) cache_folder = cache.mapped();
}

}  // namespace keel::ort
