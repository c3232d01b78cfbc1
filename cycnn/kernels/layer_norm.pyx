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
