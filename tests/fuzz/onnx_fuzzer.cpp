// Reads and lowers an ONNX model, which is also its own external data.
#include <array>
#include <limits>
#include <protozero/buffer_string.hpp>
#include <protozero/pbf_reader.hpp>
#include <protozero/varint.hpp>
#include <random>

#include "fuzz/fuzzing.h"
#include "import/model_file.h"

using namespace keel::core;

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t max_size);

namespace {

using Wire = protozero::pbf_wire_type;

struct Field {
  uint32_t number;
  Wire wire;
  std::string payload;
};

std::string varint(uint64_t number) {
  std::string bytes;
  protozero::add_varint_to_buffer(&bytes, number);
  return bytes;
}

// Empty unless it is a message.
std::vector<Field> fields_of(const std::string& message) try {
  std::vector<Field> fields;
  for (protozero::pbf_reader reader(message); reader.next();) {
    Field& field = fields.emplace_back(Field{reader.tag(), reader.wire_type()});
    const char* start = reader.data().data();
    if (field.wire == Wire::length_delimited) {
      field.payload = reader.get_string();
    } else {
      reader.skip();
      field.payload.assign(start, reader.data().data());
    }
  }
  return fields;
} catch (const protozero::exception&) {
  return {};
}

std::string mutated_bytes(std::string bytes, size_t growth) {
  const size_t size = bytes.size();
  bytes.resize(std::max<size_t>(size + growth, 1));
  bytes.resize(LLVMFuzzerMutate(reinterpret_cast<uint8_t*>(bytes.data()), size, bytes.size()));
  return bytes;
}

int64_t awkward_integer(std::minstd_rand& random) {
  using Limits = std::numeric_limits<int64_t>;
  const auto near_zero = static_cast<int64_t>(random() % 9) - 2;
  const int64_t power = int64_t{1} << random() % 63;
  return std::array{near_zero, near_zero, near_zero,     power,
                    power - 1, -power,    Limits::max(), Limits::min()}[random() % 8];
}

// Changes one field and keeps the lengths around it right, which changing bytes alone seldom does.
std::string mutated(const std::string& message, std::minstd_rand& random) {
  std::vector<Field> fields = fields_of(message);
  if (fields.empty() && !message.empty() && message.size() % 8 == 0 && random() % 2) {
    std::string integers = message;
    store(integers.data(), DType::I64, random() % (message.size() / 8),
          Scalar::of_integer(awkward_integer(random)));
    return integers;
  }
  if (fields.empty() || random() % 32 == 0) return mutated_bytes(message, random() % 2 * 16);

  const auto pick = [&] { return fields.begin() + random() % fields.size(); };
  // The longer of two, so that the graph gets more turns than the header.
  const auto field = std::ranges::max(pick(), pick(), {}, [](auto x) { return x->payload.size(); });
  if (random() % 24 == 0)
    fields.erase(pick());
  else if (random() % 24 == 0)
    fields.push_back(*pick());
  else if (const auto any = pick(); any->wire == Wire::varint && random() % 2)
    any->payload = varint(awkward_integer(random));
  else
    field->payload = field->wire == Wire::varint ? varint(awkward_integer(random))
                                                 : mutated(field->payload, random);

  std::string result;
  for (const auto& [number, wire, payload] : fields) {
    result += varint(number << 3 | static_cast<uint32_t>(wire));
    result += wire == Wire::length_delimited ? varint(payload.size()) + payload : payload;
  }
  return result;
}

// Answers what lowering asks about the inputs with small shapes and elements of one.
void assume(const ModelSummary& summary, const Lowered& asked, Assumptions& assumptions) {
  constexpr int64_t kOpenSize = 2;
  for (const Declaration& input : summary.inputs) {
    Extents shape;
    for (const Declaration::Size& size : input.shape.value_or(std::vector<Declaration::Size>(2)))
      shape.push_back(size.value < 0 ? kOpenSize : size.value);
    if (asked.needs_shapes.contains(input.name)) assumptions.shapes[input.name] = shape;
    if (!asked.needs_values.contains(input.name)) continue;
    const Tensor& ones = assumptions.values[input.name] = Tensor(*input.dtype, shape);
    for (int64_t i = 0; i < ones.count(); ++i) ones.set(i, from_real(1, ones.dtype()));
  }
}

}  // namespace

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t max_size,
                                          unsigned seed) {
  std::minstd_rand random(seed);
  const std::string result = mutated({data, data + size}, random).substr(0, max_size);
  std::ranges::copy(result, data);
  return result.size();
}

extern "C" int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  constexpr int kMostRounds = 4;
  return fuzz::allowing_refusal([&] {
    ModelSource source("model.onnx");
    source.is_sealed = true;
    source.files[source.path] = fuzz::copy_of(data, size);
    source.side_paths["w.bin"] = source.path;
    const std::unique_ptr<ModelFile> file = read_model(std::make_shared<ModelSource>(source));
    Assumptions assumptions;
    for (int round = 0; round < kMostRounds; ++round) {
      const Lowered lowered = file->lower(assumptions);
      if (lowered.graph) return;
      assume(file->summary(), lowered, assumptions);
    }
  });
}
