// Which files a command may write. It never replaces an input, and replaces another file only if
// Keel wrote that, or --overwrite is given.
#pragma once

#include <optional>
#include <set>

#include "cli/commands.h"

namespace keel::cli {

// Media are pictures and videos.
enum class Product : uint8_t { Media, Results, Page, Engine, Tensor };

class OutputGuard {
 public:
  // `more_inputs` are those that the arguments do not name, such as a folder's pictures.
  explicit OutputGuard(const Arguments& arguments, std::vector<std::string> more_inputs = {});

  // Throws `io` if there is a file at `path` that must stay.
  void check(const std::string& path, Product product);

 private:
  bool is_input(const std::string& path);

  const Arguments& arguments_;
  std::vector<std::string> more_inputs_;
  // Their devices and inodes. They are looked up only once some output exists.
  std::optional<std::set<std::pair<uint64_t, uint64_t>>> inputs_;
};

bool is_saved_engine(const std::string& path);
// For `-o` as one file: checks it, and creates its folder.
void prepare_output(const Arguments& arguments, Product product);
// Says what the file lacks of its original. Each loss is a phrase.
void warn_of_losses(const std::string& path, const std::vector<std::string>& losses);

// For the `-o` of `eval` and `embed`. It throws, before any work is done, unless that can be
// written.
void prepare_results(const Arguments& arguments, const char* ending);
void write_tensor(const std::string& path, const Tensor& tensor);
void write_results(const Arguments& arguments, const std::string& json);
// For `plan --html`.
void write_page(const std::string& path, const std::string& html);

// The files of `keel run`. A folder never has the outputs of two runs.
class TensorFiles {
 public:
  // Throws `io` if a file that must stay is in the way.
  TensorFiles(std::string folder, size_t outputs, OutputGuard& guard);

  const std::vector<std::string>& paths() const { return paths_; }
  // None takes its name until all are written.
  void write(const std::vector<Tensor>& outputs) const;

 private:
  std::string folder_;
  std::vector<std::string> paths_;
  std::vector<std::string> stale_;  // From an earlier run that had more outputs.
};

}  // namespace keel::cli
