// What a command is to read, and where each result goes.
#pragma once

#include "cli/commands.h"
#include "vision/video/source.h"

namespace keel::cli {

struct Job {
  std::string input;   // A file's path, or the name of `source`.
  std::string output;  // Empty if nothing is to be written.
  bool may_be_video = false;
  std::optional<vision::Source> source;  // If it is no file.
};

// A job for each of the command's inputs, and for each picture and video in its folders and their
// subfolders. With one input that is no folder, `-o` may name its result. Otherwise it is a folder,
// which gets the same subfolders, and in which a picture's result has the `ending` if one is given.
// Throws if that would replace a file that must stay.
std::vector<Job> jobs_of(const Arguments& arguments, const std::string& ending = "");

// A job with no output for each picture in a folder and its subfolders. Throws if there is none.
std::vector<Job> pictures_in(const std::string& folder);
// Of such a job's picture.
std::string path_within(const std::string& folder, const Job& job);

}  // namespace keel::cli
