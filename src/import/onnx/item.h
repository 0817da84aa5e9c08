// What passes between the nodes of an ONNX model. All of it is lowered to plain tensors.
#pragma once

#include <algorithm>
#include <variant>

#include "import/onnx/narrow_type.h"
#include "import/onnx/sequence.h"

namespace keel::core::onnx {

struct Item;
using Items = std::vector<Item>;

// An optional with no element. One that has an element is just that.
struct None {};

// An item whose rank or presence the run decides, or sizes that follow from such a rank. No option
// is itself a Choice, and those that are not chosen hold no meaningful elements.
struct Choice {
  Dim which;
  Items options;
  // If `which` only says whether this symbol is 1, for the first of two options, or is not.
  std::optional<Dim> squeezed_count;

  Expr is(size_t option) const {
    return equal(index_value(which), index_value(static_cast<int64_t>(option)));
  }
  // Of each option; -1 for one that is no tensor.
  Extents ranks() const;
  // Whether all are tensors of one rank, and so differ in their elements.
  bool has_one_rank() const {
    const Extents all = ranks();
    return all.front() >= 0 && std::ranges::count(all, all.front()) == std::ssize(all);
  }
  // The number that stands at the chosen option's position.
  Dim chosen(const Extents& numbers) const {
    Dim sum = 0;
    for (int64_t i = 0; i < std::ssize(numbers); ++i)
      sum = sum + (1 - min(abs(which - i), 1)) * numbers[i];
    return sum;
  }
};

// A null tensor is an input that is left out.
struct Item {
  Item(Value tensor = {}, const NarrowType* type = nullptr) : content(tensor), narrow(type) {}
  Item(None none) : content(none) {}
  Item(Sequence sequence) : content(std::move(sequence)) {}
  Item(Choice choice) : content(std::move(choice)) {}

  template <typename T>
  const T* as() const {
    return std::get_if<T>(&content);
  }
  bool is_left_out() const { return as<Value>() && !*as<Value>(); }
  // Throws `invalid_model` if it is something else.
  Value tensor() const {
    if (as<Choice>()) fail(Code::Unsupported, "a rank that depends on the data");
    if (!as<Value>())
      fail(Code::InvalidModel, "expected a tensor, got {}",
           as<None>() ? "an optional with no element" : "a sequence");
    return *as<Value>();
  }

  std::variant<Value, None, Sequence, Choice> content;
  const NarrowType* narrow = nullptr;  // The type of a tensor, if its DType only holds that.
};

inline Extents Choice::ranks() const {
  Extents all;
  for (const Item& option : options)
    all.push_back(option.as<Value>() ? std::ssize(option.tensor().shape()) : -1);
  return all;
}

inline Items items_of(const Values& tensors) { return {tensors.begin(), tensors.end()}; }

inline Values tensors_of(std::span<const Item> items) {
  Values tensors;
  tensors.reserve(items.size());
  for (const Item& item : items) tensors.push_back(item.tensor());
  return tensors;
}

}  // namespace keel::core::onnx
