#include "runtime/calibration/record.h"

namespace keel::core {
namespace {

// Saved engines hold these numbers.
using Verdict = CalibratedLayer::Verdict;
static_assert(Precision::Int8 == Precision{3} && Precision::Fp8 == Precision{4});
static_assert(Verdict::Quantised == Verdict{0} && Verdict::LosesTooMuch == Verdict{1} &&
              Verdict::Grouped == Verdict{2} && Verdict::FollowsAttention == Verdict{3} &&
              Verdict::Unmeasured == Verdict{4} && Verdict::NoKernel == Verdict{5});

// One description of the fields serves both directions.
template <typename Record, typename Transfer>
void for_each_field(Record& calibration, Transfer& transfer) {
  transfer(calibration.precision, calibration.samples, calibration.error);
  transfer.count(calibration.layers);
  for (auto& layer : calibration.layers) {
    transfer(layer.verdict, layer.error, layer.input.low, layer.input.high, layer.residual.low,
             layer.residual.high);
    transfer.count(layer.node);
    for (auto& letter : layer.node) transfer(letter);
    transfer.count(layer.means);
    for (auto& mean : layer.means) transfer(mean);
  }
}

struct Writer {
  std::string bytes;

  void operator()(const auto&... fields) {
    (bytes.append(reinterpret_cast<const char*>(&fields), sizeof fields), ...);
  }
  void count(const auto& items) { (*this)(uint64_t{items.size()}); }
};

void require(bool holds) {
  if (!holds) fail(Code::InvalidModel, "the saved engine's calibration is damaged");
}

struct Reader {
  std::string_view rest;

  void operator()(auto&... fields) { (take(fields), ...); }
  void take(auto& field) {
    require(rest.size() >= sizeof field);
    rest.copy(reinterpret_cast<char*>(&field), sizeof field);
    rest.remove_prefix(sizeof field);
  }
  void count(auto& items) {
    uint64_t size = 0;
    take(size);
    require(size <= rest.size());
    items.resize(size);
  }
};

}  // namespace

std::string write_calibration(const Calibration& calibration) {
  Writer writer;
  for_each_field(calibration, writer);
  return std::move(writer.bytes);
}

Calibration read_calibration(std::string_view bytes) {
  Calibration calibration;
  Reader reader{bytes};
  for_each_field(calibration, reader);
  require(reader.rest.empty());
  for (const CalibratedLayer& layer : calibration.layers)
    require(layer.verdict <= Verdict::NoKernel);
  return calibration;
}

}  // namespace keel::core
