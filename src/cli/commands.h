// The commands of `keel`. Each prints its result or throws keel::Error.
#pragma once

#include <limits>
#include <map>
#include <string>
#include <vector>

#include "cli/compare.h"
#include "cli/inputs.h"
#include "keel/keel.hpp"

namespace keel::cli {

// The parsed command line. A command reads only the fields that it has flags for.
struct Arguments {
  std::string model;
  std::string weights;
  std::vector<std::string> inputs;
  std::vector<NamedShape> shapes;
  std::map<std::string, std::string> options;
  double time_limit = std::numeric_limits<double>::infinity();
  bool json = false;

  std::string output;
  std::string page;

  double seconds = 2;
  bool transfers = false;
  bool profile = false;

  std::vector<std::string> folders;
  Tolerance tolerance;
};

Options options_of(const Arguments& arguments);

void run_command(const Arguments& arguments);
void bench_command(const Arguments& arguments);
void plan_command(const Arguments& arguments);
void build_command(const Arguments& arguments);
void inspect_command(const Arguments& arguments);
// Whether every folder passed.
bool check_command(const Arguments& arguments);

}  // namespace keel::cli
