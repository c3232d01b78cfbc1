@cython.final
cdef class Gemm(Kernel):
    """A stack of matrix products. The left matrices are read in place, in any layout.

    `a`, `out` and `addend` are [matrix, 1, row, column], and `b` is in panels. A task takes one
    `block` of matrices, rows and panels.
    """

    cdef Image a, out
    cdef Panels b
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t[::1] starts, taps, targets

    def __init__(self, a, b, out, bias, addend, activation, block):
        self.a, self.out = image_of(a), channels_last(out)
        self.b = panels_of(b, self.out.channels)
        require(a.shape == (self.b.matrices, 1, self.out.width, self.b.depth)
                and out.shape[:2] == a.shape[:2], "matrices whose shapes agree")
        self.epilogue = epilogue_of(out, bias, addend, activation, NO_POOL)
        self.grid = grid_of(self.b.matrices, self.out.width, self.b.count, block)
        self.starts = offsets([self.grid.rows], [self.a.pixel_step])
        self.taps = offsets([self.b.depth], [self.a.channel_step])
        self.targets = offsets([self.grid.rows], [self.out.pixel_step])
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Epilogue epilogue = located(self.epilogue, frame)
        cdef const real* a = locate(frame, self.a.data)
        cdef const real* b = locate(frame, self.b.data)
        cdef Py_ssize_t matrix, panel
        cdef Product product
        product.starts, product.taps = &self.starts[0], &self.taps[0]
        product.targets, product.rows = &self.targets[0], block.rows
        for matrix in range(block.image, block.image + block.images):
            product.source = a + pixel_offset(&self.a, matrix, 0, block.row)
            for panel in range(block.column, block.column + block.columns):
                take_panel(&product, &self.b, b, matrix, panel)
                product.epilogue = shifted(
                    epilogue, pixel_offset(&self.out, matrix, 0, block.row), panel * self.b.width)
                multiply_deep(&product)
