#include "platform/piped_process.h"

#include <io.h>

#include <utility>

#include "base/error.h"
#include "platform/windows/spawn.h"

namespace keel::core::os {
namespace {

struct AnonymousPipe {
  AnonymousPipe() {
    constexpr DWORD kBytes = 1 << 20;
    HANDLE ends[2] = {};
    if (!CreatePipe(&ends[0], &ends[1], nullptr, kBytes)) win32_failure("open", "a pipe");
    reader.reset(ends[0]);
    writer.reset(ends[1]);
  }

  Handle reader;
  Handle writer;
};

File pipe_stream(Handle end, const char* mode) {
  File file = stream_over(std::move(end), mode);
  if (!file) fail(Code::Io, "cannot open a pipe: the process has too many open files");
  return file;
}

HANDLE handle_of(const File& file) {
  return reinterpret_cast<HANDLE>(_get_osfhandle(_fileno(file.get())));
}

}  // namespace

PipedProcess::PipedProcess(const std::vector<std::string>& command, const std::string& if_missing)
    : program_(command[0]), errors_(pipe_stream(temporary_file(), "rb")) {
  AnonymousPipe input;
  AnonymousPipe output;
  AnonymousPipe side;
  input_ = pipe_stream(std::move(input.writer), "wb");
  output_ = pipe_stream(std::move(output.reader), "rb");
  side_ = pipe_stream(std::move(side.reader), "rb");
  DWORD error = 0;
  Handle process = spawn(
      command, {input.reader.get(), output.writer.get(), handle_of(errors_), side.writer.get()},
      error);
  if (!process && error == ERROR_FILE_NOT_FOUND) throw Error(Code::Unsupported, if_missing);
  if (!process) win32_failure("start", program_, error);
  process_ = reinterpret_cast<intptr_t>(process.release());
}

PipedProcess::~PipedProcess() {
  if (const Handle process(reinterpret_cast<HANDLE>(process_)); process) end_child(process.get());
}

bool PipedProcess::wait() {
  const Handle process(reinterpret_cast<HANDLE>(std::exchange(process_, 0)));
  if (!process) return false;
  input_.reset();
  const DWORD code = wait_for_child(process.get());
  if (is_crash(code)) fail(Code::Io, "`{}` {}", program_, describe_exit(code));
  return code == 0;
}

void PipedProcess::kill() const {
  if (process_ != 0) TerminateProcess(reinterpret_cast<HANDLE>(process_), EXIT_FAILURE);
}

// Reading moves the position that the child writes at, so that is put back at the end.
std::string PipedProcess::errors_from(size_t offset, size_t most_bytes) const {
  std::string text(most_bytes, '\0');
  OVERLAPPED start{};
  start.Offset = static_cast<DWORD>(offset);
  DWORD size = 0;
  ReadFile(handle_of(errors_), text.data(), text.size(), &size, &start);
  SetFilePointerEx(handle_of(errors_), {}, nullptr, FILE_END);
  text.resize(size);
  return text;
}

void PipedProcess::discard_errors() {
  SetFilePointerEx(handle_of(errors_), {}, nullptr, FILE_BEGIN);
  SetEndOfFile(handle_of(errors_));
}

}  // namespace keel::core::os
