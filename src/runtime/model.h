#pragma once

#include <memory>
#include <optional>
#include <string>

#include "import/model_file.h"

namespace keel::core {

// What is fed to one input. Planning needs no elements.
struct Argument {
  DType dtype = DType::F32;
  Extents shape;
  const Tensor* tensor = nullptr;
  bool is_on_device = false;  // Then the host cannot read its elements.
  bool is_owned = false;      // Then a copy of the tensor keeps its memory alive.
};
using Feed = std::map<std::string, Argument>;

struct Model {
  explicit Model(std::shared_ptr<const ModelFile> source);
  // Of a graph that Keel has made, whose inputs are only checked as they are bound.
  explicit Model(Graph made);

  // Throws `invalid_input` unless every input is fed as it is declared.
  void check(const Feed& feed) const;
  // Whether a graph that was lowered under these assumptions is right for the feed.
  bool satisfies(const Assumptions& assumptions, const Feed& feed) const;
  // The graph for a feed, and what had to be assumed of the feed to get it.
  std::pair<Graph, Assumptions> specialise(const Feed& feed) const;

  ModelSummary summary;
  std::optional<Graph> graph;             // Unless inputs decide its form.
  std::shared_ptr<const ModelFile> file;  // Only kept if it may have to be lowered again.
};

}  // namespace keel::core
