#include "graph/requirement.h"

#include <utility>

#include "base/error.h"
#include "graph/dim_bounds.h"

namespace keel::core {

std::string to_string(const Origin& origin) {
  return format("node \"{}\" ({})", origin.name, origin.op);
}

std::string Complaint::say(const Bindings* bindings) const {
  std::string text = pattern;
  size_t from = 0;
  for (const Quoted& item : quoted) {
    const std::string sizes = bindings ? join((*bindings)(item.sizes)) : join(item.sizes);
    from = text.find("{}", from);
    text.replace(from, 2, item.is_shape ? "[" + sizes + "]" : sizes);
    from += sizes.size();
  }
  return text;
}

void Requirements::nonnegative(const Dim& x, const Complaint& otherwise) {
  check_cancelled();
  if (provably_nonnegative(x)) return;
  if (provably_less(x, 0)) throw Error(Code::InvalidModel, otherwise.say(nullptr));
  add({x, otherwise, origin_});
}

void Requirements::add(const Requirement& requirement) {
  if (seen_.insert(requirement.nonnegative.fingerprint()).second) pending_.push_back(requirement);
}

void Requirements::prepend(const Requirements& earlier) {
  const std::vector<Requirement> later = std::exchange(pending_, earlier.pending_);
  seen_ = earlier.seen_;
  for (const Requirement& requirement : later) add(requirement);
}

Dim Requirements::equal(const Dim& a, const Dim& b, const Complaint& otherwise) {
  nonnegative(a - b, otherwise);
  nonnegative(b - a, otherwise);
  return b.value() ? b : a;
}

void Requirements::check(const Bindings& bindings) const {
  for (const Requirement& requirement : pending_) {
    try {
      if (bindings(requirement.nonnegative) < 0)
        throw Error(Code::InvalidInput, requirement.complaint.say(&bindings));
    } catch (const Error& error) {
      throw requirement.origin ? error.at(to_string(*requirement.origin)) : error;
    }
  }
}

}  // namespace keel::core
