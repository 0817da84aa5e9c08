// What posix/ and windows/ each supply to the portable sources of this folder, and to nothing else.
#pragma once

#include <cstdio>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "platform/folder.h"
#include "platform/stream.h"

namespace keel::core::os {

// Throws `io`, with the reason for which this thread's last call to the system has failed.
[[noreturn]] void last_failure(const char* action, const std::string& path);

// Both are only advice. Pages that are discarded may hold anything afterwards.
constexpr size_t kHugePage = 2 << 20;
void prefer_huge_pages(void* memory, size_t bytes);
void discard_pages(void* pages, size_t bytes);

// Of a file that exists, which keeps its content. No child process inherits it. Null on failure.
enum class Access : uint8_t { Read, Write };
File open_stream(const std::string& path, Access access);
bool seek(std::FILE* file, int64_t offset);
bool flush_to_disk(std::FILE* file);

// In any order. Failures are `io`.
std::vector<std::string> names_in(const std::string& folder);
bool create_one_folder(const std::string& path, Privacy privacy);

// Where this user's programs keep their caches. Empty if there is no such place.
std::string user_cache_folder();
// Only a file that no other user could have written. Its time then says when it was last read.
std::optional<std::string> read_private_file(const std::string& path, int64_t most_bytes);
// It appears whole or not at all. Until then its name is longer.
void write_private_file(const std::string& path, std::string_view content);

// This one is portable: a hidden file's name that no other process will choose.
std::string unique_name(std::string_view suffix);

}  // namespace keel::core::os
