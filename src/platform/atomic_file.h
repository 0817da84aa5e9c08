#pragma once

#include <string>
#include <string_view>

namespace keel::core::os {

// A hidden file beside `path`, which takes that name once it is whole and is removed otherwise. It
// gets the owner and permissions of any file that it replaces, and a link to that stays a link.
// Failures are `io`.
class AtomicFile {
 public:
  // Creates it empty, with a name that ends in `suffix`.
  AtomicFile(std::string path, std::string_view suffix);
  AtomicFile(const AtomicFile&) = delete;
  AtomicFile& operator=(const AtomicFile&) = delete;
  ~AtomicFile();

  // As the caller gave it.
  const std::string& path() const { return path_; }
  const std::string& temporary_path() const { return temporary_; }
  void commit();

 private:
  // What replaces a private file is private from the start.
  void create_temporary(bool replaces) const;

  std::string path_;
  std::string target_;  // With links followed.
  std::string temporary_;
};

}  // namespace keel::core::os
