#include "backend/cuda/library.h"

#include <sstream>
#include <vector>

#include "base/os.h"

namespace keel::core::cuda {
namespace {

void add_paths(std::vector<std::string>& paths, const std::string& folders,
               const std::string& file) {
  std::istringstream list(folders);
  for (std::string folder; std::getline(list, folder, ':');)
    if (!folder.empty()) paths.push_back(folder + "/" + file);
}

}  // namespace

Library::Library(std::string file, std::string what)
    : file_(std::move(file)), what_(std::move(what)) {
  std::vector<std::string> paths;
  add_paths(paths, os::environment("KEEL_CUDA_LIBRARY_PATH").value_or(""), file_);
  paths.push_back(file_);
  add_paths(paths, KEEL_CUDA_LIBRARY_DIRS, file_);
  std::string reason;
  for (const std::string& path : paths) {
    std::string why_not;
    if ((handle_ = os::open_library(path, why_not))) return;
    if (path == file_) reason = why_not;
  }
  fail(Code::DeviceUnavailable,
       "running on a GPU needs {}, which was not found ({}); install it, or name its folder in "
       "KEEL_CUDA_LIBRARY_PATH",
       what_, reason);
}

void* Library::address_of(const char* name) const {
  void* address = os::find_symbol(handle_, name);
  if (!address)
    fail(Code::DeviceUnavailable, "running on a GPU needs {}, but the {} that was found has no {}",
         what_, file_, name);
  return address;
}

}  // namespace keel::core::cuda
