#include "backend/cuda/codegen/formula_writer.h"

#include <algorithm>
#include <bit>
#include <numeric>
#include <set>
#include <utility>

#include "backend/cuda/codegen/spelling.h"
#include "base/error.h"
#include "graph/dim_bounds.h"
#include "graph/quantisation.h"

namespace keel::core::cuda {
namespace {

constexpr int64_t kWidestLoad = 16;
constexpr int64_t kLongestUnrolled = 7;
constexpr int64_t kLongestUnrolledAlone = 13;

void for_each_variable(const Dim& x, const std::function<void(const Atom&)>& visit) {
  for (const Term& term : x.terms())
    for (const AtomPtr& atom : term.factors) {
      if (atom->kind == Atom::Kind::Variable) {
        visit(*atom);
      } else if (atom->has_variables) {
        for_each_variable(atom->a, visit);
        for_each_variable(atom->b, visit);
      }
    }
}

Fingerprint loop_of(const Expr& fold) {
  Fingerprint key;
  for (const Dim& variable : fold->variables) key = key.with(variable.fingerprint());
  return key;
}

// The aligned vector of at most `most` elements that a load provably lies in. Reading all of it is
// safe, as every buffer starts and ends on a wider boundary.
struct AlignedVector {
  AlignedVector(const Expr& load, int64_t most)
      : width(std::gcd(common_coefficient(load->dim), most)),
        position(load->dim.constant() & (width - 1)),
        start(load->dim - position),
        key(load[0]->fingerprint.with(load->slot).with(start.fingerprint()).with(width)) {}
  explicit AlignedVector(const Expr& load)
      : AlignedVector(load, kWidestLoad / size_of(load->stored)) {}

  int64_t width;
  int64_t position;
  Dim start;
  Fingerprint key;
};

// A float that gives `value` when it is rounded and saturated. Null if it is not quantised.
Expr saturated_steps(const Expr& value) {
  if (value->op == Op::Select && is_eight_bit(value->type)) {
    const Expr a = saturated_steps(value[1]);
    const Expr b = saturated_steps(value[2]);
    if (!a && !b) return {};
    return select(value[0], a ? a : cast(value[1], DType::F32), b ? b : cast(value[2], DType::F32));
  }
  Expr steps = steps_of(value);
  if (!steps || value->type != DType::U8) return steps;
  // Saturation does the work of a ReLU.
  const auto is_relu = [](const Expr& x) { return x->op == Op::Max && x[1].number() == 0; };
  if (is_relu(steps)) return steps[0];
  const bool scales =
      (steps->op == Op::Mul || steps->op == Op::Div) && steps[1].number().value_or(0) > 0;
  return scales && is_relu(steps[0]) ? apply(steps->op, steps[0][0], steps[1]) : steps;
}

}  // namespace

void walk(const std::vector<Expr>& roots, const std::map<int, Expr>& computed,
          const std::function<bool(const Expr&)>& descend) {
  std::set<Fingerprint> seen;
  std::vector<Expr> pending(roots.rbegin(), roots.rend());
  while (!pending.empty()) {
    const Expr x = std::move(pending.back());
    pending.pop_back();
    if (!seen.insert(x->fingerprint).second || !descend(x)) continue;
    pending.insert(pending.end(), x->args.begin(), x->args.end());
    for_each_variable(x->dim, [&](const Atom& variable) {
      if (computed.contains(variable.id)) pending.push_back(computed.at(variable.id));
    });
  }
}

Expr unrounded(const Expr& value, DType stored) {
  if (Expr steps = saturated_steps(value)) return steps;
  const bool rounds =
      value->op == Op::Cast && value->stored == stored && value[0]->type == value->type;
  return rounds ? value[0] : value;
}

FormulaWriter::FormulaWriter(std::map<int, Expr> computed, MultiplyAdd multiply_add)
    : computed_(std::move(computed)), multiply_add_(multiply_add) {}

std::string FormulaWriter::count_table_at(int64_t entry) {
  parameters_.emplace_back(entry);
  return format("counts[p{}]", parameters_.size() - 1);
}

void FormulaWriter::line(const std::string& statement) { blocks_.back().text += statement + '\n'; }

void FormulaWriter::open(const std::string& header) { blocks_.push_back({header + " {\n", {}}); }

void FormulaWriter::close() {
  const std::string text = std::move(blocks_.back().text);
  blocks_.pop_back();
  line(text + '}');
}

void FormulaWriter::open_main_loop(const std::string& header, const std::string& prologue,
                                   std::vector<bool> is_weight) {
  is_weight_ = std::move(is_weight);
  blocks_.push_back({.has_early_part = true, .early = format("{} {{\n{}\n", header, prologue)});
}

void FormulaWriter::close_main_loop() {
  const std::string wait = "wait_for_prior_kernels();\n";
  const Block loop = std::move(blocks_.back());
  blocks_.pop_back();
  std::string& before = blocks_.back().text;
  if (!before.empty()) before.insert(0, wait);
  line(loop.early + wait + loop.text + '}');
}

void FormulaWriter::in_iteration(size_t iteration, const std::function<void()>& body) {
  blocks_.push_back({.names = std::move(iterations_[iteration]), .has_early_part = true});
  body();
  Block written = std::move(blocks_.back());
  blocks_.pop_back();
  blocks_.back().early += written.early;
  blocks_.back().text += written.text;
  iterations_[iteration] = std::move(written.names);
}

void FormulaWriter::unflatten(const Index& variables, const std::string& flat) {
  std::string rest = "(U)" + flat;
  for (size_t i = variables.size(); i-- > 0;) {
    const std::string extent = size(extent_of(variables[i]));
    declare(variables[i].atom()->fingerprint, "I",
            {i == 0 ? rest : format("{} % (U){}", rest, extent), blocks_.size() - 1});
    rest = format("{} / (U){}", rest, extent);
  }
}

void FormulaWriter::bind(const Expr& leaf, const std::string& name) {
  blocks_.back().names[leaf->fingerprint] = {name, blocks_.size() - 1, /*is_late=*/true};
}

std::string FormulaWriter::new_name() { return format("t{}", names_++); }

std::vector<std::string> FormulaWriter::values(const std::vector<Expr>& roots) {
  auto outer_loops = std::exchange(same_loop_, {});
  walk(roots, computed_, [&](const Expr& x) {
    if (find(x->fingerprint)) return false;
    if (x->op == Op::Fold) same_loop_[loop_of(x)].push_back(x);
    if (x->op == Op::Load) wanted_[AlignedVector(x).key] |= 1U << AlignedVector(x).position;
    return x->op != Op::Fold;
  });
  std::vector<std::string> names(roots.size());
  std::ranges::transform(roots, names.begin(), [&](const Expr& x) { return write(x).text; });
  same_loop_ = std::move(outer_loops);
  return names;
}

std::string FormulaWriter::start_total(const Expr& combination) {
  const DType type = combination->type;
  std::string total = new_name();
  line(format("{} {} = {};", value_type(type), total,
              literal(identity_of(combination->combine, type), type)));
  return total;
}

void FormulaWriter::add_terms(const std::vector<std::string>& totals,
                              const std::vector<Expr>& combinations, const std::string& condition) {
  const auto is_dot = [](const Expr& x) {
    return is_float(x->type) && x->combine == Op::Add && x[0]->op == Op::Mul;
  };
  std::vector<Expr> parts;
  for (const Expr& x : combinations)
    for (const size_t side : {0, 1}) parts.push_back(is_dot(x) ? x[0][side] : x[0]);
  const std::vector<std::string> names = values(parts);
  for (size_t i = 0; i < totals.size(); ++i) {
    const Expr& x = combinations[i];
    line(format("if ({}) {} = {};", condition, totals[i],
                is_dot(x) ? format("fma({}, {}, {})", names[2 * i], names[2 * i + 1], totals[i])
                          : spell(x->combine, x->type, totals[i], names[2 * i])));
  }
}

std::optional<FormulaWriter::Name> FormulaWriter::find(const Fingerprint& key) const {
  for (size_t depth = blocks_.size(); depth-- > 0;)
    if (const auto found = blocks_[depth].names.find(key); found != blocks_[depth].names.end())
      return found->second;
  return std::nullopt;
}

FormulaWriter::Name FormulaWriter::declare(const Fingerprint& key, const char* type,
                                           const Name& value) {
  Block& block = blocks_[value.depth];
  const Name name = block.names[key] = {new_name(), value.depth, value.is_late};
  (block.has_early_part && !value.is_late ? block.early : block.text) +=
      format("const {} {} = {};\n", type, name.text, value.text);
  return name;
}

size_t FormulaWriter::depth_of(const std::vector<Expr>& roots) const {
  size_t depth = 0;
  const auto is_named = [&](const Fingerprint& key) {
    const std::optional<Name> name = find(key);
    if (name) depth = std::max(depth, name->depth);
    return name.has_value();
  };
  walk(roots, computed_, [&](const Expr& x) {
    for_each_variable(x->dim, [&](const Atom& variable) { is_named(variable.fingerprint); });
    return !is_named(x->fingerprint);
  });
  return depth;
}

bool FormulaWriter::is_known_at_launch(const Dim& x) const {
  return !x.has_variables() && (held_.empty() || std::ranges::none_of(symbols_in(x), [&](int id) {
                                  return held_.contains(id);
                                }));
}

FormulaWriter::Name FormulaWriter::write(const Dim& x) {
  if (const auto known = find(x.fingerprint())) return *known;
  indices_.push_back(x);
  if (x.value()) return {format("(I){}ull", static_cast<uint64_t>(x.constant()))};
  if (is_known_at_launch(x)) {
    parameters_.push_back(x);
    return declare(x.fingerprint(), "I", {format("p{}", parameters_.size() - 1)});
  }
  if (x.atom()) return write(x.terms().front().factors.front());

  // The terms that have the same varying factors share one coefficient, which the host computes.
  std::vector<std::pair<Term, Dim>> groups{{{}, x.constant()}};
  for (const Term& term : x.terms()) {
    Term varying;
    Dim coefficient = term.coefficient;
    for (const AtomPtr& factor : term.factors) {
      if (!is_known_at_launch(Dim(factor)))
        varying.factors.push_back(factor);
      else
        coefficient = coefficient * Dim(factor);
    }
    const auto same = std::ranges::find_if(groups, [&](const auto& group) {
      return std::ranges::equal(group.first.factors, varying.factors, {}, &Atom::fingerprint,
                                &Atom::fingerprint);
    });
    if (same == groups.end())
      groups.emplace_back(varying, coefficient);
    else
      same->second = same->second + coefficient;
  }
  std::vector<std::string> products;
  Name sum;
  for (const auto& [varying, coefficient] : groups) {
    if (coefficient.is(0)) continue;
    products.push_back(size(coefficient));
    for (const AtomPtr& factor : varying.factors) {
      const Name name = write(factor);
      products.back() += " * " + name.text;
      sum.follow(name);
    }
  }
  // With the constant last, the compiler shares the rest between neighbouring elements.
  std::ranges::reverse(products);
  sum.text = join(products, " + ");
  return declare(x.fingerprint(), "I", sum);
}

FormulaWriter::Name FormulaWriter::write(const AtomPtr& atom) {
  using Kind = Atom::Kind;
  if (const auto known = find(atom->fingerprint)) return *known;
  if (atom->kind == Kind::Symbol)
    return declare(atom->fingerprint, "I",
                   {count_table_at(held_.at(atom->id)), 0, /*is_late=*/true});
  if (atom->kind == Kind::Variable) {
    ensure(computed_.contains(atom->id), "a variable is in scope");
    const Expr& formula = computed_.at(atom->id);
    const bool converts =
        formula->op == Op::Cast && formula->stored == DType::I64 && formula[0]->type == DType::F32;
    Name index = write(converts ? formula[0] : formula);
    if (converts) index.text = format("to_index<I>({})", index.text);
    return declare(atom->fingerprint, "I", index);
  }
  const Name a = write(atom->a);
  const Name b = write(atom->b);
  const bool is_natural = provably_nonnegative(atom->a) && provably_nonnegative(atom->b);
  const char* pattern = atom->kind == Kind::Min         ? "least({0}, {1})"
                        : atom->kind == Kind::Max       ? "greatest({0}, {1})"
                        : atom->kind == Kind::Broadcast ? "{0} == 1 ? {1} : {0}"
                        : is_natural                    ? "{1} == 0 ? 0 : (U){0} / (U){1}"
                                                        : "floor_div({0}, {1})";
  return declare(
      atom->fingerprint, "I",
      {format(pattern, a.text, b.text), std::max(a.depth, b.depth), a.is_late || b.is_late});
}

FormulaWriter::Name FormulaWriter::write(const Expr& x) {
  if (x->op == Op::Constant) return {literal(x->constant, x->type)};
  if (const auto known = find(x->fingerprint)) return *known;
  ensure(x->op != Op::Across && x->op != Op::Operand, "a kernel's leaves are known");
  if (x->op == Op::Fold) {
    write_folds(std::vector(same_loop_.at(loop_of(x))));
    return *find(x->fingerprint);
  }
  // A load that is not valid gives zero as it is.
  if (x->op == Op::Select && x[1]->op == Op::Load && x[1][0] == x[0] && x[2] == number(0, x->type))
    return write(x[1]);
  Name value;
  if (x->op == Op::Load) {
    value = write_load(x);
  } else if (x->op == Op::Index || x->op == Op::NonNegative) {
    value = write(x->dim);
    if (x->op == Op::NonNegative) value.text += " >= 0";
  } else {
    const bool adds = multiply_add_ == MultiplyAdd::Fused && x->op == Op::Add && is_float(x->type);
    const size_t side = adds && x[1]->op == Op::Mul;
    const bool fuses = adds && x[side]->op == Op::Mul;
    std::vector<std::string> args;
    for (const Expr& arg : fuses ? std::vector{x[side][0], x[side][1], x[1 - side]} : x->args) {
      const Name name = write(arg);
      args.push_back(name.text);
      value.follow(name);
    }
    if (x->op == Op::Check)
      blocks_[value.depth].text +=
          format("if (!{}) atomicMin(fault, first_fault + {});\n", args[0], x->slot);
    value.text = fuses                 ? format("fma({})", join(args))
                 : x->op == Op::Check  ? args[1]
                 : x->op == Op::Cast   ? spell_cast(args[0], x[0]->type, x->stored)
                 : x->op == Op::Select ? format("{} ? {} : {}", args[0], args[1], args[2])
                                       : spell(x->op, x[0]->type, args.front(), args.back());
  }
  return declare(x->fingerprint, value_type(x->type), value);
}

FormulaWriter::Name FormulaWriter::write_load(const Expr& load) {
  const Name valid = write(load[0]);
  // Load the narrowest aligned vector that holds every element which is read of these 16 bytes.
  const uint32_t wanted = wanted_[AlignedVector(load).key] | 1U << AlignedVector(load).position;
  const unsigned apart = std::countr_zero(wanted) ^ (std::bit_width(wanted) - 1);
  const AlignedVector vector(load, int64_t{1} << std::bit_width(apart));
  const Name start = write(vector.start);
  std::optional<Name> loaded = find(vector.key);
  if (!loaded) {
    Name loading{
        format("load_vector<{}>(in{} + {}, {})", vector.width, load->slot, start.text, valid.text),
        0, load->slot >= std::ssize(is_weight_) || !is_weight_[load->slot]};
    loads_ += loading.is_late;
    loading.follow(valid);
    loading.follow(start);
    loaded = declare(vector.key, "auto", loading);
  }
  // Even a weight is first used after the wait, so that other loads need not queue behind it.
  return {format("widen({}.at[{}])", loaded->text, vector.position), loaded->depth, true};
}

void FormulaWriter::write_folds(const std::vector<Expr>& folds) {
  // Hoist the loops to the outermost block that has their variables. The blocks inside that one are
  // set aside meanwhile.
  const auto first_inner = blocks_.begin() + static_cast<ptrdiff_t>(depth_of(folds)) + 1;
  std::vector<Block> inner(std::make_move_iterator(first_inner),
                           std::make_move_iterator(blocks_.end()));
  blocks_.erase(first_inner, blocks_.end());

  std::vector<std::string> totals(folds.size());
  std::ranges::transform(folds, totals.begin(), [&](const Expr& x) { return start_total(x); });
  const Index variables = folds.front()->variables;
  const Dim terms = product(extents_of(variables));
  if (!terms.is(0)) {
    for (const Dim& variable : variables) {
      const Dim& extent = extent_of(variable);
      const std::string counter = new_name();
      const bool is_short =
          extent.value() &&
          extent.constant() <= (extent == terms ? kLongestUnrolledAlone : kLongestUnrolled);
      open(format("#pragma unroll {0}\nfor (I {1} = 0; {1} < {2}; ++{1})", is_short ? "" : "2",
                  counter, size(extent)));
      unflatten({variable}, counter);
    }
    const int64_t loads_before = loads_;
    add_terms(totals, folds);
    constexpr int64_t kManyTerms = 64;
    loads_ +=
        (loads_ - loads_before) * (std::min(terms.value().value_or(kManyTerms), kManyTerms) - 1);
    for (size_t i = 0; i < variables.size(); ++i) close();
  }
  for (size_t i = 0; i < folds.size(); ++i) bind(folds[i], totals[i]);
  std::ranges::move(inner, std::back_inserter(blocks_));
}

}  // namespace keel::core::cuda
