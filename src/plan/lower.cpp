#include <algorithm>
#include <map>
#include <utility>

#include "graph/primitives/row.h"
#include "plan/step.h"

namespace keel::core {
namespace {

class Lowering {
 public:
  Lowering(const Step& step, const Program& program) : step_(step), program_(program) {}

  LoopNest run() {
    const Access& out = step_.output;
    const ValueId row_value = find_row(step_.value);
    const auto* row = program_.graph[row_value].as<RowPrimitive>();
    const ValueId domain = row ? program_.graph[row_value].inputs[0] : step_.value;
    nest_.reduces = program_.graph[row_value].as<Reduce>() != nullptr;

    // A row is always walked whole, and a window only limits what is stored of it.
    Index at(out.type.rank());
    along_row_.resize(at.size());
    Expr in_window = truth(true);
    for (const size_t axis : program_.placements[nest_.reduces ? domain : step_.value].order) {
      const bool in_row = row && std::ranges::count(row->axes, axis) > 0;
      const Dim& extent = in_row ? program_.graph[domain].type.shape[axis] : out.extent[axis];
      const Dim variable = Dim::variable(next_id_++, extent);
      if (!variable.is(0)) {
        (in_row ? nest_.row : nest_.kept).push_back(variable);
        nest_.row_is_innermost = in_row;
      }
      if (in_row) {
        along_row_[axis] = variable;
        at[axis] = nest_.reduces ? 0 : variable;
        in_window = in_window & within(at[axis] - out.origin[axis], out.extent[axis]);
      } else {
        at[axis] = out.origin[axis] + variable;
      }
    }

    nest_.value = compute(step_.value, at, truth(true));
    nest_.address = out.address(at);
    nest_.stores = in_window;
    nest_.merge_loops();
    return std::move(nest_);
  }

 private:
  class NodeScope final : public Scope {
   public:
    NodeScope(Lowering& lowering, const Node& node, Expr guard)
        : lowering_(lowering), node_(node), guard_(std::move(guard)) {}

    const TensorType& input(size_t which) const override {
      return lowering_.program_.graph[node_.inputs[which]].type;
    }
    size_t input_count() const override { return node_.inputs.size(); }
    const TensorType& output() const override { return node_.type; }

    Expr read_where(const Expr& valid, size_t which, const Index& at) override {
      return lowering_.read(node_.inputs[which], at, guard_ & valid);
    }

    Dim index(const Expr& value, const Dim& extent) override {
      return value.dim() ? *value.dim() : lowering_.computed_variable(value, extent);
    }

    Expr fold(Op combine, const Shape& extents, const Body& body) override {
      Index at;
      for (const Dim& extent : extents) at.push_back(Dim::variable(lowering_.next_id_++, extent));
      Expr term = body(at);
      std::erase(at, Dim(0));
      if (at.empty()) return term;
      return Expr({.op = Op::Fold,
                   .type = term->type,
                   .args = {term},
                   .combine = combine,
                   .variables = at});
    }

    Expr across(Op combine, const Axes& axes, const Index& at, const Body& body) override {
      Index along = at;
      for (const size_t axis : axes) along[axis] = lowering_.along_row_[axis];
      Expr term = body(along);
      if (lowering_.nest_.row.empty()) return term;
      Expr total({.op = Op::Across, .type = term->type, .args = {term}, .combine = combine});
      std::vector<Expr>& reductions = lowering_.nest_.reductions;
      if (std::ranges::count(reductions, total) == 0) reductions.push_back(total);
      return total;
    }

    Expr checked(const Expr& ok, const Expr& value, const std::string& message) override {
      const Expr harmless = ok | ~guard_;
      if (harmless.is(1)) return value;
      std::vector<Fault>& faults = lowering_.nest_.faults;
      faults.push_back({node_.origins.front(), message});
      const auto slot = static_cast<int>(faults.size() - 1);
      return Expr({.op = Op::Check, .type = value->type, .args = {harmless, value}, .slot = slot});
    }

   private:
    Lowering& lowering_;
    const Node& node_;
    Expr guard_;
  };

  bool is_input(ValueId value) const { return std::ranges::count(step_.input_values, value) > 0; }

  // Fusion admits one row primitive to a step, and only Maps after it. `value` if there is none.
  ValueId find_row(ValueId value) const {
    std::vector<ValueId> pending{value};
    for (size_t next = 0; next < pending.size(); ++next) {
      const Node& node = program_.graph[pending[next]];
      if (node.role() == Role::Row) return pending[next];
      if (node.role() != Role::Elementwise) continue;
      for (const ValueId input : node.inputs)
        if (!is_input(input) && std::ranges::count(pending, input) == 0) pending.push_back(input);
    }
    return value;
  }

  Dim computed_variable(const Expr& value, const Dim& extent) {
    const auto [entry, is_new] =
        variables_.try_emplace(value->fingerprint.with(extent.fingerprint()));
    if (is_new) {
      entry->second = Dim::variable(next_id_, extent);
      nest_.computed[next_id_++] = value;
    }
    return entry->second;
  }

  Expr read(ValueId value, const Index& at, const Expr& valid) {
    if (valid.is(0)) return number(0, program_.graph[value].type.dtype);
    const auto input = std::ranges::find(step_.input_values, value);
    if (input == step_.input_values.end()) return compute(value, at, valid);
    const size_t slot = input - step_.input_values.begin();
    const Access& whole = step_.inputs[slot];
    const size_t last =
        std::ranges::find(step_.input_values.rbegin(), step_.input_values.rend(), value).base() -
        step_.input_values.begin() - 1;
    const Access& copied = step_.inputs[last];
    if (whole.is_on_host == copied.is_on_host) return whole.load(slot, at, valid);
    const Expr is_copied = copied.holds(at);
    return select(is_copied, copied.load(last, at, valid & is_copied),
                  whole.load(slot, at, valid & ~is_copied));
  }

  Expr compute(ValueId value, const Index& at, const Expr& valid) {
    Fingerprint key = valid->fingerprint.with(value);
    for (const Dim& index : at) key = key.with(index.fingerprint());
    if (const auto seen = computed_.find(key); seen != computed_.end()) return seen->second;
    const Node& node = program_.graph[value];
    NodeScope scope(*this, node, valid);
    return computed_[key] = node.op->element(scope, at);
  }

  const Step& step_;
  const Program& program_;
  LoopNest nest_;
  Index along_row_;
  std::map<Fingerprint, Dim> variables_;
  std::map<Fingerprint, Expr> computed_;
  int next_id_ = 0;
};

}  // namespace

LoopNest lower(const Step& step, const Program& program) { return Lowering(step, program).run(); }

}  // namespace keel::core
