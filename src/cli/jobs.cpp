#include "cli/jobs.h"

#include <algorithm>
#include <set>

#include "cli/outputs.h"
#include "cli/terminal.h"
#include "vision/text.h"
#include "vision/video/container.h"

namespace keel::cli {
namespace {

namespace os = core::os;
using vision::fail;

using Identity = decltype(os::FileStatus::identity);

// Each job's output is for now its input's path from the folder that was named. `barred` has the
// folders that lead here, to which a link may lead back, and the one for the results.
void add_folder(const std::string& folder, const std::string& below, std::set<Identity> barred,
                std::vector<Job>& jobs) {
  if (const auto status = os::status_of(folder)) barred.insert(status->identity);
  for (const os::FolderEntry& entry : vision::list_folder(folder)) {
    if (entry.name.starts_with('.')) continue;
    const std::string path = os::joined_path(folder, entry.name);
    const std::string name = os::joined_path(below, entry.name);
    if (entry.is_folder()) {
      try {
        if (!barred.contains(entry.status->identity)) add_folder(path, name, barred, jobs);
      } catch (const Error& error) {  // A disk's top folder has one that only the system may read.
        if (error.code() != KEEL_IO) throw;
        print_warning(vision::format("{}, so it is left out", error.what()));
      }
    } else if (vision::has_picture_name(name) || vision::has_video_name(name)) {
      jobs.push_back({path, name, true, std::nullopt});
    }
  }
}

std::vector<Job> listed_jobs(const Arguments& arguments) {
  if (std::ranges::count(arguments.files, "-") > 1)
    fail(KEEL_INVALID_INPUT, "standard input can be read only once");
  std::set<Identity> barred;
  if (const auto status = os::status_of(arguments.output)) barred.insert(status->identity);
  std::vector<Job> jobs;
  for (const std::string& word : arguments.files) {
    const size_t before = jobs.size();
    if (const std::optional<vision::Source> source = vision::Source::named(word))
      jobs.push_back({source->name, source->file_name(), !source->is_picture, source});
    else if (os::is_folder(word))
      add_folder(word, "", barred, jobs);
    else
      jobs.push_back({word, os::file_name_of(word), true, std::nullopt});
    if (jobs.size() == before) fail(KEEL_INVALID_INPUT, "the folder \"{}\" has no images", word);
  }
  return jobs;
}

// A result has its input's name, and gains an ending if Keel cannot write that one.
std::string name_in_folder(const Job& job, const std::string& ending) {
  const std::string& name = job.output;
  if (ending.empty() && vision::has_image_name(name)) return name;
  try {
    if (job.source ? job.may_be_video : vision::contents_of(job.input).is_video)
      return vision::Container::find(name, name) ? name : name + ".mkv";
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it is reported in its turn.
  }
  if (ending.empty()) return name + ".png";
  return name.substr(0, name.size() - os::suffix_of(name).size()) + ending;
}

// Pictures whose names differ only in their endings keep those, so that their results differ too.
void name_results(std::vector<Job>& jobs, const std::string& folder, const std::string& ending) {
  std::vector<std::string> paths;
  std::multiset<std::string> all;
  for (const Job& job : jobs)
    all.insert(os::comparable_path(
        paths.emplace_back(os::joined_path(folder, name_in_folder(job, ending)))));
  for (size_t i = 0; i < jobs.size(); ++i) {
    const bool keeps_ending = !ending.empty() && paths[i].ends_with(ending) &&
                              !jobs[i].output.ends_with(ending) &&
                              all.count(os::comparable_path(paths[i])) > 1;
    jobs[i].output = keeps_ending ? os::joined_path(folder, jobs[i].output + ending) : paths[i];
  }
}

}  // namespace

std::vector<Job> jobs_of(const Arguments& arguments, const std::string& ending) {
  std::vector<Job> jobs = listed_jobs(arguments);
  const std::string& output = arguments.output;
  if (output.empty()) {
    for (Job& job : jobs) job.output.clear();
    return jobs;
  }
  const bool is_file = arguments.files.size() == 1 && !os::is_folder(arguments.files[0]) &&
                       !os::suffix_of(output).empty() && !os::is_folder(output);
  std::vector<std::string> inputs;
  inputs.reserve(jobs.size());
  for (const Job& job : jobs) inputs.push_back(job.input);
  OutputGuard guard(arguments, inputs);
  std::set<std::string> names;
  std::set<std::string> folders;
  if (is_file)
    jobs.front().output = output;
  else
    name_results(jobs, output, ending);
  for (const Job& job : jobs) {
    guard.check(job.output, Product::Media);
    if (!names.insert(os::comparable_path(job.output)).second)
      fail(KEEL_INVALID_INPUT, "two inputs would both be written as \"{}\"", job.output);
    folders.insert(os::folder_of(job.output));
  }
  // As when `-o photos/*.png` has taken the first of several for the output.
  if (!is_file && os::is_file(output))
    fail(KEEL_IO, "-o must be a folder for several inputs, but \"{}\" is a file", output);
  for (const std::string& folder : folders) vision::create_folders(folder);
  return jobs;
}

std::vector<Job> pictures_in(const std::string& folder) {
  std::vector<Job> listed;
  add_folder(folder, "", {}, listed);
  std::vector<Job> jobs;
  for (const Job& job : listed)
    if (vision::has_picture_name(job.input)) jobs.push_back({job.input, "", false, std::nullopt});
  if (jobs.empty()) fail(KEEL_INVALID_INPUT, "the folder \"{}\" has no images", folder);
  return jobs;
}

std::string path_within(const std::string& folder, const Job& job) {
  return job.input.substr(os::joined_path(folder, "x").size() - 1);
}

}  // namespace keel::cli
