// The most that a model may ask of Keel. Past one of these it is `unsupported`.
#pragma once

#include <cstdint>

namespace keel::core::limits {

// Of the file that has the graph. Protocol buffers end here too.
constexpr int64_t kGraphFileBytes = int64_t{1} << 31;
constexpr int64_t kDarknetConfigBytes = int64_t{1} << 24;
// Of a file of labels or settings beside it.
constexpr int64_t kAttachmentBytes = int64_t{1} << 26;
// Of all of a model's files.
constexpr int64_t kModelBytes = int64_t{1} << 36;

// In the file, and again once its functions and subgraphs are expanded.
constexpr int64_t kNodes = 1'000'000;
// Nodes, tensors, attributes, names and axes in the file: each takes far more memory than bytes.
constexpr int64_t kEntries = 8 * kNodes;
// What the operators are lowered to.
constexpr int64_t kPrimitives = 2 * kNodes;
// Between two pauses. Planning their memory takes time and space in the square of their number.
constexpr int64_t kKernels = 20'000;
// Of subgraphs and function calls within each other. It bounds the importer's recursion.
constexpr int kNesting = 64;
// Of models that call others, within each other.
constexpr int kCallDepth = 2;
// The samples behind one element of a Resize, each of which is written out in its kernel.
constexpr int kResizeTaps = 1024;

// The elements that folding may compute: this many, and more for each that the model stores.
constexpr int64_t kFoldedElements = int64_t{1} << 26;
constexpr int64_t kFoldedPerStoredElement = 64;

}  // namespace keel::core::limits
