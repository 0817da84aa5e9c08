// The commands of `keel`. Each prints its result or throws keel::Error.
#pragma once

#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "cli/compare.h"
#include "cli/inputs.h"
#include "cli/progress.h"
#include "keel/keel.hpp"

namespace keel::cli {

// The parsed command line. A command reads only the fields that it has flags for.
struct Arguments {
  std::string model;
  std::string weights;
  std::vector<std::string> inputs;
  std::vector<NamedShape> shapes;
  std::map<std::string, std::string> options;
  std::map<std::string, std::string> preprocessing;  // For `run`.
  double time_limit = std::numeric_limits<double>::infinity();
  bool json = false;

  std::string output;
  std::string page;
  bool overwrites = false;

  double seconds = 2;
  int sessions = 1;
  bool transfers = false;
  bool changing = false;
  bool profile = false;

  std::vector<std::string> folders;
  Tolerance tolerance;

  std::vector<std::string> devices;
  std::vector<std::string> precisions;

  // A pipeline's settings are among the options.
  std::vector<std::string> files;
  std::string annotations;
  std::string font;
  std::string form;  // Of a map's result.
  std::string background;
  bool tracks = false;
  std::string codec;
  std::string decoder;
  bool tolerates_damage = false;
  std::optional<bool> is_live;
  double reconnect_seconds = 30;
  int64_t factor = 1;
  double time = 0.5;
  double cut = 0.1;
};

Options options_of(const Arguments& arguments);
Model load_model(const Arguments& arguments);
// With seeded values where there is no file. `watch` has run since the time limit began.
Feed full_feed(const Model& model, const Arguments& arguments, const Stopwatch& watch);
// Where the precision needs samples and has none, the command's own inputs serve as one.
Engine engine_for(const Model& model, const Arguments& arguments,
                  const std::function<Feed()>& inputs);

void bench_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
void compare_command(const Arguments& arguments);
void match_command(const Arguments& arguments);
void interpolate_command(const Arguments& arguments);
// These say whether every folder, test or file passed.
bool run_command(const Arguments& arguments);
bool check_command(const Arguments& arguments);
bool doctor_command(const Arguments& arguments);
bool classify_command(const Arguments& arguments);
bool detect_command(const Arguments& arguments);
bool segment_command(const Arguments& arguments);
bool depth_command(const Arguments& arguments);
bool embed_command(const Arguments& arguments);
bool upscale_command(const Arguments& arguments);
bool eval_command(const Arguments& given);

}  // namespace keel::cli
