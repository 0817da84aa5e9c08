// RNN, GRU and LSTM layers. A block takes one sequence through all its time steps.
//
// Config has `kStates`, `kGates`, `kTerms`, and `advance`, the cell's formulas, which store one
// element of each new state.
#include "backend/cuda/kernels/opaque.cuh"

namespace keel::kernels {

template <class Config>
__global__ void __launch_bounds__(kRecurrenceThreads) recurrence(const RecurrenceParams p) {
  using T = typename Config::Element;
  constexpr int kStates = Config::kStates, kGates = Config::kGates, kTerms = Config::kTerms;
  wait_for_prior_kernels();
  if (has_failed(p.status)) return;
  const i64 size = value_of(p.hidden_size), batch = value_of(p.batch), steps = value_of(p.steps);
  const i64 sequences = value_of(p.directions) * batch;
  const i64 width = kGates * size, pitch = kStates * size;
  for (i64 sequence = blockIdx.x; sequence < sequences; sequence += gridDim.x) {
    const i64 direction = sequence / batch, item = sequence % batch;
    const T* weights = (const T*)p.weights + direction * size * width;
    const T* terms = (const T*)p.terms + (direction * steps * batch + item) * kTerms * size;
    T* states = (T*)p.out + (direction * (steps + 1) * batch + item) * pitch;
    T* gates = (T*)p.gates + sequence * width;
    for (i64 i = threadIdx.x; i < pitch; i += kRecurrenceThreads)
      states[i] = ((const T*)p.initial)[sequence * pitch + i];
    for (i64 step = 0; step < steps;
         ++step, states += batch * pitch, terms += batch * kTerms * size) {
      __syncthreads();
      for (i64 i = threadIdx.x; i < width; i += kRecurrenceThreads) {
        T sum = 0;
#pragma unroll 16
        for (i64 k = 0; k < size; ++k) sum = fma(states[k], weights[k * width + i], sum);
        gates[i] = sum;
      }
      __syncthreads();
      for (i64 i = threadIdx.x; i < size; i += kRecurrenceThreads) {
        T operands[kStates + kGates + kTerms];
        for (int j = 0; j < kStates; ++j) operands[j] = states[j * size + i];
        for (int j = 0; j < kGates; ++j) operands[kStates + j] = gates[j * size + i];
        for (int j = 0; j < kTerms; ++j) operands[kStates + kGates + j] = terms[j * size + i];
        Config::advance(operands, states + batch * pitch + i, size);
      }
    }
  }
}

}  // namespace keel::kernels
