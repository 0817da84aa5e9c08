// A Darknet .cfg file. A bad or missing value is `invalid_model`.
#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "base/box.h"

namespace keel::core::darknet {

struct Section {
  std::string text(const std::string& key, const char* otherwise) const;
  // An absent list is empty.
  Extents integers(const std::string& key) const;
  std::vector<double> reals(const std::string& key) const;
  // A key with no `otherwise` is required.
  int64_t integer(const std::string& key, std::optional<int64_t> otherwise,
                  int64_t least = 1) const;
  bool flag(const std::string& key) const { return integer(key, 0, 0) != 0; }
  double real(const std::string& key, double otherwise) const;

  std::string kind;  // Without its brackets.
  int line = 0;
  std::map<std::string, std::string> values;  // As in Darknet, the first of a repeated key counts.
};

// The first section is the network's own.
std::vector<Section> parse_config(std::string_view text);

}  // namespace keel::core::darknet
