// Tensors, and their types and shapes.
#include <algorithm>

#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

size_t element_bytes(int dtype) {
  switch (dtype) {
    case KEEL_UINT8:
    case KEEL_INT8:
    case KEEL_BOOL: return 1;
    case KEEL_UINT16:
    case KEEL_INT16:
    case KEEL_FLOAT16:
    case KEEL_BFLOAT16: return 2;
    case KEEL_FLOAT32:
    case KEEL_INT32:
    case KEEL_UINT32: return 4;
    case KEEL_INT64:
    case KEEL_UINT64:
    case KEEL_FLOAT64: return 8;
    default: fail(kNotImplemented, "Keel has no tensors of element type " + std::to_string(dtype));
  }
}

struct Form {
  Form(const int64_t* sizes, size_t rank, int type)
      : bytes(element_bytes(type)), dtype(static_cast<keel_dtype>(type)) {
    for (const int64_t size : list_of(sizes, rank))
      if (shape.push_back(size); size < 0 || __builtin_mul_overflow(bytes, size, &bytes))
        fail(kInvalidArgument, "a tensor's shape is negative or too large");
  }

  Value* over(void* data, size_t room, const MemoryInfo& memory) const {
    if (room < bytes)
      fail(kInvalidArgument, "the tensor needs " + std::to_string(bytes) +
                                 " bytes, but its buffer has " + std::to_string(room));
    return new Value(memory.is_on_device()
                         ? Tensor::borrow_device(dtype, shape, data, bytes)
                         : Tensor::borrow(dtype, shape, {static_cast<std::byte*>(data), bytes}),
                     memory);
  }

  size_t bytes;
  keel_dtype dtype;
  Shape shape;
};

std::shared_ptr<void> owned_by(Allocator& allocator, void* data) {
  return {data, [&allocator](void* block) {
            if (block) allocator.free(&allocator, block);
          }};
}

const MemoryInfo& memory_of(const Allocator& allocator) {
  return Argument<const MemoryInfo&>::from(allocator.info(&allocator));
}

TensorInfo* new_info(const Value& value) {
  return new TensorInfo{value.tensor.dtype(), value.shape,
                        std::vector<std::string>(value.shape.size())};
}

void* element_at(const Value& value, std::span<const int64_t> position) {
  if (position.size() != value.shape.size())
    fail(kInvalidArgument, "the position does not have the tensor's rank");
  size_t offset = 0;
  for (size_t axis = 0; axis < position.size(); ++axis) {
    if (position[axis] < 0 || position[axis] >= value.shape[axis])
      fail(kInvalidArgument, "the position is outside the tensor");
    offset = offset * value.shape[axis] + position[axis];
  }
  return value.tensor.data<std::byte>().data() + offset * element_bytes(value.tensor.dtype());
}

void add_tensor_entries(Table& table) {
  table.add("CreateTensorAsOrtValue",
            [](Allocator& allocator, const int64_t* shape, size_t rank, int dtype, Value*& out) {
              const Form form(shape, rank, dtype);
              std::shared_ptr<void> block = owned_by(allocator, allocate(allocator, form.bytes));
              out = form.over(block.get(), form.bytes, memory_of(allocator));
              out->owner = std::move(block);
            });
  table.add(
      "CreateTensorWithDataAsOrtValue",
      [](const MemoryInfo& memory, void* data, size_t bytes, const int64_t* shape, size_t rank,
         int dtype, Value*& out) { out = Form(shape, rank, dtype).over(data, bytes, memory); });
  table.add("CreateTensorWithDataAndDeleterAsOrtValue",
            [](Allocator& deleter, void* data, size_t bytes, const int64_t* shape, size_t rank,
               int dtype, Value*& out) {
              out = Form(shape, rank, dtype).over(data, bytes, memory_of(deleter));
              out->owner = owned_by(deleter, data);
            });
  table.add_release<Value>("ReleaseValue");
  for (const char* name : {"IsTensor", "HasValue"})
    table.add(name, [](const Value&, int& out) { out = 1; });
  table.add("IsSparseTensor", [](const Value&, int& out) { out = 0; });
  table.add("GetValueType", [](const Value&, int& out) { out = kTensorType; });
  for (const char* name : {"GetTensorMutableData", "GetTensorData"})
    table.add(name,
              [](const Value& value, void*& out) { out = value.tensor.data<std::byte>().data(); });
  table.add("TensorAt", [](const Value& value, const int64_t* position, size_t rank, void*& out) {
    out = element_at(value, list_of(position, rank));
  });
  table.add("GetTensorSizeInBytes",
            [](const Value& value, size_t& out) { out = value.tensor.data<std::byte>().size(); });
  table.add("GetTensorMemoryInfo",
            [](const Value& value, const MemoryInfo*& out) { out = &value.memory; });
  for (const char* name : {"GetTensorTypeAndShape", "GetTypeInfo"})
    table.add(name, [](const Value& value, TensorInfo*& out) { out = new_info(value); });
  table.add("GetTensorElementTypeAndShapeDataReference",
            [](const Value& value, int& dtype, const int64_t*& shape, size_t& rank) {
              dtype = value.tensor.dtype();
              shape = value.shape.data();
              rank = value.shape.size();
            });
  table.add("CopyTensors",
            [](const Env&, const Value* const* from, Value* const* to, void*, size_t count) {
              for (size_t i = 0; i < count; ++i)
                Argument<const Value&>::from(list_of(from, count)[i])
                    .tensor.copy_to(Argument<Value&>::from(list_of(to, count)[i]).tensor);
            });
}

void add_type_entries(Table& table) {
  table.add_release<TypeInfo>("ReleaseTypeInfo");
  table.add("GetOnnxTypeFromTypeInfo", [](const TypeInfo&, int& out) { out = kTensorType; });
  table.add("CastTypeInfoToTensorInfo",
            [](const TypeInfo& type, const TensorInfo*& out) { out = &type; });
  for (const char* name : {"CastTypeInfoToMapTypeInfo", "CastTypeInfoToSequenceTypeInfo",
                           "CastTypeInfoToOptionalTypeInfo"})
    table.add(name, [](const TypeInfo&, const void*& out) { out = nullptr; });

  table.add("CreateTensorTypeAndShapeInfo", [](TensorInfo*& out) { out = new TensorInfo; });
  table.add_release<TensorInfo>("ReleaseTensorTypeAndShapeInfo");
  table.add("SetTensorElementType", [](TensorInfo& info, int dtype) { info.dtype = dtype; });
  table.add("SetDimensions", [](TensorInfo& info, const int64_t* sizes, size_t rank) {
    info.shape.assign(list_of(sizes, rank).begin(), list_of(sizes, rank).end());
    info.names.resize(rank);
  });
  table.add("SetSymbolicDimensions", [](TensorInfo& info, const char** names, size_t rank) {
    info.shape.resize(rank, -1);
    info.names.clear();
    for (const char* name : list_of(names, rank)) info.names.push_back(text_of(name));
  });
  table.add("GetDenotationFromTypeInfo", [](const TypeInfo&, const char*& text, size_t& length) {
    text = "";
    length = 0;
  });
  table.add("GetTensorElementType", [](const TensorInfo& info, int& out) { out = info.dtype; });
  table.add("GetDimensionsCount",
            [](const TensorInfo& info, size_t& out) { out = info.shape.size(); });
  table.add("GetDimensions", [](const TensorInfo& info, int64_t* sizes, size_t room) {
    std::copy_n(info.shape.begin(), std::min(room, info.shape.size()),
                list_of(sizes, room).begin());
  });
  table.add("GetSymbolicDimensions", [](const TensorInfo& info, const char** names, size_t room) {
    for (size_t axis = 0; axis < std::min(room, info.names.size()); ++axis)
      list_of(names, room)[axis] = info.names[axis].c_str();
  });
  // It is -1 if a size is open.
  table.add("GetTensorShapeElementCount", [](const TensorInfo& info, size_t& out) {
    out = 1;
    for (const int64_t size : info.shape) out *= size;
    if (std::ranges::any_of(info.shape, [](int64_t size) { return size < 0; })) out = -1;
  });
  table.add_plain(
      "TensorTypeAndShape_HasShape",
      +[](const TensorInfo* info) { return info && info->has_shape; });
}

}  // namespace

void add_value_entries(Table& table) {
  add_tensor_entries(table);
  add_type_entries(table);
}

}  // namespace keel::ort
