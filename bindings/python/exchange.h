// DLPack's table of C functions, which exports an array without a call into Python.
#pragma once

#include <nanobind/nanobind.h>

#include <cstdint>

namespace keel::python {

// A DLPack capsule of the array. Null unless its type has the table, and it is in the host's memory
// or its pending work is on that CUDA stream, as the table orders no streams.
nanobind::object exchanged(nanobind::handle array, uintptr_t stream);

// The stream on which the array's library is now queueing its work for that GPU. It is 0, the
// default stream, if its type has no table.
uintptr_t current_stream(nanobind::handle array, int gpu);

}  // namespace keel::python
