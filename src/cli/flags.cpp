#include "cli/flags.h"

namespace keel::cli {

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      const std::string& summary, const std::string& example) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer("Example:\n  keel " + name + " " + example);
  command.add_flag("--json", arguments.json, "Print JSON in place of the table");
  return command;
}

void add_model(CLI::App& command, Arguments& arguments) {
  command
      .add_option("MODEL", arguments.model,
                  "An .onnx file, a Darknet .cfg, a .keel engine, or a folder that has one")
      ->required()
      ->type_name("PATH");
  command
      .add_option("--weights", arguments.weights,
                  "A Darknet model's weights (default: beside it, with its stem)")
      ->type_name("FILE");
}

void add_inputs(CLI::App& command, Arguments& arguments) {
  command
      .add_option("-i,--input", arguments.inputs,
                  "A .npy or .pb file, bound by NAME, by the name in a .pb, or by position")
      ->type_name("[NAME=]FILE");
}

void add_shapes(CLI::App& command, Arguments& arguments) {
  const auto parse = [&arguments](const std::vector<std::string>& texts) {
    for (const std::string& text : texts) {
      const std::optional<NamedShape> shape = parse_shape(text);
      if (!shape) throw CLI::ValidationError("--shape", "expected [NAME=]1x3x224x224, got " + text);
      arguments.shapes.push_back(*shape);
    }
  };
  command
      .add_option_function<std::vector<std::string>>(
          "--shape", parse, "The shape of a dynamic input; NAME is optional if there is one input")
      ->type_name("[NAME=]1x3x224x224");
}

void add_overwrite(CLI::App& command, Arguments& arguments) {
  command.add_flag("--overwrite", arguments.overwrites,
                   "Also replace files that Keel did not write, but never an input");
}

void check_engine_option(const std::string& key, const std::string& value) {
  try {
    Options().set(key, value);
  } catch (const Error& error) {
    if (error.code() != KEEL_INVALID_INPUT) throw;
    throw CLI::ValidationError("--" + key, error.what());
  }
}

void add_engine_options(CLI::App& command, Arguments& arguments) {
  const auto add = [&](const std::string& key, const std::string& type, const std::string& help) {
    const auto set = [&arguments, key](const std::string& value) {
      check_engine_option(key, value);
      arguments.options[key] = value;
    };
    command.add_option_function<std::string>("--" + key, set, help)->type_name(type);
  };
  add("device", "DEVICE", "cpu, cuda, cuda:N or reference (default: cuda if there is a GPU)");
  add("precision", "PRECISION", "fp32 (default), tf32, fp16, bf16, int8 or fp8");
  add("calibration", "DIR", "Samples for int8 and fp8 (default: this command's own inputs)");
  add("max-error", "SHARE", "What int8 or fp8 may lose of the results (default: 0.04 or 0.15)");
  add("memory", "SIZE", "The most to hold on the device, such as 1.5GiB (default: what is free)");
  add("threads", "N", "CPU threads (default: the cores that this process may use)");
  add("seed", "N", "Makes a model's random operators repeat (default: new numbers each time)");
  command.add_flag_callback(
      "--isolate", [&arguments] { arguments.options["isolate"] = "true"; },
      "Keep the engine in a worker process, so that a fault there is an error");
  add_amount(command, "--time-limit", arguments.time_limit,
             "Stop after this many seconds; in `check`, for each folder (default: no limit)");
}

}  // namespace keel::cli
