# Direct convolution: a matrix product whose left matrix exists only as two tables of offsets.

@cython.final
cdef class Conv(Kernel):
    """Takes weights in panels of [group, panel, filter row, column and channel, width].

    A `depthwise` one has one group of panels, in which each lane reads a channel of its own.
    A task takes one `block` of output pixels and one of `splits` shares of the panels.
    """

    cdef Sweep sweep
    cdef Image out
    cdef Panels weights
    cdef Epilogue epilogue, later
    cdef Py_ssize_t[::1] taps
    cdef Py_ssize_t[:, ::1] tables  # of a whole block: in the source, then in the band
    cdef Py_ssize_t splits, tables_offset, partial_offset
    cdef bint depthwise, skips

    def __init__(self, x, weights, out, epilogue, bint depthwise, window, block, splits):
        groups = weights.shape[0]
        inputs = 1 if depthwise else x.shape[3] // groups
        require(x.shape[3] % groups == 0 and out.shape[3] % groups == 0, "whole groups")
        self.weights = panels_of(weights, prod(window[0]) * inputs, out.shape[3] // groups)
        require(not depthwise or (x.shape[3] == self.weights.columns == out.shape[3]
                                  and self.weights.width <= 2 * LANES), "narrow panels")
        require(x.shape[0] == out.shape[0] and 0 < splits <= groups * self.weights.count,
                "equal batches, and a panel for each share")
        self.out = channels_last(out)
        self.epilogue = epilogue_of(out, epilogue)
        if self.weights.columns % LANES == self.weights.width % LANES == 0:
            self.later = postpone(&self.epilogue)
        scale = 2 if self.epilogue.pooling else 1
        self.sweep = sweep_of(self, x, window, self.out.height * scale, self.out.width * scale,
                              (block[0], block[1] * scale, block[2] * scale),
                              self.weights.width if depthwise else NUMBERS)
        self.taps = taps_of(&self.sweep, inputs, self.weights.fold)
        pixels = block_size(&self.sweep.grid)
        self.tables_offset = self.reserve(2 * pixels * sizeof(Py_ssize_t))
        self.tables = np.empty((2, 2 * pixels), np.intp)
        for staged in range(2):
            self.tabulate(&self.tables[staged, 0], block_at(&self.sweep.grid, 0), staged)
        self.skips = (groups == 1 and scale == 1 and self.weights.fold == 1
                      and skips_zeros(inputs, self.weights.width))
        self.partial_offset = self.reserve(self.skips * partial_bytes(pixels))
        self.splits, self.depthwise = splits, depthwise
        self.tasks = self.sweep.grid.blocks * splits

    cdef void tabulate(self, Py_ssize_t* starts, Block block, bint staged) noexcept nogil:
        """List a block's starts, and in the table's second half its targets."""
        cdef Py_ssize_t* targets = starts + self.tables.shape[1] // 2
        cdef const Image* source = &self.sweep.band if staged else &self.sweep.source
        cdef Py_ssize_t down = self.sweep.down.stride, across = self.sweep.across.stride
        cdef Py_ssize_t below = down * source.row_step, beside = across * source.pixel_step
        cdef Py_ssize_t i, corner
        if self.epilogue.pooling:
            block = scaled(block, 1, 2)
            for i in range(list_pixels(targets, block, source, 2 * down, 2 * across)):
                corner = targets[i]
                starts[4 * i], starts[4 * i + 1] = corner, corner + beside
                starts[4 * i + 2], starts[4 * i + 3] = corner + below, corner + below + beside
        else:
            list_pixels(starts, block, source, down, across)
        list_pixels(targets, block, &self.out, 1, 1)

    cdef Epilogue take_block(self, Product* product, Block block,
                             const Frame* frame) noexcept nogil:
        """Give a product a block's tables. Returns the epilogue at its first pixel."""
        cdef bint staged = is_staged(&self.sweep, block)
        cdef Py_ssize_t* table = &self.tables[staged, 0]
        # Most blocks begin as a whole one does.
        if block.columns < self.sweep.grid.columns or (block.images > 1
                                                       and block.rows < self.sweep.grid.rows):
            table = <Py_ssize_t*>(frame.scratch + self.tables_offset)
            self.tabulate(table, block, staged)
        product.starts, product.targets = table, table + self.tables.shape[1] // 2
        product.taps = &self.taps[self.weights.depth if staged else 0]
        product.rows = block.images * block.rows * block.columns
        if self.epilogue.pooling:
            block = scaled(block, 1, 2)
        return shifted(located(self.epilogue, frame),
                       pixel_offset(&self.out, block.image, block.row, block.column), 0)

    cdef Lookahead* expect_next(self, Lookahead* ahead, Py_ssize_t task, Py_ssize_t tiles,
                                const Frame* frame) noexcept nogil:
        cdef Block block
        expect_nothing(ahead)
        if self.splits == 1 and task + 1 < self.tasks:
            block = block_at(&self.sweep.grid, task + 1)
            expect_input(ahead, &self.sweep, block, frame)
            expect_output(ahead, &self.out, &self.epilogue,
                          scaled(block, 1, 2 if self.epilogue.pooling else 1), frame)
        return paced(ahead, tiles)

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.sweep.grid, task % self.sweep.grid.blocks)
        cdef Py_ssize_t split = task // self.sweep.grid.blocks
        cdef Py_ssize_t panels = self.weights.matrices * self.weights.count
        cdef Py_ssize_t first = share(panels, split, self.splits)
        cdef Py_ssize_t end = share(panels, split + 1, self.splits)
        self.multiply_panels(task, block, first, end, frame)
        if self.later.activation:
            activate_block(&self.later, &self.out, block, self.channel_of(first),
                           self.channel_of(end) - self.channel_of(first), frame)

    cdef inline Py_ssize_t channel_of(self, Py_ssize_t panel) noexcept nogil:
        return (panel // self.weights.count * self.weights.columns
                + panel % self.weights.count * self.weights.width)

    cdef void multiply_panels(self, Py_ssize_t task, Block block, Py_ssize_t first, Py_ssize_t end,
                              const Frame* frame) noexcept nogil:
        cdef const real* weights = locate(frame, self.weights.data)
        cdef Product product
        cdef Epilogue epilogue = self.take_block(&product, block, frame)
        cdef Image x = self.sweep.source
        cdef Py_ssize_t groups = self.weights.matrices
        cdef Py_ssize_t index, group, panel, width = self.weights.width
        cdef Lookahead ahead
        cdef Sparse sparse
        cdef int rows
        product.ahead = self.expect_next(&ahead, task, (end - first) * tiles_in(product.rows),
                                         frame)
        if not self.depthwise:
            x = input_under(&self.sweep, block, 0, x.channels, frame)
        if self.skips:
            take_panel(&product, &self.weights, weights, 0, first)
            product.source, product.epilogue = x.data, shifted(epilogue, 0, first * width)
            product.columns = min(end * width, self.weights.columns) - first * width
            sparse = Sparse(x.channels, width, self.weights.panel_step,
                            <real*>(frame.scratch + self.partial_offset))
            rows = best_height(&product, &sparse, 4)
            if rows:
                multiply_sparse(rows, &product, &sparse)
                return
        for index in range(first, end):
            group, panel = index // self.weights.count, index % self.weights.count
            product.source = x.data + group * (x.channels // groups) * x.channel_step
            take_panel(&product, &self.weights, weights, group, panel)
            if self.depthwise:
                product.fold = LANEWISE
                product.source = input_under(&self.sweep, block, panel * width, product.columns,
                                             frame).data
            product.epilogue = shifted(epilogue, 0, self.channel_of(index))
            multiply_deep(&product)
