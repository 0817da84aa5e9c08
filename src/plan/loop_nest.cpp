#include "plan/loop_nest.h"

#include <algorithm>

#include "base/error.h"

namespace keel::core {
namespace {

// Whether every index depends on the two variables only through outer * extent(inner) + inner.
bool run_as_one(const LoopNest& nest, const Dim& outer, const Dim& inner, const Dim& both) {
  auto join = Substitution::of_variables({{id_of(outer), 0}, {id_of(inner), both}});
  auto split = Substitution::of_variables({{id_of(both), outer * extent_of(inner) + inner}});
  bool same = split(join(nest.address)) == nest.address;
  nest.for_each_node([&](const Expr& x) { same = same && split(join(x->dim)) == x->dim; });
  return same;
}

}  // namespace

void Fault::raise() const { throw Error(Code::InvalidInput, message).at(to_string(*origin)); }

Shape extents_of(const Index& variables) {
  Shape extents;
  for (const Dim& variable : variables) extents.push_back(extent_of(variable));
  return extents;
}

LoopNest LoopNest::specialised(const Bindings& bindings) const {
  LoopNest nest = rewritten(bindings.substitution());
  nest.merge_loops();
  return nest;
}

LoopNest LoopNest::rewritten(Substitution substitution) const {
  LoopNest nest = *this;
  for (Index* variables : {&nest.kept, &nest.row}) {
    *variables = substitution(*variables);
    std::erase(*variables, Dim(0));
  }
  nest.row_is_innermost = !nest.row.empty() && (row_is_innermost || nest.kept.empty());
  nest.address = substitution(address);
  Rewriter rewrite(std::move(substitution));
  for (Expr& reduction : nest.reductions) reduction = rewrite(reduction);
  for (auto& [id, formula] : nest.computed) formula = rewrite(formula);
  nest.value = rewrite(value);
  nest.stores = rewrite(stores);
  return nest;
}

void LoopNest::merge_loops() {
  for (Index LoopNest::* loops : {&LoopNest::kept, &LoopNest::row}) {
    for (size_t i = (this->*loops).size(); i > 1; --i) {
      const Dim outer = (this->*loops)[i - 2];
      const Dim inner = (this->*loops)[i - 1];
      const Dim both = Dim::variable(id_of(outer), extent_of(outer) * extent_of(inner));
      if (run_as_one(*this, outer, inner, both))
        *this = rewritten(Substitution::of_variables({{id_of(outer), 0}, {id_of(inner), both}}));
    }
  }
}

void LoopNest::for_each_node(const std::function<void(const Expr&)>& visit) const {
  std::vector<Expr> roots{value, stores};
  for (const auto& [id, formula] : computed) roots.push_back(formula);
  core::for_each_node(roots, visit);
}

}  // namespace keel::core
