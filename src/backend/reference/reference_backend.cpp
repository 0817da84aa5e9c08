#include "backend/reference/reference_backend.h"

#include "plan/host_backend.h"

namespace keel::core {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  std::string name() const override { return "reference"; }
  bool optimises() const override { return false; }

  Kernel kernel_for(const Launch& launch) override {
    return {launch.step->node->op->name(), [launch] { run(launch); }};
  }

 private:
  static void run(const Launch& launch) {
    const Step& step = *launch.step;
    Bindings bindings = *launch.bindings;
    for (const auto& [symbol, input] : step.counts)
      bindings.symbols[symbol] =
          load(launch.inputs[input], DType::I64, bindings(step.inputs[input].offset)).integer();
    Operands io{bindings, {}, step.output.view(launch.output, bindings)};
    for (size_t i = 0; i < step.node->inputs.size(); ++i)
      io.in.push_back(step.inputs[i].view(launch.inputs[i], bindings));
    try {
      step.node->op->reference(io);
    } catch (const Error& error) {
      throw error.at(step.node->blame());
    }
  }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace keel::core
