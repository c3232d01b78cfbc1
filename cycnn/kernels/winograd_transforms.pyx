# Winograd's minimal filtering computes m outputs of an r-tap filter from n = m + r - 1 products:
#
#     y = A' [(G w) * (B' x)]        and, for the weight gradient,        dw = G' [(A dy) * (B' x)]
#
# It evaluates polynomials at n points: 0, some pairs +p and -p, and infinity, in that order. A row
# of A holds a point's powers. A row of B' holds the coefficients of the polynomial that vanishes
# at all other finite points. G holds powers too, over that polynomial's value at the point. The two
# rows of a pair differ in the sign of their odd terms, so each pair shares its even and odd sums.
# `n` and `m` are constants, so every coefficient below is worked out by the C compiler.

cdef enum:
    MAX_POINTS = 8


cdef inline double point(int n, int pair) noexcept nogil:
    """Reciprocal points keep the coefficients, and so the rounding errors, small."""
    if n == 6:
        return 1.5 if pair else 1 / 1.5
    return 1.0 if pair == 0 else 2.0 if pair == 1 else 0.5


def winograd_points(int n):
    """The finite points of the n-point transforms."""
    return [0.0] + [sign * point(n, pair) for pair in range(n // 2 - 1) for sign in (1, -1)]


cdef inline vec add_times(vec x, double factor, vec total) noexcept nogil:
    """Many cores add on pipes of their own, beside those that multiply."""
    if factor == 1 or factor == -1:
        return total + x if factor == 1 else total - x
    return madd(x, splat(factor), total)


cdef inline double root_squared(int n, int pair, int skipped) noexcept nogil:
    """A pair's p squared, or 0 for one that is skipped or does not exist."""
    return 0 if pair == skipped or pair >= n // 2 - 1 else point(n, pair) * point(n, pair)


cdef inline vec vanishing(int n, int skipped, const vec* x) noexcept nogil:
    """Apply the product of (t^2 - p^2), over all pairs but one, to every other number of x."""
    cdef int degree = n // 2 - (1 if skipped < 0 else 2)
    cdef double a = root_squared(n, 0, skipped)
    cdef double b = root_squared(n, 1, skipped)
    cdef double c = root_squared(n, 2, skipped)
    cdef vec total = x[2 * degree]
    if degree > 0:
        total = add_times(x[2 * degree - 2], -(a + b + c), total)
    if degree > 1:
        total = add_times(x[2 * degree - 4], a * b + b * c + c * a, total)
    if degree > 2:
        total = add_times(x[0], -a * b * c, total)
    return total


cdef inline void input_line(int n, const real* source, Py_ssize_t step, real* to,
                            Py_ssize_t to_step) noexcept nogil:
    """B' x: from n inputs to n points."""
    cdef vec[MAX_POINTS] x
    cdef vec even, odd
    cdef int i, pair
    for i in range(n):
        x[i] = load(source + i * step)
    store(to, vanishing(n, -1, x))
    for pair in range(n // 2 - 1):
        even, odd = vanishing(n, pair, &x[2]), vanishing(n, pair, &x[1])
        store(to + (2 * pair + 1) * to_step, add_times(odd, point(n, pair), even))
        store(to + (2 * pair + 2) * to_step, add_times(odd, -point(n, pair), even))
    store(to + (n - 1) * to_step, vanishing(n, -1, &x[1]))


cdef inline void output_line(int n, int m, const real* source, Py_ssize_t step,
                             vec* y) noexcept nogil:
    """A' s: from n points to m outputs."""
    cdef vec plus, minus, even, odd
    cdef double power
    cdef int i, pair
    for pair in range(n // 2 - 1):
        plus, minus = load(source + (2 * pair + 1) * step), load(source + (2 * pair + 2) * step)
        even, odd = plus + minus, plus - minus
        y[0] = even + (y[0] if pair else load(source))
        power = 1
        for i in range(1, m):
            power *= point(n, pair)
            if pair:
                y[i] = add_times(odd if i % 2 else even, power, y[i])
            elif i == m - 1:
                y[i] = add_times(odd if i % 2 else even, power, load(source + (n - 1) * step))
            else:
                y[i] = (odd if i % 2 else even) * splat(power)


cdef inline void gradient_line(int n, int m, const real* source, Py_ssize_t step, real* to,
                               Py_ssize_t to_step) noexcept nogil:
    """A dy: from m output gradients to n points."""
    cdef vec[MAX_POINTS] dy
    cdef vec even, odd, squared
    cdef int i, pair
    for i in range(m):
        dy[i] = load(source + i * step)
    store(to, dy[0])
    for pair in range(n // 2 - 1):
        even, odd, squared = dy[m - 2], dy[m - 1], splat(root_squared(n, pair, -1))
        for i in range(1, m // 2):
            even = madd(even, squared, dy[m - 2 - 2 * i])
            odd = madd(odd, squared, dy[m - 1 - 2 * i])
        store(to + (2 * pair + 1) * to_step, add_times(odd, point(n, pair), even))
        store(to + (2 * pair + 2) * to_step, add_times(odd, -point(n, pair), even))
    store(to + (n - 1) * to_step, dy[m - 1])


cdef inline void spread_line(int n, int size, const real* source, Py_ssize_t step, real* to,
                             Py_ssize_t to_step) noexcept nogil:
    if size == n:
        input_line(n, source, step, to, to_step)
    else:
        gradient_line(n, size, source, step, to, to_step)


cdef inline void spread_tile(int n, int size, const real* source, Py_ssize_t row_step,
                             Py_ssize_t pixel_step, real* to, Py_ssize_t point_step) noexcept nogil:
    """Take a square of inputs (`size` is n) or of output gradients (it is m) to n x n points."""
    cdef vec[MAX_POINTS * MAX_POINTS] turned
    cdef real* middle = <real*>turned
    cdef int _
    for _ in range(rolled(size)):  # unrolled, each address would be worked out ahead and spilled
        spread_line(n, size, source, row_step, middle, n * LANES)
        source, middle = source + pixel_step, middle + LANES
    middle = <real*>turned
    for _ in range(rolled(n)):
        spread_line(n, size, middle, LANES, to, point_step)
        middle, to = middle + n * LANES, to + n * point_step


cdef inline void gather_tile(int n, int m, const real* source, Py_ssize_t point_step,
                             const Epilogue* epilogue, const Py_ssize_t* targets,
                             int lanes) noexcept nogil:
    """Take n x n points to a square of outputs, and emit those two rows at a time, by window."""
    cdef vec[MAX_POINTS * MAX_POINTS] turned
    cdef vec[MAX_POINTS] line
    cdef vec[2 * MAX_POINTS] rows
    cdef vec bias = bias_at(epilogue, 0, lanes)
    cdef int i, j, upper, even = m + m % 2
    for i in range(n):
        output_line(n, m, source + i * point_step, n * point_step, line)
        for j in range(m):
            turned[j * n + i] = line[j]
    for upper in range(even // 2):
        for i in range(2):
            output_line(n, m, <real*>&turned[min(2 * upper + i, m - 1) * n], LANES, line)
            for j in range(even):
                rows[by_window(i, j, even)] = line[min(j, m - 1)] + bias
        emit(2 * even, 1, True, rows, epilogue,
             targets + upper * (even // 2 if epilogue.pooling else 2 * even), lanes)
