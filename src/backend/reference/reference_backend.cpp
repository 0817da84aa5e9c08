#include "backend/reference/reference_backend.h"

#include "plan/host_backend.h"

namespace keel::core {
namespace {

class ReferenceBackend final : public HostBackend {
 public:
  std::string name() const override { return "reference"; }
  bool optimises() const override { return false; }
  DeviceRates rates() const override { return {.operations = 1e8, .launch_seconds = 1e-7}; }

  Kernel kernel_for(const Launch& launch) override { return reference_kernel(launch); }
};

}  // namespace

std::unique_ptr<Backend> make_reference_backend() { return std::make_unique<ReferenceBackend>(); }

}  // namespace keel::core
