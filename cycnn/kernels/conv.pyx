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
    cdef Epilogue epilogue
    cdef Py_ssize_t[::1] taps
    cdef Py_ssize_t[:, ::1] tables  # of a whole block: in the source, then in the band
    cdef Py_ssize_t splits, tables_offset
    cdef bint depthwise

    def __init__(self, x, weights, out, epilogue, bint depthwise, window, block, splits):
        groups = weights.shape[0]
        inputs = 1 if depthwise else x.shape[3] // groups
        require(x.shape[3] % groups == 0 and out.shape[3] % groups == 0, "whole groups")
        self.weights = panels_of(weights, prod(window[0]) * inputs, out.shape[3] // groups)
        require(not depthwise or (x.shape[3] == self.weights.columns == out.shape[3]
                                  and self.weights.width <= 2 * LANES), "narrow panels")
        require(x.shape[0] == out.shape[0] and splits > 0, "equal batches")
        self.out = channels_last(out)
        self.epilogue = epilogue_of(out, epilogue)
        scale = 2 if self.epilogue.pooling else 1
        self.sweep = sweep_of(self, x, window, self.out.height * scale, self.out.width * scale,
                              (block[0], block[1] * scale, block[2] * scale),
                              self.weights.width if depthwise else NUMBERS)
        self.taps = taps_of(&self.sweep, inputs, self.weights.fold)
        size = table_bytes(&self.sweep.grid)
        self.tables_offset = self.reserve(2 * size)
        self.tables = np.empty((2, 2 * size // sizeof(Py_ssize_t)), np.intp)
        for staged in range(2):
            self.tabulate(&self.tables[staged, 0], block_at(&self.sweep.grid, 0), staged)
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
        cdef const real* weights = locate(frame, self.weights.data)
        cdef Product product
        cdef Epilogue epilogue = self.take_block(&product, block, frame)
        cdef Image x = self.sweep.source
        cdef Py_ssize_t groups = self.weights.matrices, panels = groups * self.weights.count
        cdef Py_ssize_t index, group, panel
        cdef Lookahead ahead
        product.ahead = self.expect_next(&ahead, task, panels * tiles_in(product.rows), frame)
        if not self.depthwise:
            x = input_under(&self.sweep, block, 0, x.channels, frame)
        for index in range(share(panels, split, self.splits),
                           share(panels, split + 1, self.splits)):
            group, panel = index // self.weights.count, index % self.weights.count
            product.source = x.data + group * (x.channels // groups) * x.channel_step
            take_panel(&product, &self.weights, weights, group, panel)
            if self.depthwise:
                product.fold = LANEWISE
                product.source = input_under(&self.sweep, block, panel * self.weights.width,
                                             product.columns, frame).data
            product.epilogue = shifted(
                epilogue, 0, group * self.weights.columns + panel * self.weights.width)
            multiply_deep(&product)


cdef Py_ssize_t table_bytes(const Grid* grid) noexcept:
    return grid.images * grid.rows * grid.columns * sizeof(Py_ssize_t)


cdef class ConvGradient(Kernel):
    """The weight gradient, as partial sums of [chunk, 1, filter row, column and channel, output].

    A task sums one chunk of the blocks of `dy`, for one of `splits` shares of its channels.
    """

    cdef Sweep sweep
    cdef Image dy, out
    cdef Py_ssize_t[::1] taps, targets
    cdef Py_ssize_t groups, width, splits, pixels_offset, panel_offset
    cdef Py_ssize_t slice_depth
    cdef bint dense, dy_is_panel

    def __init__(self, x, dy, out, groups, width, window, block, splits):
        require(x.shape[3] % groups == 0 and dy.shape[3] % groups == 0, "whole groups")
        self.bind(x, dy, out, groups, width, window, block, splits, NUMBERS)

    cdef int bind(self, x, dy, out, groups, width, window, block, splits, reads) except -1:
        self.dy, self.out = image_of(dy), channels_last(out)
        self.sweep = sweep_of(self, x, window, self.dy.height, self.dy.width, block, reads)
        self.taps = taps_of(&self.sweep, x.shape[3] // groups)
        require(x.shape[0] == dy.shape[0] and splits > 0, "equal batches")
        columns = self.dy.channels * (LANES if reads == PLANES else 1)
        require(out.shape[1:] == (1, self.taps.shape[0] // 2, columns)
                and self.out.count <= self.sweep.grid.blocks, "partial sums of the right shape")
        require(width % LANES == 0 and 0 < width <= WIDEST * LANES, "panels one tile wide")
        self.targets = offsets([self.out.width], [self.out.pixel_step])
        self.groups, self.width, self.splits, self.dense = groups, width, splits, reads == NUMBERS
        # Few filter taps make few tiles, and only between tiles is memory asked for.
        self.slice_depth = 256 if self.out.width > 128 or reads == PLANES else 32 if reads else 64
        # Rows of a wide array would fall in a few cache sets.
        self.dy_is_panel = (dy.flags.c_contiguous and self.dy.channels <= 192
                            and self.dy.channels // (1 if reads else groups) % LANES == 0)
        self.pixels_offset = self.reserve(table_bytes(&self.sweep.grid))
        self.panel_offset = self.reserve(
            table_bytes(&self.sweep.grid) // sizeof(Py_ssize_t) * width * sizeof(real))
        self.tasks = self.out.count * splits
        return 0

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t chunk = task // self.splits, index
        cdef Py_ssize_t first = share(self.sweep.grid.blocks, chunk, self.out.count)
        cdef real* out = locate(frame, self.out.data) + chunk * self.out.image_step
        cdef Py_ssize_t* pixels = <Py_ssize_t*>(frame.scratch + self.pixels_offset)
        cdef Product product
        cdef Py_ssize_t panels = ceil_div(self.dy.channels, self.width * self.splits)
        cdef Lookahead ahead
        cdef Block block
        cdef bint staged
        product.rows, product.targets, product.taps = self.out.width, &self.targets[0], pixels
        product.upcoming, product.fold = 0, 1 if self.dense else LANEWISE
        for index in range(first, share(self.sweep.grid.blocks, chunk + 1, self.out.count)):
            expect_nothing(&ahead)
            if index + 1 < self.sweep.grid.blocks:
                block = block_at(&self.sweep.grid, index + 1)
                expect_input(&ahead, &self.sweep, block, frame)
                expect_block(&ahead, &self.dy, self.dy.data, block, frame)
            block = block_at(&self.sweep.grid, index)
            staged = is_staged(&self.sweep, block)
            product.starts = &self.taps[product.rows if staged else 0]
            product.depth = list_pixels(
                pixels, block, &self.sweep.band if staged else &self.sweep.source,
                self.sweep.down.stride, self.sweep.across.stride)
            product.ahead = paced(&ahead, panels * tiles_in(product.rows)
                                  * ceil_div(product.depth, self.slice_depth))
            self.add_block(&product, storing(out, index > first), block, task % self.splits, frame)

    cdef void add_block(self, Product* product, Epilogue epilogue, Block block, Py_ssize_t split,
                        const Frame* frame) noexcept nogil:
        cdef Image x = input_under(&self.sweep, block, 0, self.sweep.source.channels, frame)
        cdef Py_ssize_t outputs = self.dy.channels // self.groups
        cdef Py_ssize_t count = ceil_div(outputs, self.width), panels = self.groups * count
        cdef Py_ssize_t index, group, channel
        for index in range(share(panels, split, self.splits),
                           share(panels, split + 1, self.splits)):
            group, channel = index // count, index % count * self.width
            product.source = x.data + group * (x.channels // self.groups) * x.channel_step
            product.columns = min(self.width, outputs - channel)
            product.epilogue = shifted(epilogue, 0, group * outputs + channel)
            self.take_dy(product, block, group * outputs + channel, frame)
            multiply_deep(product, self.slice_depth)

    cdef void take_dy(self, Product* product, Block block, Py_ssize_t channel,
                      const Frame* frame) noexcept nogil:
        """Make a block of `dy` the product's right-hand panel: in place, if it is one already."""
        cdef real* dy = locate(frame, self.dy.data) + channel * self.dy.channel_step
        cdef real* to = <real*>(frame.scratch + self.panel_offset)
        cdef Py_ssize_t image, row
        if self.dy_is_panel and (block.columns == self.dy.width or block.rows == 1):
            product.weights = dy + pixel_offset(&self.dy, block.image, block.row, block.column)
            product.weight_step = self.dy.channels
            return
        product.weights, product.weight_step = to, self.width
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                copy_plane(Plane(to, self.width, 1),
                           Plane(dy + pixel_offset(&self.dy, image, row, block.column),
                                 self.dy.pixel_step, self.dy.channel_step),
                           block.columns, product.columns)
                to += block.columns * self.width


@cython.final
cdef class DepthwiseGradient(ConvGradient):
    """The dense gradient's tables and tiles, with each lane reading a channel of its own."""

    def __init__(self, x, dy, out, groups, width, window, block, splits):
        require(x.shape[3] == dy.shape[3] == groups and width <= 2 * LANES, "narrow panels")
        self.bind(x, dy, out, groups, width, window, block, splits, width)

    cdef void add_block(self, Product* product, Epilogue epilogue, Block block, Py_ssize_t split,
                        const Frame* frame) noexcept nogil:
        cdef Py_ssize_t panels = ceil_div(self.groups, self.width)
        cdef Py_ssize_t panel, channel
        for panel in range(share(panels, split, self.splits),
                           share(panels, split + 1, self.splits)):
            channel = panel * self.width
            product.columns = min(self.width, self.groups - channel)
            product.source = input_under(&self.sweep, block, channel, product.columns, frame).data
            product.epilogue = shifted(epilogue, 0, channel)
            self.take_dy(product, block, channel, frame)
            multiply_deep(product, self.slice_depth)
