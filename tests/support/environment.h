#pragma once

#include <cstdlib>

namespace keel::support {

// Sets a variable of this process's environment, for a scope.
class ScopedVariable {
 public:
  ScopedVariable(const char* name, const char* value) : name_(name) { set(value); }
  ScopedVariable(const ScopedVariable&) = delete;
  ScopedVariable& operator=(const ScopedVariable&) = delete;
  ~ScopedVariable() { set(nullptr); }

 private:
  void set(const char* value) const {
#ifdef _WIN32
    _putenv_s(name_, value ? value : "");
#else
    value ? setenv(name_, value, 1) : unsetenv(name_);
#endif
  }

  const char* name_;
};

}  // namespace keel::support
