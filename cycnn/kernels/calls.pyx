"""The loops over a call's arguments, which in Python would take longer than a small layer."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

import numpy as np

cdef object ndarray = np.ndarray, empty = np.empty, byte = np.dtype(np.uint8)


def describe(arguments, list arrays, describe_other):
    """What a plan depends on in some arguments, as a key. Their arrays are collected on the way."""
    cdef list key = []
    for argument in arguments:
        kind = type(argument)
        if kind is ndarray:
            arrays.append(argument)
            key.append(argument.shape)
            key.append(argument.dtype)
        elif kind is int or kind is str or argument is None:  # 1.0 and -0.0 equal other settings
            key.append(argument)
        else:
            key.append(describe_other(argument, arrays))
    return tuple(key)


cpdef as_input(array, dtype):
    """The array as kernels need it, copied only if it is not contiguous, aligned and native."""
    flags = array.flags
    if flags.c_contiguous and flags.aligned and (array.dtype is dtype or array.dtype == dtype):
        return array
    return np.array(array, dtype, order="C")


cdef on_a_line(shape, dtype, Py_ssize_t size):
    """An empty array of so many bytes. A store across two cache lines would cost twice."""
    cdef Py_buffer view
    raw = empty(size + 64, byte)
    PyObject_GetBuffer(raw, &view, PyBUF_SIMPLE)
    cdef size_t start = <size_t>view.buf
    PyBuffer_Release(&view)
    return ndarray(shape, dtype, raw, -start % 64)


def run_into_new(run_steps, steps, workspace, inputs, list types, list layouts):
    """Run all the steps, into an array for each (shape, dtype, bytes). Say if they ended."""
    cdef list arguments = [0, steps, workspace], outputs = []
    cdef Py_ssize_t index, size
    for index, array in enumerate(inputs):
        arguments.append(as_input(array, types[index]))
    for shape, dtype, size in layouts:
        # Only a large array repays aligning it.
        outputs.append(on_a_line(shape, dtype, size) if size >= 65536 else empty(shape, dtype))
    return outputs, run_steps(*arguments + outputs)
