#include "cli/commands.h"

#include <functional>

#include "cli/outputs.h"
#include "cli/report.h"
#include "platform/folder.h"
#include "platform/path.h"
#include "vision/files.h"

namespace keel::cli {

Options options_of(const Arguments& arguments) {
  Options options;
  for (const auto& [key, value] : arguments.options) options.set(key, value);
  return options;
}

Model load_model(const Arguments& arguments) {
  return arguments.weights.empty() ? Model(arguments.model)
                                   : Model(arguments.model, arguments.weights);
}

Engine engine_for(const Model& model, const Arguments& arguments,
                  const std::function<Feed()>& inputs) {
  Options options = options_of(arguments);
  const auto precision = arguments.options.find("precision");
  if (precision == arguments.options.end() || arguments.options.contains("calibration") ||
      (precision->second != "int8" && precision->second != "fp8"))
    return Engine(model, options);
  // A saved engine may have its calibration.
  if (is_saved_engine(model.path())) {
    try {
      return Engine(model, options);
    } catch (const Error& error) {
      if (error.code() != KEEL_INVALID_INPUT) throw;
    }
  }
  const Feed feed = inputs();
  return Engine(model, options.add_sample(feed.tensors, feed.names));
}

Feed full_feed(const Model& model, const Arguments& arguments, const Stopwatch& watch) {
  Feed feed = load_feed(model, arguments.inputs);
  complete_feed(model, arguments.shapes, feed, [&] {
    if (watch.seconds() > arguments.time_limit)
      throw Error(KEEL_CANCELLED, "the time limit passed while the inputs were being made");
  });
  return feed;
}

void plan_command(const Arguments& arguments) {
  const Cancellation::Scope limit(Cancellation(arguments.time_limit));
  const Stopwatch watch;
  const Model model = load_model(arguments);
  OutputGuard(arguments, {model.path()}).check(arguments.page, Product::Page);
  const Feed feed = load_feed(model, arguments.inputs);
  for (const std::string& name : feed.names) require_input(model, name);
  const std::vector<Shape> shapes = input_shapes(model, feed, arguments.shapes);
  const std::string plan =
      engine_for(model, arguments, [&] { return full_feed(model, arguments, watch); }).plan(shapes);
  if (!arguments.page.empty())
    write_page(arguments.page, plan_html(plan, core::os::file_name_of(model.path())));
  report_plan(plan, arguments.json);
}

void build_command(const Arguments& arguments) {
  const Cancellation::Scope limit(Cancellation(arguments.time_limit));
  const Stopwatch watch;
  const std::string& path = arguments.output;
  OutputGuard(arguments).check(path, Product::Engine);
  if (!core::os::is_folder(core::os::folder_of(path) + "."))
    throw Error(KEEL_IO, "cannot write " + path + ": there is no such folder");
  const Model model = load_model(arguments);
  // Seeded values are no sample to calibrate a saved engine on.
  const Engine engine =
      arguments.inputs.empty()
          ? Engine(model, options_of(arguments))
          : engine_for(model, arguments, [&] { return load_feed(model, arguments.inputs); });
  Session session(engine);
  Build result{.file = path};
  try {
    const Feed feed = full_feed(model, arguments, watch);
    session.run(feed.tensors, feed.names);
  } catch (const Error& error) {
    // The model is worth saving even if no input can be guessed for it.
    const bool is_guessed = arguments.inputs.empty() && arguments.shapes.empty();
    if (error.code() != KEEL_INVALID_INPUT || !is_guessed) throw;
    result.why_not_run = error.what();
  }
  engine.save(model, path);
  result.file_bytes = vision::file_size(path);
  result.seconds = watch.seconds();
  report_build(session.statistics(), result, arguments.json);
}

void inspect_command(const Arguments& arguments) {
  report_inspection(inspect(arguments.model), arguments.json);
}

}  // namespace keel::cli
