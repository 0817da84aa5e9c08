#include "cli/answers.h"

#include <charconv>
#include <cmath>

#include "cli/json_report.h"

namespace keel::cli {

std::string quoted(std::string_view text) { return Json(valid_utf8(text)).dump(-1, ' ', true); }

std::string json_number(float value, std::optional<int> decimals) {
  if (!std::isfinite(value)) return "null";
  if (!decimals) return vision::format("{}", value);
  // fmt takes several times as long over a fixed number of decimals.
  char text[64];
  return {text,
          std::to_chars(text, std::end(text), value, std::chars_format::fixed, *decimals).ptr};
}

std::string json_list(std::span<const float> values, std::optional<int> decimals) {
  std::string text = "[";
  for (const float value : values) {
    if (text.size() > 1) text += ',';
    text += json_number(value, decimals);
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

void Answers::print(const std::string& text) {
  introduce();
  cli::print(is_json_ ? "{" + text + "," + common_fields_ + "}\n" : "\n" + text);
}

void Answers::print(const std::string& fields, const std::function<Table()>& table) {
  print(is_json_ ? fields : table_text(table()));
}

void Answers::print(const Item& item, const std::string& fields,
                    const std::function<Table()>& table) {
  print(text_of(item, fields, table));
}

std::string Answers::text_of(const Item& item, const std::string& fields,
                             const std::function<Table()>& table) const {
  if (!is_json_) {
    Table rows = table();
    std::string title = item.job.input;
    if (item.frame) title += vision::format(", frame {} at {:.3f} s", *item.frame, item.seconds);
    if (!item.job.output.empty()) title += " -> " + item.job.output;
    rows.insert(rows.begin(), {title});
    return table_text(std::move(rows));
  }
  std::string lead = R"("image":)" + cli::quoted(item.job.input);
  if (item.frame) lead += vision::format(R"(,"frame":{},"time":{:.6f})", *item.frame, item.seconds);
  if (item.dropped) lead += vision::format(R"(,"dropped":{})", *item.dropped);
  if (!item.job.output.empty()) lead += R"(,"output":)" + cli::quoted(item.job.output);
  return lead + "," + fields;
}

std::string Answers::peak_field() const {
  return R"("peak_bytes":)" + parse(pipeline_.statistics()).at("peak_bytes").dump();
}

std::vector<std::string> Answers::peak_row() const {
  return {"peak", size_text(parse(pipeline_.statistics()).at("peak_bytes"))};
}

}  // namespace keel::cli
