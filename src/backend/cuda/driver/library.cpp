#include "backend/cuda/driver/library.h"

#include <sstream>

#include "platform/os.h"

namespace keel::core::cuda {
namespace {

void add_paths(std::vector<std::string>& paths, const std::string& folders,
               const std::string& file) {
  std::istringstream list(folders);
  for (std::string folder; std::getline(list, folder, ':');)
    if (!folder.empty()) paths.push_back(folder + "/" + file);
}

}  // namespace

Library::Library(const std::vector<std::string>& files, std::string what) : what_(std::move(what)) {
  std::string reason;
  for (const std::string& file : files) {
    file_ = file;
    std::vector<std::string> paths;
    add_paths(paths, os::environment("KEEL_CUDA_LIBRARY_PATH").value_or(""), file);
    paths.push_back(file);
    add_paths(paths, KEEL_CUDA_LIBRARY_DIRS, file);
    for (const std::string& path : paths) {
      std::string why_not;
      if ((handle_ = os::open_library(path, why_not))) return;
      if (path == files.front()) reason = why_not;
    }
  }
  fail(Code::DeviceUnavailable, "{} was not found ({})", what_, reason);
}

void* Library::address_of(const char* name) const {
  void* address = os::find_symbol(handle_, name);
  if (!address)
    fail(Code::DeviceUnavailable, "Keel needs {}, but the {} that was found has no {}", what_,
         file_, name);
  return address;
}

}  // namespace keel::core::cuda
