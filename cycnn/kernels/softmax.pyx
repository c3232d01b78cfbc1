@cython.final
cdef class Softmax(Kernel):
    """Softmax, or its logarithm, of each row."""

    cdef const real* source
    cdef real* out
    cdef Py_ssize_t rows, columns
    cdef bint logarithm

    def __init__(self, const real[:, ::1] source, real[:, ::1] out, bint logarithm,
                 Py_ssize_t tasks):
        self.rows, self.columns = source.shape[0], source.shape[1]
        require(out.shape[0] == self.rows and out.shape[1] == self.columns, "equal shapes")
        require(min(self.rows, self.columns, tasks) > 0, "sizes above zero")
        self.source, self.out = &source[0, 0], &out[0, 0]
        self.logarithm, self.tasks = logarithm, tasks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef const real* source = locate(frame, self.source)
        cdef real* out = locate(frame, self.out)
        cdef Py_ssize_t r
        for r in range(share(self.rows, task, self.tasks), share(self.rows, task + 1, self.tasks)):
            softmax_row(out + r * self.columns, source + r * self.columns, self.columns,
                        self.logarithm)


cdef inline void softmax_row(real* out, const real* row, Py_ssize_t count,
                             bint logarithm) noexcept nogil:
    cdef vec peak = reduce_row(True, row, count)  # taken off first, so that nothing overflows
    cdef vec total = splat(0), term
    cdef Py_ssize_t v
    cdef int some
    cdef real first
    for v in range(ceil_div(count, LANES)):
        some = min(count - v * LANES, LANES)
        term = exp(load_some(row + v * LANES, some) - peak)
        total = total + if_less(lane_numbers(), splat(some), term, splat(0))
        store_some(out + v * LANES, term, some)
    total = across_lanes(False, total)
    if logarithm:
        store_some(&first, total, 1)
        total = splat(math.log(first))
    else:
        total = splat(1) / total
    for v in range(ceil_div(count, LANES)):
        some = min(count - v * LANES, LANES)
        if logarithm:
            term = load_some(row + v * LANES, some) - peak - total
        else:
            term = load_some(out + v * LANES, some) * total
        store_some(out + v * LANES, term, some)
