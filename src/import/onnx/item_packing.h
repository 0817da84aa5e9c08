// A branch or a loop hands on tensors of fixed ranks. This packs items of any form into such.
#pragma once

#include "import/onnx/item.h"

namespace keel::core::onnx {

// For the lists of items that meet at the end of one branch, or at the start of one loop.
class ItemPacking {
 public:
  // Made before the branch or loop is built.
  explicit ItemPacking(Builder& builder)
      : builder_(&builder), outer_symbols_(std::ssize(builder.graph().symbols)) {}

  // Makes room for these. Says whether that outdates what has been packed so far.
  bool admit(const Items& items);
  // These two only take what it has admitted. For each item, where its options are in an unpacked
  // one.
  std::vector<Extents> places_of(const Items& items) const;
  // A plain tensor stays as it is.
  Values pack(const Items& items) const;
  // Reads the first of `tensors`, as many as `pack` gives.
  Items unpack(const Values& tensors) const;

 private:
  enum class Kind : uint8_t { Tensor, None, Sequence };

  // One option of an item.
  struct Form {
    Kind kind;
    DType dtype = DType::F32;
    const NarrowType* narrow = nullptr;
    // Of a tensor or of a sequence's elements, if any has been seen: those that never change.
    std::optional<std::vector<std::optional<Dim>>> sizes;

    bool holds(const Form& other) const;
  };
  using Forms = std::vector<Form>;

  Form form_of(const Item& option) const;
  bool admit(const Item& option, Forms& forms) const;
  // Without an option, appends tensors that only fill its place.
  void pack(const Form& form, const Item* option, Values& tensors) const;

  Builder* builder_;
  int64_t outer_symbols_;  // The others mean nothing outside the branch or the iteration.
  std::optional<std::vector<Forms>> forms_;  // Of each item.
};

}  // namespace keel::core::onnx
