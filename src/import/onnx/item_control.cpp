#include "import/onnx/item_control.h"

#include <algorithm>

#include "graph/control.h"
#include "import/onnx/item_packing.h"

namespace keel::core::onnx {
namespace {

// Thrown to build a branch or a loop again, now that more is known of its results.
struct Repack : std::exception {};

// Branches and loops tell a Choice's options apart by their forms, so those of one rank are joined.
Items with_distinct_options(Walk& walk, Items items) {
  for (Item& item : items)
    if (const auto* choice = item.as<Choice>(); choice && choice->has_one_rank())
      item = for_chosen(walk, {item}, [](const Items& chosen) { return chosen; }).front();
  return items;
}

class Chooser {
 public:
  Chooser(Walk& walk, std::vector<Case> cases)
      : walk_(walk), cases_(std::move(cases)), packing_(walk.builder()) {}

  Items results() {
    while (cases_.size() > 1) {
      try {
        Values packed;
        walk_.tentatively([&] { packed = branches_from(0); });
        return packing_.unpack(packed);
      } catch (const Repack&) {
        ask_for_shapes_that_decide();
      } catch (const Error& error) {
        ask_for_shapes_that_decide();
        if (!building_ || !can_wait(error)) throw;
        fail_if(walk_.builder(), cases_[*building_].condition, error);
        cases_.erase(cases_.begin() + static_cast<ptrdiff_t>(*building_));
        packing_ = ItemPacking(walk_.builder());
      }
    }
    return cases_.front().results();
  }

 private:
  Values branches_from(size_t first) {
    if (first + 1 == cases_.size()) return packed_case(first);
    return branch(
        walk_.builder(), cases_[first].condition, [&] { return packed_case(first); },
        [&] { return branches_from(first + 1); });
  }

  Values packed_case(size_t which) {
    Items items;
    building_ = which;
    walk_.tentatively([&] { items = with_distinct_options(walk_, cases_[which].results()); });
    building_.reset();
    if (packing_.admit(items) && which > 0) throw Repack();
    return packing_.pack(items);
  }

  bool can_wait(const Error& error) const {
    return is_misfit(error) ||
           (error.code() == Code::Unsupported && cases_[*building_].may_be_unsupported);
  }

  void ask_for_shapes_that_decide() {
    const Dim holds = walk_.builder().size_from(cases_.front().condition);
    if (!depends_on_data(walk_.builder().graph(), holds)) walk_.number(holds);
  }

  Walk& walk_;
  std::vector<Case> cases_;
  ItemPacking packing_;
  std::optional<size_t> building_;
};

}  // namespace

Items choose(Walk& walk, std::vector<Case> cases) {
  for (const Case& each : cases)
    if (each.condition.is(1)) return each.results();
  std::erase_if(cases, [](const Case& each) { return each.condition.is(0); });
  ensure(!cases.empty(), "one case holds");
  return Chooser(walk, std::move(cases)).results();
}

Items with_option(const Items& items, const Choice& choice, size_t option) {
  Items chosen;
  for (const Item& item : items) {
    const auto* other = item.as<Choice>();
    chosen.push_back(other && other->which == choice.which ? other->options[option] : item);
  }
  return chosen;
}

Items for_chosen(Walk& walk, const Items& inputs,
                 const std::function<Items(const Items&)>& function) {
  const auto open = std::ranges::find_if(inputs, [](const Item& x) { return x.as<Choice>(); });
  if (open == inputs.end()) return function(inputs);
  const Choice& choice = *open->as<Choice>();
  std::vector<Case> cases;
  for (size_t i = 0; i < choice.options.size(); ++i) {
    const auto results = [&, i] {
      return walk.assuming(
          choice, i, [&] { return for_chosen(walk, with_option(inputs, choice, i), function); });
    };
    // An option may be one that no run has, such as the greatest rank of a tensor that keeps
    // growing.
    cases.push_back({choice.is(i), results, /*may_be_unsupported=*/true});
  }
  return choose(walk, std::move(cases));
}

Values with_fixed_ranks(Walk& walk, std::span<const Item> items) {
  Values tensors;
  for (const Item& item : with_distinct_options(walk, {items.begin(), items.end()})) {
    const auto* choice = item.as<Choice>();
    if (!choice) {
      tensors.push_back(item.tensor());
      continue;
    }
    const Extents ranks = choice->ranks();
    const int64_t greatest = std::ranges::max_element(ranks) - ranks.begin();
    walk.builder().require().equal(
        choice->which, greatest,
        {"a result must have rank {} here, but the data have made that {}", ranks[greatest],
         choice->chosen(ranks)});
    tensors.push_back(choice->options[greatest].tensor());
  }
  return tensors;
}

Items iterate(Walk& walk, const Expr& starts, const std::optional<Dim>& trips, const Items& initial,
              const std::function<ItemIteration(const Dim& index, const Items& carried)>& body) {
  ItemPacking packing(walk.builder());
  const Items first = with_distinct_options(walk, initial);
  packing.admit(first);
  size_t scanned = 0;
  std::vector<Extents> last_forms;
  const auto packed_body = [&](const Dim& index, const Values& carried) {
    ItemIteration next;
    walk.tentatively([&] {
      walk.lowering().iterations.push_back(index);
      next = body(index, packing.unpack(carried));
      next.carried = with_distinct_options(walk, next.carried);
    });
    if (packing.admit(next.carried)) throw Repack();
    scanned = next.scanned.size();
    last_forms = packing.places_of(next.carried);
    return Iteration{next.goes_on, packing.pack(next.carried), next.scanned};
  };
  for (;;) {
    try {
      Values packed;
      walk.tentatively(
          [&] { packed = loop(walk.builder(), starts, trips, packing.pack(first), packed_body); });
      Items results = packing.unpack(packed);
      // A loop that is sure to be entered leaves nothing in the form that it started with alone.
      for (size_t i = 0; i < results.size() && is_entered(starts, trips).is(1); ++i)
        if (const auto* choice = results[i].as<Choice>(); choice && last_forms[i].size() == 1)
          results[i] = Item(choice->options[last_forms[i].front()]);
      results.insert(results.end(), packed.end() - static_cast<ptrdiff_t>(scanned), packed.end());
      return results;
    } catch (const Repack&) {
      continue;
    }
  }
}

void fail_if(Builder& builder, const Expr& condition, const Error& error) {
  builder.require().nonnegative(-builder.size_from(condition), error.what());
}

}  // namespace keel::core::onnx
