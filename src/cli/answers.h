// What the pipelines' commands print: rows for people, or a line of JSON for each answer.
#pragma once

#include "cli/batch.h"
#include "cli/terminal.h"

namespace keel::cli {

// A JSON string.
std::string quoted(std::string_view text);

class Answers {
 public:
  Answers(const vision::Pipeline& pipeline, const Arguments& arguments)
      : pipeline_(pipeline), is_json_(arguments.json) {}

  // Says the device, its warnings and what was assumed, once. The first answer does so otherwise.
  void introduce();
  // `fields` are JSON's, without braces. The device and what was assumed join each line, or precede
  // the first table.
  void print(const std::string& fields, const std::function<Table()>& table);
  void print(const Item& item, const std::string& fields, const std::function<Table()>& table);
  // As fields, and as a row: the most memory that has been held.
  std::string peak_field() const;
  std::vector<std::string> peak_row() const;

 private:
  const vision::Pipeline& pipeline_;
  bool is_json_;
  std::string common_fields_;
};

}  // namespace keel::cli
