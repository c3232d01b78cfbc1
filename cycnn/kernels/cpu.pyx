"""What this CPU and its OpenMP runtime offer. Built for the baseline, so it loads anywhere."""

from cpython.buffer cimport PyBUF_SIMPLE, PyBuffer_Release, PyObject_GetBuffer

from cycnn.kernels cimport simd

has_openmp = bool(simd.HAS_OPENMP)
runs_avx2 = simd.runs_avx2()
runs_avx512 = simd.runs_avx512()


def openmp_thread_limit():
    return simd.openmp_thread_limit()


def retire_workers():
    simd.retire_workers()


def bytes_to_line(array):
    """How far from an array's start the next cache line begins."""
    cdef Py_buffer view
    PyObject_GetBuffer(array, &view, PyBUF_SIMPLE)
    cdef size_t start = <size_t>view.buf
    PyBuffer_Release(&view)
    return -start % 64
