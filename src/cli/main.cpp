// The command line: flags, help and exit statuses.

#include "base/error.h"
#include "cli/flags.h"
#include "cli/terminal.h"
#include "platform/console.h"
#include "vision/model/choices.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

void add_commands(CLI::App& app, Arguments& arguments, int& status) {
  CLI::App& run = add_command(app, arguments, "run", "Run a model once and save its outputs",
                              "resnet50.onnx -i image.npy -o results --precision fp16");
  add_model(run, arguments);
  add_inputs(run, arguments);
  run.add_option("-o,--output", arguments.output, "The folder for output_N.npy")
      ->required()
      ->type_name("DIR");
  add_overwrite(run, arguments);
  add_engine_options(run, arguments);
  run.get_option("--input")->description(
      "A .npy or .pb file, a picture, or a folder of pictures for a run each. It is bound by NAME, "
      "by the name in a .pb, or by position");
  add_preprocessing(run, arguments.preprocessing);
  run.callback([&] { status = status_of(run_command(arguments)); });

  CLI::App& bench = add_command(app, arguments, "bench", "Time a model",
                                "resnet50.onnx --shape image=8x3x224x224 --precision fp16");
  add_model(bench, arguments);
  add_inputs(bench, arguments);
  add_shapes(bench, arguments);
  add_amount(bench, "--seconds", arguments.seconds, "How long to time runs for (default: 2)");
  bench.add_option("--sessions", arguments.sessions, "Run this many at once on one engine")
      ->check(CLI::Range(1, 256).description(""))
      ->type_name("N");
  bench.add_flag("--transfers", arguments.transfers,
                 "Count the copies from and to pinned host memory");
  bench.add_flag("--changing", arguments.changing, "Give each timed run different input values");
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
  add_overwrite(plan, arguments);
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
  add_overwrite(build, arguments);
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
  check.callback([&] { status = status_of(check_command(arguments)); });

  CLI::App& compare = add_command(app, arguments, "compare",
                                  "Run two ways, and find the first node at which they part",
                                  "resnet50.onnx -i image.npy --device cuda --precision fp32,fp16");
  add_model(compare, arguments);
  add_inputs(compare, arguments);
  add_shapes(compare, arguments);
  add_amount(compare, "--tolerance", arguments.tolerance.relative,
             "The relative L2 distance at which they part (default: 1e-3)");
  add_engine_options(compare, arguments);
  const auto add_sides = [&](const std::string& key, std::vector<std::string>& values,
                             const std::string& help) {
    compare.remove_option(compare.get_option("--" + key));
    compare.add_option("--" + key, values, help)
        ->delimiter(',')
        ->expected(1, 2)
        ->allow_extra_args(false)
        ->type_name("A[,B]")
        ->each([key](const std::string& value) { check_engine_option(key, value); });
  };
  add_sides("device", arguments.devices, "Two devices, or one to compare with cpu");
  add_sides("precision", arguments.precisions, "Two precisions, or one to compare with fp32");
  compare.callback([&] { compare_command(arguments); });

  add_command(app, arguments, "doctor",
              "Check the GPU, driver and libraries, and say what to install", "")
      .callback([&] { status = status_of(doctor_command(arguments)); });
}

// CLI11's own message lists them backwards.
std::string unexpected(const CLI::App& app) {
  const std::vector<std::string> words = app.remaining(/*recurse=*/true);
  if (!app.remaining().empty() && !words.front().starts_with('-'))
    return '"' + words.front() + "\" is not a command";
  return "not expected: " + vision::joined(words, " ");
}

int dispatch(const std::vector<std::string>& words) {
  Arguments arguments;
  int status = kSuccess;
  CLI::App app("Keel runs vision models on NVIDIA GPUs and CPUs.", "keel");
  app.set_version_flag("--version", std::string("keel ") + keel_version());
  app.footer("Example:\n  keel detect yolov4.cfg street.jpg -o boxes.jpg");
  app.require_subcommand(0, 1);
  app.allow_windows_style_options(false);  // A path may start with a slash there too.
  add_pipeline_commands(app, arguments, status);
  add_commands(app, arguments, status);
  try {
    app.parse(std::vector(words.rbegin(), words.rend() - 1));
    // Checked here so that a misspelt command is reported as that, and not as a missing one.
    if (app.get_subcommands().empty()) throw CLI::RequiredError("A command");
  } catch (const CLI::CallForHelp&) {
    print(app.help());
  } catch (const CLI::CallForVersion& version) {
    print(std::string(version.what()) + "\n");
  } catch (const CLI::ParseError& error) {
    const auto commands = app.get_subcommands();
    const std::string command = commands.empty() ? "keel" : "keel " + commands[0]->get_name();
    const std::string what =
        dynamic_cast<const CLI::ExtrasError*>(&error) ? unexpected(app) : error.what();
    print_error("usage", what + " (see `" + command + " --help`)");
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
  keel::core::os::ignore_write_signals();
  try {
    return keel::cli::dispatch(keel::core::os::command_line(argc, argv));
  } catch (const keel::vision::BadSetting& error) {
    keel::cli::print_error("usage", error.what());
    return keel::cli::kWrongUsage;
  } catch (const keel::Error& error) {
    return keel::cli::fail(error.code(), error.what());
  } catch (const keel::core::Error& error) {
    return keel::cli::fail(static_cast<keel_code>(error.code()), error.what());
  } catch (const std::bad_alloc&) {
    return keel::cli::fail(KEEL_OUT_OF_MEMORY, "the host is out of memory");
  } catch (const std::exception& error) {
    return keel::cli::fail(KEEL_INTERNAL, error.what());
  }
}
