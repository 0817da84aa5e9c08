#include "backend/cuda/driver/card.h"

#include <algorithm>

#include "backend/cuda/driver/driver.h"
#include "platform/os.h"

namespace keel::core::cuda {
namespace {

// What the driver does not report, or cannot for a card that is not there.
struct Generation {
  int first_architecture;
  double fp32_rate;
  double tensor_rate;
  int64_t shared_kib_per_block;
  int64_t shared_kib_per_sm;
};

// Where GeForce and workstation cards share an architecture, these are the GeForce's rates.
constexpr Generation kGenerations[] = {
    {0, 64, 64, 48, 64},       {61, 128, 128, 48, 96},     {62, 128, 128, 48, 64},
    {70, 64, 512, 96, 96},     {75, 64, 256, 64, 64},      {80, 64, 1024, 163, 164},
    {86, 128, 256, 99, 100},   {87, 128, 1024, 163, 164},  {89, 128, 256, 99, 100},
    {90, 128, 2048, 227, 228}, {100, 128, 4096, 227, 228}, {120, 128, 256, 99, 100}};

Generation generation_of(int architecture) {
  Generation found = kGenerations[0];
  for (const Generation& each : kGenerations)
    if (each.first_architecture <= architecture) found = each;
  return found;
}

int architecture_to_use(const Device& device) {
  const std::string asked = os::environment("KEEL_CUDA_CARD").value_or("");
  if (asked.empty()) return device.architecture;
  for (const int known : {60, 61, 62, 70, 72, 75, 80, 86, 87, 89, 90, 100, 103, 110, 120, 121})
    if (known <= device.architecture && asked == format("sm_{}", known)) return known;
  fail(Code::InvalidInput,
       "KEEL_CUDA_CARD is \"{}\", but must name a card from sm_60 to this one, sm_{}", asked,
       device.architecture);
}

}  // namespace

Card Card::of_architecture(int architecture) {
  const Generation generation = generation_of(architecture);
  return {.architecture = architecture,
          .gpu_architecture = architecture,
          .has_wmma = architecture >= 70,
          .has_mma = architecture >= 75,
          .has_tf32 = architecture >= 80,
          .has_bf16 = architecture >= 80,
          .has_fp8 = architecture >= 89,
          .has_cp_async = architecture >= 80,
          .has_wgmma = architecture == 90,
          .has_clusters = architecture >= 90,
          .has_dependent_launch = architecture >= 90,
          .registers_per_sm = 64 << 10,
          .shared_bytes_per_block = generation.shared_kib_per_block << 10,
          .shared_bytes_per_sm = generation.shared_kib_per_sm << 10,
          .fp32_rate = generation.fp32_rate,
          .tensor_rate = generation.tensor_rate};
}

Card Card::of(const Device& device) {
  Card card = of_architecture(architecture_to_use(device));
  card.gpu_architecture = device.architecture;
  const bool is_itself = card.architecture == device.architecture;
  card.has_wgmma &= is_itself;
  // Older drivers refuse the question, and cannot capture a dependent launch in a graph.
  card.has_clusters =
      card.has_clusters && device.attribute(CU_DEVICE_ATTRIBUTE_CLUSTER_LAUNCH) != 0;
  card.has_dependent_launch &= device.driver_version >= 12030;
  card.shares_host_memory = device.attribute(CU_DEVICE_ATTRIBUTE_INTEGRATED) != 0;
  card.sm_count = device.attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  card.registers_per_sm = device.attribute(CU_DEVICE_ATTRIBUTE_MAX_REGISTERS_PER_MULTIPROCESSOR);
  const auto limit = [&](int64_t of_card, CUdevice_attribute which) {
    const int64_t of_gpu = device.attribute(which);
    return is_itself ? of_gpu : std::min(of_card, of_gpu);
  };
  card.shared_bytes_per_block =
      limit(card.shared_bytes_per_block, CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN);
  // The rest describe the GPU that is there, as they only serve to guess what is fast on it.
  card.shared_bytes_per_sm =
      device.attribute(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_MULTIPROCESSOR);
  card.l2_bytes = device.attribute(CU_DEVICE_ATTRIBUTE_L2_CACHE_SIZE);
  card.fp32_rate = generation_of(device.architecture).fp32_rate;
  card.tensor_rate =
      card.has_wmma ? generation_of(device.architecture).tensor_rate : card.fp32_rate;

  // The planner divides by the rates, so an attribute that is reported as 0 gets a floor.
  const auto hertz = [&](CUdevice_attribute kilohertz) {
    return std::max(1e3 * device.attribute(kilohertz), 1e8);
  };
  const double sm_clocks = card.sm_count * hertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
  card.fp32_flops = 2 * sm_clocks * card.fp32_rate;
  card.tensor_flops = 2 * sm_clocks * card.tensor_rate;
  const int bus_bits = std::max(device.attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH), 64);
  // Memory transfers on both edges of its clock.
  card.memory_bytes = 2 * hertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) * bus_bits / 8;
  return card;
}

}  // namespace keel::core::cuda
