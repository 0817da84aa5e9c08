// Where a program's held counts are while it runs: in one buffer of int64 entries, of which each
// Count node writes some. Kernels read their sizes there, and the host reads it with the outputs.
#pragma once

#include <optional>
#include <vector>

#include "graph/held_counts.h"
#include "passes/target.h"

namespace keel::core {

class CountTable {
 public:
  // What one Count node writes.
  struct Record {
    ValueId value = 0;
    int symbol = 0;
    size_t status = 0;          // Its first entry. The count is the next.
    Requirements requirements;  // Those whose latest count is this one.
  };

  // Completes the graph's Count nodes, and takes the requirements on counts out of the graph.
  CountTable(Graph& graph, const Target& target);

  const HeldCounts& held() const { return held_; }
  const std::vector<Record>& records() const { return records_; }
  int64_t bytes() const { return std::ssize(entries_) * size_of(DType::I64); }
  // Of a count. For a target that launches at capacity, also of each counted axis of a matrix or
  // opaque primitive's operands, and of a matrix primitive's `live_rows`.
  size_t entry_of(const Dim& size) const;
  size_t entry_of(int symbol) const;

  // Binds the record's count from a copy of the table on the host. Throws `invalid_input` if the
  // count breaks a requirement.
  void read(const Record& record, const int64_t* table, Bindings& bindings) const;

  size_t buffer = 0;  // Among the program's.

 private:
  HeldCounts held_;
  std::vector<Record> records_;
  Shape entries_;  // The size that each holds, and 0 for a status.
};

// How many leading rows of a matrix primitive's result hold anything, if a held count decides
// that. They are a Conv's images, an Attention's queries, and the rows of each matrix of a MatMul.
std::optional<Dim> live_rows(const Node& node, const HeldCounts& held);

}  // namespace keel::core
