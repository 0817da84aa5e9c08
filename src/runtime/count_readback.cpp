#include "runtime/count_readback.h"

#include <algorithm>

#include "base/checked.h"
#include "runtime/variant.h"

namespace keel::core {
namespace {

// Outputs up to this size are copied at capacity, which is quicker than waiting twice.
constexpr int64_t kLargestCopiedWhole = 512 << 10;

int64_t bytes_of(const TensorType& type, const Bindings& bindings) {
  return checked_mul(element_count(bindings(type.shape)), size_of(type.dtype));
}

}  // namespace

void CountReadback::run_stage(Bindings& bindings, Profile* profile) {
  readback_.reserve(backend_, program_.counts->bytes());
  run_and_bind({}, {}, bindings, profile);
}

std::vector<Tensor> CountReadback::run_whole(const PortTensors& inputs, const RunOptions& options,
                                             bool uses_outputs_in_place) {
  const Graph& graph = program_.graph;
  Bindings bindings = runner_.plan().bindings;
  std::vector<Route> routes;
  std::vector<int64_t> offsets{program_.counts->bytes()};
  for (const Port& port : graph.outputs) {
    routes.push_back(route_of(routes.size(), options));
    offsets.back() = round_up(offsets.back(), kAlignment);
    offsets.push_back(offsets.back() + (routes.back() == Route::ViaPinned
                                            ? bytes_of(graph.type_of(port), bindings)
                                            : 0));
  }
  readback_.reserve(backend_, offsets.back());

  PortTensors at_capacity;
  for (size_t i = 0; i < routes.size(); ++i) {
    const TensorType& type = graph.type_of(graph.outputs[i]);
    Tensor& tensor = at_capacity.tensors.emplace_back();
    if (routes[i] == Route::Direct)
      tensor = options.tensor_for(i, type.dtype, bindings(type.shape), &backend_);
    if (routes[i] == Route::ViaPinned)
      tensor = {type.dtype,
                bindings(type.shape),
                {readback_.memory, readback_.memory.get() + offsets[i]}};
    at_capacity.are_usable_in_place.push_back(uses_outputs_in_place && routes[i] == Route::Direct &&
                                              options.is_on_device(i));
  }
  run_and_bind(inputs, at_capacity, bindings, nullptr);

  std::vector<Tensor> outputs;
  for (size_t i = 0; i < routes.size(); ++i) {
    const DType dtype = graph.type_of(graph.outputs[i]).dtype;
    const Extents shape = output_shape(graph, i, bindings);
    const Tensor& whole = at_capacity.tensors[i];
    outputs.push_back(routes[i] == Route::Direct ? whole.reshaped(shape)
                                                 : options.tensor_for(i, dtype, shape, &backend_));
    if (routes[i] == Route::ViaPinned)
      std::copy_n(whole.data(), outputs[i].bytes(), outputs[i].data());
  }
  stream_.complete([&] {
    for (size_t i = 0; i < routes.size(); ++i)
      if (routes[i] == Route::Delayed && outputs[i].bytes() > 0)
        stream_.copy({outputs[i].data(), runner_.address_of(program_.buffer_of(graph.outputs[i])),
                      outputs[i].bytes()});
  });
  return outputs;
}

CountReadback::Route CountReadback::route_of(size_t output, const RunOptions& options) const {
  const TensorType& type = program_.graph.type_of(program_.graph.outputs[output]);
  const bool is_small = bytes_of(type, runner_.plan().bindings) <= kLargestCopiedWhole;
  if (is_small && backend_.is_discrete() && !options.is_on_device(output)) return Route::ViaPinned;
  if (!program_.counts->held().are_in(type.shape)) return Route::Direct;
  return is_small && options.is_on_device(output) && !options.outputs[output].tensor
             ? Route::Direct
             : Route::Delayed;
}

void CountReadback::run_and_bind(const PortTensors& inputs, const PortTensors& outputs,
                                 Bindings& bindings, Profile* profile) {
  const CountTable& counts = *program_.counts;
  auto* const table = reinterpret_cast<int64_t*>(readback_.memory.get());
  const auto bind = [&] {
    for (const CountTable::Record& record : counts.records()) counts.read(record, table, bindings);
  };
  std::fill_n(readback_.memory.get(), counts.bytes(), std::byte{});
  try {
    stream_.complete([&] {
      runner_.run(stream_, inputs, outputs, nullptr, profile);
      stream_.copy({readback_.memory.get(), runner_.address_of(counts.buffer), counts.bytes()});
    });
  } catch (const Error& error) {
    // The Fault of a broken requirement has no numbers in it. Checking it again here gives them.
    const auto is_broken = [&](const CountTable::Record& record) {
      return table[record.status] > 0;
    };
    if (error.code() == Code::InvalidInput && std::ranges::any_of(counts.records(), is_broken))
      bind();
    throw;
  }
  bind();
}

}  // namespace keel::core
