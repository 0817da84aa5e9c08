"""Arrays whose type has DLPack's table of C functions, as PyTorch's has."""

import ctypes
import weakref
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_void_p, py_object

import numpy as np
import pytest

import keel
from models import difference_and_sum


def python_function(name, result, *arguments):
    return ctypes.PYFUNCTYPE(result, *arguments)((name, ctypes.pythonapi))


new_capsule = python_function("PyCapsule_New", py_object, c_void_p, c_char_p, c_void_p)
get_pointer = python_function("PyCapsule_GetPointer", c_void_p, py_object, c_char_p)
set_name = python_function("PyCapsule_SetName", c_int, py_object, c_char_p)
TABLE_NAME, USED_NAME = b"dlpack_exchange_api", b"used_dltensor_versioned"


@CFUNCTYPE(c_int, py_object, POINTER(c_void_p))
def from_object(producer, result):
    if producer.refuses:
        return -1
    capsule = producer.array.__dlpack__(max_version=(1, 0))
    result[0] = get_pointer(capsule, b"dltensor_versioned")
    return set_name(capsule, USED_NAME)


VERSION_1_3 = 1 | 3 << 32
TABLE = (c_void_p * 7)(VERSION_1_3, None, None, ctypes.cast(from_object, c_void_p))


class Producer:
    __dlpack_c_exchange_api__ = new_capsule(TABLE, TABLE_NAME, None)

    def __init__(self, array, refuses=False):
        self.array, self.refuses, self.was_called = array, refuses, False

    def __dlpack__(self, **options):
        self.was_called = True
        return self.array.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()


@pytest.fixture
def session(tmp_path, device):
    return keel.load(difference_and_sum(tmp_path), device=device)


def test_dense_arrays_pass_by_the_table_and_are_let_go(session):
    a, total = Producer(np.float32([1, 2])), Producer(np.empty(2, np.float32))
    session.run([a, a], out=[None, total])
    assert total.array.tolist() == [2, 4]
    assert not a.was_called
    assert not total.was_called
    arrays = weakref.ref(a.array), weakref.ref(total.array)
    del a, total
    session.run([np.float32([1])] * 2)
    assert [array() for array in arrays] == [None, None]


def test_an_array_that_the_table_refuses_passes_as_others_do(session):
    a = Producer(np.float32([1, 2]), refuses=True)
    assert session.run([a, a])[1].tolist() == [2, 4]


@pytest.mark.parametrize("flaw", ["strided", "read-only"])
def test_an_unfit_output_is_refused_and_let_go(session, flaw):
    total = Producer(np.zeros(4, np.float32)[::2] if flaw == "strided" else np.zeros(2, np.float32))
    total.array.flags.writeable = flaw != "read-only"
    with pytest.raises(keel.InvalidInputError, match="dense and writable"):
        session.run([np.float32([1, 2])] * 2, out=[None, total])
    array = weakref.ref(total.array)
    del total
    assert array() is None
