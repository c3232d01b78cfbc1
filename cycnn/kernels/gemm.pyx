@cython.final
cdef class Gemm(Kernel):
    """A stack of matrix products. The left matrices are read in place, in any layout.

    `a` and `out` are [matrix, 1, row, column], and `b` is in panels. A task takes one
    `block` of matrices, rows and panels.
    """

    cdef Image a, out
    cdef Panels b
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t[::1] starts, taps, targets

    def __init__(self, a, b, out, epilogue, block):
        self.a, self.out = image_of(a), channels_last(out)
        self.b = panels_of(b, self.a.channels, self.out.channels)
        require(a.shape == (self.b.matrices, 1, self.out.width, self.b.depth)
                and out.shape[:2] == a.shape[:2], "matrices whose shapes agree")
        self.epilogue = epilogue_of(out, epilogue)
        require(not self.epilogue.pooling, "no pooling")
        self.grid = grid_of(self.b.matrices, self.out.width, self.b.count, block)
        self.starts = offsets([self.grid.rows], [self.a.pixel_step])
        self.taps = offsets([self.b.depth], [self.a.channel_step])
        self.targets = offsets([self.grid.rows], [self.out.pixel_step])
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        # Tasks go down before across, so that a thread meets the panels that it packed itself.
        cdef Py_ssize_t down = self.grid.blocks // self.grid.across
        cdef Block block = block_at(&self.grid, task % down * self.grid.across + task // down)
        cdef Epilogue epilogue = located(self.epilogue, frame)
        cdef const real* a = locate(frame, self.a.data)
        cdef const real* b = locate(frame, self.b.data)
        cdef Py_ssize_t matrix, panel
        cdef Product product
        product.starts, product.taps = &self.starts[0], &self.taps[0]
        product.targets, product.rows, product.ahead = &self.targets[0], block.rows, NULL
        for matrix in range(block.image, block.image + block.images):
            product.source = a + pixel_offset(&self.a, matrix, 0, block.row)
            for panel in range(block.column, block.column + block.columns):
                take_panel(&product, &self.b, b, matrix, panel)
                product.epilogue = shifted(
                    epilogue, pixel_offset(&self.out, matrix, 0, block.row), panel * self.b.width)
                multiply_deep(&product)


@cython.final
cdef class Dot(Kernel):
    """A product with too few results to fill a tile, which runs its vectors along the depth.

    `a` and `out` are [1, 1, row, column], and `b` is transposed. A task takes one `block` of
    1, rows and columns.
    """

    cdef Image a, b, out
    cdef Epilogue epilogue
    cdef Grid grid

    def __init__(self, a, b, out, epilogue, block):
        self.a, self.b, self.out = channels_last(a), channels_last(b), channels_last(out)
        require(a.shape[:2] == (1, 1) and out.shape == (*a.shape[:3], self.b.width)
                and b.shape == (1, 1, self.b.width, self.a.channels), "shapes that agree")
        self.epilogue = epilogue_of(out, epilogue)
        self.grid = grid_of(1, self.out.width, self.out.channels, block)
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Epilogue epilogue = located(self.epilogue, frame), here
        cdef const real* a = locate(frame, self.a.data)
        cdef const real* b = locate(frame, self.b.data)
        cdef Py_ssize_t group, column, row, target = 0
        cdef int lanes, lane
        cdef vec sums
        for group in range(ceil_div(block.columns, LANES)):
            column = block.column + group * LANES
            lanes = min(block.columns - group * LANES, LANES)
            for row in range(block.row, block.row + block.rows):
                sums = splat(0)
                for lane in range(lanes):
                    sums = if_equal(lane_numbers(), splat(lane), dot(
                        a + row * self.a.pixel_step, b + (column + lane) * self.b.pixel_step,
                        self.a.channels), sums)
                here = shifted(epilogue, row * self.out.pixel_step, column)
                sums = sums + bias_at(&here, 0, lanes)
                emit(1, 1, False, &sums, &here, &target, lanes)


cdef inline vec dot(const real* a, const real* b, Py_ssize_t count) noexcept nogil:
    """The dot product, in every lane."""
    cdef vec[4] sums
    cdef Py_ssize_t i = 0
    cdef int v, some
    for v in range(4):
        sums[v] = splat(0)
    while i + 4 * LANES <= count:
        for v in range(4):
            sums[v] = madd(load(a + i + v * LANES), load(b + i + v * LANES), sums[v])
        i += 4 * LANES
    while i < count:
        some = min(count - i, LANES)
        sums[0] = madd(load_some(a + i, some), load_some(b + i, some), sums[0])
        i += LANES
    return across_lanes(False, (sums[0] + sums[1]) + (sums[2] + sums[3]))
