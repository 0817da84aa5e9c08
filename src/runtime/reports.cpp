#include "runtime/reports.h"

#include <nlohmann/json.hpp>

#include "backend/cpu/simd/isa.h"
#include "backend/cuda/diagnosis.h"
#include "passes/calibration.h"
#include "runtime/options.h"

namespace keel::core {
namespace {

using Json = nlohmann::ordered_json;

// Names in a model need not be UTF-8.
std::string text_of(const Json& report) {
  return report.dump(-1, ' ', false, Json::error_handler_t::replace);
}

Json describe(const std::vector<Declaration>& declarations) {
  Json all = Json::array();
  for (const auto& [name, dtype, shape, usual] : declarations) {
    Json sizes = shape ? Json::array() : Json();
    if (shape)
      for (const Declaration::Size& size : *shape)
        sizes.push_back(size.value >= 0 ? Json(size.value)
                                        : Json(size.name.empty() ? "?" : size.name));
    all.push_back(
        {{"name", name}, {"dtype", dtype ? Json(name_of(*dtype)) : Json()}, {"shape", sizes}});
    if (shape &&
        std::ranges::count(*shape, "", &Declaration::Size::denotation) < std::ssize(*shape))
      for (const Declaration::Size& size : *shape)
        all.back()["denotations"].push_back(size.denotation);
  }
  return all;
}

Json describe(const Calibration& calibration) {
  constexpr const char* kReasons[] = {"",
                                      "loses too much",
                                      "is grouped",
                                      "follows attention",
                                      "could not be measured",
                                      "has no 8-bit kernel on this device"};
  Json quantised = Json::array();
  Json kept = Json::array();
  for (const CalibratedLayer& layer : calibration.layers) {
    Json entry{{"node", layer.node}};
    if (layer.error > 0) entry["error"] = layer.error;
    const bool is_kept = layer.verdict != CalibratedLayer::Verdict::Quantised;
    if (is_kept) entry["reason"] = kReasons[static_cast<size_t>(layer.verdict)];
    (is_kept ? kept : quantised).push_back(entry);
  }
  return {{"samples", calibration.samples},
          {"error", calibration.error},
          {"quantised", quantised},
          {"kept", kept}};
}

int64_t with_calibration(const Engine& engine, int64_t peak_bytes) {
  return std::max(peak_bytes, engine.calibration() ? engine.calibration()->peak_bytes : 0);
}

Json describe(const Engine& engine) {
  const Calibration* calibration = engine.calibration();
  const Precision precision = calibration ? calibration->precision : engine.backend().precision();
  Json report{{"device", engine.backend().name()}, {"precision", name_of(precision)}};
  report["warnings"] = engine.backend().warnings();
  if (const std::optional<GpuSetup> gpu = engine.backend().gpu_setup())
    report.update({{"card", gpu->card}, {"libraries", gpu->libraries}});
  if (calibration) report["calibration"] = describe(*calibration);
  return report;
}

Json describe(const std::vector<SweepUsage>& sweeps) {
  constexpr const char* kKinds[] = {"kept", "tensor", "workspace"};
  Json all = Json::array();
  for (const SweepUsage& sweep : sweeps) {
    Json steps = Json::array();
    for (const OriginPtr& origin : sweep.steps) steps.push_back(origin->name);
    Json buffers = Json::array();
    for (const auto& [kind, origin, block] : sweep.buffers)
      buffers.push_back({{"node", origin->name},
                         {"kind", kKinds[static_cast<size_t>(kind)]},
                         {"offset", block.offset},
                         {"bytes", block.bytes},
                         {"first_step", block.life.begin},
                         {"end_step", block.life.end}});
    all.push_back({{"tiles", sweep.tiles},
                   {"arena_bytes", sweep.arena_bytes},
                   {"kept_bytes", sweep.kept_bytes},
                   {"steps", steps},
                   {"buffers", buffers}});
  }
  return all;
}

Json describe(const ModelSummary& summary) {
  return {{"format", summary.format},
          {"producer", summary.producer},
          {"opsets", summary.opsets},
          {"inputs", describe(summary.inputs)},
          {"optional_inputs", describe(summary.optional_inputs)},
          {"outputs", describe(summary.outputs)},
          {"operators", summary.operators},
          {"weights", {{"tensors", summary.weight_tensors}, {"bytes", summary.weight_bytes}}},
          {"about", summary.about},
          {"metadata", summary.metadata},
          {"unsupported", summary.unsupported}};
}

}  // namespace

std::string inspection_report(const ModelSummary& summary) { return text_of(describe(summary)); }

std::string model_report(const ModelSummary& summary, const Graph* graph, const EngineFile& file) {
  Json report = describe(summary);
  report["saved_options"] = Options::saved_in(file.sections);
  report["files"] = file.source->paths_read;
  Json& nodes = report["nodes"] = Json::array();
  for (const OriginPtr& node : summary.nodes) nodes.push_back({node->name, node->op});
  std::vector<Declaration> inferred = summary.outputs;
  for (size_t i = 0; graph && i < inferred.size(); ++i) {
    const TensorType& type = graph->type_of(graph->outputs[i]);
    inferred[i].dtype = type.dtype;
    inferred[i].shape.emplace();
    for (const Dim& size : type.shape) inferred[i].shape->push_back({size.value().value_or(-1)});
  }
  report["inferred_outputs"] = describe(inferred);
  return text_of(report);
}

std::string system_report() {
  Json gpu = Json::array();
  for (const auto& [name, found, problem, advice] : cuda::diagnose())
    gpu.push_back({{"name", name}, {"found", found}, {"problem", problem}, {"advice", advice}});
  constexpr const char* kInstructions[] = {"baseline", "avx2", "avx512"};
  return text_of({{"version", KEEL_VERSION},
                  {"cpu",
                   {{"instructions", kInstructions[static_cast<size_t>(cpu::choose_isa())]},
                    {"cores", os::available_cores()},
                    {"free_bytes", os::free_memory()}}},
                  {"cuda", gpu}});
}

std::string gpu_report() {
  Json report{{"has_driver", cuda::has_driver()}, {"problem", ""}};
  try {
    cuda::require_likely_gpu();
  } catch (const Error& error) {
    if (error.code() != Code::DeviceUnavailable) throw;
    report["problem"] = error.what();
  }
  return text_of(report);
}

std::string plan_report(Engine& engine, const Forecast& forecast) {
  const auto or_null = [](std::optional<int64_t> number) {
    return number ? Json(*number) : Json();
  };
  Json outputs = Json::array();
  for (const auto& [name, dtype, shape] : forecast.outputs) {
    Json sizes = Json::array();
    for (const std::optional<int64_t>& size : shape) sizes.push_back(or_null(size));
    outputs.push_back({{"name", name}, {"dtype", name_of(dtype)}, {"shape", sizes}});
  }
  Json report = describe(engine);
  const std::optional<int64_t> peak = forecast.peak_bytes();
  report.update({{"peak_bytes", peak ? Json(with_calibration(engine, *peak)) : Json()},
                 {"peak_is_exact", forecast.is_exact},
                 {"weight_bytes", forecast.weight_bytes},
                 {"arena_bytes", or_null(forecast.arena_bytes)},
                 {"peak_node", forecast.peak ? forecast.peak->name : ""},
                 {"context_bytes", engine.backend().context_bytes()},
                 {"budget_bytes", or_null(engine.budget().limit())},
                 {"tiles", std::max<size_t>(forecast.tiles, 1)},
                 {"steps", forecast.steps},
                 {"pauses", forecast.pauses},
                 {"untiled_arena_bytes", forecast.untiled_arena_bytes},
                 {"parked_bytes", forecast.parked_bytes},
                 {"estimated_slowdown", forecast.slowdown},
                 {"outputs", outputs},
                 {"stages", describe(forecast.sweeps)}});
  return text_of(report);
}

std::string statistics_report(Engine& engine) {
  const Allocator::Usage usage = engine.allocator().usage();
  Json report = describe(engine);
  report.update({{"peak_bytes", with_calibration(engine, usage.peak_bytes)},
                 {"held_bytes", usage.held_bytes},
                 {"allocations", usage.allocations},
                 {"context_s", engine.backend().context_seconds()}});
  return text_of(report);
}

std::string profile_report(const std::vector<ProfileEntry>& entries,
                           const std::optional<Peaks>& peaks) {
  Json kernels = Json::array();
  for (const auto& [time, origins, work] : entries) {
    Json nodes = Json::array();
    for (const OriginPtr& origin : origins) nodes.push_back(origin->name);
    kernels.push_back({{"kernel", time.kernel},
                       {"ms", time.milliseconds},
                       {"nodes", nodes},
                       {"operations", work.operations},
                       {"bytes", work.bytes}});
    if (peaks && time.milliseconds > 0)
      kernels.back()["of_peak"] =
          1e3 / time.milliseconds *
          std::max(work.operations / peaks->operations, work.bytes / peaks->bytes);
  }
  Json report{{"kernels", kernels}};
  if (peaks)
    report.update(
        {{"peak_operations_per_s", peaks->operations}, {"peak_bytes_per_s", peaks->bytes}});
  return text_of(report);
}

}  // namespace keel::core
