// What only the operating system can say of the processor.
#pragma once

namespace keel::core::os {

// False on any processor but a 64-bit ARM.
bool has_arm_dot_products();

}  // namespace keel::core::os
