#include "backend/cuda/driver/card.h"

#include <algorithm>

#include "backend/cuda/driver/driver.h"

namespace keel::core::cuda {
namespace {

// The floating-point operations of one SM in one clock, which the driver does not report.
struct SmRates {
  int first_architecture;
  double fp32;
  double tensor;
};

// Where GeForce and workstation cards share an architecture, these are the GeForce's rates.
constexpr SmRates kSmRates[] = {{0, 128, 128},   {61, 256, 256},   {70, 128, 1024}, {75, 128, 512},
                                {80, 128, 2048}, {86, 256, 512},   {87, 256, 2048}, {89, 256, 512},
                                {90, 256, 4096}, {100, 256, 8192}, {120, 256, 512}};

SmRates sm_rates_of(int architecture) {
  SmRates found = kSmRates[0];
  for (const SmRates& rates : kSmRates)
    if (rates.first_architecture <= architecture) found = rates;
  return found;
}

}  // namespace

Card Card::of_architecture(int architecture) {
  return {.architecture = architecture,
          .has_tf32 = architecture >= 80,
          .has_bf16 = architecture >= 80,
          .has_cp_async = architecture >= 80,
          .has_wgmma = architecture == 90,
          .has_clusters = architecture >= 90,
          .has_dependent_launch = architecture >= 90};
}

Card Card::of(const Device& device) {
  Card card = of_architecture(device.architecture);
  card.has_clusters = device.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
  card.sm_count = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  card.registers_per_sm = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  card.shared_bytes_per_block =
      device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);

  // The planner divides by the rates, so an attribute that is reported as 0 gets a floor.
  const auto hertz = [&](CUdevice_attribute kilohertz) {
    return std::max(1e3 * device.attribute(kilohertz), 1e8);
  };
  const double sm_clocks = card.sm_count * hertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  const SmRates rates = sm_rates_of(card.architecture);
  card.fp32_flops = sm_clocks * rates.fp32;
  card.tensor_flops = sm_clocks * rates.tensor;
  const int bus_bits = std::max(device.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH), 64);
  // Memory transfers on both edges of its clock.
  card.memory_bytes = 2 * hertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * bus_bits / 8;
  return card;
}

}  // namespace keel::core::cuda
