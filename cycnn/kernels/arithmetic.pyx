# The pointwise operations, shared by pointwise programs and by convolution epilogues.

from libc cimport math

cpdef enum Opcode:
    NOTHING, ADD, SUBTRACT, MULTIPLY, DIVIDE, MULTIPLY_ADD, MAXIMUM, MINIMUM, POWER
    LESS, EQUAL, IF_POSITIVE, CLAMP, ABSOLUTE, SQRT, EXP, LOG, ERF
    LEAKY_RELU, SIGMOID, TANH, SILU, GELU, HARD_SIGMOID, HARD_SWISH
    IF_BETWEEN, GELU_GRADIENT, HARD_SWISH_GRADIENT


cdef inline vec exp_parts(vec x, vec* half_scale) noexcept nogil:
    """Write e^x as (1 + result) * 2 * half_scale. Halved, the scale overflows at the right x."""
    cdef vec rounder = splat(1.5 * (1LL << MANTISSA_BITS))
    cdef vec n, series
    cdef int terms = 7 if sizeof(real) == 4 else 13
    cdef double factorial = 5040.0 if sizeof(real) == 4 else 6227020800.0
    cdef int term
    x = at_least(x, splat((1 - EXPONENT_BIAS) * math.M_LN2))
    x = at_most(x, splat((2 + EXPONENT_BIAS) * math.M_LN2))
    n = madd(x, splat(math.M_LOG2E), rounder) - rounder
    # ln 2 in two parts, the first so short that its product with n is exact.
    x = madd(n, splat(-0.693145751953125), x)
    x = madd(n, splat(-1.4286068203094172321e-6), x)
    series = splat(1 / factorial)
    for term in range(terms, 1, -1):
        factorial /= term
        series = madd(series, x, splat(1 / factorial))
    half_scale[0] = power_of_two(n - splat(1))
    return series * x


cdef inline vec exp(vec x) noexcept nogil:
    cdef vec half_scale
    cdef vec rest = exp_parts(x, &half_scale)
    return madd(rest, splat(2), splat(2)) * half_scale


cdef inline vec quick_exp(vec x) noexcept nogil:
    """In float32 its relative error grows with x, which suits functions that flatten out there."""
    cdef vec power = x * splat(math.M_LOG2E), rest = fraction(power), series
    if sizeof(real) == 8:
        return exp(x)
    # The minimax polynomial for 2^rest that is exact at 0. Its relative error is under 9e-8.
    series = madd(madd(rest, splat(0.00186713045), splat(0.00901702952)), rest, splat(0.0557999137))
    series = madd(madd(series, rest, splat(0.24016445)), rest, splat(0.693151312))
    return scaled_by_whole(madd(series, rest, splat(1)), power)


cdef inline vec sigmoid(vec x) noexcept nogil:
    """In float32, 2^rest is (even + odd) / (even - odd) within 2e-8, so one division does both."""
    cdef vec rounder = splat(1.5 * (1LL << MANTISSA_BITS) + EXPONENT_BIAS)
    cdef vec whole, rest, even, slope, below
    if sizeof(real) == 8:
        return splat(1) / (splat(1) + exp(-x))
    x = at_least(x, splat(-(EXPONENT_BIAS + 1) * math.M_LN2))
    x = at_most(x, splat(EXPONENT_BIAS * math.M_LN2))
    whole = madd(x, splat(-math.M_LOG2E), rounder)
    rest = madd(x, splat(-math.M_LOG2E), rounder - whole)
    even = madd(rest, rest, splat(20.8185158))
    slope = madd(even, splat(0.0576956756), splat(6.014009))
    below = madd(-rest, slope, even)
    return below / madd(as_exponent(whole), madd(rest, slope, even), below)


cdef inline vec log(vec x) noexcept nogil:
    """Near 1, log m = 2 (s + s^3 / 3 + s^5 / 5 + ...), where s = (m - 1) / (m + 1)."""
    cdef vec m = significand_of(x), one = splat(1), series = splat(0), s
    cdef vec n = exponent_of(x) + if_less(m, splat(math.M_SQRT2), splat(0), one)
    cdef int term
    m = if_less(m, splat(math.M_SQRT2), m, m * splat(0.5))
    s = (m - one) / (m + one)
    for term in range(4 if sizeof(real) == 4 else 10, -1, -1):
        series = madd(series, s * s, splat(2.0 / (2 * term + 1)))
    series = if_less(x, splat(INFINITY), madd(n, splat(math.M_LN2), series * s), x)
    return if_less(splat(0), x, series, if_equal(x, splat(0), splat(-INFINITY), splat(math.NAN)))


cdef inline vec tanh(vec x) noexcept nogil:
    cdef vec half_scale
    cdef vec rest = exp_parts(at_most(x + x, splat(40)), &half_scale)
    cdef vec scale = half_scale + half_scale
    cdef vec grown = madd(rest, scale, scale - splat(1))  # e^2x - 1, accurate near zero
    return grown / (grown + splat(2))


cdef inline vec horner(vec total, vec t, double a, double b, double c) noexcept nogil:
    return madd(madd(madd(total, t, splat(a)), t, splat(b)), t, splat(c))


cdef inline vec erfc_over_bell(vec x) noexcept nogil:
    """erfc(x) / e^(-x^2), for x from 0 up. The fit gives erfc within 5e-8, or 1e-15."""
    cdef vec t = splat(1) / madd(x, splat(0.375 if sizeof(real) == 4 else 0.25), splat(1))
    cdef vec p = madd(t, splat(-0.25212402), splat(1.12746498))
    if sizeof(real) == 4:
        p = madd(horner(p, t, -1.02702817, 0.93089647, -0.020928596), t, splat(0.24171938))
    else:
        p = horner(splat(0), t, -0.02558879705974381, 0.24454212818091656, -0.9805746049998403)
        p = horner(p, t, 2.1210332225236357, -2.6823966475712915, 1.886576789937813)
        p = horner(p, t, 0.048923382022329785, -1.4472553211037962, 1.899809929485172)
        p = horner(p, t, -1.1580374724665718, 0.6964107593330537, -0.05616004858109789)
        p = horner(p, t, 0.17519101038314547, 0.13620040399177902, 0.14132526592449635)
    return p * t


cdef inline vec erfc(vec x) noexcept nogil:
    return erfc_over_bell(x) * quick_exp(-x * x)


cdef inline vec erf(vec x) noexcept nogil:
    cdef vec size = splat(1) - erfc(absolute(x))
    # Near zero that error would swamp the result, and two Taylor terms do better.
    return if_less(absolute(x), splat(0.0625 if sizeof(real) == 4 else 0.001),
                   x * madd(x * x, splat(-math.M_2_SQRTPI / 3), splat(math.M_2_SQRTPI)),
                   if_less(x, splat(0), -size, size))


cdef inline vec gelu(vec x) noexcept nogil:
    cdef vec tail = erfc(absolute(x) * splat(math.M_SQRT1_2)) * splat(0.5)
    return x * if_less(x, splat(0), tail, splat(1) - tail)


cdef inline vec gelu_slope(vec x) noexcept nogil:
    """The normal distribution, plus x times its density. The two share an exponential."""
    cdef vec size = absolute(x) * splat(math.M_SQRT1_2)
    cdef vec tail = madd(size, splat(-math.M_2_SQRTPI), erfc_over_bell(size)) * splat(0.5)
    tail = tail * quick_exp(-size * size)
    return if_less(x, splat(0), tail, splat(1) - tail)


cdef vec power_by_lane(vec base, vec exponent) noexcept nogil:
    """It is too rare to deserve vector code."""
    cdef real[LANES] x, y
    cdef int i
    store(x, base)
    store(y, exponent)
    for i in range(LANES):
        x[i] = math.pow(x[i], y[i])
    return load(x)


cdef inline vec evaluate(Opcode opcode, vec a, vec b, vec c) noexcept nogil:
    cdef vec zero = splat(0), one = splat(1)
    if opcode == ADD:
        return a + b
    elif opcode == SUBTRACT:
        return a - b
    elif opcode == MULTIPLY:
        return a * b
    elif opcode == DIVIDE:
        return a / b
    elif opcode == MULTIPLY_ADD:
        return madd(a, b, c)
    elif opcode == MAXIMUM:
        return larger(a, b)
    elif opcode == MINIMUM:
        return -larger(-a, -b)
    elif opcode == LESS:
        return if_less(a, b, one, zero)
    elif opcode == EQUAL:
        return if_equal(a, b, one, zero)
    elif opcode == IF_POSITIVE:
        return if_less(zero, a, b, c)
    elif opcode == CLAMP:
        return at_most(at_least(a, b), c)
    elif opcode == ABSOLUTE:
        return absolute(a)
    elif opcode == SQRT:
        return square_root(a)
    elif opcode == EXP:
        return exp(a)
    elif opcode == LOG:
        return log(a)
    elif opcode == ERF:
        return erf(a)
    elif opcode == LEAKY_RELU:
        return if_less(zero, a, a, a * b)
    elif opcode == SIGMOID:
        return sigmoid(a)
    elif opcode == TANH:
        return tanh(a)
    elif opcode == SILU:
        return a * sigmoid(a)
    elif opcode == GELU:
        return gelu(a)
    elif opcode == HARD_SIGMOID:
        return at_most(at_least(madd(a, b, c), zero), one)
    elif opcode == HARD_SWISH:
        return a * at_most(at_least(madd(a, splat(1.0 / 6), splat(0.5)), zero), one)
    elif opcode == IF_BETWEEN:
        return if_less(zero, a, if_less(a, c, b, zero), zero)
    elif opcode == GELU_GRADIENT:
        return b * gelu_slope(a)
    elif opcode == HARD_SWISH_GRADIENT:
        c = if_less(a, splat(3), b * madd(a, splat(1.0 / 3), splat(0.5)), b)
        return if_less(splat(-3), a, c, zero)
    return power_by_lane(a, b)


cdef struct Operands:
    # An operation's second and third. A step is LANES, or 0 to use one vector throughout.
    const real* b
    const real* c
    Py_ssize_t b_step, c_step


cdef inline bint loop_if(Opcode known, Opcode opcode, real* to, const real* a, Py_ssize_t n,
                         Operands rest) noexcept nogil:
    cdef const real* end = a + n * LANES
    if opcode != known:
        return False
    while a < end:
        store(to, evaluate(known, load(a), load(rest.b), load(rest.c)))
        to, a, rest.b, rest.c = to + LANES, a + LANES, rest.b + rest.b_step, rest.c + rest.c_step
    return True


cdef void operate(Opcode op, real* to, const real* a, Py_ssize_t n, Operands rest) noexcept nogil:
    """Apply one operation to `n` vectors, in a loop of its own."""
    <void>(loop_if(SILU, op, to, a, n, rest)
           or loop_if(HARD_SWISH, op, to, a, n, rest)
           or loop_if(SIGMOID, op, to, a, n, rest)
           or loop_if(LEAKY_RELU, op, to, a, n, rest)
           or loop_if(DIVIDE, op, to, a, n, rest)
           or loop_if(SQRT, op, to, a, n, rest)
           or loop_if(EXP, op, to, a, n, rest)
           or loop_if(GELU, op, to, a, n, rest)
           or loop_if(TANH, op, to, a, n, rest)
           or loop_if(ERF, op, to, a, n, rest)
           or loop_if(HARD_SIGMOID, op, to, a, n, rest)
           or loop_if(MAXIMUM, op, to, a, n, rest)
           or loop_if(MINIMUM, op, to, a, n, rest)
           or loop_if(LESS, op, to, a, n, rest)
           or loop_if(EQUAL, op, to, a, n, rest)
           or loop_if(ABSOLUTE, op, to, a, n, rest)
           or loop_if(POWER, op, to, a, n, rest)
           or loop_if(LOG, op, to, a, n, rest)
           or loop_if(ADD, op, to, a, n, rest)
           or loop_if(SUBTRACT, op, to, a, n, rest)
           or loop_if(MULTIPLY, op, to, a, n, rest)
           or loop_if(MULTIPLY_ADD, op, to, a, n, rest)
           or loop_if(CLAMP, op, to, a, n, rest)
           or loop_if(IF_POSITIVE, op, to, a, n, rest)
           or loop_if(IF_BETWEEN, op, to, a, n, rest)
           or loop_if(GELU_GRADIENT, op, to, a, n, rest)
           or loop_if(HARD_SWISH_GRADIENT, op, to, a, n, rest))


cdef inline vec combine(bint maximum, vec a, vec b) noexcept nogil:
    return larger(a, b) if maximum else a + b


cdef inline vec neutral(bint maximum) noexcept nogil:
    return splat(-INFINITY if maximum else 0)


cdef inline vec across_lanes(bint maximum, vec v) noexcept nogil:
    """The sum or the maximum of a vector's lanes, in every lane."""
    cdef int merged = 1
    while merged < LANES:
        v = combine(maximum, zip_low(merged >= GROUP, v, v), zip_high(merged >= GROUP, v, v))
        merged *= 2
    return v


cdef inline vec reduce_row(bint maximum, const real* row, Py_ssize_t count) noexcept nogil:
    """The sum or the maximum of a row, in every lane."""
    cdef vec[4] totals
    cdef Py_ssize_t i = 0
    cdef int v
    for v in range(4):
        totals[v] = neutral(maximum)
    while i + 4 * LANES <= count:
        for v in range(4):
            totals[v] = combine(maximum, totals[v], load(row + i + v * LANES))
        i += 4 * LANES
    while i < count:
        v = min(count - i, LANES)
        totals[0] = combine(maximum, totals[0], if_less(
            lane_numbers(), splat(v), load_some(row + i, v), neutral(maximum)))
        i += LANES
    return across_lanes(maximum, combine(maximum, combine(maximum, totals[1], totals[2]),
                                         combine(maximum, totals[3], totals[0])))
