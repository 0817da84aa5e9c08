// The flags that commands share.
#pragma once

#include <CLI/CLI.hpp>
#include <cmath>

#include "cli/commands.h"

namespace keel::cli {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

inline int status_of(bool succeeded) { return succeeded ? kSuccess : kFailure; }

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      const std::string& summary, const std::string& example);
void add_model(CLI::App& command, Arguments& arguments);
void add_inputs(CLI::App& command, Arguments& arguments);
void add_shapes(CLI::App& command, Arguments& arguments);
void add_overwrite(CLI::App& command, Arguments& arguments);
void add_engine_options(CLI::App& command, Arguments& arguments);
// Throws a usage error.
void check_engine_option(const std::string& key, const std::string& value);

template <class Number>
void add_amount(CLI::App& command, const std::string& flag, Number& target,
                const std::string& help) {
  const auto set = [&target, flag](const double& value) {
    if (!std::isfinite(value) || value < 0)
      throw CLI::ValidationError(flag, "expected a finite number that is not negative");
    target = value;
  };
  command.add_option_function<double>(flag, set, help)->type_name("NUMBER");
}

// The flags that say how a picture becomes a model's input.
void add_preprocessing(CLI::App& command, std::map<std::string, std::string>& settings);
// The commands that take pictures.
void add_pipeline_commands(CLI::App& app, Arguments& arguments, int& status);

}  // namespace keel::cli
