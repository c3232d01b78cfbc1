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


cdef struct Patch:
    # One window's pixels.
    Py_ssize_t offset, rows, columns, row_step, pixel_step
    real weight


cdef class Pool(Kernel):
    """Max or average pooling. A task takes one `block` of output pixels."""

    cdef Image x, y
    cdef Span down, across
    cdef object tables
    cdef Grid grid
    cdef bint maximum

    def __init__(self, x, y, bint maximum, tables, dilation, block):
        self.x, self.y, self.maximum = channels_last(x), channels_last(y), maximum
        require(x.shape[::3] == y.shape[::3], "equal batches and channels")
        self.tables = tables
        self.down = span_of(tables[0], dilation[0], self.x.height, self.y.height)
        self.across = span_of(tables[1], dilation[1], self.x.width, self.y.width)
        self.grid = grid_of(self.y.count, self.y.height, self.y.width, block)
        self.tasks = self.grid.blocks

    @cython.final
    cdef inline Patch patch(self, const Image* layout, Py_ssize_t image, Py_ssize_t row,
                            Py_ssize_t column) noexcept nogil:
        cdef const Py_ssize_t* down = self.down.table + 3 * row
        cdef const Py_ssize_t* across = self.across.table + 3 * column
        return Patch(pixel_offset(layout, image, down[0], across[0]), down[1], across[1],
                     self.down.dilation * layout.row_step, self.across.dilation * layout.pixel_step,
                     1 if self.maximum else <real>1 / (down[2] * across[2]))

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef const real* x = locate(frame, self.x.data)
        cdef real* y = locate(frame, self.y.data)
        cdef Py_ssize_t image, row, column, channels = self.y.channels
        cdef real* out
        cdef Patch p
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                for column in range(block.column, block.column + block.columns):
                    p = self.patch(&self.x, image, row, column)
                    out = y + pixel_offset(&self.y, image, row, column)
                    if not self.maximum:
                        pool_pixel(False, p.rows, p.columns, p, x, out, channels)
                    elif p.rows == p.columns == 2:
                        pool_pixel(True, 2, 2, p, x, out, channels)
                    elif p.rows == p.columns == 3:
                        pool_pixel(True, 3, 3, p, x, out, channels)
                    else:
                        pool_pixel(True, p.rows, p.columns, p, x, out, channels)


cdef inline void pool_pixel(bint maximum, Py_ssize_t rows, Py_ssize_t columns, Patch patch,
                            const real* x, real* out, Py_ssize_t channels) noexcept nogil:
    cdef Py_ssize_t v, r, c
    cdef const real* line
    cdef vec total, part
    cdef int some
    for v in range(ceil_div(channels, LANES)):
        some = min(channels - v * LANES, LANES)
        total = neutral(maximum)
        for r in range(rows):
            line = x + patch.offset + r * patch.row_step + v * LANES
            part = load_some(line, some)
            for c in range(1, columns):
                part = combine(maximum, part, load_some(line + c * patch.pixel_step, some))
            total = combine(maximum, total, part) if r else part
        store_some(out + v * LANES, total if maximum else total * splat(patch.weight), some)


@cython.final
cdef class PoolGradient(Pool):
    """Spreads `dy` over each window, or gives it to the window's first maximum, into `dx`.

    For an average, `x` and `y` lend only their layouts.
    """

    cdef real* dx
    cdef Image dy
    cdef bint overlapping, covering

    def __init__(self, x, y, dy, dx, bint maximum, tables, dilation, block):
        Pool.__init__(self, x, y, maximum, tables, dilation, block)
        self.dy, self.dx = channels_last(dy), channels_last(dx).data
        require(dy.shape == y.shape and dx.shape == x.shape and dx.strides == x.strides,
                "gradients shaped like their values")
        uses = [np.bincount(np.concatenate([first + step * np.arange(count)
                                            for first, count, _ in table]), minlength=size)
                for table, step, size in zip(tables, dilation, x.shape[1:3])]
        self.overlapping = any([count.max() > 1 for count in uses])
        self.covering = not self.overlapping and all([count.all() for count in uses])
        if not self.covering:  # one task must then own a whole picture
            self.grid = grid_of(self.y.count, self.y.height, self.y.width,
                                (block[0], self.y.height, self.y.width))
            self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef const real* x = locate(frame, self.x.data)
        cdef const real* y = locate(frame, self.y.data)
        cdef const real* dy = locate(frame, self.dy.data)
        cdef real* dx = locate(frame, self.dx)
        cdef Py_ssize_t image, row, column, channels = self.y.channels
        cdef const real* peak
        cdef const real* given
        cdef real zero = 0
        cdef Patch p
        for image in range(block.image, block.image + block.images):
            for row in range(0 if self.covering else self.x.height):
                copy_plane(Plane(dx + pixel_offset(&self.x, image, row, 0), self.x.pixel_step, 1),
                           Plane(&zero, 0, 0), self.x.width, channels)
            for row in range(block.row, block.row + block.rows):
                for column in range(block.column, block.column + block.columns):
                    p = self.patch(&self.x, image, row, column)
                    peak = y + pixel_offset(&self.y, image, row, column)
                    given = dy + pixel_offset(&self.dy, image, row, column)
                    if self.maximum and p.rows == p.columns == 2 and not self.overlapping:
                        unpool_pixel(True, False, 2, 2, p, x, peak, given, dx, channels)
                    else:
                        unpool_pixel(self.maximum, self.overlapping, p.rows, p.columns, p, x, peak,
                                     given, dx, channels)


cdef inline void unpool_pixel(bint maximum, bint accumulate, Py_ssize_t rows, Py_ssize_t columns,
                              Patch patch, const real* x, const real* y, const real* dy, real* dx,
                              Py_ssize_t channels) noexcept nogil:
    cdef Py_ssize_t v, r, c, at
    cdef vec left, given, value, peak = splat(0), zero = splat(0)
    cdef int some
    for v in range(ceil_div(channels, LANES)):
        some = min(channels - v * LANES, LANES)
        left = load_some(dy + v * LANES, some) * splat(patch.weight)
        if maximum:
            peak = load_some(y + v * LANES, some)
        for r in range(rows):
            for c in range(columns):
                at = patch.offset + r * patch.row_step + c * patch.pixel_step + v * LANES
                given = left
                if maximum:
                    value = load_some(x + at, some)
                    given, left = if_less(value, peak, zero, left), if_less(value, peak, left, zero)
                if accumulate:
                    given = given + load_some(dx + at, some)
                store_some(dx + at, given, some)
