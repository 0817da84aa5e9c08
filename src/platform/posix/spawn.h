// Starting and ending another program, for the POSIX sources of this folder alone.
#pragma once

#include <optional>
#include <string>
#include <vector>

namespace keel::core::os {

// The child has our descriptor `from` as its `to`. A negative `from` gives it an empty file.
struct Redirection {
  int from;
  int to;
};

// Starts a program, with no shell. One whose name has no slash is looked for on PATH. Returns an
// errno, or 0 once `id` is set. Any thread may call it.
int spawn(int& id, const std::vector<std::string>& command,
          const std::vector<Redirection>& redirections);

// These two return its wait status, unless the host program has reaped it first.
std::optional<int> wait_for_child(int id);
// Kills it if it still runs.
std::optional<int> end_child(int id);

}  // namespace keel::core::os
