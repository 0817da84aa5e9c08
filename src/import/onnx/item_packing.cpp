#include "import/onnx/item_packing.h"

#include <algorithm>

#include "import/onnx/operator.h"

namespace keel::core::onnx {
namespace {

std::span<const Item> options_of(const Item& item) {
  const auto* choice = item.as<Choice>();
  return choice ? std::span<const Item>(choice->options) : std::span<const Item>(&item, 1);
}

}  // namespace

bool ItemPacking::Form::holds(const Form& other) const {
  return kind == other.kind && (kind != Kind::Tensor || sizes->size() == other.sizes->size());
}

ItemPacking::Form ItemPacking::form_of(const Item& option) const {
  if (option.as<None>()) return {Kind::None};
  const auto* sequence = option.as<Sequence>();
  Form form{sequence ? Kind::Sequence : Kind::Tensor,
            sequence ? sequence->dtype : option.tensor().dtype(), option.narrow};
  if (sequence && sequence->length().is(0)) return form;

  const Sequence rows = sequence ? sequence->stacked() : Sequence();
  const Shape shape =
      sequence ? part_of(rows.stack.shape(), 1, rows.stack.rank()) : option.tensor().shape();
  form.sizes.emplace(shape.size());
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const std::set<int> symbols = symbols_in(shape[axis]);
    const bool is_outer = symbols.empty() || *symbols.rbegin() < outer_symbols_;
    if (is_outer && !(sequence && rows.sizes[axis])) (*form.sizes)[axis] = shape[axis];
  }
  return form;
}

bool ItemPacking::admit(const Item& option, Forms& forms) const {
  const Form seen = form_of(option);
  const auto form = std::ranges::find_if(forms, [&](const Form& x) { return x.holds(seen); });
  for (const Form& other : forms)
    if (other.kind == seen.kind && other.dtype != seen.dtype)
      fail(Code::InvalidModel, "one result is given as {} and as {}", other.dtype, seen.dtype);
  if (form == forms.end()) {
    forms.push_back(seen);
    return true;
  }
  if (!seen.sizes) return false;
  const auto before = form->sizes;
  if (!before) form->sizes = seen.sizes;
  expect_stackable(form->sizes->size(), seen.sizes->size());
  for (size_t axis = 0; axis < seen.sizes->size(); ++axis)
    if ((*form->sizes)[axis] != (*seen.sizes)[axis]) (*form->sizes)[axis].reset();
  // Branches and loops let a tensor's sizes vary by themselves.
  return form->kind == Kind::Sequence && form->sizes != before;
}

bool ItemPacking::admit(const Items& items) {
  const bool is_first = !forms_;
  if (is_first) forms_.emplace(items.size());
  if (items.size() != forms_->size())
    fail(Code::InvalidModel, "{} results meet {}", items.size(), forms_->size());
  bool has_changed = false;
  for (size_t i = 0; i < items.size(); ++i)
    for (const Item& option : options_of(items[i])) has_changed |= admit(option, (*forms_)[i]);
  return has_changed && !is_first;
}

void ItemPacking::pack(const Form& form, const Item* option, Values& tensors) const {
  if (!form.sizes) return;
  Shape shape;
  for (const std::optional<Dim>& size : *form.sizes) shape.push_back(size.value_or(0));
  if (form.kind == Kind::Tensor) {
    tensors.push_back(option ? option->tensor() : filled(*builder_, {form.dtype, shape}, 0));
    return;
  }
  const Sequence rows =
      option && !option->as<Sequence>()->length().is(0)
          ? option->as<Sequence>()->stacked()
          : Sequence::of_stack(filled(*builder_, {form.dtype, Shape{0} + shape}, 0));
  tensors.push_back(rows.stack);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    if (!(*form.sizes)[axis]) tensors.push_back(rows.sizes_along(axis));
}

std::vector<Extents> ItemPacking::places_of(const Items& items) const {
  std::vector<Extents> places(items.size());
  for (size_t i = 0; i < items.size(); ++i) {
    const Forms& forms = (*forms_)[i];
    for (const Item& option : options_of(items[i])) {
      const auto holds = [seen = form_of(option)](const Form& form) { return form.holds(seen); };
      places[i].push_back(std::ranges::find_if(forms, holds) - forms.begin());
    }
  }
  return places;
}

Values ItemPacking::pack(const Items& items) const {
  const std::vector<Extents> all_places = places_of(items);
  Values tensors;
  for (size_t i = 0; i < items.size(); ++i) {
    const Forms& forms = (*forms_)[i];
    const Extents& places = all_places[i];
    std::vector<const Item*> placed(forms.size());
    for (size_t option = 0; option < places.size(); ++option)
      placed[places[option]] = &options_of(items[i])[option];
    for (size_t place = 0; place < forms.size(); ++place)
      pack(forms[place], placed[place], tensors);
    if (forms.size() == 1) continue;
    // As the size of an empty tensor, the choice stays on the host.
    const auto* choice = items[i].as<Choice>();
    const Dim which = choice ? choice->chosen(places) : places.front();
    tensors.push_back(filled(*builder_, {DType::Bool, {which, 0}}, 0));
  }
  return tensors;
}

Items ItemPacking::unpack(const Values& tensors) const {
  auto next = tensors.begin();
  const auto option_in = [&](const Form& form) -> Item {
    if (form.kind == Kind::None) return None();
    if (form.kind == Kind::Tensor) return {*next++, form.narrow};
    if (!form.sizes) return Sequence{form.dtype};
    Sequence rows = Sequence::of_stack(*next++);
    for (size_t axis = 0; axis < rows.sizes.size(); ++axis)
      if (!(*form.sizes)[axis]) rows.sizes[axis] = slice(*next++, 0, 0, rows.length());
    return rows;
  };
  Items items;
  for (const Forms& forms : *forms_) {
    Items options;
    for (const Form& form : forms) options.push_back(option_in(form));
    const Dim which = forms.size() == 1 ? 0 : next++->size(0);
    items.push_back(which.value() ? options[which.constant()] : Item(Choice{which, options}));
  }
  return items;
}

}  // namespace keel::core::onnx
