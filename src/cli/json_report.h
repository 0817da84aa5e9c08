// Reading the library's JSON reports, for printing.
#pragma once

#include <fmt/core.h>

#include <nlohmann/json.hpp>
#include <string>

#include "cli/terminal.h"

namespace keel::cli {

using Json = nlohmann::ordered_json;

inline Json parse(const std::string& report) { return Json::parse(valid_utf8(report)); }

// Only ASCII is written, so that no control character reaches a terminal.
inline void print_json(const Json& report) {
  print(report.dump(-1, ' ', /*ensure_ascii=*/true, Json::error_handler_t::replace) + "\n");
}

inline std::string text(const Json& value) {
  if (value.is_null()) return "?";
  return value.is_string() ? value.get<std::string>() : value.dump();
}

inline std::string joined(const Json& values) {
  std::string result;
  for (const Json& value : values) result += (result.empty() ? "" : ", ") + text(value);
  return result;
}

inline std::string size_text(const Json& value) {
  if (value.is_null()) return "none";
  const auto bytes = value.get<int64_t>();
  return short_size(bytes) + (bytes < 1024 ? "" : " (" + value.dump() + " bytes)");
}

inline Table device_rows(const Json& report) {
  Table table{{"device", text(report.at("device"))}, {"precision", text(report.at("precision"))}};
  if (report.contains("card")) {
    std::string kernels = "for " + text(report.at("card"));
    for (const Json& library : report.at("libraries")) kernels += ", and " + text(library) + "'s";
    table.push_back({"kernels", kernels});
  }
  for (const Json& warning : report.at("warnings")) table.push_back({"warning", text(warning)});
  if (!report.contains("calibration")) return table;
  const Json& calibration = report.at("calibration");
  const size_t quantised = calibration.at("quantised").size();
  table.push_back({"  quantised", fmt::format("{} of {} layers", quantised,
                                              quantised + calibration.at("kept").size())});
  table.push_back({"  samples", text(calibration.at("samples"))});
  table.push_back({"  error", fmt::format("{:.3f}", calibration.at("error").get<double>())});
  for (const Json& layer : calibration.at("kept"))
    table.push_back({"  kept", text(layer.at("node")) + ", which " + text(layer.at("reason"))});
  return table;
}

inline void add_tensor_rows(Table& table, const char* role, const Json& tensors) {
  for (const Json& tensor : tensors) {
    const Json& shape = tensor.at("shape");
    table.push_back({role, text(tensor.at("name")), text(tensor.at("dtype")),
                     shape.is_null() ? "?" : "[" + joined(shape) + "]"});
    if (tensor.contains("file")) table.back().push_back(text(tensor.at("file")));
  }
}

// Guessed settings, by their flags.
Json assumed_flags(const std::map<std::string, std::string>& settings);
void add_assumed_row(Table& table, const Json& flags);

}  // namespace keel::cli
