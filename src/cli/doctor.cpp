#include <cmath>

#include "cli/commands.h"
#include "cli/json_report.h"
#include "vision/model/graph.h"
#include "vision/text.h"
#include "vision/video/ffmpeg.h"

namespace keel::cli {
namespace {

using vision::format;
using vision::op;

// A convolution and a product, so that each library has a part.
Model test_model() {
  constexpr int64_t kChannels = 16;
  constexpr int64_t kSide = 32;
  vision::Graph graph;
  const auto weights = [&](const Shape& shape, int64_t count) {
    std::vector<float> values(count);
    for (int64_t i = 0; i < count; ++i) values[i] = std::sin(static_cast<float>(i * i % 101)) / 8;
    return graph.floats(values, shape);
  };
  const vision::Value image = graph.input("offset", KEEL_FLOAT32, {}) +
                              weights({1, kChannels, kSide, kSide}, kChannels * kSide * kSide);
  const vision::Value filters = weights({kChannels, kChannels, 3, 3}, kChannels * kChannels * 9);
  const vision::Value features =
      op("Relu", {op("Conv", {image, filters}, {{"pads", Shape(4, 1)}})});
  graph.output(op("MatMul", {features, weights({kSide, kSide}, kSide * kSide)}));
  return graph.finish();
}

std::string test_run(const std::string& device) {
  const Model model = test_model();
  const auto run = [&](const std::string& where) {
    return Session(Engine(model, Options().set("device", where)))
        .run({Tensor::zeros(KEEL_FLOAT32, {})})
        .front();
  };
  if (const auto difference = find_difference(run(device), run("reference"), {}))
    throw Error(KEEL_INTERNAL, "the result is wrong: " + *difference);
  return "right";
}

std::string advice_for(const std::string& name) {
  if (name == "ffmpeg") return "Images work without it.";
  return name.starts_with("test") ? "Pass `--device` to use another, and report this." : "";
}

}  // namespace

bool doctor_command(const Arguments& arguments) {
  const Json system = parse(inspect_system());
  const Json& cpu = system.at("cpu");
  Json checks = Json::array();
  const auto check = [&](const std::string& name, const std::function<std::string()>& find) {
    Json& entry = checks.emplace_back(Json{{"name", name}, {"found", ""}, {"problem", ""}});
    try {
      entry["found"] = find();
    } catch (const Error& error) {
      entry["problem"] = error.what();
    }
    return text(entry.at("problem")).empty();
  };
  check("keel", [&] { return text(system.at("version")); });
  check("cpu", [&] {
    return format("{} cores, {} kernels, {} free", text(cpu.at("cores")),
                  text(cpu.at("instructions")), short_size(cpu.at("free_bytes")));
  });
  std::vector<std::string> devices{"cpu"};
  for (const Json& finding : system.at("cuda")) {
    const std::string name = checks.emplace_back(finding).at("name");
    if (name.starts_with("cuda:") && text(finding.at("problem")).empty()) devices.push_back(name);
  }
  check("ffmpeg", vision::ffmpeg_version);
  bool is_well = true;
  for (const std::string& device : devices)
    is_well = check("test on " + device, [&] { return test_run(device); }) && is_well;

  Table table;
  for (Json& entry : checks) {
    const std::string found = entry.at("found");
    const std::string problem = entry.at("problem");
    entry.emplace("advice", problem.empty() ? "" : advice_for(entry.at("name")));
    const std::string advice = entry.at("advice");
    table.push_back(
        {entry.at("name"), found + (found.empty() || problem.empty() ? "" : ": ") + problem});
    if (!advice.empty()) table.push_back({"", advice});
  }
  if (arguments.json)
    print_json({{"ok", is_well}, {"checks", checks}});
  else
    print_table(std::move(table));
  return is_well;
}

}  // namespace keel::cli
