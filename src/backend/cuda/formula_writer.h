// Writes expressions as CUDA statements. Each is computed once, in the outermost block that has its
// variables, and loads of neighbouring elements become one wide load.
#pragma once

#include <map>
#include <string>
#include <vector>

#include "plan/loop_nest.h"

namespace keel::core::cuda {

// Visits each distinct node, through arguments and the formulas of computed variables, as far as
// `descend` says.
void walk(const std::vector<Expr>& roots, const std::map<int, Expr>& computed,
          const std::function<bool(const Expr&)>& descend);
// Without a last rounding that storing it does anyway.
Expr unrounded(const Expr& value, DType stored);

class FormulaWriter {
 public:
  // Whether a product that is added to something is rounded first.
  enum class Products : uint8_t { Rounded, Fused };

  // `computed` is as in a LoopNest.
  explicit FormulaWriter(std::map<int, Expr> computed, Products products = Products::Rounded);

  void line(const std::string& statement);
  void open(const std::string& header);
  void close();
  // Gives the variables the values that the number `flat` has in row-major order.
  void unflatten(const Index& variables, const std::string& flat);
  // Says that a variable of the current block holds the total of an Across.
  void bind(const Expr& across, const std::string& name);
  std::string new_name();

  std::string size(const Dim& x) { return write(x).text; }
  // Expressions that are written together share their loads and their loops.
  std::vector<std::string> values(const std::vector<Expr>& roots);
  // Starts a total for a Fold or an Across, and adds a term to totals, each to its own.
  std::string start_total(const Expr& combination);
  void add_terms(const std::vector<std::string>& totals, const std::vector<Expr>& combinations);

  std::string text() const { return blocks_.front().text; }
  // The numbers that the text calls p0, p1 and so on. They depend on symbols alone.
  const std::vector<Dim>& parameters() const { return parameters_; }
  // Every integer that the text computes in its index type.
  const std::vector<Dim>& indices() const { return indices_; }

 private:
  struct Name {
    std::string text;
    size_t depth = 0;
  };
  struct Block {
    std::string text;
    std::map<Fingerprint, std::string> names;
  };

  std::optional<Name> find(const Fingerprint& key) const;
  Name declare(const Fingerprint& key, const char* type, const Name& value);
  size_t depth_of(const std::vector<Expr>& roots) const;

  Name write(const Dim& x);
  Name write(const AtomPtr& atom);
  Name write(const Expr& x);
  Name write_load(const Expr& load);
  void write_folds(const std::vector<Expr>& folds);

  std::map<int, Expr> computed_;
  Products products_;
  std::vector<Block> blocks_{1};
  std::map<Fingerprint, std::vector<Expr>> same_loop_;
  std::map<Fingerprint, uint32_t> wanted_;  // The elements that are read of each 16 bytes.
  std::vector<Dim> parameters_;
  std::vector<Dim> indices_;
  int names_ = 0;
};

}  // namespace keel::core::cuda
