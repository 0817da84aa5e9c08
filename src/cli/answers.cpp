#include "cli/answers.h"

#include <cmath>

#include "cli/json_report.h"

namespace keel::cli {

std::string quoted(std::string_view text) { return Json(valid_utf8(text)).dump(-1, ' ', true); }

std::string json_number(float value, int decimals) {
  return std::isfinite(value) ? vision::format("{:.{}f}", value, decimals) : "null";
}

std::string json_list(std::span<const float> values, const char* pattern) {
  std::string text = "[";
  for (const float value : values) {
    if (text.size() > 1) text += ',';
    text += std::isfinite(value) ? vision::format(pattern, value) : "null";
  }
  return text + "]";
}

std::string percent(float share) { return vision::format("  {:5.1f}%", 100 * share); }

Table table_of_classes(const std::vector<vision::Class>& classes) {
  Table table;
  for (const vision::Class& each : classes) table.push_back({percent(each.score), each.label});
  return table;
}

void Answers::introduce() {
  if (!common_fields_.empty()) return;
  const Json statistics = parse(pipeline_.statistics());
  if (statistics.empty()) vision::fail(KEEL_INVALID_INPUT, "there was no image to calibrate on");
  const Json assumed = assumed_flags(pipeline_.assumed());
  common_fields_ =
      vision::format(R"("device":{},"precision":{},"assumed":{})", statistics.at("device").dump(),
                     statistics.at("precision").dump(), assumed.dump());
  if (is_json_) {
    for (const Json& warning : statistics.at("warnings")) print_warning(text(warning));
    return;
  }
  Table table = device_rows(statistics);
  add_assumed_row(table, assumed);
  print_table(std::move(table));
}

void Answers::print(const std::string& fields, const std::function<Table()>& table) {
  introduce();
  if (is_json_) return cli::print("{" + fields + "," + common_fields_ + "}\n");
  cli::print("\n");
  print_table(table());
}

void Answers::print(const Item& item, const std::string& fields,
                    const std::function<Table()>& table) {
  std::string lead = R"("image":)" + cli::quoted(item.job.input);
  if (item.frame) lead += vision::format(R"(,"frame":{},"time":{:.6f})", *item.frame, item.seconds);
  if (item.dropped) lead += vision::format(R"(,"dropped":{})", *item.dropped);
  if (!item.job.output.empty()) lead += R"(,"output":)" + cli::quoted(item.job.output);
  print(lead + "," + fields, [&] {
    Table rows = table();
    std::string title = item.job.input;
    if (item.frame) title += vision::format(", frame {} at {:.3f} s", *item.frame, item.seconds);
    if (!item.job.output.empty()) title += " -> " + item.job.output;
    rows.insert(rows.begin(), {title});
    return rows;
  });
}

std::string Answers::peak_field() const {
  return R"("peak_bytes":)" + parse(pipeline_.statistics()).at("peak_bytes").dump();
}

std::vector<std::string> Answers::peak_row() const {
  return {"peak", size_text(parse(pipeline_.statistics()).at("peak_bytes"))};
}

}  // namespace keel::cli
