#include "backend/cuda/driver/library.h"

#include "platform/os.h"
#include "platform/process.h"

namespace keel::core::cuda {
namespace {

// The last places to look. On Linux, those that CMake chose at build time. On Windows: Keel's own
// folder, NVIDIA's or PyTorch's wheel in the same site-packages, and the toolkit at CUDA_PATH.
std::vector<std::string> usual_folders() {
  if (!os::kIsWindows) return os::folders_in_list(KEEL_CUDA_LIBRARY_DIRS);
  const std::string own = os::own_folder();
  std::vector<std::string> folders{own, own + "../nvidia/cuda_nvrtc/bin",
                                   own + "../nvidia/cu13/bin/x86_64", own + "../torch/lib"};
  if (const std::string toolkit = os::environment("CUDA_PATH").value_or("");
      os::is_absolute(toolkit))
    folders.insert(folders.end(), {toolkit + "/bin", toolkit + "/bin/x64"});
  return folders;
}

std::vector<std::string> paths_for(const std::string& file) {
  if (os::kIsWindows && (file == kDriverFile || file == kNvmlFile)) return {file};
  std::vector<std::string> paths;
  for (const std::string& folder :
       os::folders_in_list(os::environment("KEEL_CUDA_LIBRARY_PATH").value_or("")))
    paths.push_back(os::joined_path(folder, file));
  paths.push_back(file);
  for (const std::string& folder : usual_folders()) paths.push_back(os::joined_path(folder, file));
  return paths;
}

}  // namespace

Library::Library(const std::vector<std::string>& files, std::string what) : what_(std::move(what)) {
  std::string reason;
  for (const std::string& file : files) {
    file_ = file;
    for (const std::string& path : paths_for(file)) {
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
