#include "plan/tiling/aliases.h"

#include "graph/primitives/view.h"

namespace keel::core::tiling {
namespace {

// With the sizes as numbers, so that a dynamic batch of one cancels as a fixed one does.
std::optional<Affine> through(const View& view, const Affine& source, const Bindings& bindings) {
  Substitution numbers([&](const Atom& leaf) -> std::optional<Dim> {
    if (leaf.kind == Atom::Kind::Variable) return Dim::variable(leaf.id, bindings(leaf.a));
    if (leaf.id >= std::ssize(bindings.symbols)) return std::nullopt;
    return bindings.symbols[leaf.id];
  });
  return as_affine(numbers(source.offset) + dot(numbers(view.source), numbers(source.strides)),
                   axis_variables(to_shape(bindings(view.shape))));
}

}  // namespace

ValueId stored_under(const Program& program, ValueId value) {
  const Node& node = program.graph[value];
  if (program.placements[value].has_kernel || node.as<Concat>() || node.inputs.empty())
    return value;
  return stored_under(program, node.inputs[0]);
}

std::optional<Affine> locate(const Program& program, const Bindings& bindings, ValueId value,
                             ValueId root, const Affine& of_root) {
  const Placement& place = program.placements[value];
  if (value == root) return of_root;
  if (place.has_kernel || program.graph[value].as<Concat>())
    return Affine{of_root.offset + place.offset, of_root.strides};

  const ValueId source = program.graph[value].inputs[0];
  const View* view = program.placements[source].buffer ? nullptr : program.graph[source].as<View>();
  std::optional<Affine> found =
      locate(program, bindings, view ? program.graph[source].inputs[0] : source, root, of_root);
  if (found && view) found = through(*view, *found, bindings);
  const Shape& shape = program.graph[value].type.shape;
  for (size_t axis = 0; found && axis < shape.size(); ++axis)
    if (bindings(shape[axis]) == 1) found->strides[axis] = place.strides[axis];
  return found;
}

}  // namespace keel::core::tiling
