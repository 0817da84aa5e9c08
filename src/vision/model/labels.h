// The names of a model's classes.
#pragma once

#include "vision/model/network.h"

namespace keel::vision {

// Or of a number that no class has.
bool is_background(const std::string& name);

// Those that a list such as "person,car,16" has, of `count` classes that may have names.
std::set<int64_t> classes_listed(const std::string& list, const std::vector<std::string>& names,
                                 int64_t count);

class Labels {
 public:
  // From the setting `labels`, or else from the model's metadata or attachments.
  Labels(const Network& network, Choices& choices);

  // Lines the names up with the model's `classes`, which are 0 if unknown. If it `counts_from_one`,
  // class 0 is the background. Throws `invalid_input` if they cannot be.
  void fit(int64_t classes, bool counts_from_one = false);
  // With no names so far, takes COCO's.
  void guess_coco(Choices& choices);

  const std::vector<std::string>& names() const { return names_; }
  // For a model whose shapes do not say how many classes it has. Throws `invalid_input` if there
  // are names, but too few for this class.
  void require_class(int64_t index) const;
  // The classes that the setting `classes` lists, by name or number. `count` is the model's, or 0.
  std::set<int64_t> chosen(Choices& choices, int64_t count) const;
  // Its number, if it has no name.
  std::string operator[](int64_t index) const;

 private:
  std::vector<std::string> names_;
  std::string source_;  // Empty if the classes are only numbered.
};

}  // namespace keel::vision
