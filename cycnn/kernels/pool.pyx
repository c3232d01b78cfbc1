# Pooling. Tables say which pixels each window covers, so padding, ceil mode, dilation and adaptive
# windows are all the same loop, and nothing outside the picture is ever read.

cdef struct Span:
    # The windows along one axis: [window, (first position, positions, divisor)].
    const Py_ssize_t* table
    Py_ssize_t dilation


cdef Span span_of(const Py_ssize_t[:, ::1] table, Py_ssize_t dilation, Py_ssize_t inputs,
                  Py_ssize_t outputs) except *:
    cdef Py_ssize_t i
    require(table.shape[0] == outputs and table.shape[1] == 3, "a window for each output")
    for i in range(outputs):
        require(min(table[i, 0] + 1, table[i, 1], table[i, 2], dilation) > 0
                and table[i, 0] + (table[i, 1] - 1) * dilation < inputs,
                "windows inside the picture")
    return Span(&table[0, 0], dilation)


cdef struct Row:
    # One row of windows. `x` and `dx` point at the first input row under it.
    const real* x
    real* dx
    real* y
    const real* dy
    const Py_ssize_t* across
    Py_ssize_t windows, rows, divisor, channels
    Py_ssize_t pixel_step, down_step, across_step, y_step, dy_step
    # For max pooling under a batch norm, a number for each channel; or else NULL. The maximum is
    # of x * sign, and the gradient is x * slope + offset, plus dy * scale at the maximum.
    const real* sign
    const real* scale
    const real* slope
    const real* offset


cdef class Pool(Kernel):
    """Max or average pooling. A task takes one `block` of output pixels.

    In pictures of one channel, vectors run along the `regular` windows, if there are any: a range
    of equal ones that lie 1 or 2 pixels apart.
    """

    cdef Image x, y
    cdef Span down, across
    cdef object tables
    cdef const real* sign
    cdef Grid grid
    cdef bint maximum, pairs
    cdef Py_ssize_t first_regular, regular, apart

    def __init__(self, x, y, sign, regular, bint maximum, tables, dilation, block):
        self.x, self.y, self.maximum = channels_last(x), channels_last(y), maximum
        require(x.shape[::3] == y.shape[::3], "equal batches and channels")
        self.sign, self.tables = by_channel(sign, self.x.channels), tables
        self.down = span_of(tables[0], dilation[0], self.x.height, self.y.height)
        self.across = span_of(tables[1], dilation[1], self.x.width, self.y.width)
        self.pairs = maximum and all([(table[:, 1] == 2).all() for table in tables])
        self.grid = grid_of(self.y.count, self.y.height, self.y.width, block)
        self.tasks = self.grid.blocks
        if regular:
            self.first_regular, self.regular = regular.start, len(regular)
            steps = np.diff(tables[1][regular.start:regular.stop], axis=0)
            require(len(steps) + 1 == self.regular >= LANES and sign is None
                    and self.x.channels == self.x.pixel_step == self.y.pixel_step == 1
                    and self.grid.columns == self.y.width, "whole rows of one channel")
            self.apart = steps[0, 0]
            require(self.apart in (1, 2) and (steps == (self.apart, 0, 0)).all(), "equal windows")

    cdef Row row_at(self, Block block, Py_ssize_t image, Py_ssize_t index,
                    const Frame* frame) noexcept nogil:
        cdef const Py_ssize_t* down = self.down.table + 3 * index
        cdef Row row
        row.x = locate(frame, self.x.data) + pixel_offset(&self.x, image, down[0], 0)
        row.y = locate(frame, self.y.data) + pixel_offset(&self.y, image, index, block.column)
        row.across, row.windows = self.across.table + 3 * block.column, block.columns
        row.rows, row.divisor, row.channels = down[1], down[2], self.y.channels
        row.pixel_step, row.y_step = self.x.pixel_step, self.y.pixel_step
        row.down_step = self.down.dilation * self.x.row_step
        row.across_step = self.across.dilation * self.x.pixel_step
        row.sign = locate(frame, self.sign)
        row.dx, row.dy, row.scale, row.slope, row.offset = NULL, NULL, NULL, NULL, NULL
        row.dy_step = 0
        return row

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Py_ssize_t image, index
        cdef Row row
        for image in range(block.image, block.image + block.images):
            for index in range(block.row, block.row + block.rows):
                row = self.row_at(block, image, index, frame)
                if self.regular:
                    self.pool_along(row)
                else:
                    self.pool_channels(row)

    cdef void pool_channels(self, Row row) noexcept nogil:
        if self.pairs and row.sign:
            pool_row(True, True, 2, row)
        elif self.pairs:
            pool_row(True, False, 2, row)
        elif self.maximum and row.sign:
            pool_row(True, True, 0, row)
        elif self.maximum:
            pool_row(True, False, 0, row)
        else:
            pool_row(False, False, 0, row)

    cdef void pool_along(self, Row row) noexcept nogil:
        cdef Py_ssize_t end = self.first_regular + self.regular
        row.windows = self.first_regular
        self.pool_channels(row)
        if self.maximum:
            pool_regular(True, self.apart, &row, self.first_regular, end)
        else:
            pool_regular(False, self.apart, &row, self.first_regular, end)
        row.windows, row.across, row.y = self.y.width - end, row.across + 3 * end, row.y + end
        self.pool_channels(row)


cdef const real* by_channel(const real[::1] vector, Py_ssize_t channels) except? NULL:
    if vector is None:
        return NULL
    require(vector.shape[0] == channels, "one number for each channel")
    return &vector[0]


cdef inline void pool_row(bint maximum, bint flips, int side, Row row) noexcept nogil:
    """`side` is that of every window, or 0 if they differ."""
    cdef Py_ssize_t window, channel, columns
    cdef const real* x
    cdef real* y
    for window in range(row.windows):
        x, y = row.x + row.across[3 * window] * row.pixel_step, row.y + window * row.y_step
        columns, channel = side or row.across[3 * window + 1], 0
        while channel + LANES <= row.channels:
            if maximum and not side and row.rows == columns == 3:
                pool_vector(True, flips, 3, 3, LANES, &row, window, x, y, channel)
            else:
                pool_vector(maximum, flips, side or row.rows, columns, LANES, &row, window, x, y,
                            channel)
            channel += LANES
        if channel < row.channels:
            pool_vector(maximum, flips, side or row.rows, columns, row.channels - channel, &row,
                        window, x, y, channel)


cdef inline void pool_regular(bint maximum, Py_ssize_t apart, const Row* row, Py_ssize_t first,
                              Py_ssize_t end) noexcept nogil:
    cdef Py_ssize_t columns = row.across[3 * first + 1]
    if columns == 2:
        pool_run(maximum, 2, apart, row[0], first, end)
    elif columns == 3:
        pool_run(maximum, 3, apart, row[0], first, end)
    else:
        pool_run(maximum, columns, apart, row[0], first, end)


cdef inline void pool_run(bint maximum, Py_ssize_t columns, Py_ssize_t apart, Row row,
                          Py_ssize_t window, Py_ssize_t end) noexcept nogil:
    """A vector of windows at a time. The last overlaps the one before."""
    cdef vec divisor = splat(row.divisor * row.across[3 * window + 2]), total
    cdef const real* pixels
    cdef Py_ssize_t _
    while window < end:
        window = min(window, end - LANES)
        pixels = row.x + row.across[3 * window]
        total = pool_across(maximum, columns, apart, pixels, row.across_step)
        for _ in range(1, row.rows):
            pixels += row.down_step
            total = combine(maximum, total,
                            pool_across(maximum, columns, apart, pixels, row.across_step))
        store(row.y + window, total if maximum else total / divisor)
        window += LANES


cdef inline vec pool_across(bint maximum, Py_ssize_t columns, Py_ssize_t apart, const real* pixels,
                            Py_ssize_t step) noexcept nogil:
    cdef vec total = neutral(maximum), value
    cdef Py_ssize_t c
    for c in range(columns):
        value = load(pixels + c * step) if apart == 1 else load_every_other(pixels + c * step)
        total = combine(maximum, total, value) if c else value
    return total


cdef inline void pool_vector(bint maximum, bint flips, Py_ssize_t rows, Py_ssize_t columns,
                             int lanes, const Row* row, Py_ssize_t window, const real* x, real* y,
                             Py_ssize_t channel) noexcept nogil:
    cdef vec sign = load_some(row.sign + channel, lanes) if flips else splat(1)
    cdef vec total = neutral(maximum), part = total, value
    cdef const real* pixel
    cdef Py_ssize_t r, c
    for r in range(rows):
        for c in range(columns):
            pixel = x + channel + r * row.down_step + c * row.across_step
            value = load_some(pixel, lanes)
            if r >= rows - 2:  # the rows that the next windows will be the first to read
                prefetch(pixel + 2 * row.down_step, 0, 3)
            value = value * sign if flips else value
            part = combine(maximum, part, value) if c else value
        total = combine(maximum, total, part) if r else part
    if flips:  # under a sign of zero all tie, and the first wins
        total = if_equal(sign, splat(0), load_some(x + channel, lanes), total * sign)
    elif not maximum:
        total = total / splat(row.divisor * row.across[3 * window + 2])
    store_some(y + channel, total, lanes)
