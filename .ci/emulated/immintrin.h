/* The AVX-512 float32 intrinsics that simd.h uses, as plain loops that any CPU runs.
 * They are never inlined, which keeps the build short. A new intrinsic needs a line here. */
#pragma once
#include <math.h>
#include <stdint.h>

typedef float __m128 __attribute__((vector_size(16), aligned(4), may_alias));
typedef float __m512 __attribute__((vector_size(64)));
typedef uint16_t __mmask16;
enum { _CMP_EQ_OQ = 0, _CMP_NEQ_UQ = 4, _CMP_LT_OQ = 17, _MM_FROUND_TO_NEG_INF = 1, _MM_FROUND_NO_EXC = 8 };

#define INTRINSIC static __attribute__((noinline, unused))
#define FOR_LANES for (int i = 0; i < 16; i++)
#define LANEWISE(name, formula, ...)                    \
    INTRINSIC __m512 _mm512_##name##_ps(__VA_ARGS__) { \
        __m512 result;                                  \
        FOR_LANES result[i] = formula;                  \
        return result;                                  \
    }

/* The CPU rounds this difference down, so it is never 1. */
INTRINSIC float excess_over_floor(float x) {
    double exact = isinf(x) ? 0 : (double)x - floorf(x);
    float rounded = exact;
    return rounded > exact || rounded == 1 ? nextafterf(rounded, 0) : rounded;
}

LANEWISE(fmadd, fmaf(a[i], b[i], c[i]), __m512 a, __m512 b, __m512 c)
LANEWISE(max, a[i] > b[i] ? a[i] : b[i], __m512 a, __m512 b)
LANEWISE(min, a[i] < b[i] ? a[i] : b[i], __m512 a, __m512 b)
LANEWISE(sqrt, sqrtf(a[i]), __m512 a)
LANEWISE(reduce, excess_over_floor(a[i]), __m512 a, int rounding)
LANEWISE(scalef, a[i] * exp2(floorf(b[i])), __m512 a, __m512 b)
LANEWISE(mask_blend, k >> i & 1 ? b[i] : a[i], __mmask16 k, __m512 a, __m512 b)
LANEWISE(maskz_loadu, k >> i & 1 ? p[i] : 0, __mmask16 k, const float *p)

INTRINSIC void _mm512_mask_storeu_ps(float *p, __mmask16 k, __m512 a) {
    FOR_LANES if (k >> i & 1) p[i] = a[i];
}

INTRINSIC __mmask16 _mm512_cmp_ps_mask(__m512 a, __m512 b, int test) {
    __mmask16 k = 0;
    FOR_LANES k |= (test == _CMP_EQ_OQ ? a[i] == b[i] : test == _CMP_NEQ_UQ ? a[i] != b[i] : a[i] < b[i]) << i;
    return k;
}

#define _mm512_broadcast_f32x4 _mm512_repeat_ps
LANEWISE(repeat, a[i % 4], __m128 a)

#define _mm_loadu_ps(p) (*(const __m128 *)(p))
#define _mm_getcsr() 0
#define _mm_setcsr(mode) (void)(mode)
#define _mm_pause()
