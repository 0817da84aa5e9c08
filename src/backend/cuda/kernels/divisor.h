// Division by a number that is known at launch. Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

// Prepared so that a multiplication and a shift divide any number from 0 to 2^31 - 1.
struct Divisor {
  int value;
  unsigned multiplier, shift;
};

#ifdef __CUDACC__
// Replaces x with its quotient, and returns the remainder.
__device__ __forceinline__ int divide(int& x, const Divisor& by) {
  const int quotient = __umulhi(2u * x, by.multiplier) >> by.shift;
  const int remainder = x - quotient * by.value;
  x = quotient;
  return remainder;
}
#endif

}  // namespace keel::kernels
