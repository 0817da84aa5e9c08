// The tables that OrtApi leads to. Clients read these two even if they edit and compile no model:
// C++'s Session::GetInputs makes its results with the editor's, and C# reads the other as it
// starts.
#include "onnxruntime/objects.h"

namespace keel::ort {
namespace {

// Several times what either has, as C# reads as many slots as its own release knows.
using Slots = std::array<void*, 128>;

constexpr size_t kCreateTensorTypeInfo = 0;
constexpr size_t kCreateValueInfo = 5;
constexpr size_t kReleaseModelCompilationOptions = 0;

template <typename Body>
void* slot_of(Body body) {
  return reinterpret_cast<void*>(entry_of(body));
}

Slots editor_slots() {
  Slots slots;
  slots.fill(slot_of([] { fail(kNotImplemented, "Keel's ONNX Runtime library edits no models"); }));
  slots[kCreateTensorTypeInfo] =
      slot_of([](const TensorInfo& info, TypeInfo*& out) { out = new TypeInfo(info); });
  slots[kCreateValueInfo] = slot_of([](const char* name, const TypeInfo& type, Port*& out) {
    out = new Port{text_of(name), type};
  });
  return slots;
}

Slots compiler_slots() {
  Slots slots;
  slots.fill(slot_of([] {
    fail(kNotImplemented, "Keel's ONNX Runtime library compiles no models; `keel build` does");
  }));
  slots[kReleaseModelCompilationOptions] = slot_of([] {});
  return slots;
}

template <Slots (*Make)()>
const Slots* other_table() {
  static const Slots kSlots = Make();
  return &kSlots;
}

}  // namespace

void add_other_table_entries(Table& table) {
  table.add_plain("GetModelEditorApi", other_table<editor_slots>);
  table.add_plain("GetCompileApi", other_table<compiler_slots>);
  table.add_release<Port>("ReleaseValueInfo");
  table.add("GetValueInfoName",
            [](const Port& port, const char*& out) { out = port.name.c_str(); });
  table.add("GetValueInfoTypeInfo",
            [](const Port& port, const TypeInfo*& out) { out = &port.info; });
}

}  // namespace keel::ort
