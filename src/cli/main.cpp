// The command line: flags, help and exit statuses.
#include <CLI/CLI.hpp>
#include <cmath>
#include <csignal>
#include <filesystem>

#include "cli/commands.h"
#include "cli/terminal.h"

namespace keel::cli {
namespace {

constexpr int kSuccess = 0;
constexpr int kFailure = 1;
constexpr int kWrongUsage = 2;

CLI::App& add_command(CLI::App& app, Arguments& arguments, const std::string& name,
                      const std::string& summary, const std::string& example) {
  CLI::App& command = *app.add_subcommand(name, summary);
  command.footer("Example:\n  keel " + name + " " + example);
  command.add_flag("--json", arguments.json, "Print one JSON object in place of the table");
  return command;
}

void add_model(CLI::App& command, Arguments& arguments) {
  command.add_option("MODEL", arguments.model, "An .onnx file, a Darknet .cfg or a .keel engine")
      ->required()
      ->type_name("FILE");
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

void add_engine_options(CLI::App& command, Arguments& arguments) {
  const auto add = [&](const std::string& key, const std::string& type, const std::string& help) {
    const auto set = [&arguments, key](const std::string& value) {
      try {
        Options().set(key, value);
        arguments.options[key] = value;
      } catch (const Error& error) {
        if (error.code() != KEEL_INVALID_INPUT) throw;
        throw CLI::ValidationError("--" + key, error.what());
      }
    };
    command.add_option_function<std::string>("--" + key, set, help)->type_name(type);
  };
  add("device", "DEVICE", "cpu, cuda, cuda:N or reference (default: cuda if there is a GPU)");
  add("precision", "PRECISION", "fp32 (default), tf32, fp16, int8 or fp8");
  add("calibration", "DIR", "Samples for int8 and fp8 (default: this command's own inputs)");
  add("max-error", "SHARE", "What int8 or fp8 may lose of the results (default: 0.04 or 0.15)");
  add("memory", "SIZE", "The most to hold on the device, such as 1.5GiB (default: what is free)");
  add("threads", "N", "CPU threads (default: the cores that this process may use)");
  command.add_flag_callback(
      "--isolate", [&arguments] { arguments.options["isolate"] = "true"; },
      "Keep the engine in a worker process, so that a fault there is an error");
  add_amount(command, "--time-limit", arguments.time_limit,
             "Stop after this many seconds; in `check`, for each folder (default: no limit)");
}

void add_commands(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& run = add_command(app, arguments, "run", "Run a model once and save its outputs",
                              "resnet50.onnx -i image.npy -o results --precision fp16");
  add_model(run, arguments);
  add_inputs(run, arguments);
  run.add_option("-o,--output", arguments.output, "The folder for output_N.npy")
      ->required()
      ->type_name("DIR");
  add_engine_options(run, arguments);
  run.callback([&] { run_command(arguments); });

  CLI::App& bench = add_command(app, arguments, "bench", "Time a model",
                                "resnet50.onnx --shape image=8x3x224x224 --precision fp16");
  add_model(bench, arguments);
  add_inputs(bench, arguments);
  add_shapes(bench, arguments);
  add_amount(bench, "--seconds", arguments.seconds, "How long to time runs for (default: 2)");
  bench.add_flag("--transfers", arguments.transfers,
                 "Count the copies from and to pinned host memory");
  bench.add_flag("--profile", arguments.profile, "List time by kernel, with its source nodes");
  add_engine_options(bench, arguments);
  bench.callback([&] { bench_command(arguments); });

  CLI::App& plan = add_command(app, arguments, "plan", "Say what a run will need, without running",
                               "resnet50.onnx --shape 64x3x224x224 --memory 1.5GiB");
  add_model(plan, arguments);
  add_inputs(plan, arguments);
  add_shapes(plan, arguments);
  plan.add_option("--html", arguments.page, "Also write a page that shows memory over time")
      ->type_name("FILE");
  add_engine_options(plan, arguments);
  plan.callback([&] { plan_command(arguments); });

  CLI::App& build = add_command(app, arguments, "build", "Save an engine that starts quickly",
                                "resnet50.onnx -o resnet50.keel --precision fp16");
  add_model(build, arguments);
  add_inputs(build, arguments);
  add_shapes(build, arguments);
  build.add_option("-o,--output", arguments.output, "The engine to write")
      ->required()
      ->type_name("FILE.keel");
  add_engine_options(build, arguments);
  build.callback([&] { build_command(arguments); });

  CLI::App& inspect =
      add_command(app, arguments, "inspect",
                  "List a model's inputs, outputs, operators, weights and all that is unsupported",
                  "resnet50.onnx");
  add_model(inspect, arguments);
  inspect.callback([&] { inspect_command(arguments); });

  CLI::App& check =
      add_command(app, arguments, "check", "Run test folders and compare with what they expect",
                  "models/yunet models/espcn --of-largest 1e-3");
  check
      .add_option("DIR", arguments.folders,
                  "A folder in the ONNX backend-test layout, or a folder of such folders")
      ->required()
      ->type_name("DIR");
  add_amount(check, "--atol", arguments.tolerance.absolute,
             "Absolute tolerance (default: 1e-4; 1e-2 for 16-bit floats)");
  add_amount(check, "--rtol", arguments.tolerance.relative,
             "Relative tolerance (default: 1e-3; 1e-2 for 16-bit floats)");
  add_amount(check, "--of-largest", arguments.tolerance.of_largest,
             "Allow this share of each output's largest magnitude, in place of those defaults");
  add_engine_options(check, arguments);
  check.callback([&] { status = check_command(arguments) ? kSuccess : kFailure; });
}

int dispatch(int argc, char** argv) {
  Arguments arguments;
  int status = kSuccess;
  CLI::App app("Keel runs vision models on NVIDIA GPUs and CPUs.", "keel");
  app.set_version_flag("--version", std::string("keel ") + keel_version());
  app.footer("Example:\n  keel run resnet50.onnx -i image.npy -o results");
  app.require_subcommand(0, 1);
  add_commands(app, arguments, status);
  try {
    app.parse(argc, argv);
    // Checked here so that a misspelt command is reported as that, and not as a missing one.
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::CallForHelp&) {
    print(app.help());
  } catch (const CLI::CallForVersion& version) {
    print(std::string(version.what()) + "\n");
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    const std::string command = commands.empty() ? "keel" : "keel " + commands[0]->get_name();
    print_error("usage", std::string(error.what()) + " (see `" + command + " --help`)");
    return kWrongUsage;
  }
  return status;
}

int fail(keel_code code, const char* message) {
  print_error(keel_code_name(code), message);
  return kFailure;
}

}  // namespace
}  // namespace keel::cli

int main(int argc, char** argv) {
  // A closed pipe or a file-size limit then fails the write, which is reported as any other error.
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);
  try {
    return keel::cli::dispatch(argc, argv);
  } catch (const keel::Error& error) {
    return keel::cli::fail(error.code(), error.what());
  } catch (const std::filesystem::filesystem_error& error) {
    return keel::cli::fail(KEEL_IO, error.what());
  } catch (const std::bad_alloc&) {
    return keel::cli::fail(KEEL_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return keel::cli::fail(KEEL_INTERNAL, error.what());
  }
}
