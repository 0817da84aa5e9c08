// A plan as one HTML page, with no script and nothing to fetch.
#pragma once

#include <cstdint>
#include <string>
#include <vector>

#include "cli/terminal.h"

namespace keel::cli {

// No text in it is trusted.
struct PlanPage {
  struct Buffer {
    std::string node;
    std::string kind;
    int64_t offset = 0;
    int64_t bytes = 0;
    int64_t first_step = 0;
    int64_t end_step = 0;
  };
  struct Stage {
    int64_t tiles = 1;
    int64_t steps = 0;
    std::vector<Buffer> buffers;
  };

  std::string model;
  int64_t weight_bytes = 0;
  int64_t budget_bytes = 0;  // 0 for none.
  std::vector<Stage> stages;
  Table summary;
  Table stage_table;  // Its first row is a heading, as is the next one's.
  Table largest;
};

std::string html_of(const PlanPage& page);

}  // namespace keel::cli
