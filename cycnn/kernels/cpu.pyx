"""What this CPU and its OpenMP runtime offer. Built for the baseline, so it loads anywhere."""

from cycnn.kernels cimport simd

has_openmp = bool(simd.HAS_OPENMP)
runs_avx2 = simd.runs_avx2()
runs_avx512 = simd.runs_avx512()


def openmp_thread_limit():
    return simd.openmp_thread_limit()


def retire_workers():
    simd.retire_workers()
