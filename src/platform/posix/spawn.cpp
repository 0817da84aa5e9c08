#include "platform/posix/spawn.h"

#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <csignal>

namespace keel::core::os {

// Unlike fork, posix_spawn runs none of the host program's code in the child.
int spawn(int& id, const std::vector<std::string>& command,
          const std::vector<Redirection>& redirections) {
  std::vector<char*> words(command.size() + 1);
  std::ranges::transform(command, words.begin(),
                         [](const std::string& word) { return const_cast<char*>(word.c_str()); });
  sigset_t none;
  sigemptyset(&none);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigmask(&attributes, &none);
  // In a group of its own it is spared a Ctrl-C, which the host program may mean to survive.
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  int refusal = 0;
  for (const auto& [from, to] : redirections)
    if (!refusal)
      refusal = from < 0 ? posix_spawn_file_actions_addopen(&files, to, "/dev/null", O_RDONLY, 0)
                         : posix_spawn_file_actions_adddup2(&files, from, to);
  if (!refusal) refusal = posix_spawnp(&id, words[0], &files, &attributes, words.data(), environ);
  posix_spawn_file_actions_destroy(&files);
  posix_spawnattr_destroy(&attributes);
  return refusal;
}

std::optional<int> wait_for_child(int id) {
  int status = 0;
  int found = 0;
  while ((found = waitpid(id, &status, 0)) < 0 && errno == EINTR) continue;
  return found == id ? std::optional(status) : std::nullopt;
}

std::optional<int> end_child(int id) {
  int status = 0;
  // If the host program has reaped it, its number may be another process's by now.
  if (const int found = waitpid(id, &status, WNOHANG); found != 0)
    return found == id ? std::optional(status) : std::nullopt;
  kill(id, SIGKILL);
  return wait_for_child(id);
}

}  // namespace keel::core::os
