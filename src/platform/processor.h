// What only the operating system can say of the processor.
#pragma once

namespace keel::core::os {

// False on any processor but a 64-bit ARM.
bool has_arm_dot_products();
// Asks that the process may use the AMX that its processor has. Says whether it may.
bool enable_amx();

}  // namespace keel::core::os
