#include "onnxruntime/providers.h"

#include <charconv>
#include <cstdlib>
#include <nlohmann/json.hpp>
#include <sstream>

#include "keel/keel.hpp"

namespace keel::ort {
namespace {

// Empty if a GPU is usable.
const std::string& gpu_problem() {
  static const std::string* const kProblem = new std::string([]() -> std::string {
    std::string problem = "the driver finds no GPU";
    const nlohmann::json system = nlohmann::json::parse(inspect_system());
    for (const nlohmann::json& finding : system.at("cuda")) {
      // NVRTC is only looked for once there is a GPU, and is all that one needs.
      if (finding.at("name") == "nvrtc") return finding.at("problem");
      if (const std::string its = finding.at("problem"); !its.empty()) problem = its;
    }
    return problem;
  }());
  return *kProblem;
}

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

  bool flag(const std::string& key) const {
    const std::string given = text(key);
    if (given == "false" || given == "False") return false;
    return given == "true" || given == "True" || number(key) != 0;
  }

 private:
  const Entries& options_;
};

}  // namespace

std::vector<std::string> available_providers() {
  if (!gpu_problem().empty()) return {kCpuProvider};
  return {kTensorRtProvider, kCudaProvider, kCpuProvider};
}

void require_provider(const std::string& name) {
  if (name == kCpuProvider) return;
  if (name != kCudaProvider && name != kTensorRtProvider)
    throw Error(KEEL_DEVICE_UNAVAILABLE, "Keel has no " + name);
  if (!gpu_problem().empty())
    throw Error(KEEL_DEVICE_UNAVAILABLE, name + " needs a GPU: " + gpu_problem());
}

Setup::Setup(const std::vector<Provider>& providers, int threads, const Entries& config,
             Sizes open_sizes)
    : sizes(std::move(open_sizes)) {
  constexpr uint64_t kNoLimit = uint64_t{1} << 62;
  if (threads > 0) options["threads"] = std::to_string(threads);
  // One engine does all the work, so a GPU provider after the first adds only what that left open.
  for (const Provider& provider : providers) {
    if (provider.name == kCpuProvider) break;
    const Reader given(provider);
    if (options["device"] == "cpu")
      options["device"] = "cuda:" + std::to_string(given.number("device_id"));
    if (const uint64_t limit = given.number("gpu_mem_limit"); limit > 0 && limit < kNoLimit)
      options.emplace("memory", std::to_string(limit));
    if (given.flag("trt_fp16_enable")) options.emplace("precision", "fp16");
    if (given.flag("use_tf32")) options.emplace("precision", "tf32");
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
  for (const auto& [key, value] : config)
    if (key.starts_with(kPrefix)) options[key.substr(kPrefix.size())] = value;
  const char* const overrides = std::getenv("KEEL_OPTIONS");
  std::istringstream words(overrides ? overrides : "");
  for (std::string word; words >> word;) {
    const size_t equals = word.find('=');
    options[word.substr(0, equals)] = equals == std::string::npos ? "" : word.substr(equals + 1);
  }
  if (const auto cache = options.extract("cache")) cache_folder = cache.mapped();
}

}  // namespace keel::ort
