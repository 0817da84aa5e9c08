// The terminal and the signals of a command. Libraries leave these to their host program.
#pragma once

#include <cstdio>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace keel::core::os {

// The program's name and arguments, in UTF-8. On Windows, where the shell does not, this expands
// the wildcards in a file's name.
std::vector<std::string> command_line(int argc, char** argv);

// Whether it goes to a terminal that takes escape sequences.
bool is_terminal(std::FILE* stream);
// Writes UTF-8 and flushes it. Says whether it could.
bool write_text(std::FILE* stream, std::string_view text);

// Waits for some bytes, and returns how many there were. 0 at the end, or on a failure.
size_t read_standard_input(std::span<char> bytes);

// A closed pipe or a limit on files' sizes then fails a write, and does not end the process.
void ignore_write_signals();

// Calls `handler` at a Ctrl-C, a request to terminate or a hang-up, unless the shell has set that
// to be ignored. A second of the same kind ends the process. It runs as a signal handler does.
void on_stop_request(void (*handler)());

}  // namespace keel::core::os
