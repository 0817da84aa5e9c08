#include "runtime/options.h"

#include <charconv>
#include <limits>

#include "backend/cpu/cpu_backend.h"
#include "backend/cuda/cuda_backend.h"
#include "backend/cuda/diagnosis.h"
#include "backend/reference/reference_backend.h"
#include "base/byte_size.h"
#include "platform/os.h"

namespace keel::core {
namespace {

constexpr int kMostThreads = 1024;
constexpr const char* kSavedOptions[] = {"device", "precision", "memory"};

std::string section_of(const char* option) { return format("option/{}", option); }

template <typename Number>
std::optional<Number> number_in(std::string_view text, Number least, Number most) {
  Number number = 0;
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), number);
  if (error != std::errc() || end != text.data() + text.size() ||
      !(number >= least && number <= most))
    return {};
  return number;
}

std::optional<Precision> precision_named(std::string_view name) {
  for (const Precision precision : {Precision::Fp32, Precision::Tf32, Precision::Fp16,
                                    Precision::Bf16, Precision::Int8, Precision::Fp8})
    if (name == name_of(precision)) return precision;
  return std::nullopt;
}

}  // namespace

void Options::set(std::string_view key, std::string_view value) {
  const auto require = [&](bool valid, std::string_view expected) {
    if (!valid) fail(Code::InvalidInput, "{} must be {}, not \"{}\"", key, expected, value);
  };
  if (key == "device" && (value == "cpu" || value == "reference")) {
    device = value == "cpu" ? Device::Cpu : Device::Reference;
  } else if (key == "device") {
    const auto number =
        value.starts_with("cuda:") ? number_in(value.substr(5), 0, 1 << 16) : std::optional<int>();
    require(number || value == "cuda", "cpu, cuda, cuda:N or reference");
    device = Device::Cuda;
    ordinal = number.value_or(0);
  } else if (key == "precision") {
    const std::optional<Precision> named = precision_named(value);
    require(named.has_value(), "fp32, tf32, fp16, bf16, int8 or fp8");
    precision = *named;
  } else if (key == "calibration") {
    require(!value.empty(), "a folder");
    calibration = value;
  } else if (key == "max-error") {
    const std::optional<double> share = number_in(value, 0.0, 1.0);
    require(share.has_value(), "a number from 0 to 1");
    max_error = share;
  } else if (key == "memory") {
    memory = parse_byte_size(value);
    shared_budget.reset();
  } else if (key == "threads") {
    const std::optional<int> count = number_in(value, 1, kMostThreads);
    require(count.has_value(), format("a whole number from 1 to {}", kMostThreads));
    threads = count;
  } else if (key == "seed") {
    const auto number = number_in<uint64_t>(value, 0, std::numeric_limits<uint64_t>::max());
    require(number.has_value(), "a whole number from 0 to 2^64 - 1");
    seed = number;
  } else if (key == "isolate") {
    require(value == "true" || value == "false", "true or false");
    isolate = value == "true";
  } else {
    fail(Code::InvalidInput,
         "no option is named \"{}\"; there are device, precision, calibration, max-error, "
         "memory, threads, seed and isolate",
         key);
  }
  given[std::string(key)] = value;
}

std::map<std::string, std::string> Options::saved_in(const Sections& sections) {
  std::map<std::string, std::string> options;
  for (const char* key : kSavedOptions)
    if (const auto found = sections.find(section_of(key)); found != sections.end())
      options[key] = found->second;
  return options;
}

void Options::inherit(const Sections& sections) {
  saved = sections;
  for (const auto& [key, value] : saved_in(sections)) {
    try {
      if (!given.contains(key)) set(key, value);
    } catch (const Error& error) {
      fail(Code::Unsupported, "the saved engine has an option that this Keel lacks: {}",
           error.what());
    }
  }
}

Sections Options::to_save() const {
  Sections sections;
  for (const char* key : kSavedOptions)
    if (given.contains(key)) sections[section_of(key)] = given.at(key);
  if (device == Device::Cuda) sections[section_of("device")] = "cuda";
  return sections;
}

std::unique_ptr<Backend> open_backend(const Options& options) {
  using Device = Options::Device;
  if (options.device == Device::Reference) return make_reference_backend();
  std::vector<std::string> warnings;
  if (options.device != Device::Cpu) {
    try {
      // TF32 has the range of bfloat16, and more digits.
      const bool is_bf16 = options.precision == Precision::Bf16;
      return make_cuda_backend(options.ordinal, is_bf16 ? Precision::Tf32 : options.precision);
    } catch (const Error& error) {
      if (options.device == Device::Cuda || error.code() != Code::DeviceUnavailable) throw;
      if (cuda::has_driver())
        warnings.push_back(
            format("running on the CPU, as the GPU cannot be used: {}", error.what()));
    }
  }
  return make_cpu_backend(options.threads.value_or(os::available_cores()), options.precision,
                          std::move(warnings));
}

}  // namespace keel::core
