#include "support/children.h"

#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <string>

namespace keel::support {

std::vector<int> children() {
  const std::string ours = "PPid:\t" + std::to_string(getpid());
  std::vector<int> ids;
  for (const auto& entry : std::filesystem::directory_iterator("/proc")) {
    const std::string name = entry.path().filename();
    if (name.find_first_not_of("0123456789") != std::string::npos) continue;
    std::ifstream status(entry.path() / "status");
    for (std::string line; std::getline(status, line);)
      if (line == ours) ids.push_back(std::stoi(name));
  }
  return ids;
}

}  // namespace keel::support
