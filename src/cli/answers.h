// What the pipelines' commands print: rows for people, or a line of JSON for each answer.
#pragma once

#include "cli/batch.h"
#include "cli/terminal.h"
#include "vision/text.h"

namespace keel::cli {

// A JSON string.
std::string quoted(std::string_view text);

// These give null for what is not finite. With no `decimals`, a number has as many as it needs.
std::string json_number(float value, std::optional<int> decimals);
std::string json_list(std::span<const float> values, std::optional<int> decimals = 2);

// A field that lists an object for each of `all`, with the fields that `describe` gives and a
// score.
template <typename Found, typename Describe>
std::string list_field(const char* name, const std::vector<Found>& all, const Describe& describe,
                       const char* score_name = "score") {
  std::string text;
  for (const Found& found : all)
    text += vision::format(R"({}{{{},"{}":{}}})", text.empty() ? "" : ",", describe(found),
                           score_name, json_number(found.score, 6));
  return vision::format(R"("{}":[{}])", name, text);
}

template <typename Found>
std::string class_fields(const Found& found) {
  return vision::format(R"("label":{},"class":{})", cli::quoted(found.label), found.index);
}

// As a table's first cell.
std::string percent(float share);
Table table_of_classes(const std::vector<vision::Class>& classes);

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
  // The same in two steps, of which any thread may take the first. It is the slower.
  std::string text_of(const Item& item, const std::string& fields,
                      const std::function<Table()>& table) const;
  void print(const std::string& text);
  // As fields, and as a row: the most memory that has been held.
  std::string peak_field() const;
  std::vector<std::string> peak_row() const;

 private:
  const vision::Pipeline& pipeline_;
  bool is_json_;
  std::string common_fields_;
};

}  // namespace keel::cli
