// Conditions on sizes. One that the model alone breaks is `invalid_model` at load. The rest wait
// for the inputs' shapes, and are `invalid_input` before anything runs.
#pragma once

#include <memory>
#include <set>
#include <string>
#include <vector>

#include "graph/bindings.h"

namespace keel::core {

// The node of the user's model that something came from.
struct Origin {
  std::string name;
  std::string op;
};
using OriginPtr = std::shared_ptr<const Origin>;

// node "pool1" (MaxPool)
std::string to_string(const Origin& origin);

// A size or a shape in a message.
struct Quoted {
  Quoted(const Dim& size) : sizes{size} {}
  Quoted(int64_t size) : sizes{size} {}
  Quoted(Shape shape) : sizes(std::move(shape)), is_shape(true) {}
  Shape sizes;
  bool is_shape = false;
};

// A message whose sizes may only be known later.
struct Complaint {
  template <typename... Args>
  Complaint(const char* text, const Args&... args) : pattern(text), quoted{Quoted(args)...} {}
  // Symbolic if `bindings` is null.
  std::string say(const Bindings* bindings) const;

  std::string pattern;
  std::vector<Quoted> quoted;
};

struct Requirement {
  Dim nonnegative;
  Complaint complaint;
  OriginPtr origin;
};

class Requirements {
 public:
  void nonnegative(const Dim& x, const Complaint& otherwise);
  // Returns the simpler of the two.
  Dim equal(const Dim& a, const Dim& b, const Complaint& otherwise);
  // Whom requirements are blamed on from now.
  void blame(OriginPtr origin) { origin_ = std::move(origin); }

  void add(const Requirement& requirement);
  // Puts those of `earlier` ahead of its own.
  void prepend(const Requirements& earlier);
  // Those that could not be proved, in the order they were made.
  const std::vector<Requirement>& pending() const { return pending_; }
  // In that order, so the first node that does not fit is named.
  void check(const Bindings& bindings) const;

 private:
  std::vector<Requirement> pending_;
  std::set<Fingerprint> seen_;
  OriginPtr origin_;
};

}  // namespace keel::core
