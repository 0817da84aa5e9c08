// The terminal and the signals of a command. Libraries leave these to their host program.
#pragma once

#include <cstdio>

namespace keel::core::os {

bool is_terminal(std::FILE* stream);

// A closed pipe or a limit on files' sizes then fails a write, and does not end the process.
void ignore_write_signals();

// Calls `handler` at a Ctrl-C, a request to terminate or a hang-up, unless the shell has set that
// to be ignored. A second of the same kind ends the process. It runs as a signal handler does.
void on_stop_request(void (*handler)());

}  // namespace keel::core::os
