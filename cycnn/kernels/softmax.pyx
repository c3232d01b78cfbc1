@cython.final
cdef class Softmax(Kernel):
    """Softmax, or its logarithm, along the middle axis of three.

    A task takes one `block` of 1, the first axis and the last.
    """

    cdef const real* source
    cdef real* out
    cdef Py_ssize_t classes
    cdef Grid grid
    cdef bint logarithm

    def __init__(self, const real[:, :, ::1] source, real[:, :, ::1] out, bint logarithm, block):
        self.classes, self.logarithm = source.shape[1], logarithm
        self.grid = grid_of(1, source.shape[0], source.shape[2], block)
        require([out.shape[axis] for axis in range(3)] == [source.shape[axis] for axis in range(3)]
                and self.classes > 0, "equal shapes")
        self.source, self.out, self.tasks = &source[0, 0, 0], &out[0, 0, 0], self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef const real* source = locate(frame, self.source)
        cdef real* out = locate(frame, self.out)
        cdef Py_ssize_t width = self.grid.width, row, v, start
        for row in range(block.row, block.row + block.rows):
            start = row * self.classes * width + block.column
            if width == 1:
                softmax(True, out + start, source + start, ceil_div(self.classes, LANES), LANES,
                        (self.classes - 1) % LANES + 1, self.logarithm)
                continue
            for v in range(ceil_div(block.columns, LANES)):
                softmax(False, out + start + v * LANES, source + start + v * LANES, self.classes,
                        width, min(block.columns - v * LANES, LANES), self.logarithm)


cdef inline void softmax(bint one_row, real* out, const real* source, Py_ssize_t vectors,
                         Py_ssize_t step, int last_lanes, bint logarithm) noexcept nogil:
    """Over vectors that together hold `one_row`, or else a column in each of `last_lanes` lanes."""
    cdef vec peak = splat(-INFINITY), total = splat(0), term
    cdef Py_ssize_t v
    cdef int lanes
    for v in range(vectors):
        lanes = LANES if one_row and v < vectors - 1 else last_lanes
        term = load_some(source + v * step, lanes)
        peak = larger(peak, if_less(lane_numbers(), splat(lanes), term, peak))
    if one_row:
        peak = across_lanes(True, peak)
    for v in range(vectors):
        lanes = LANES if one_row and v < vectors - 1 else last_lanes
        term = exp(load_some(source + v * step, lanes) - peak)  # so that nothing overflows
        total = total + if_less(lane_numbers(), splat(lanes), term, splat(0))
        if not logarithm:
            store_some(out + v * step, term, lanes)
    if one_row:
        total = across_lanes(False, total)
    total = log(total) if logarithm else splat(1) / total
    for v in range(vectors):
        lanes = LANES if one_row and v < vectors - 1 else last_lanes
        if logarithm:
            term = load_some(source + v * step, lanes) - peak - total
        else:
            term = load_some(out + v * step, lanes) * total
        store_some(out + v * step, term, lanes)
