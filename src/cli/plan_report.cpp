#include <fmt/format.h>

#include <algorithm>
#include <set>

#include "cli/json_report.h"
#include "cli/plan_page.h"
#include "cli/report.h"

namespace keel::cli {
namespace {

constexpr size_t kLargestListed = 8;

Table summary_of(const Json& report) {
  Table table = device_rows(report);
  const auto bound = [&](const Json& bytes) {
    if (bytes.is_null())
      return std::string("not known: the data decide, and the model gives no bound");
    return (report.at("peak_is_exact") ? "" : "at most ") + size_text(bytes);
  };
  table.insert(table.end(), {{"peak", bound(report.at("peak_bytes"))},
                             {"  weights", size_text(report.at("weight_bytes"))},
                             {"  arena", bound(report.at("arena_bytes"))},
                             {"  fullest at", text(report.at("peak_node"))},
                             {"budget", size_text(report.at("budget_bytes"))}});
  if (text(report.at("device")).starts_with("cuda")) {
    const Json& bytes = report.at("context_bytes");
    table.push_back({"CUDA context",
                     (bytes == 0 ? "not measured" : size_text(bytes)) + ", outside the budget"});
  }
  table.push_back({"tiles", text(report.at("tiles"))});
  if (report.at("tiles") > 1) {
    table.push_back({"  untiled arena", size_text(report.at("untiled_arena_bytes"))});
    table.push_back(
        {"  estimated time",
         fmt::format("{:.2f} times the untiled", report.at("estimated_slowdown").get<double>())});
  }
  if (report.at("parked_bytes") > 0)
    table.push_back({"  parked on the host", size_text(report.at("parked_bytes"))});
  table.push_back({"steps", text(report.at("steps"))});
  if (report.at("pauses") > 0) table.push_back({"pauses", text(report.at("pauses"))});
  return table;
}

Table stages_of(const Json& report) {
  Table table{{"stage", "tiles", "steps", "arena", "of it kept", "ends at"}};
  for (const Json& stage : report.at("stages"))
    table.push_back({std::to_string(table.size()), text(stage.at("tiles")),
                     std::to_string(stage.at("steps").size()), short_size(stage.at("arena_bytes")),
                     short_size(stage.at("kept_bytes")), text(stage.at("steps").back())});
  return table;
}

// Each node's buffer once, where it is largest.
Table largest_of(const std::vector<PlanPage::Stage>& stages) {
  std::multimap<int64_t, std::pair<size_t, const PlanPage::Buffer*>, std::greater<>> all;
  for (size_t i = 0; i < stages.size(); ++i)
    for (const PlanPage::Buffer& buffer : stages[i].buffers)
      all.insert({buffer.bytes, {i, &buffer}});
  Table table{{"buffer", "stage", "kind", "of node"}};
  std::set<std::pair<std::string, std::string>> listed;
  for (const auto& [bytes, found] : all) {
    const auto& [stage, buffer] = found;
    if (listed.size() < kLargestListed && listed.emplace(buffer->node, buffer->kind).second)
      table.push_back({short_size(bytes), std::to_string(stage + 1), buffer->kind, buffer->node});
  }
  return table;
}

PlanPage page_of(const Json& report) {
  const Json& budget = report.at("budget_bytes");
  PlanPage page{.weight_bytes = report.at("weight_bytes"),
                .budget_bytes = budget.is_null() ? 0 : budget.get<int64_t>(),
                .summary = summary_of(report),
                .stage_table = stages_of(report)};
  for (const Json& stage : report.at("stages")) {
    page.stages.push_back({stage.at("tiles"), std::ssize(stage.at("steps"))});
    for (const Json& buffer : stage.at("buffers"))
      page.stages.back().buffers.push_back({buffer.at("node"), buffer.at("kind"),
                                            buffer.at("offset"), buffer.at("bytes"),
                                            buffer.at("first_step"), buffer.at("end_step")});
  }
  page.largest = largest_of(page.stages);
  return page;
}

}  // namespace

void report_plan(const std::string& plan, bool json) {
  const Json report = parse(plan);
  if (json) return print_json(report);
  PlanPage page = page_of(report);
  add_tensor_rows(page.summary, "output", report.at("outputs"));
  print_table(page.summary);
  if (page.stages.empty()) return;
  for (const Table& table : {page.stage_table, page.largest}) {
    print("\n");
    print_table(table);
  }
}

std::string plan_html(const std::string& plan, const std::string& model) {
  PlanPage page = page_of(parse(plan));
  page.model = model;
  return html_of(page);
}

}  // namespace keel::cli
