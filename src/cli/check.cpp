// `keel check`: folders in the ONNX backend-test layout.
#include <algorithm>
#include <charconv>
#include <map>
#include <set>
#include <sstream>

#include "cli/commands.h"
#include "cli/json_report.h"
#include "cli/report.h"
#include "vision/files.h"

namespace keel::cli {
namespace {

namespace os = core::os;

std::optional<std::string> model_in(const std::string& folder) {
  for (const char* name : {"model.onnx", "model.cfg"})
    if (std::string path = os::joined_path(folder, name); os::status_of(path)) return path;
  return std::nullopt;
}

std::vector<std::string> cases_in(const std::string& folder) {
  if (!os::is_folder(folder)) throw Error(KEEL_IO, folder + " is not a folder");
  if (model_in(folder)) return {folder};
  std::vector<std::string> cases;
  for (const auto& [name, status] : vision::list_folder(folder))
    if (const std::string path = os::joined_path(folder, name); model_in(path))
      cases.push_back(path);
  if (cases.empty())
    throw Error(KEEL_IO, "neither " + folder + " nor a folder in it has a model.onnx");
  return cases;
}

// The entries of `folder` that are named PREFIX<number>SUFFIX, by number.
std::vector<std::string> numbered(const std::string& folder, std::string_view prefix,
                                  std::string_view suffix) {
  std::multimap<size_t, std::string> found;
  for (const auto& [name, status] : vision::list_folder(folder)) {
    if (!name.starts_with(prefix)) continue;
    size_t number = 0;
    const auto [rest, error] =
        std::from_chars(name.data() + prefix.size(), name.data() + name.size(), number);
    if (error == std::errc() && rest == suffix)
      found.emplace(number, os::joined_path(folder, name));
  }
  std::vector<std::string> paths;
  paths.reserve(found.size());
  for (const auto& [number, path] : found) paths.push_back(path);
  return paths;
}

struct ExpectedError {
  std::string code;
  std::vector<std::string> phrases;
};

std::optional<ExpectedError> expected_error_in(const std::string& folder) {
  constexpr size_t kMostBytes = 1 << 20;
  const std::string path = os::joined_path(folder, "expect_error.txt");
  if (!os::status_of(path)) return std::nullopt;
  constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
  ExpectedError expected;
  std::istringstream file(vision::read_file(path, kMostBytes));
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with(kByteOrderMark)) line.erase(0, kByteOrderMark.size());
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (expected.code.empty())
      expected.code = line;
    else
      expected.phrases.push_back(line);
  }
  if (expected.code.empty()) throw Error(KEEL_IO, "cannot read a code from " + path);
  return expected;
}

std::optional<std::string> compare_outputs(const std::vector<Tensor>& outputs,
                                           const std::string& data_set,
                                           const Tolerance& tolerance) {
  const std::vector<std::string> files = numbered(data_set, "output_", ".pb");
  if (files.size() != outputs.size())
    return std::to_string(files.size()) + " output files, but the model has " +
           std::to_string(outputs.size()) + " outputs";
  for (size_t i = 0; i < files.size(); ++i)
    if (const auto difference = find_difference(outputs[i], Tensor::load(files[i]), tolerance))
      return "output \"" + outputs[i].name() + "\": " + *difference;
  return std::nullopt;
}

// What the cases have run on.
struct Devices {
  std::string last;
  std::set<std::string> warnings;  // Each is printed once.
  // It keeps the GPU's context from one case to the next. Making one takes longer than most cases.
  std::optional<Tensor> pinned;
};

// Runs every data set, and says what is wrong with the first that gives a wrong answer.
std::optional<std::string> run_case(const std::string& folder, const Arguments& arguments,
                                    bool has_outputs, Devices& devices) {
  const Cancellation::Scope limit(Cancellation(arguments.time_limit));
  const Model model(*model_in(folder));
  const Engine engine(model, options_of(arguments));
  devices.last = engine.device();
  if (!devices.pinned) devices.pinned = engine.pinned_zeros(KEEL_UINT8, {1});
  Session session(engine);
  const Json statistics = parse(session.statistics());
  for (const Json& warning : statistics.at("warnings"))
    if (devices.warnings.insert(text(warning)).second) print_warning(text(warning));
  const std::vector<std::string> data_sets = numbered(folder, "test_data_set_", "");
  if (data_sets.empty()) return "there is no test_data_set_N folder";
  for (const std::string& data_set : data_sets) {
    const Feed feed = load_feed(model, numbered(data_set, "input_", ".pb"));
    const std::vector<Tensor> outputs = session.run(feed.tensors, feed.names);
    if (!has_outputs) continue;
    if (const auto difference = compare_outputs(outputs, data_set, arguments.tolerance))
      return os::file_name_of(data_set) + ": " + *difference;
  }
  return std::nullopt;
}

CaseResult judge_error(const std::string& folder, const Error& error,
                       const std::optional<ExpectedError>& expected) {
  const std::string code = keel_code_name(error.code());
  const std::string message = error.what();
  const std::string got = "error[" + code + "]: " + message;
  if (!expected || expected->code != code) {
    if (error.code() == KEEL_UNSUPPORTED) return {folder, Verdict::Unsupported, message};
    return {folder, Verdict::Failed,
            expected ? "expected " + expected->code + ", got " + got : got};
  }
  const auto missing = std::ranges::find_if(expected->phrases, [&](const std::string& phrase) {
    return message.find(phrase) == std::string::npos;
  });
  if (missing == expected->phrases.end()) return {folder, Verdict::Passed};
  return {folder, Verdict::Failed, "expected \"" + *missing + "\" in " + got};
}

CaseResult check_case(const std::string& folder, const Arguments& arguments, Devices& devices) {
  std::optional<ExpectedError> expected;
  try {
    expected = expected_error_in(folder);
    const std::optional<std::string> problem = run_case(folder, arguments, !expected, devices);
    if (expected) return {folder, Verdict::Failed, "expected " + expected->code + ", got no error"};
    return {folder, problem ? Verdict::Failed : Verdict::Passed, problem.value_or("")};
  } catch (const Error& error) {
    if (error.code() == KEEL_DEVICE_UNAVAILABLE) throw;  // That is no verdict on the folder.
    return judge_error(folder, error, expected);
  }
}

}  // namespace

bool check_command(const Arguments& arguments) {
  std::vector<std::string> folders;
  for (const std::string& folder : arguments.folders)
    std::ranges::copy(cases_in(folder), std::back_inserter(folders));

  Devices devices;
  std::vector<CaseResult> results;
  for (const std::string& folder : folders) {
    results.push_back(check_case(folder, arguments, devices));
    if (!arguments.json) report_case(results.back());
  }
  report_check(devices.last, results, arguments.json);
  return std::ranges::count(results, Verdict::Passed, &CaseResult::verdict) == std::ssize(results);
}

}  // namespace keel::cli
