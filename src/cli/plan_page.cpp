#include "cli/plan_page.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>

namespace keel::cli {
namespace {

constexpr const char* kHead = R"(<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --faint: #8884; }
body { font: 15px/1.45 system-ui, sans-serif; max-width: 68em; margin: 2em auto; padding: 0 1em; }
h1 { font-size: 1.5em; overflow-wrap: anywhere; }
h2 { font-size: 1.15em; margin: 1.8em 0 .5em; }
table { border-collapse: collapse; }
th, td { text-align: left; padding: .2em 1.4em .2em 0; border-bottom: 1px solid var(--faint); }
td { white-space: pre-wrap; overflow-wrap: anywhere; }
svg { width: 100%; font-size: 12px; fill: currentColor; }
line { stroke: var(--faint); }
line.budget { stroke: #d1453b; stroke-dasharray: 6 4; }
rect { stroke: Canvas; stroke-width: .5; }
rect:hover { opacity: .7; }
.weights { color: #8a8f98; }
.kept { color: #d98a1f; }
.tensor { color: #3b82c4; }
.workspace { color: #4aa36b; }
</style>
)";

constexpr const char* kLegend = R"(<p>Each rectangle is a buffer: its width is the steps that use
it, and its height is its bytes, at their place in memory. A tiled stage shows its fullest tile.</p>
<p><b class="weights">■</b> weights &ensp; <b class="kept">■</b> kept whole between tiles &ensp;
<b class="tensor">■</b> tensors &ensp; <b class="workspace">■</b> workspaces</p>
)";

std::string escaped(std::string_view text) {
  std::string result;
  for (const char c : printable(text))
    result += std::string_view("&<>\"'").find(c) == std::string_view::npos
                  ? std::string(1, c)
                  : fmt::format("&#{};", static_cast<int>(c));
  return result;
}

std::string table_of(const Table& table, bool has_heading) {
  std::string html = "<table>\n";
  for (const auto& row : table) {
    html += "<tr>";
    const char* tag = has_heading && &row == table.data() ? "th" : "td";
    for (const std::string& cell : row) html += fmt::format("<{0}>{1}</{0}>", tag, escaped(cell));
    html += "</tr>\n";
  }
  return html + "</table>\n";
}

class Chart {
 public:
  explicit Chart(const PlanPage& page) : page_(page), top_(page.weight_bytes + 1) {
    for (const PlanPage::Stage& stage : page.stages) {
      steps_ += stage.steps;
      for (const PlanPage::Buffer& buffer : stage.buffers)
        top_ = std::max(top_, page.weight_bytes + buffer.offset + buffer.bytes);
    }
    // A budget far above the peak would flatten the picture.
    if (page.budget_bytes / 2 <= top_) top_ = std::max(top_, page.budget_bytes);
  }

  std::string svg() const {
    std::string html =
        fmt::format("<svg viewBox=\"0 0 {} {}\" role=\"img\" aria-label=\"Memory over time\">\n",
                    kRight + 10, kBottom + 40);
    const auto tick = static_cast<int64_t>(std::bit_ceil<uint64_t>(top_ / 8 + 1));
    for (int64_t i = 0; i <= top_ / tick; ++i)
      html += level(i * tick, "") + label(kLeft - 6, y(i * tick) + 4, "end", short_size(i * tick));
    html +=
        rectangle({"weights", "weights", -page_.weight_bytes, page_.weight_bytes, 0, steps_}, 0);
    int64_t start = 0;
    for (const PlanPage::Stage& stage : page_.stages) {
      for (const PlanPage::Buffer& buffer : stage.buffers) html += rectangle(buffer, start);
      html += caption(stage, start);
      start += stage.steps;
    }
    if (page_.budget_bytes > 0 && page_.budget_bytes <= top_)
      html += level(page_.budget_bytes, "budget") +
              label(kRight, y(page_.budget_bytes) - 5, "end", "budget");
    return html + "</svg>\n";
  }

 private:
  static constexpr double kLeft = 70;
  static constexpr double kRight = 1000;
  static constexpr double kTop = 20;
  static constexpr double kBottom = 440;

  double x(int64_t step) const {
    return kLeft + (kRight - kLeft) * static_cast<double>(step) / static_cast<double>(steps_);
  }
  double y(int64_t bytes) const {
    return kBottom - (kBottom - kTop) * static_cast<double>(bytes) / static_cast<double>(top_);
  }

  static std::string label(double left, double down, const char* anchor, const std::string& text) {
    return fmt::format("<text x=\"{:.1f}\" y=\"{:.1f}\" text-anchor=\"{}\">{}</text>\n", left, down,
                       anchor, escaped(text));
  }

  std::string level(int64_t bytes, const char* kind) const {
    return fmt::format(
        "<line class=\"{0}\" x1=\"{1}\" x2=\"{2}\" y1=\"{3:.1f}\" y2=\"{3:.1f}\"/>\n", kind, kLeft,
        kRight, y(bytes));
  }

  std::string rectangle(const PlanPage::Buffer& buffer, int64_t start) const {
    const int64_t low = page_.weight_bytes + buffer.offset;
    return fmt::format(
        "<rect class=\"{}\" x=\"{:.2f}\" y=\"{:.2f}\" width=\"{:.2f}\" height=\"{:.2f}\">"
        "<title>{}: {}</title></rect>\n",
        escaped(buffer.kind), x(start + buffer.first_step), y(low + buffer.bytes),
        x(buffer.end_step) - x(buffer.first_step), y(low) - y(low + buffer.bytes),
        escaped(buffer.node), short_size(buffer.bytes));
  }

  std::string caption(const PlanPage::Stage& stage, int64_t start) const {
    constexpr double kNarrowest = 48;
    const double left = x(start);
    const double right = x(start + stage.steps);
    std::string html = fmt::format("<line x1=\"{0:.1f}\" x2=\"{0:.1f}\" y1=\"{1}\" y2=\"{2}\"/>\n",
                                   left, kTop, kBottom + 34);
    if (right - left < kNarrowest) return html;
    const double middle = (left + right) / 2;
    return html +
           label(middle, kBottom + 16, "middle",
                 fmt::format("stage {}", &stage - page_.stages.data() + 1)) +
           label(middle, kBottom + 31, "middle",
                 fmt::format("{} tile{}", stage.tiles, stage.tiles == 1 ? "" : "s"));
  }

  const PlanPage& page_;
  int64_t top_;
  int64_t steps_ = 0;
};

}  // namespace

std::string html_of(const PlanPage& page) {
  std::string html = kHead;
  html += fmt::format("<title>Memory plan of {0}</title>\n<h1>Memory plan of {0}</h1>\n",
                      escaped(page.model));
  html += table_of(page.summary, false);
  if (page.stages.empty()) return html;
  return html + "<h2>Memory over time</h2>\n" + Chart(page).svg() + kLegend + "<h2>Stages</h2>\n" +
         table_of(page.stage_table, true) + "<h2>Largest buffers</h2>\n" +
         table_of(page.largest, true);
}

}  // namespace keel::cli
