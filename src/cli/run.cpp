#include <utility>

#include "cli/batch.h"
#include "cli/outputs.h"
#include "cli/report.h"
#include "vision/model/choices.h"
#include "vision/pipelines/preprocessor.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

// A session that is made at the first run, on whose inputs an 8-bit precision may calibrate.
class LazySession {
 public:
  explicit LazySession(const Arguments& arguments)
      : arguments_(arguments), model_(load_model(arguments)) {}

  const Model& model() const { return *model_; }

  void run(const Feed& feed, const TensorFiles& files, const RunOrigin& origin) {
    if (!session_) {
      session_.emplace(engine_for(*model_, arguments_, [&] { return feed; }));
      model_.reset();  // The engine has its own copy of the weights.
    }
    const std::vector<Tensor> outputs = session_->run(feed.tensors, feed.names);
    files.write(outputs);
    report_run(session_->statistics(), outputs, files.paths(), origin, arguments_.json);
  }

 private:
  const Arguments& arguments_;
  std::optional<Model> model_;
  std::optional<Session> session_;
};

Tensor picture_for(const PictureInput& input) {
  try {
    return vision::read_image(input.path);
  } catch (const Error& error) {
    vision::fail(error.code(), "the picture for input \"{}\": {}", input.name, error.what());
  }
}

// A run for each picture, whose outputs go into a folder with the picture's name.
bool run_folder(LazySession& session, Feed feed, const PictureInput& folder,
                const Arguments& arguments, RunOrigin origin) {
  vision::Preprocessor prepare(session.model(), folder.name, arguments.preprocessing);
  origin.assumed.merge(prepare.assumed());
  const std::vector<Job> jobs = pictures_in(folder.path);
  OutputGuard guard(arguments, {session.model().path()});
  std::vector<TensorFiles> files;
  files.reserve(jobs.size());
  for (const Job& job : jobs)
    files.emplace_back(core::os::joined_path(arguments.output, path_within(folder.path, job)),
                       session.model().output_names().size(), guard);
  feed.names.push_back(folder.name);
  return run_jobs(jobs, arguments, prepare, [&](const Item& item, const Tensor& prepared) {
    Feed own = feed;
    own.tensors.push_back(prepared);
    origin.image = item.job.input;
    session.run(own, files[item.position], origin);
    return nullptr;
  });
}

}  // namespace

bool run_command(const Arguments& arguments) {
  const Cancellation::Scope limit(Cancellation(arguments.time_limit));
  LazySession session(arguments);
  std::vector<PictureInput> pictures;
  Feed feed = load_feed(session.model(), arguments.inputs, &pictures);
  if (pictures.empty() && !arguments.preprocessing.empty())
    throw vision::BadSetting(vision::format("--{} has no effect without a picture",
                                            arguments.preprocessing.begin()->first));
  RunOrigin origin;
  const PictureInput* folder = nullptr;
  for (const PictureInput& picture : pictures) {
    if (core::os::is_folder(picture.path)) {
      if (std::exchange(folder, &picture))
        throw vision::BadSetting("only one input may be a folder");
      continue;
    }
    vision::Preprocessor prepare(session.model(), picture.name, arguments.preprocessing);
    feed.tensors.push_back(prepare(picture_for(picture)));
    feed.names.push_back(picture.name);
    origin.assumed.merge(prepare.assumed());
  }
  if (folder) return run_folder(session, feed, *folder, arguments, origin);
  OutputGuard guard(arguments, {session.model().path()});
  session.run(feed, TensorFiles(arguments.output, session.model().output_names().size(), guard),
              origin);
  return true;
}

}  // namespace keel::cli
