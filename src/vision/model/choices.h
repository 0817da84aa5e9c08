// A pipeline's settings. Each comes from the user, or else from the model's files, or is guessed.
// A value that is not understood is `invalid_input`.
#pragma once

#include <optional>
#include <set>

#include "vision/image/image.h"

namespace keel::vision {

// For one that the user gave.
class BadSetting : public Error {
 public:
  explicit BadSetting(const std::string& message) : Error(KEEL_INVALID_INPUT, message) {}
};

class Choices {
 public:
  explicit Choices(Settings given) : given_(std::move(given)) {}

  // Each of these yields to the one before, and none replaces what it has already. Only a guess is
  // reported, once it has been used.
  void know(const Settings& settings) { known_.insert(settings.begin(), settings.end()); }
  void guess(const Settings& settings) { guessed_.insert(settings.begin(), settings.end()); }
  void default_to(const Settings& settings) { defaults_.insert(settings.begin(), settings.end()); }
  // Reports a guess that could only be made from the model's outputs.
  void assume(const std::string& key, std::string value) { assumed_[key] = std::move(value); }
  // Replaces what is known.
  void overrule(Settings settings) {
    settings.merge(known_);
    known_ = std::move(settings);
  }
  // Forgets what is known or guessed of a setting, if that is one of these values.
  void doubt(const std::string& key, std::initializer_list<std::string_view> values);

  // The model's files decide these settings in a way that Keel cannot read, so none may be guessed.
  void leave_to_user(std::initializer_list<std::string_view> keys, const std::string& reason);
  // Throws `unsupported` if any of these is left to the user and not given.
  void require_settled(std::initializer_list<std::string_view> keys = {"resize", "filter", "mean",
                                                                       "std"}) const;

  bool is_given(const std::string& key) const { return given_.contains(key); }
  // Whether it is given or known.
  bool is_settled(const std::string& key) const { return is_given(key) || known_.contains(key); }
  bool is_assumed(const std::string& key) const { return assumed_.contains(key); }
  std::optional<std::string> find(const std::string& key);
  // These need a value from somewhere.
  std::string one_of(const std::string& key, const std::vector<std::string>& words);
  // False unless something says otherwise.
  bool flag(const std::string& key);
  double number(const std::string& key, double least, double most);
  int64_t whole_number(const std::string& key, int64_t least, int64_t most);
  // "0.5", or "0.485,0.456,0.406".
  std::vector<float> for_channels(const std::string& key);
  // "640", or width by height: "640x480".
  Size size(const std::string& key);

  const Settings& assumed() const { return assumed_; }
  // Throws for a setting that was given and never asked for.
  void require_all_used() const;

 private:
  std::string text(const std::string& key);
  [[noreturn]] void refuse(const std::string& key, const std::string& expected);

  Settings given_;
  Settings known_;
  Settings guessed_;
  Settings defaults_;
  Settings assumed_;
  Settings reasons_;  // For those that are left to the user.
  std::set<std::string> asked_;
};

}  // namespace keel::vision
