# A direct convolution's weight gradient: the same product, with the two tables swapped.

cdef enum:
    TURNED_CHANNELS = 128  # of the input at a time, when its zeros are skipped


cdef class ConvGradient(Kernel):
    """The weight gradient, as partial sums of [chunk, 1, filter row, column and channel, output].

    A task sums one chunk of the blocks of `dy`, for one of `splits` shares of its channels.
    """

    cdef Sweep sweep
    cdef Image dy, out
    cdef Py_ssize_t[::1] taps, targets, turned_starts, turned_taps
    cdef Py_ssize_t groups, width, splits, pixels_offset, panel_offset
    cdef Py_ssize_t slice_depth, turned_step, turned_offset, partial_offset
    cdef bint dense, dy_is_panel, skips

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
        self.skips = self.dense and groups == 1 and skips_zeros(x.shape[3], width)
        pixels = block_size(&self.sweep.grid)
        self.pixels_offset = self.reserve(pixels * sizeof(Py_ssize_t))
        self.panel_offset = self.reserve(
            pixels * round_up(dy.shape[3] if self.skips else 1, width) * sizeof(real))
        if self.skips:
            self.turned_step = round_up(pixels, 2 * LANES) + LANES  # odd, to spread over the cache
            self.turned_starts = offsets([TURNED_CHANNELS], [self.turned_step])
            self.turned_taps = offsets([pixels], [1])
            self.turned_offset = self.reserve(TURNED_CHANNELS * self.turned_step * sizeof(real))
            self.partial_offset = self.reserve(partial_bytes(TURNED_CHANNELS))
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
        cdef Py_ssize_t first = share(panels, split, self.splits)
        cdef Py_ssize_t end = share(panels, split + 1, self.splits)
        cdef Py_ssize_t index, group, channel
        cdef Product by_pixel
        cdef Sparse sparse
        if self.skips:
            product.source, product.epilogue = x.data, shifted(epilogue, 0, first * self.width)
            product.columns = min(end * self.width, outputs) - first * self.width
            by_pixel = product[0]  # to sample the input as it lies, before it is turned
            by_pixel.starts, by_pixel.taps = product.taps, product.starts
            by_pixel.rows, by_pixel.depth = product.depth, product.rows
            sparse = Sparse(x.channels, self.width, 0, NULL)
            if best_height(&by_pixel, &sparse, 1):
                self.add_nonzeros(product[0], &x, block, first * self.width, frame)
                return
        for index in range(first, end):
            group, channel = index // count, index % count * self.width
            product.source = x.data + group * (x.channels // self.groups) * x.channel_step
            product.columns = min(self.width, outputs - channel)
            product.epilogue = shifted(epilogue, 0, group * outputs + channel)
            self.take_dy(product, block, group * outputs + channel, frame)
            multiply_deep(product, self.slice_depth)

    cdef void add_nonzeros(self, Product product, const Image* x, Block block, Py_ssize_t channel,
                           const Frame* frame) noexcept nogil:
        """Turn the input under each tap, so that a channel's pixels lie side by side."""
        cdef real* turned = <real*>(frame.scratch + self.turned_offset)
        cdef const Py_ssize_t* starts = product.starts
        cdef const Py_ssize_t* pixels = product.taps
        cdef Py_ssize_t panel_step = self.take_dy(&product, block, channel, frame)
        cdef Sparse sparse = Sparse(product.depth, self.width, panel_step,
                                    <real*>(frame.scratch + self.partial_offset))
        cdef Py_ssize_t parts = ceil_div(x.channels, TURNED_CHANNELS), row = 0, line
        product.source, product.starts = turned, &self.turned_starts[0]
        product.taps = &self.turned_taps[0]
        while row < self.out.width:
            product.rows = min(ceil_div(x.channels, parts), x.channels - row % x.channels)
            product.targets = &self.targets[row]
            for line in range(block.images * block.rows):
                transpose_plane(turned + line * block.columns, self.turned_step,
                                x.data + starts[row] + pixels[line * block.columns],
                                self.sweep.across.stride * x.pixel_step, product.rows,
                                block.columns)
            multiply_sparse(1, &product, &sparse, self.slice_depth)
            row += product.rows

    cdef Py_ssize_t take_dy(self, Product* product, Block block, Py_ssize_t channel,
                            const Frame* frame) noexcept nogil:
        """Make a block of `dy` the product's panels, in place if it can. Says how far apart."""
        cdef real* dy = locate(frame, self.dy.data) + channel * self.dy.channel_step
        cdef real* to = <real*>(frame.scratch + self.panel_offset)
        cdef Py_ssize_t panel, image, row
        if self.dy_is_panel and (block.columns == self.dy.width or block.rows == 1):
            product.weights = dy + pixel_offset(&self.dy, block.image, block.row, block.column)
            product.weight_step = self.dy.channels
            return self.width
        product.weights, product.weight_step = to, self.width
        for panel in range(ceil_div(product.columns, self.width)):
            for image in range(block.image, block.image + block.images):
                for row in range(block.row, block.row + block.rows):
                    copy_plane(Plane(to, self.width, 1),
                               Plane(dy + pixel_offset(&self.dy, image, row, block.column),
                                     self.dy.pixel_step, self.dy.channel_step),
                               block.columns, min(self.width, product.columns - panel * self.width))
                    to += block.columns * self.width
            dy += self.width * self.dy.channel_step
        return product.depth * self.width


@cython.final
cdef class LanewiseGradient(ConvGradient):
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
