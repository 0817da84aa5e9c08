// Starting and ending another program, for the Windows sources of this folder alone.
#pragma once

#include <string>
#include <vector>

#include "platform/windows/win32.h"

namespace keel::core::os {

// Starts a program, with no shell. It inherits `descriptors` as its 0, 1, 2 and so on, of which any
// may be null, and no other handle. One whose name has no folder is looked for beside Keel and on
// PATH, and never in the current folder. It is killed when this process ends. Null on failure, with
// the reason in `error`.
Handle spawn(const std::vector<std::string>& command, const std::vector<HANDLE>& descriptors,
             DWORD& error);

// These two return its exit code.
DWORD wait_for_child(HANDLE process);
// Kills it if it still runs.
DWORD end_child(HANDLE process);
// "exited with status 1", or for a crash "was ended by exception 0xc0000005".
std::string describe_exit(DWORD code);
// Whether that code is of an exception that nothing handled.
inline bool is_crash(DWORD code) { return code >> 28 == 0xc; }

}  // namespace keel::core::os
