#include "cli/report.h"

#include <fmt/format.h>

#include <algorithm>

#include "cli/json_report.h"

namespace keel::cli {
namespace {

void print_kernels(const Json& report) {
  const Json& kernels = report.at("kernels");
  std::multimap<double, const Json*, std::greater<>> slowest_first;
  double total = 0;
  for (const Json& kernel : kernels)
    total += slowest_first.emplace(kernel.at("ms").get<double>(), &kernel)->first;
  Table table{{}, {"       ms", " share", "kernel", "nodes"}};
  for (const auto& [ms, kernel] : slowest_first)
    table.push_back({fmt::format("{:9.4f}", ms),
                     fmt::format("{:5.1f}%", total > 0 ? 100 * ms / total : 0),
                     text(kernel->at("kernel")), joined(kernel->at("nodes"))});
  table.push_back({fmt::format("{:9.4f}", total), "100.0%",
                   fmt::format("{} kernels, timed one by one", kernels.size())});
  if (report.contains("peak_operations_per_s")) {
    auto row = table.begin() + 1;
    const auto add = [&](const std::string& cell) {
      row->insert(row->begin() + 2, cell);
      ++row;
    };
    add("of peak");
    for (const auto& [ms, kernel] : slowest_first)
      add(fmt::format("{:6.0f}%", 100 * kernel->value("of_peak", 0.0)));
    add("");
    table.back().push_back(fmt::format("peak: {:.0f} GFLOP/s, or {:.0f} GB/s",
                                       report.at("peak_operations_per_s").get<double>() / 1e9,
                                       report.at("peak_bytes_per_s").get<double>() / 1e9));
  }
  print_table(std::move(table));
}

const char* name_of(Verdict verdict) {
  constexpr const char* kNames[] = {"passed", "failed", "unsupported"};
  return kNames[static_cast<size_t>(verdict)];
}

}  // namespace

Json assumed_flags(const std::map<std::string, std::string>& settings) {
  Json flags = Json::object();
  for (const auto& [key, value] : settings) flags["--" + key] = value;
  return flags;
}

void add_assumed_row(Table& table, const Json& flags) {
  std::string words;
  for (const auto& [flag, value] : flags.items()) words += flag + ' ' + text(value) + ' ';
  if (!words.empty()) table.push_back({"assumed", words + "(give any of these to change it)"});
}

void report_run(const std::string& statistics, const std::vector<Tensor>& outputs,
                const std::vector<std::string>& files, const RunOrigin& origin, bool json) {
  Json report = parse(statistics);
  const Json assumed = assumed_flags(origin.assumed);
  if (!assumed.empty()) report["assumed"] = assumed;
  if (!origin.image.empty()) report["image"] = valid_utf8(origin.image);
  Json& described = report["outputs"] = Json::array();
  for (size_t i = 0; i < outputs.size(); ++i)
    described.push_back({{"name", outputs[i].name()},
                         {"dtype", keel_dtype_name(outputs[i].dtype())},
                         {"shape", outputs[i].shape()},
                         {"file", files[i]}});
  if (json) return print_json(report);

  Table table = device_rows(report);
  if (!origin.image.empty()) table.insert(table.begin(), {"image", origin.image});
  add_assumed_row(table, assumed);
  table.push_back({"peak", size_text(report.at("peak_bytes"))});
  add_tensor_rows(table, "output", described);
  print_table(std::move(table));
}

void report_benchmark(Benchmark benchmark, bool json) {
  std::vector<double>& samples = benchmark.samples_ms;
  std::ranges::sort(samples);
  const size_t runs = samples.size();
  const double median = (samples[(runs - 1) / 2] + samples[runs / 2]) / 2;
  const double p99 = samples[runs - 1 - runs / 100];
  const double rate = static_cast<double>(runs) / benchmark.timed_seconds;

  Json report = parse(benchmark.statistics_after);
  report.update({{"median_ms", median},
                 {"p99_ms", p99},
                 {"min_ms", samples.front()},
                 {"runs", runs},
                 {"runs_per_s", rate},
                 {"sessions", benchmark.sessions},
                 {"transfers", benchmark.transfers},
                 {"changing_inputs", benchmark.changing_inputs},
                 {"build_s", benchmark.build_seconds},
                 {"warm_allocations",
                  report.at("allocations").get<int64_t>() -
                      parse(benchmark.statistics_before).at("allocations").get<int64_t>()}});
  if (!benchmark.profile.empty()) report.update(parse(benchmark.profile));
  if (json) return print_json(report);

  const double context = report.at("context_s");
  Table table = device_rows(report);
  table.insert(
      table.end(),
      {{"median", fmt::format("{:.4f} ms", median)},
       {"p99", fmt::format("{:.4f} ms", p99)},
       {"fastest", fmt::format("{:.4f} ms", samples.front())},
       {"runs", fmt::format("{}, {} transfers", runs, benchmark.transfers ? "with" : "without")},
       {"build",
        fmt::format(
            "{:.2f} s{}", benchmark.build_seconds,
            context > 0 ? fmt::format(", {:.2f} s of it for the CUDA context", context) : "")},
       {"peak", size_text(report.at("peak_bytes"))},
       {"warm allocations", text(report.at("warm_allocations"))}});
  if (benchmark.sessions > 1)
    table.push_back({"throughput", fmt::format("{:.1f} runs a second, from {} sessions", rate,
                                               benchmark.sessions)});
  if (!benchmark.changing_inputs.empty())
    table.push_back(
        {"changing inputs", fmt::format("{}", fmt::join(benchmark.changing_inputs, ", "))});
  print_table(std::move(table));
  if (!benchmark.profile.empty()) print_kernels(report);
}

void report_build(const std::string& statistics, const Build& build, bool json) {
  const bool has_run = build.why_not_run.empty();
  Json report = parse(statistics);
  report.update({{"file", build.file},
                 {"file_bytes", build.file_bytes},
                 {"build_s", build.seconds},
                 {"not_run", has_run ? Json() : Json(build.why_not_run)}});
  if (json) return print_json(report);

  Table table = device_rows(report);
  table.push_back({"build", fmt::format("{:.2f} s", build.seconds)});
  table.push_back({"engine", build.file + ", " + size_text(report.at("file_bytes"))});
  if (!has_run) table.push_back({"kernels", "none are saved: " + build.why_not_run});
  print_table(std::move(table));
}

void report_inspection(const std::string& inspection, bool json) {
  const Json report = parse(inspection);
  if (json) return print_json(report);

  Table table{{"format", text(report.at("format"))}};
  if (const std::string producer = text(report.at("producer")); !producer.empty())
    table.push_back({"producer", producer});
  for (const auto& [domain, version] : report.at("opsets").items())
    table.push_back({"opset", (domain.empty() ? "ai.onnx" : domain) + " " + text(version)});
  const Json& weights = report.at("weights");
  table.push_back(
      {"weights", text(weights.at("tensors")) + " tensors, " + size_text(weights.at("bytes"))});
  add_tensor_rows(table, "input", report.at("inputs"));
  add_tensor_rows(table, "output", report.at("outputs"));
  for (const auto& [name, count] : report.at("operators").items())
    table.push_back({"operator", name, text(count)});
  for (const Json& reason : report.at("unsupported"))
    table.push_back({"unsupported", text(reason)});
  if (report.at("unsupported").empty()) table.push_back({"unsupported", "nothing"});
  print_table(std::move(table));
}

void report_case(const CaseResult& result) {
  print(fmt::format("{:<12} {}{}{}\n", name_of(result.verdict), printable(result.folder),
                    result.detail.empty() ? "" : ": ", printable(result.detail)));
}

void report_check(const std::string& device, const std::vector<CaseResult>& results, bool json) {
  const auto count = [&](Verdict verdict) {
    return std::ranges::count(results, verdict, &CaseResult::verdict);
  };
  if (json) {
    Json cases = Json::array();
    for (const CaseResult& result : results)
      cases.push_back({{"folder", result.folder},
                       {"status", name_of(result.verdict)},
                       {"detail", result.detail}});
    return print_json({{"device", device.empty() ? Json() : Json(device)},
                       {"passed", count(Verdict::Passed)},
                       {"failed", count(Verdict::Failed)},
                       {"unsupported", count(Verdict::Unsupported)},
                       {"cases", cases}});
  }
  if (!device.empty()) print(fmt::format("{:<12} {}\n", "device", device));
  const auto unsupported = count(Verdict::Unsupported);
  print(fmt::format("{} passed, {} failed{}\n", count(Verdict::Passed), count(Verdict::Failed),
                    unsupported > 0 ? fmt::format(", {} unsupported", unsupported) : ""));
}

}  // namespace keel::cli
