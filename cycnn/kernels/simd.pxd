# Cython takes `vec` for a scalar, so `+` and `*` reach the C compiler, which applies them by lane.

from libc.stdint cimport uint64_t

cdef extern from "simd.h" nogil:
    ctypedef double real
    ctypedef double vec
    enum: LANES, GROUP, TILE_VECTORS, MANTISSA_BITS, EXPONENT_BIAS, FLUSH_DENORMALS, HAS_OPENMP

    vec splat(real x)
    vec load(const real* p)
    int rolled(int count)
    vec load_once(const real* p)
    void store(real* p, vec v)
    vec load_some(const real* p, int lanes)
    void store_some(real* p, vec v, int lanes)
    real first_lane(vec v)
    vec lane_numbers()
    vec madd(vec a, vec b, vec c)
    vec absolute(vec x)
    vec square_root(vec x)
    vec as_exponent(vec x)
    vec power_of_two(vec n)
    vec significand_of(vec x)
    vec exponent_of(vec x)
    vec fraction(vec x)
    vec scaled_by_whole(vec v, vec x)
    vec at_least(vec x, vec bound)
    vec at_most(vec x, vec bound)
    vec larger(vec a, vec b)
    vec if_less(vec a, vec b, vec yes, vec no)
    vec if_equal(vec a, vec b, vec yes, vec no)
    vec either(vec a, vec b)
    uint64_t nonzero_lanes(vec x)
    vec zip_low(bint groups, vec a, vec b)
    vec zip_high(bint groups, vec a, vec b)
    vec even_then_odd(vec a, vec b)
    vec sum_pairs(vec a, vec b)
    vec splat_run(const real* p, int count)

    uint64_t get_float_mode()
    void set_float_mode(uint64_t mode)
    void relax()
    bint runs_avx2()
    bint runs_avx512()
    int openmp_thread_limit()
    void retire_workers()

    ctypedef struct Place:
        pass
    Place own_place()
    void keep_off(Place other)
