#include "platform/processor.h"

#include <sys/auxv.h>

namespace keel::core::os {

bool has_arm_dot_products() {
#if defined(__aarch64__)
  return (getauxval(AT_HWCAP) & HWCAP_ASIMDDP) != 0;
#else
  return false;
#endif
}

}  // namespace keel::core::os
