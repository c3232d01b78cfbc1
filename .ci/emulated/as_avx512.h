/* Included before the kernels: simd.h, and nothing else, sees an x86_64 CPU with AVX-512. */
#define PY_SSIZE_T_CLEAN
#include <Python.h>

#pragma push_macro("__x86_64__")
#define __x86_64__ 1
#define __AVX512F__ 1
#define __AVX2__ 1
#define __FMA__ 1
#define __builtin_cpu_supports(feature) 0
#include "simd.h"
#pragma pop_macro("__x86_64__")
