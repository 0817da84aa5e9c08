// Writes expressions as CUDA statements. Each is computed once, in the outermost block that has its
// variables, and loads of neighbouring elements become one wide load.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cuda {

// Visits each distinct node once, following arguments and the formulas of computed variables. It
// does not go below a node for which `descend` returns false.
void walk(const std::vector<Expr>& roots, const std::map<int, Expr>& computed,
          const std::function<bool(const Expr&)>& descend);
// Drops a final cast or quantisation from `value`, if storing it as `stored` does the same.
Expr unrounded(const Expr& value, DType stored);

class FormulaWriter {
 public:
  // Whether a * b + c rounds twice, or becomes one fused multiply-add.
  enum class MultiplyAdd : uint8_t { Separate, Fused };

  // `computed` is as in a LoopNest.
  explicit FormulaWriter(std::map<int, Expr> computed,
                         MultiplyAdd multiply_add = MultiplyAdd::Separate);

  // The text is to read these symbols from the array `counts`, each at the given entry.
  void read_from_count_table(std::map<int, int64_t> entries) { held_ = std::move(entries); }
  // The element of `counts` at an entry. That is a parameter, so like kernels have one source.
  std::string count_table_at(int64_t entry);

  void line(const std::string& statement);
  void open(const std::string& header);
  void close();
  // These two enclose a kernel's outermost loop, and write its waits for prior kernels. Index
  // arithmetic, and loads from the inputs that `is_weight` marks, come before the wait, and so
  // overlap those kernels. `prologue` starts the loop's body, and must not read a tensor.
  void open_main_loop(const std::string& header, const std::string& prologue,
                      std::vector<bool> is_weight);
  void close_main_loop();
  // Calls `body` for one iteration of an unrolled loop, directly in the main loop. What an earlier
  // call for that iteration computed is still in registers.
  void in_iteration(size_t iteration, const std::function<void()>& body);
  // Declares the variables as the coordinates of the row-major index `flat`.
  void unflatten(const Index& variables, const std::string& flat);
  // Says that `name`, in the current block, holds the value of an Across or an Operand.
  void bind(const Expr& leaf, const std::string& name);
  std::string new_name();

  std::string size(const Dim& x) { return write(x).text; }
  // Expressions that are written together share their loads and their loops.
  std::vector<std::string> values(const std::vector<Expr>& roots);
  // Declares the accumulator of a Fold or an Across, and returns its name.
  std::string start_total(const Expr& combination);
  // Adds one term of each combination to the accumulator at the same position.
  void add_terms(const std::vector<std::string>& totals, const std::vector<Expr>& combinations,
                 const std::string& condition = "true");

  std::string text() const { return blocks_.front().early + blocks_.front().text; }
  // The numbers that the text calls p0, p1 and so on. They depend on the host's symbols alone.
  const std::vector<Dim>& parameters() const { return parameters_; }
  // Of tensors that are not weights. A load in a loop counts as if that were unrolled.
  int64_t loads() const { return loads_; }
  // Every integer that the text computes in its index type.
  const std::vector<Dim>& indices() const { return indices_; }

 private:
  struct Name {
    // Places it no sooner than a value that it reads.
    void follow(const Name& operand) {
      depth = std::max(depth, operand.depth);
      is_late |= operand.is_late;
    }

    std::string text;
    size_t depth = 0;
    bool is_late = false;  // It must come after the wait for prior kernels.
  };
  using Names = std::map<Fingerprint, Name>;
  struct Block {
    std::string text;
    Names names;
    bool has_early_part = false;
    std::string early;  // What comes before the wait, and so before `text`.
  };

  std::optional<Name> find(const Fingerprint& key) const;
  Name declare(const Fingerprint& key, const char* type, const Name& value);
  size_t depth_of(const std::vector<Expr>& roots) const;

  bool is_known_at_launch(const Dim& x) const;
  Name write(const Dim& x);
  Name write(const AtomPtr& atom);
  Name write(const Expr& x);
  Name write_load(const Expr& load);
  void write_folds(const std::vector<Expr>& folds);

  std::map<int, Expr> computed_;
  MultiplyAdd multiply_add_;
  std::map<int, int64_t> held_;
  std::vector<bool> is_weight_;
  std::vector<Block> blocks_{{.has_early_part = true}};
  std::map<size_t, Names> iterations_;
  std::map<Fingerprint, std::vector<Expr>> same_loop_;
  std::map<Fingerprint, uint32_t> wanted_;  // For each 16-byte vector, a bit for each element read.
  std::vector<Dim> parameters_;
  std::vector<Dim> indices_;
  int names_ = 0;
  int64_t loads_ = 0;
};

}  // namespace keel::core::cuda
