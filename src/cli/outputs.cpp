#include "cli/outputs.h"

#include <algorithm>
#include <charconv>
#include <list>
#include <sstream>

#include "cli/terminal.h"
#include "platform/os.h"
#include "vision/files.h"
#include "vision/mark.h"
#include "vision/platform_call.h"
#include "vision/text.h"

namespace keel::cli {
namespace {

namespace os = core::os;
using vision::extension_of;
using vision::fail;
using vision::PendingFile;
using vision::read_part;

// What a model may read without its being named: the model in a folder, the settings and labels
// there, which may be above an `onnx` folder, and Darknet's weights and names.
void add_companions(const std::string& model, std::vector<std::string>& paths) {
  const std::string folder = os::is_folder(model) ? model : os::folder_of(model) + ".";
  const bool is_below = os::real_path(folder).value_or("").ends_with("/onnx");
  for (const std::string& place : {folder, os::joined_path(folder, is_below ? ".." : "onnx")})
    for (const auto& [name, status] : os::list_folder_if_there(place))
      if (vision::is_among(name, {"config.json", "preprocessor_config.json",
                                  "processor_config.json", "labels.txt"}) ||
          vision::is_among(extension_of(name), {".onnx", ".cfg", ".weights", ".names"}))
        paths.push_back(os::joined_path(place, name));
}

// The files that a playlist for FFmpeg names, in HLS's form or in that of its `concat`.
void add_parts(const std::string& list, std::vector<std::string>& paths) {
  std::istringstream lines;
  try {
    if (!vision::is_among(read_part(list, 0, 7), {"#EXTM3U", "ffconca"})) return;
    lines.str(read_part(list, 0, vision::file_size(list)));
  } catch (const Error&) {
    return;  // It is reported in its turn.
  }
  for (std::string line; std::getline(lines, line);) {
    if (line.starts_with("file ")) std::erase(line.erase(0, line.find(' ')), '\'');
    paths.push_back(os::joined_path(os::folder_of(list), vision::trimmed(line)));
  }
}

// Samples are in a folder, or in the folders of one.
void add_samples(const std::string& folder, std::vector<std::string>& paths) {
  for (const auto& [name, status] : os::list_folder_if_there(folder)) {
    const std::string path = paths.emplace_back(os::joined_path(folder, name));
    for (const os::FolderEntry& inner : os::list_folder_if_there(path))
      paths.push_back(os::joined_path(path, inner.name));
  }
}

std::vector<std::string> inputs_of(const Arguments& arguments) {
  std::vector<std::string> paths = arguments.files;
  paths.insert(paths.end(),
               {arguments.model, arguments.weights, arguments.annotations, arguments.font});
  for (const std::string& input : arguments.inputs)
    paths.insert(paths.end(), {input, input.substr(input.find('=') + 1)});
  for (const auto& [key, value] : arguments.options) {
    if (vision::is_among(key, {"weights", "labels", "matcher"})) paths.push_back(value);
    if (key == "matcher") add_companions(value, paths);
    if (key == "calibration") add_samples(value, paths);
  }
  if (std::ranges::count(arguments.files, "-") > 0) paths.emplace_back("/dev/stdin");
  for (const std::string& file : arguments.files) add_parts(file, paths);
  add_companions(arguments.model, paths);
  return paths;
}

bool is_keels(const std::string& path, Product product) {
  constexpr std::string_view kPageStart = "<!DOCTYPE html>";
  if (vision::file_size(path) == 0) return true;  // Such as `mktemp` leaves.
  if (product == Product::Engine) return is_saved_engine(path);
  return vision::has_mark(path) &&
         (product != Product::Page || read_part(path, 0, kPageStart.size()) == kPageStart);
}

// Even --overwrite replaces only a file of the same kind, as one of another may be a model's data.
bool is_named_as(const std::string& path, Product product) {
  const std::string ending = extension_of(os::real_path(path).value_or(path));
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

void save_marked(const Tensor& tensor, PendingFile& pending) {
  pending.edit([&](const std::string& path) { tensor.save(path); });
  vision::add_mark(pending);
}

}  // namespace

OutputGuard::OutputGuard(const Arguments& arguments, std::vector<std::string> more_inputs)
    : arguments_(arguments), more_inputs_(std::move(more_inputs)) {}

bool OutputGuard::is_input(const std::string& path) {
  if (!inputs_) {
    inputs_.emplace();
    for (const std::vector<std::string>& paths : {inputs_of(arguments_), more_inputs_})
      for (const std::string& input : paths)
        if (const auto status = os::status_of(input)) inputs_->insert(status->identity);
  }
  const auto status = os::status_of(path);
  return status && inputs_->contains(status->identity);
}

void OutputGuard::check(const std::string& path, Product product) {
  if (!os::is_file(path)) return;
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
  return os::is_file(path) && read_part(path, 0, kMagic.size()) == kMagic;
}

void prepare_output(const Arguments& arguments, Product product) {
  OutputGuard(arguments).check(arguments.output, product);
  vision::create_folders(os::folder_of(arguments.output));
}

void warn_of_losses(const std::string& path, const std::vector<std::string>& losses) {
  if (!losses.empty())
    print_warning(vision::format("\"{}\" lacks this of the original: {}", path,
                                 vision::joined(losses, "; ")));
}

void prepare_results(const Arguments& arguments, const char* ending) {
  prepare_output(arguments, Product::Results);
  if (extension_of(arguments.output) != ending)
    fail(KEEL_INVALID_INPUT, "cannot write \"{}\": its name must end in {}", arguments.output,
         ending);
  const PendingFile writable(arguments.output);
}

void write_tensor(const std::string& path, const Tensor& tensor) {
  PendingFile pending(path);
  save_marked(tensor, pending);
  pending.publish();
}

void write_results(const Arguments& arguments, const std::string& json) {
  write_marked(arguments.output, json, ".json");
}

void write_page(const std::string& path, const std::string& html) {
  // A device or a pipe, such as /dev/stdout, cannot be replaced by renaming a file.
  const auto status = os::status_of(path);
  if (!status || status->kind != os::FileStatus::Kind::Other)
    return write_marked(path, html, ".html");
  vision::call_platform([&] { os::write_to_device(path, html); });
}

TensorFiles::TensorFiles(std::string folder, size_t outputs, OutputGuard& guard)
    : folder_(std::move(folder)) {
  for (size_t i = 0; i < outputs; ++i)
    paths_.push_back(os::joined_path(folder_, vision::format("output_{}.npy", i)));
  for (const os::FolderEntry& entry : os::list_folder_if_there(folder_))
    if (const std::string path = os::joined_path(folder_, entry.name);
        is_tensor_name(entry.name) && entry.is_file() && std::ranges::count(paths_, path) == 0)
      stale_.push_back(path);
  for (const std::vector<std::string>* paths : {&paths_, &stale_})
    for (const std::string& path : *paths) guard.check(path, Product::Tensor);
}

void TensorFiles::write(const std::vector<Tensor>& outputs) const {
  vision::create_folders(folder_);
  std::list<PendingFile> pending_files;
  for (size_t i = 0; i < outputs.size(); ++i)
    save_marked(outputs[i], pending_files.emplace_back(paths_[i]));
  for (PendingFile& pending : pending_files) pending.publish();
  for (const std::string& path : stale_)
    if (!os::remove_file(path)) fail(KEEL_IO, "cannot remove the older output \"{}\"", path);
}

}  // namespace keel::cli
