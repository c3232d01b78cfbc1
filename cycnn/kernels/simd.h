/* The only C in cycnn: a vector type, its primitives and the tile sizes.
 * Every conditional on the instruction set stands here. */
#pragma once
#include <math.h>
#include <stdint.h>
#include <string.h>

#define PRIMITIVE static inline __attribute__((always_inline, unused))

/* A register tile of 6 rows and TILE_VECTORS fills three quarters of the registers. */
#if defined(__AVX512F__)
#define VECTOR_BYTES 64
#define TILE_VECTORS 4
#elif defined(__AVX2__)
#define VECTOR_BYTES 32
#define TILE_VECTORS 2
#elif defined(__aarch64__)
#define VECTOR_BYTES 16
#define TILE_VECTORS 4
#else
#define VECTOR_BYTES 16
#define TILE_VECTORS 2
#endif

#ifdef CYCNN_FLOAT64
typedef double real;
typedef int64_t real_bits;
#define BY_PRECISION(single, twice) twice
#else
typedef float real;
typedef int32_t real_bits;
#define BY_PRECISION(single, twice) single
#endif

#define LANES (VECTOR_BYTES / BY_PRECISION(4, 8))
#define MANTISSA_BITS BY_PRECISION(23, 52)
#define EXPONENT_BIAS BY_PRECISION(127, 1023)

typedef real vec __attribute__((vector_size(VECTOR_BYTES)));
typedef real unaligned_vec __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(real))));
typedef real_bits mask __attribute__((vector_size(VECTOR_BYTES)));

#define EACH_2(f, i) f(i), f(i + 1)
#define EACH_4(f, i) EACH_2(f, i), EACH_2(f, i + 2)
#define EACH_8(f, i) EACH_4(f, i), EACH_4(f, i + 4)
#define EACH_16(f, i) EACH_8(f, i), EACH_8(f, i + 8)
#if LANES == 16
#define EACH_LANE(f) EACH_16(f, 0)
#elif LANES == 8
#define EACH_LANE(f) EACH_8(f, 0)
#elif LANES == 4
#define EACH_LANE(f) EACH_4(f, 0)
#else
#define EACH_LANE(f) EACH_2(f, 0)
#endif

#if defined(__x86_64__)
#include <immintrin.h>
#if defined(__AVX512F__)
#define X86(name) BY_PRECISION(_mm512_##name##_ps, _mm512_##name##_pd)
#elif VECTOR_BYTES == 32
#define X86(name) BY_PRECISION(_mm256_##name##_ps, _mm256_##name##_pd)
#elif VECTOR_BYTES == 16
#define X86(name) BY_PRECISION(_mm_##name##_ps, _mm_##name##_pd)
#endif
#elif defined(__aarch64__)
#include <arm_neon.h>
#define NEON(name) BY_PRECISION(name##q_f32, name##q_f64)
#endif

PRIMITIVE vec splat(real x) { return x - (vec){0}; }
PRIMITIVE vec load(const real *p) { return *(const unaligned_vec *)p; }
/* Into a register: GCC would otherwise repeat the load in each instruction that uses it. */
PRIMITIVE vec load_once(const real *p) { return *(const volatile unaligned_vec *)p; }
PRIMITIVE void store(real *p, vec v) { *(unaligned_vec *)p = v; }
PRIMITIVE real first_lane(vec v) { return v[0]; }
PRIMITIVE vec lane_numbers(void) { return (vec){EACH_LANE()}; }
PRIMITIVE vec absolute(vec x) { return (vec)((mask)x & ~(mask)splat(-0.0)); }

/* A count that the compiler cannot see, so that its loop stays rolled. */
PRIMITIVE int rolled(volatile int count) { return count; }

/* a * b + c. Builds turn contraction off, so every copy of a formula rounds alike. */
PRIMITIVE vec madd(vec a, vec b, vec c) {
#if defined(X86) && defined(__FMA__)
    return X86(fmadd)(a, b, c);
#elif defined(NEON)
    return NEON(vfma)(c, a, b);
#else
    return a * b + c;
#endif
}

#ifdef __AVX512F__
#define X86_COMPARE BY_PRECISION(_mm512_cmp_ps_mask, _mm512_cmp_pd_mask)
#define CHOOSE(test, name, code) X86(mask_blend)(X86_COMPARE(a, b, code), no, yes)
#elif defined(X86) && defined(__AVX2__)
#define CHOOSE(test, name, code) X86(blendv)(no, yes, X86(cmp)(a, b, code))
#elif defined(X86) /* the generic form crashes GCC 12 on SSE2's doubles */
#define CHOOSE(test, name, code) X86(or)(X86(and)(X86(name)(a, b), yes), X86(andnot)(X86(name)(a, b), no))
#else
#define CHOOSE(test, name, code) (vec)(((a test b) & (mask)yes) | (~(a test b) & (mask)no))
#endif
PRIMITIVE vec if_less(vec a, vec b, vec yes, vec no) { return CHOOSE(<, cmplt, _CMP_LT_OQ); }
PRIMITIVE vec if_equal(vec a, vec b, vec yes, vec no) { return CHOOSE(==, cmpeq, _CMP_EQ_OQ); }

/* Zero only in the lanes where both are. */
PRIMITIVE vec either(vec a, vec b) { return (vec)((mask)a | (mask)b); }

/* A bit for each lane that is not zero. */
PRIMITIVE uint64_t nonzero_lanes(vec x) {
#ifdef __AVX512F__
    return X86_COMPARE(x, splat(0), _CMP_NEQ_UQ);
#elif defined(X86)
    return (unsigned)X86(movemask)((vec)(x != 0));
#else
#define BIT(i) (1 << (i))
    return NEON(vaddv)((vec)((x != 0) & (mask)(vec){EACH_LANE(BIT)}));
#endif
}

/* These keep a NaN in x. */
#if defined(X86)
PRIMITIVE vec at_least(vec x, vec bound) { return X86(max)(bound, x); }
PRIMITIVE vec at_most(vec x, vec bound) { return X86(min)(bound, x); }
PRIMITIVE vec square_root(vec x) { return X86(sqrt)(x); }
#elif defined(NEON)
PRIMITIVE vec at_least(vec x, vec bound) { return NEON(vmax)(bound, x); }
PRIMITIVE vec at_most(vec x, vec bound) { return NEON(vmin)(bound, x); }
PRIMITIVE vec square_root(vec x) { return NEON(vsqrt)(x); }
#endif

/* This keeps a NaN in either. */
PRIMITIVE vec larger(vec a, vec b) {
#ifdef NEON
    return at_least(a, b);
#elif defined(__AVX512F__)
    return if_equal(b, b, at_least(a, b), b);
#else
    return (vec)((mask)at_least(a, b) | (b != b)); /* all ones is a NaN */
#endif
}

/* The power of two whose biased exponent is the last bits of x's significand. */
PRIMITIVE vec as_exponent(vec x) { return (vec)((mask)x << MANTISSA_BITS); }

/* 2 to a whole power. One below the normal range gives 0, and one above it infinity. */
PRIMITIVE vec power_of_two(vec n) {
    return as_exponent(n + (real)((1LL << MANTISSA_BITS) + EXPONENT_BIAS));
}

/* A positive, normal x is its significand, from 1 to 2, times 2 to its exponent. */
PRIMITIVE vec significand_of(vec x) {
    return (vec)(((mask)x & (((real_bits)1 << MANTISSA_BITS) - 1)) | (mask)splat(1));
}
PRIMITIVE vec exponent_of(vec x) {
    vec shifter = splat(1LL << MANTISSA_BITS);
    return (vec)((mask)x >> MANTISSA_BITS | (mask)shifter) - (shifter + splat(EXPONENT_BIAS));
}

/* The two parts of 2^x: x's excess over a whole number, from 0 to 1, and v times 2 to that number. */
#ifdef __AVX512F__
PRIMITIVE vec fraction(vec x) { return X86(reduce)(x, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC); }
PRIMITIVE vec scaled_by_whole(vec v, vec x) { return X86(scalef)(v, x); }
#else
#define IN_RANGE(x) at_most(at_least(x, splat(0.5 - EXPONENT_BIAS)), splat(1.5 + EXPONENT_BIAS))
#if defined(__AVX2__)
PRIMITIVE vec whole_part(vec x) { return X86(floor)(IN_RANGE(x)); }
#elif defined(NEON)
PRIMITIVE vec whole_part(vec x) { return NEON(vrndm)(IN_RANGE(x)); }
#else /* a whole x may come out one less, with a fraction of 1 */
#define ROUNDER splat(1.5 * (1LL << MANTISSA_BITS))
PRIMITIVE vec whole_part(vec x) { return IN_RANGE(x) - splat(0.5) + ROUNDER - ROUNDER; }
#endif
PRIMITIVE vec fraction(vec x) { return IN_RANGE(x) - whole_part(x); }
PRIMITIVE vec scaled_by_whole(vec v, vec x) { return v * power_of_two(whole_part(x)); }
#endif

/* Interleave the first, or the second, halves of two vectors: within each group of 16 bytes, or
 * whole groups. To move single lanes between groups would take AVX2 twice the instructions. */
#define GROUP BY_PRECISION(4, 2)
#define ZIP_LOW(i) ((i) / GROUP * GROUP + (i) % GROUP / 2 + (i) % 2 * LANES)
#define ZIP_HIGH(i) (ZIP_LOW(i) + GROUP / 2)
#define GROUPS_LOW(i) ((i) / GROUP / 2 * GROUP + (i) % GROUP + (i) / GROUP % 2 * LANES)
#define GROUPS_HIGH(i) (GROUPS_LOW(i) + LANES / 2)
#ifdef __clang__
#define SHUFFLE(a, b, f) __builtin_shufflevector(a, b, EACH_LANE(f))
#else
#define SHUFFLE(a, b, f) __builtin_shuffle(a, b, (mask){EACH_LANE(f)})
#endif
PRIMITIVE vec zip_low(int groups, vec a, vec b) {
    return groups ? SHUFFLE(a, b, GROUPS_LOW) : SHUFFLE(a, b, ZIP_LOW);
}
PRIMITIVE vec zip_high(int groups, vec a, vec b) {
    return groups ? SHUFFLE(a, b, GROUPS_HIGH) : SHUFFLE(a, b, ZIP_HIGH);
}

/* Every other lane of a, then of b: its odd ones, or the sum of each pair. */
#define EVEN(i) (2 * (i))
#define ODD(i) (2 * (i) + 1)
#define EVEN_THEN_ODD(i) (2 * (i) + (2 * (i) >= LANES))
PRIMITIVE vec even_then_odd(vec a, vec b) { return SHUFFLE(a, b, EVEN_THEN_ODD); }
PRIMITIVE vec sum_pairs(vec a, vec b) { return SHUFFLE(a, b, EVEN) + SHUFFLE(a, b, ODD); }

/* The first n numbers, over and over. n is 1, 2, or in float32 4. */
PRIMITIVE vec splat_run(const real *p, int n) {
    typedef double pairs __attribute__((vector_size(VECTOR_BYTES)));
    double pair;
    if (n == 1) return splat(*p);
    if (n * sizeof(real) == sizeof(pair)) return memcpy(&pair, p, 8), (vec)(pair - (pairs){0});
#if defined(__AVX512F__)
    return (vec)_mm512_broadcast_f32x4(_mm_loadu_ps((const float *)p));
#elif defined(__AVX2__)
    return (vec)_mm256_broadcast_ps((const __m128 *)p);
#else
    return load(p);
#endif
}

/* The first n lanes, for 0 < n <= LANES. Memory past them is never touched; loads give 0 there. */
#ifdef __AVX512F__
PRIMITIVE vec load_some(const real *p, int n) { return X86(maskz_loadu)((1u << n) - 1, p); }
PRIMITIVE void store_some(real *p, vec v, int n) { X86(mask_storeu)(p, (1u << n) - 1, v); }
#else
static __attribute__((noinline, unused)) void store_few(real *p, vec v, int n) {
    for (int part = LANES / 2; part; part /= 2) {
        if (!(n & part)) continue;
        memcpy(p, &v, part * sizeof(real));
        p += part;
#define LATER_LANE(i) v[(i + part) % LANES]
        v = (vec){EACH_LANE(LATER_LANE)};
    }
}
PRIMITIVE vec load_some(const real *p, int n) {
    if (__builtin_expect(n == LANES, 1)) return load(p);
#if VECTOR_BYTES == 32
    return X86(maskload)(p, (__m256i)((mask){EACH_LANE()} < n));
#else
#define LANE_IF_THERE(i) (i < n ? p[i] : 0)
    return (vec){EACH_LANE(LANE_IF_THERE)};
#endif
}
PRIMITIVE void store_some(real *p, vec v, int n) {
    if (__builtin_expect(n == LANES, 1)) return store(p, v);
    store_few(p, v, n);
}
#endif

/* The thread's floating-point mode, and a hint for spin loops. */
#if defined(__x86_64__)
#define FLUSH_DENORMALS 0x8040
PRIMITIVE uint64_t get_float_mode(void) { return _mm_getcsr(); }
PRIMITIVE void set_float_mode(uint64_t mode) { _mm_setcsr(mode); }
PRIMITIVE void relax(void) { _mm_pause(); }
#elif defined(__aarch64__)
#define FLUSH_DENORMALS (1 << 24)
#ifdef __clang__
PRIMITIVE uint64_t get_float_mode(void) { return __builtin_arm_rsr64("fpcr"); }
PRIMITIVE void set_float_mode(uint64_t mode) { __builtin_arm_wsr64("fpcr", mode); }
#else
PRIMITIVE uint64_t get_float_mode(void) { return __builtin_aarch64_get_fpcr(); }
PRIMITIVE void set_float_mode(uint64_t mode) { __builtin_aarch64_set_fpcr(mode); }
#endif
PRIMITIVE void relax(void) {}
#else
#error "cycnn builds for x86_64 and aarch64"
#endif

/* What the CPU and the operating system can run. */
#if defined(__x86_64__)
#define HAS(feature) __builtin_cpu_supports(feature)
#else
#define HAS(feature) 0
#endif
PRIMITIVE int runs_avx2(void) { return HAS("avx2") && HAS("fma"); }
PRIMITIVE int runs_avx512(void) {
    return runs_avx2() && HAS("avx512f") && HAS("avx512dq") && HAS("avx512bw") && HAS("avx512vl");
}

/* Where a thread runs. `keep_off` gives this one the other cores that another thread may use. */
typedef struct { long thread; int core; } Place;
#ifdef __linux__
#include <sched.h>
#include <sys/syscall.h>
#include <unistd.h>
PRIMITIVE Place own_place(void) { return (Place){syscall(SYS_gettid), sched_getcpu()}; }
PRIMITIVE void keep_off(Place other) {
    cpu_set_t cores;
    if (sched_getcpu() != other.core || sched_getaffinity(other.thread, sizeof cores, &cores)) return;
    CPU_CLR(other.core, &cores);
    sched_setaffinity(0, sizeof cores, &cores); /* an empty set is refused */
}
#else
PRIMITIVE Place own_place(void) { return (Place){0}; }
PRIMITIVE void keep_off(Place other) {}
#endif

/* Without OpenMP, one thread does all the work. */
#ifdef _OPENMP
#include <omp.h>
#define HAS_OPENMP 1
PRIMITIVE int openmp_thread_limit(void) { return omp_get_max_threads(); }
PRIMITIVE void retire_workers(void) { omp_pause_resource_all(omp_pause_soft); }
#else
#define HAS_OPENMP 0
PRIMITIVE int openmp_thread_limit(void) { return 1; }
PRIMITIVE void retire_workers(void) {}
#endif
