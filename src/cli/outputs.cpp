#include "cli/outputs.h"

#include <algorithm>
#include <charconv>
#include <filesystem>
#include <fstream>
#include <list>

#include "cli/terminal.h"
#include "platform/file_metadata.h"
#include "vision/files.h"
#include "vision/mark.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

namespace fs = std::filesystem;
using vision::extension_of;
using vision::fail;
using vision::PendingFile;
using vision::read_part;

// What a model may read without its being named: the model in a folder, the settings and labels
// there, which may be above an `onnx` folder, and Darknet's weights and names.
void add_companions(const fs::path& model, std::vector<std::string>& paths) {
  std::error_code ignored;
  const fs::path folder =
      fs::is_directory(model, ignored) ? model : fs::absolute(model, ignored).parent_path();
  const bool is_below = fs::canonical(folder, ignored).filename() == "onnx";
  for (const fs::path& place : {folder, folder / (is_below ? ".." : "onnx")})
    for (const auto& entry : fs::directory_iterator(place, ignored))
      if (const std::string name = entry.path().filename();
          vision::is_among(name, {"config.json", "preprocessor_config.json",
                                  "processor_config.json", "labels.txt"}) ||
          vision::is_among(extension_of(name), {".onnx", ".cfg", ".weights", ".names"}))
        paths.push_back(entry.path());
}

// The files that a playlist for FFmpeg names, in HLS's form or in that of its `concat`.
void add_parts(const fs::path& list, std::vector<std::string>& paths) {
  std::error_code ignored;
  if (!fs::is_regular_file(list, ignored)) return;
  std::ifstream file(list);
  if (std::string start(7, '\0'); !file.read(start.data(), std::ssize(start)) ||
                                  !vision::is_among(start, {"#EXTM3U", "ffconca"}))
    return;
  for (std::string line; std::getline(file, line);) {
    if (line.starts_with("file ")) std::erase(line.erase(0, line.find(' ')), '\'');
    paths.push_back(list.parent_path() / vision::trimmed(line));
  }
}

std::vector<std::string> inputs_of(const Arguments& arguments) {
  std::vector<std::string> paths = arguments.files;
  paths.insert(paths.end(), {arguments.model, arguments.weights, arguments.annotations});
  for (const std::string& input : arguments.inputs)
    paths.insert(paths.end(), {input, input.substr(input.find('=') + 1)});
  for (const auto& [key, value] : arguments.options) {
    if (vision::is_among(key, {"weights", "labels", "matcher"})) paths.push_back(value);
    if (key == "matcher") add_companions(value, paths);
    if (std::error_code ignored; key == "calibration")
      for (const auto& entry : fs::recursive_directory_iterator(
               value, fs::directory_options::skip_permission_denied, ignored))
        paths.push_back(entry.path());
  }
  for (const std::string& file : arguments.files) add_parts(file, paths);
  add_companions(arguments.model, paths);
  return paths;
}

bool is_keels(const std::string& path, Product product) {
  constexpr std::string_view kPageStart = "<!DOCTYPE html>";
  if (fs::is_empty(path)) return true;  // Such as `mktemp` leaves.
  if (product == Product::Engine) return is_saved_engine(path);
  return vision::has_mark(path) &&
         (product != Product::Page || read_part(path, 0, kPageStart.size()) == kPageStart);
}

// Even --overwrite replaces only a file of the same kind, as one of another may be a model's data.
bool is_named_as(const std::string& path, Product product) {
  const std::string ending = extension_of(fs::canonical(path));
  if (product == Product::Page) return vision::is_among(ending, {".html", ".htm"});
  return ending == (product == Product::Engine ? ".keel" : extension_of(path));
}

const char* noun_of(Product product) {
  constexpr const char* kNouns[] = {"a picture or video", "a file of results", "a page",
                                    "an engine", "a tensor"};
  return kNouns[static_cast<size_t>(product)];
}

// output_N.npy, with N as Keel would write it.
bool is_tensor_name(const std::string& name) {
  size_t number = 0;
  std::from_chars(name.data() + (name.find('_') + 1), name.data() + name.size(), number);
  return name == vision::format("output_{}.npy", number);
}

void write_marked(const std::string& path, const std::string& text, const char* ending) {
  PendingFile pending(path);
  pending.write(text);
  vision::add_mark(pending, ending);
  pending.publish();
}

}  // namespace

OutputGuard::OutputGuard(const Arguments& arguments, std::vector<std::string> more_inputs)
    : arguments_(arguments), more_inputs_(std::move(more_inputs)) {}

bool OutputGuard::is_input(const std::string& path) {
  if (!inputs_) {
    inputs_.emplace();
    for (const std::vector<std::string>& paths : {inputs_of(arguments_), more_inputs_})
      for (const std::string& input : paths) inputs_->insert(core::os::identity_of(input));
  }
  return inputs_->contains(core::os::identity_of(path));
}

void OutputGuard::check(const std::string& path, Product product) {
  if (std::error_code ignored; !fs::is_regular_file(path, ignored)) return;
  // An engine that is built again from itself keeps its model, and gains kernels.
  if (product == Product::Engine && is_saved_engine(path)) return;
  if (is_input(path))
    fail(KEEL_IO, "will not replace \"{}\", which is an input; name another output", path);
  const bool can_overwrite = is_named_as(path, product);
  if ((can_overwrite && arguments_.overwrites) || is_keels(path, product)) return;
  fail(KEEL_IO, "will not replace \"{}\", which is not {} that Keel wrote; name another output{}",
       path, noun_of(product), can_overwrite ? ", or give --overwrite" : "");
}

bool is_saved_engine(const std::string& path) {
  constexpr std::string_view kMagic = "\x89KEEL\r\n";
  std::error_code ignored;
  return fs::is_regular_file(path, ignored) && read_part(path, 0, kMagic.size()) == kMagic;
}

void create_folder(const std::string& folder) {
  if (std::error_code error; !folder.empty() && !fs::create_directories(folder, error) && error)
    fail(KEEL_IO, "cannot create the folder \"{}\": {}", folder, error.message());
}

void prepare_output(const Arguments& arguments, Product product) {
  OutputGuard(arguments).check(arguments.output, product);
  create_folder(fs::path(arguments.output).parent_path());
}

void warn_of_losses(const std::string& path, const std::vector<std::string>& losses) {
  if (!losses.empty())
    print_warning(vision::format("\"{}\" lacks this of the original: {}", path,
                                 vision::joined(losses, "; ")));
}

void prepare_results(const Arguments& arguments) {
  prepare_output(arguments, Product::Results);
  if (extension_of(arguments.output) != ".json")
    fail(KEEL_INVALID_INPUT, "cannot write \"{}\": its name must end in .json", arguments.output);
  const PendingFile writable(arguments.output);
}

void write_results(const Arguments& arguments, const std::string& json) {
  write_marked(arguments.output, json, ".json");
}

void write_page(const std::string& path, const std::string& html) {
  // A device or a pipe, such as /dev/stdout, cannot be replaced by renaming a file.
  if (std::error_code ignored; !fs::is_other(path, ignored))
    return write_marked(path, html, ".html");
  if (!(std::ofstream(path) << html << std::flush))
    fail(KEEL_IO, "cannot write \"{}\": {}", path, std::generic_category().message(errno));
}

TensorFiles::TensorFiles(const Arguments& arguments, const Model& model)
    : folder_(arguments.output) {
  for (size_t i = 0; i < model.output_names().size(); ++i)
    paths_.push_back(fs::path(folder_) / vision::format("output_{}.npy", i));
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_, ignored))
    if (is_tensor_name(entry.path().filename()) && entry.is_regular_file(ignored) &&
        std::ranges::count(paths_, entry.path().string()) == 0)
      stale_.push_back(entry.path());
  OutputGuard guard(arguments, {model.path()});
  for (const std::vector<std::string>* paths : {&paths_, &stale_})
    for (const std::string& path : *paths) guard.check(path, Product::Tensor);
}

void TensorFiles::write(const std::vector<Tensor>& outputs) const {
  create_folder(folder_);
  std::list<PendingFile> pending_files;
  for (const Tensor& output : outputs) {
    PendingFile& pending = pending_files.emplace_back(paths_[pending_files.size()]);
    pending.edit([&](const std::string& path) { output.save(path); });
    vision::add_mark(pending);
  }
  for (PendingFile& pending : pending_files) pending.publish();
  for (const std::string& path : stale_) fs::remove(path);
}

}  // namespace keel::cli
