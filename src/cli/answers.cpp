#include "cli/answers.h"

#include "cli/json_report.h"
#include "vision/text.h"

namespace keel::cli {

std::string quoted(std::string_view text) { return Json(valid_utf8(text)).dump(-1, ' ', true); }

void Answers::introduce() {
  if (!common_fields_.empty()) return;
  const Json statistics = parse(pipeline_.statistics());
  if (statistics.empty()) vision::fail(KEEL_INVALID_INPUT, "there was no image to calibrate on");
  Json assumed = Json::object();
  std::string flags;
  for (const auto& [key, value] : pipeline_.assumed()) {
    assumed["--" + key] = value;
    flags += vision::format("--{} {} ", key, value);
  }
  common_fields_ =
      vision::format(R"("device":{},"precision":{},"assumed":{})", statistics.at("device").dump(),
                     statistics.at("precision").dump(), assumed.dump());
  if (is_json_) {
    for (const Json& warning : statistics.at("warnings")) print_warning(text(warning));
    return;
  }
  Table table = device_rows(statistics);
  if (!flags.empty()) table.push_back({"assumed", flags + "(give any of these to change it)"});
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
