#include "python/exchange.h"

#include <nanobind/ndarray.h>

namespace keel::python {
namespace {

namespace nb = nanobind;

// These two are laid out as DLManagedTensorVersioned and DLPackExchangeAPI are in DLPack 1.3.
struct Managed {
  uint32_t major, minor;
  void* context;
  void (*deleter)(Managed*);
  uint64_t flags;
  nb::dlpack::dltensor tensor;
};

struct Table {
  uint32_t major, minor;
  const Table* older;
  void* allocate;
  int (*from_object)(void* object, Managed** result);
  void* to_object;
  void* view_object;
  int (*current_stream)(int32_t device_type, int32_t device_id, void** result);
};

constexpr const char* kTableName = "dlpack_exchange_api";
constexpr const char* kUnusedName = "dltensor_versioned";

const Table* table_of(nb::handle type) {
  const nb::object capsule = nb::getattr(type, "__dlpack_c_exchange_api__", nb::none());
  if (!PyCapsule_IsValid(capsule.ptr(), kTableName)) return nullptr;
  const auto* table = static_cast<const Table*>(PyCapsule_GetPointer(capsule.ptr(), kTableName));
  while (table && table->major != 1) table = table->older;
  return table;
}

// A consumer that takes the tensor over renames its capsule.
void delete_if_unused(PyObject* capsule) {
  if (!PyCapsule_IsValid(capsule, kUnusedName)) return;
  auto* managed = static_cast<Managed*>(PyCapsule_GetPointer(capsule, kUnusedName));
  if (managed->deleter) managed->deleter(managed);
}

}  // namespace

uintptr_t current_stream(nb::handle array, int gpu) {
  const Table* table = table_of(array.type());
  void* stream = nullptr;
  if (table && table->current_stream(nb::device::cuda::value, gpu, &stream) != 0)
    throw nb::python_error();
  return reinterpret_cast<uintptr_t>(stream);
}

nb::object exchanged(nb::handle array, uintptr_t stream) {
  const Table* table = table_of(array.type());
  if (!table) return {};
  if (Managed* managed = nullptr; table->from_object(array.ptr(), &managed) == 0) {
    nb::object capsule = nb::steal(PyCapsule_New(managed, kUnusedName, delete_if_unused));
    const auto [type, id] = managed->tensor.device;
    void* current = nullptr;
    if (type == nb::device::cpu::value ||
        (type == nb::device::cuda::value && table->current_stream(type, id, &current) == 0 &&
         reinterpret_cast<uintptr_t>(current) == stream))
      return capsule;
  }
  // `__dlpack__` meets the same trouble, and reports it.
  PyErr_Clear();
  return {};
}

}  // namespace keel::python
