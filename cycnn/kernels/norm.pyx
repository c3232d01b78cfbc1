@cython.final
cdef class LayerNorm(Kernel):
    """Standardises each row while it is in L1, and applies a weight and a bias to each column."""

    cdef const real* source
    cdef const real* weight
    cdef const real* bias
    cdef real* out
    cdef Py_ssize_t rows, columns
    cdef real eps

    def __init__(self, const real[:, ::1] source, weight, bias, real[:, ::1] out, eps, tasks):
        self.rows, self.columns = source.shape[0], source.shape[1]
        self.weight, self.bias = by_channel(weight, self.columns), by_channel(bias, self.columns)
        require((out.shape[0], out.shape[1]) == (self.rows, self.columns)
                and min(self.rows, self.columns, tasks) > 0 and self.weight and self.bias,
                "equal shapes, a weight and a bias")
        self.source, self.out, self.eps, self.tasks = &source[0, 0], &out[0, 0], eps, tasks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef const real* source = locate(frame, self.source)
        cdef const real* weight = locate(frame, self.weight)
        cdef const real* bias = locate(frame, self.bias)
        cdef real* out = locate(frame, self.out)
        cdef Py_ssize_t row = share(self.rows, task, self.tasks)
        cdef Py_ssize_t end = share(self.rows, task + 1, self.tasks)
        while row < end:
            if row + 4 <= end:  # a short row alone would wait for each sum and the square root
                self.normalise(4, source + row * self.columns, weight, bias,
                               out + row * self.columns)
            else:
                self.normalise(1, source + row * self.columns, weight, bias,
                               out + row * self.columns)
            row += 4 if row + 4 <= end else 1

    cdef inline void normalise(self, int rows, const real* x, const real* weight, const real* bias,
                               real* y) noexcept nogil:
        cdef vec[4] means, totals
        cdef vec centred, share_of_each = splat(1.0 / self.columns)
        cdef Py_ssize_t columns = self.columns, v, at
        cdef int r, lanes
        for r in range(rows):
            means[r] = reduce_row(False, x + r * columns, columns) * share_of_each
            totals[r] = splat(0)
        for v in range(ceil_div(columns, LANES)):
            at, lanes = v * LANES, min(columns - v * LANES, LANES)
            for r in range(rows):
                centred = if_less(lane_numbers(), splat(lanes),
                                  load_some(x + r * columns + at, lanes) - means[r], splat(0))
                totals[r] = madd(centred, centred, totals[r])
        for r in range(rows):
            totals[r] = splat(1) / square_root(
                madd(across_lanes(False, totals[r]), share_of_each, splat(self.eps)))
        for v in range(ceil_div(columns, LANES)):
            at, lanes = v * LANES, min(columns - v * LANES, LANES)
            for r in range(rows):
                centred = (load_some(x + r * columns + at, lanes) - means[r]) * totals[r]
                store_some(y + r * columns + at, madd(
                    centred, load_some(weight + at, lanes), load_some(bias + at, lanes)), lanes)


@cython.final
cdef class GroupNorm(Kernel):
    """Standardises each group of planes while it is in cache. Each plane has a weight and a bias.

    The arrays are [sample and group, plane, position].
    """

    cdef const real[:, :, ::1] source, out
    cdef const real* weight
    cdef const real* bias
    cdef Py_ssize_t channels
    cdef real eps

    def __init__(self, source, weight, bias, out, eps, tasks):
        self.source, self.out, self.eps, self.tasks = source, out, eps, tasks
        self.channels = len(weight)
        self.weight, self.bias = by_channel(weight, self.channels), by_channel(bias, self.channels)
        require(source.shape == out.shape and min(*source.shape, tasks) > 0 and self.bias != NULL
                and self.channels % source.shape[1] == 0, "equal shapes, and whole groups")

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t groups = self.source.shape[0], planes = self.source.shape[1]
        cdef Py_ssize_t size = self.source.shape[2], group, plane, channel
        cdef const real* x = locate(frame, &self.source[0, 0, 0])
        cdef real* out = locate(frame, &self.out[0, 0, 0])
        cdef const real* weight = locate(frame, self.weight)
        cdef const real* bias = locate(frame, self.bias)
        cdef vec mean, variance, inverse
        for group in range(share(groups, task, self.tasks), share(groups, task + 1, self.tasks)):
            mean = mean_and_variance(x + group * planes * size, planes * size, &variance)
            inverse = splat(1) / square_root(variance + splat(self.eps))
            channel = group * planes % self.channels
            for plane in range(group * planes, (group + 1) * planes):
                standardise(out + plane * size, x + plane * size, size, mean,
                            inverse * splat(weight[channel]), splat(bias[channel]))
                channel += 1


cdef vec mean_and_variance(const real* x, Py_ssize_t count, vec* variance) noexcept nogil:
    """By halves, because in one long sum over a flat region every rounding goes the same way."""
    cdef Py_ssize_t half = round_up(count // 2, 4 * LANES)
    cdef vec mean, gap, other, part = splat(<double>(count - half) / count)
    if count <= 128 * LANES:
        return short_mean_and_variance(x, count, variance)
    mean = mean_and_variance(x, half, variance)
    gap = mean_and_variance(x + half, count - half, &other) - mean
    variance[0] += part * (other - variance[0] + (splat(1) - part) * gap * gap)
    return madd(part, gap, mean)


cdef inline vec short_mean_and_variance(const real* x, Py_ssize_t count,
                                        vec* variance) noexcept nogil:
    """The second pass measures from the first one's mean, and so mends its rounding."""
    cdef vec origin = reduce_row(False, x, count) / splat(count), offset, drift
    cdef Py_ssize_t i = 0
    cdef vec[4] sums, squares
    cdef int v
    for v in range(4):
        sums[v] = squares[v] = splat(0)
    while i + 4 * LANES <= count:
        for v in range(4):
            offset = load(x + i + v * LANES) - origin
            sums[v], squares[v] = sums[v] + offset, madd(offset, offset, squares[v])
        i += 4 * LANES
    while i < count:
        v = min(count - i, LANES)
        offset = if_less(lane_numbers(), splat(v), load_some(x + i, v) - origin, splat(0))
        sums[0], squares[0] = sums[0] + offset, madd(offset, offset, squares[0])
        i += LANES
    drift = across_lanes(False, (sums[0] + sums[1]) + (sums[2] + sums[3])) / splat(count)
    offset = across_lanes(False, (squares[0] + squares[1]) + (squares[2] + squares[3]))
    variance[0] = at_least(offset / splat(count) - drift * drift, splat(0))
    return origin + drift


cdef inline void standardise(real* to, const real* x, Py_ssize_t count, vec mean, vec scale,
                             vec bias) noexcept nogil:
    cdef int lanes = min(count, LANES)
    cdef Py_ssize_t v, last = count - lanes
    for v in range((count - 1) // LANES):
        store(to + v * LANES, madd(load(x + v * LANES) - mean, scale, bias))
    store_some(to + last, madd(load_some(x + last, lanes) - mean, scale, bias), lanes)
