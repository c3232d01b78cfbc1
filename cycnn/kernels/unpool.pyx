# The gradient of pooling.

@cython.final
cdef class PoolGradient(Pool):
    """Spreads `dy` over each window, or gives it to the window's first maximum, into `dx`.

    For an average, `x` and `y` lend only their layouts.
    """

    cdef real* dx
    cdef const real* scale
    cdef const real* slope
    cdef const real* offset
    cdef Image dy
    cdef bint covering

    def __init__(self, x, y, dy, dx, vectors, bint maximum, tables, dilation, block):
        sign, scale, slope, offset = vectors or [None] * 4
        Pool.__init__(self, x, y, sign, None, maximum, tables, dilation, block)
        self.dy, self.dx = channels_last(dy), <real*>laid_out_like(x, dx)
        require(dy.shape == y.shape, "a gradient for each output")
        self.scale = by_channel(scale, self.x.channels)
        self.slope = by_channel(slope, self.x.channels)
        self.offset = by_channel(offset, self.x.channels)
        self.covering = all([
            sorted([first + step * i for first, count, _ in table for i in range(count)])
            == list(range(size))
            for table, step, size in zip(tables, dilation, x.shape[1:3])])
        if not self.covering:  # windows add to their pixels, so one task owns a whole picture
            self.grid = grid_of(self.y.count, self.y.height, self.y.width,
                                (block[0], self.y.height, self.y.width))
            self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef const real* x = locate(frame, self.x.data)
        cdef real* dx = locate(frame, self.dx)
        cdef Py_ssize_t image, index, started, reached, offset
        cdef Row row
        for image in range(block.image, block.image + block.images):
            started = 0
            for index in range(block.row, block.row + block.rows):
                row = self.row_at(block, image, index, frame)
                row.dx, row.dy_step = dx + (row.x - x), self.dy.pixel_step
                row.dy = locate(frame, self.dy.data) + pixel_offset(&self.dy, image, index,
                                                                    block.column)
                row.scale = locate(frame, self.scale)
                row.slope, row.offset = locate(frame, self.slope), locate(frame, self.offset)
                reached = self.down.table[3 * index] + (row.rows - 1) * self.down.dilation + 1
                while not self.covering and started < (
                        reached if index + 1 < self.y.height else self.x.height):
                    offset = pixel_offset(&self.x, image, started, 0)
                    start_row(&row, x + offset, dx + offset, self.x.width)
                    started += 1
                if self.pairs and self.covering:
                    unpool_row(True, 2, True, row)
                elif self.maximum:
                    unpool_row(True, 0, self.covering, row)
                else:
                    unpool_row(False, 0, self.covering, row)


cdef inline vec starting_gradient(const Row* row, const real* x, Py_ssize_t channel,
                                  int lanes) noexcept nogil:
    if not row.slope:
        return splat(0)
    return madd(load_some(x, lanes), load_some(row.slope + channel, lanes),
                load_some(row.offset + channel, lanes))


cdef inline void start_row(const Row* row, const real* x, real* dx,
                           Py_ssize_t width) noexcept nogil:
    cdef Py_ssize_t column, v, place
    cdef int lanes
    for column in range(width):
        for v in range(ceil_div(row.channels, LANES)):
            place, lanes = column * row.pixel_step + v * LANES, min(row.channels - v * LANES, LANES)
            store_some(dx + place, starting_gradient(row, x + place, v * LANES, lanes), lanes)


cdef inline void unpool_row(bint maximum, int side, bint covering, Row row) noexcept nogil:
    cdef Py_ssize_t window, channel, columns
    for window in range(row.windows):
        columns, channel = side or row.across[3 * window + 1], 0
        while channel + LANES <= row.channels:
            if maximum and not side and row.rows == columns == 3:
                unpool_vector(True, 3, 3, LANES, covering, &row, window, channel)
            else:
                unpool_vector(maximum, side or row.rows, columns, LANES, covering, &row, window,
                              channel)
            channel += LANES
        if channel < row.channels:
            unpool_vector(maximum, side or row.rows, columns, row.channels - channel, covering,
                          &row, window, channel)


cdef inline void unpool_vector(bint maximum, Py_ssize_t rows, Py_ssize_t columns, int lanes,
                               bint covering, const Row* row, Py_ssize_t window,
                               Py_ssize_t channel) noexcept nogil:
    cdef vec sign = load_some(row.sign + channel, lanes) if maximum and row.sign else splat(1)
    cdef vec left = load_some(row.dy + window * row.dy_step + channel, lanes)
    cdef vec given, value, peak = splat(0), zero = splat(0)
    cdef Py_ssize_t corner = row.across[3 * window] * row.pixel_step + channel
    cdef Py_ssize_t r, c, place
    if maximum:
        peak = load_some(row.y + window * row.y_step + channel, lanes) * sign
        if row.scale:
            left = left * load_some(row.scale + channel, lanes)
    else:
        left = left / splat(row.divisor * row.across[3 * window + 2])
    for r in range(rows):
        for c in range(columns):
            place, given = corner + r * row.down_step + c * row.across_step, left
            if maximum:
                if r >= rows - 2:
                    prefetch(row.x + place + 2 * row.down_step, 0, 3)
                    prefetch(row.dx + place + 2 * row.down_step, 0, 3)
                value = load_some(row.x + place, lanes) * sign
                given, left = if_less(value, peak, zero, left), if_less(value, peak, left, zero)
            if covering:
                given = given + starting_gradient(row, row.x + place, channel, lanes)
            else:
                given = given + load_some(row.dx + place, lanes)
            store_some(row.dx + place, given, lanes)
