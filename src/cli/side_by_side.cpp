// `keel compare`.
#include <algorithm>
#include <cmath>
#include <set>

#include "cli/commands.h"
#include "cli/json_report.h"
#include "cli/progress.h"
#include "platform/folder.h"
#include "vision/files.h"
#include "vision/model/network.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

using vision::format;

struct Gap {
  double largest = 0;
  double relative = 0;  // The L2 norm of the difference, over that of the first.
};

// It is infinite if the shapes differ, or only one side is finite somewhere.
Gap gap_between(const Tensor& first, const Tensor& second) {
  if (first.shape() != second.shape()) return {INFINITY, INFINITY};
  const std::array wide{first.cast(KEEL_FLOAT64), second.cast(KEEL_FLOAT64)};
  const std::span<const double> a = wide[0].data<double>();
  const std::span<const double> b = wide[1].data<double>();
  Gap gap;
  double energy = 0;
  for (size_t i = 0; i < a.size(); ++i) {
    if (std::isfinite(a[i])) energy += a[i] * a[i];
    if (a[i] == b[i] || (std::isnan(a[i]) && std::isnan(b[i]))) continue;
    const double difference = std::abs(a[i] - b[i]);
    if (!std::isfinite(difference)) return {INFINITY, INFINITY};
    gap.largest = std::max(gap.largest, difference);
    gap.relative += difference * difference;
  }
  if (gap.largest > 0) gap.relative = std::sqrt(gap.relative / energy);
  return gap;
}

// A flag that is given once names what is compared with the plain choice, unless the other flag
// has two values.
std::array<Arguments, 2> sides_of(const Arguments& arguments) {
  std::vector<std::string> devices = arguments.devices;
  std::vector<std::string> precisions = arguments.precisions;
  if (devices.size() < 2 && precisions.size() < 2) {
    if (!precisions.empty() && precisions[0] != "fp32")
      precisions.insert(precisions.begin(), "fp32");
    else if (devices.empty())
      precisions = {"fp32", "fp16"};
    else
      devices.insert(devices.begin(), devices[0] == "cpu" ? "reference" : "cpu");
  }
  std::array sides{arguments, arguments};
  for (const auto& [key, values] : {std::pair{"device", devices}, {"precision", precisions}}) {
    if (values.empty()) continue;
    sides[0].options[key] = values.front();
    sides[1].options[key] = values.back();
  }
  return sides;
}

// One way to run the model.
struct Side {
  Side(const Model& given, const Arguments& arguments, const Feed& feed) : model(given) {
    const Engine engine = engine_for(model, arguments, [&] { return feed; });
    Session session(engine);
    outputs = session.run(feed.tensors, feed.names);
    session.time_ms();
    report = parse(session.statistics());
    report["ms"] = session.time_ms();
    for (const auto& [key, value] : arguments.options)
      if (key != "calibration") options.set(key, value);
    if (!report.contains("calibration")) return;
    // More outputs would change which layers are quantised, so it keeps this calibration.
    const vision::PendingFile saved(core::os::temporary_folder() + "compare.keel");
    engine.save(model, saved.path());
    model = Model(saved.path());
  }

  std::string name() const {
    return text(report.at("device")) + " " + text(report.at("precision"));
  }

  Model model;
  Options options;
  std::vector<Tensor> outputs;
  Json report;
};

// The model at the feed's shapes, whose outputs are the results of these nodes.
Model exposing(const Model& model, const Feed& feed, const Shape& nodes) {
  vision::Graph graph;
  vision::Values inputs;
  for (const Model::Input& input : model.inputs()) {
    const Tensor& fed =
        feed.tensors.at(std::ranges::find(feed.names, input.name) - feed.names.begin());
    inputs.push_back(graph.input(input.name, fed.dtype(), fed.shape()));
  }
  const vision::Values results = graph.call(model, inputs, false, nodes);
  for (const vision::Value& result : std::span(results).last(nodes.size())) graph.output(result);
  return graph.finish();
}

// Null if no node's result is further apart than the tolerance.
Json first_parting(const std::array<Side, 2>& sides, const Feed& feed, double tolerance) {
  constexpr double kMostElementsAtOnce = 1 << 26;
  const auto names = vision::Network(sides[0].model).nodes;
  Shape nodes;
  for (int64_t node = 0; node < std::ssize(names); ++node)
    if (names[node].second != "Constant") nodes.push_back(node);
  const std::vector<vision::Port> results =
      vision::Network(exposing(sides[0].model, feed, nodes)).outputs;

  for (size_t next = 0; next < nodes.size();) {
    Shape chosen;
    for (double elements = 0; next < nodes.size() && elements < kMostElementsAtOnce; ++next) {
      double own = 1;
      for (const int64_t size : results[next].shape) own *= static_cast<double>(std::abs(size));
      elements += own;
      chosen.push_back(nodes[next]);
    }
    const auto run = [&](const Side& side) {
      return Session(Engine(exposing(side.model, feed, chosen), side.options))
          .run(feed.tensors, feed.names);
    };
    const std::array values{run(sides[0]), run(sides[1])};
    for (size_t i = 0; i < chosen.size(); ++i)
      if (const Gap gap = gap_between(values[0][i], values[1][i]); gap.relative > tolerance)
        return {{"node", names[chosen[i]].first},
                {"op", names[chosen[i]].second},
                {"position", chosen[i]},
                {"largest_difference", gap.largest},
                {"relative_l2", gap.relative}};
  }
  return nullptr;
}

std::string figure(const Json& value) {
  return std::isfinite(value.get<double>()) ? format("{:.3g}", value.get<double>()) : "unbounded";
}

void print_comparison(const std::array<Side, 2>& sides, const Json& report) {
  const auto row = [&](const char* title, const std::function<std::string(const Side&)>& cell) {
    return std::vector<std::string>{title, cell(sides[0]), cell(sides[1])};
  };
  Table table{
      row("", &Side::name),
      row("ms", [](const Side& side) { return figure(side.report.at("ms")); }),
      row("peak", [](const Side& side) { return short_size(side.report.at("peak_bytes")); }),
      {},
      {"output", "largest difference", "relative L2"}};
  for (const Json& output : report.at("outputs"))
    table.push_back({text(output.at("name")), figure(output.at("largest_difference")),
                     figure(output.at("relative_l2"))});
  const Json& first = report.at("first_difference");
  const std::string tolerance = figure(report.at("tolerance"));
  table.emplace_back();
  if (!first.is_null())
    table.push_back({format(
        "They first part at node \"{}\" ({}), by a relative L2 of {}; --tolerance is {}.",
        text(first.at("node")), text(first.at("op")), figure(first.at("relative_l2")), tolerance)});
  else if (report.at("agree"))
    table.push_back(
        {format("They agree within a relative L2 of {}, which --tolerance sets.", tolerance)});
  else
    table.push_back(
        {"With each node's result kept they agree, so they part by what is rounded between fused "
         "nodes."});
  print_table(std::move(table));
}

}  // namespace

void compare_command(const Arguments& arguments) {
  const Interruptible interruptible(arguments.time_limit);
  const Stopwatch watch;
  const Model model = load_model(arguments);
  const Feed feed = full_feed(model, arguments, watch);
  const std::array<Arguments, 2> ways = sides_of(arguments);
  const std::array sides{Side(model, ways[0], feed), Side(model, ways[1], feed)};

  std::set<std::string> warnings;
  for (const Side& side : sides)
    for (const Json& warning : side.report.at("warnings"))
      if (warnings.insert(text(warning)).second) print_warning(text(warning));
  if (sides[0].name() == sides[1].name())
    print_warning("both sides ran as " + sides[0].name() +
                  ", so this compares nothing; the CPU has no tf32 or fp16");

  const double tolerance = arguments.tolerance.relative.value_or(1e-3);
  Json outputs = Json::array();
  bool agree = true;
  for (size_t i = 0; i < sides[0].outputs.size(); ++i) {
    const Gap gap = gap_between(sides[0].outputs[i], sides[1].outputs[i]);
    agree = agree && gap.relative <= tolerance;
    outputs.push_back({{"name", sides[0].outputs[i].name()},
                       {"largest_difference", gap.largest},
                       {"relative_l2", gap.relative}});
  }
  const Json report{{"sides", {sides[0].report, sides[1].report}},
                    {"outputs", outputs},
                    {"tolerance", tolerance},
                    {"agree", agree},
                    {"first_difference", agree ? Json() : first_parting(sides, feed, tolerance)}};
  if (arguments.json) return print_json(report);
  print_comparison(sides, report);
}

}  // namespace keel::cli
