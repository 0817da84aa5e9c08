// An operand of the flash attention kernels. Both the host compiler and NVRTC read this file.
#pragma once

namespace keel::kernels {

// [image, head, token, element], or for the bias [image, head, query, key].
struct AttentionOperand {
  void* data;
  long long image_pitch, head_pitch, row_pitch;  // In elements.

#ifdef __CUDACC__
  template <class T>
  __device__ __forceinline__ T* row(int image, int head, int token) const {
    return (T*)data + image * image_pitch + head * head_pitch + token * row_pitch;
  }
#endif
};

}  // namespace keel::kernels
