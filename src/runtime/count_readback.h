// Brings a run's held counts to the host, and with them the outputs whose shapes they decide.
#pragma once

#include <vector>

#include "runtime/pinned_buffer.h"
#include "runtime/plan_runner.h"
#include "runtime/run_options.h"

namespace keel::core {

class CountReadback {
 public:
  // The program must hold counts, and be the runner's.
  CountReadback(const Program& program, PlanRunner& runner, Backend& backend, Stream& stream,
                PinnedBuffer& readback)
      : program_(program),
        runner_(runner),
        backend_(backend),
        stream_(stream),
        readback_(readback) {}

  // Runs one stage of several, waits for it, and binds its counts.
  void run_stage(Bindings& bindings, Profile* profile);
  // Runs a whole model. Outputs that are small at capacity are copied whole before the counts are
  // known, so the host waits a second time only for a large one, or for a tensor of the caller's.
  std::vector<Tensor> run_whole(const PortTensors& inputs, const RunOptions& options,
                                bool uses_outputs_in_place);

 private:
  // How an output reaches the caller.
  enum class Route : uint8_t {
    Direct,     // Into its own tensor, which is then cut to its shape.
    ViaPinned,  // Through pinned memory, as a copy to other host memory makes the host wait.
    Delayed,    // Once its shape is known.
  };

  Route route_of(size_t output, const RunOptions& options) const;
  void run_and_bind(const PortTensors& inputs, const PortTensors& outputs, Bindings& bindings,
                    Profile* profile);

  const Program& program_;
  PlanRunner& runner_;
  Backend& backend_;
  Stream& stream_;
  PinnedBuffer& readback_;  // The count table, and then the outputs that go through it.
};

}  // namespace keel::core
