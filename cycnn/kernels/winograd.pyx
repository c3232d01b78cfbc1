# Winograd convolution, a block of tiles at a time so that the transformed values stay in cache.
# Between the transforms, each point is an ordinary product of tiles by channels.

cdef struct Spread:
    # A block of transformed tiles in scratch: [point, tile, channel].
    Py_ssize_t offset, point_step, tile_step


cdef Spread spread_of(Kernel kernel, const Grid* tiles, int n, Py_ssize_t channels) noexcept:
    """With room for one more point before the first."""
    cdef Py_ssize_t tile_step = round_up(channels, LANES), point_step
    if tile_step % 256 == 0:
        tile_step += LANES
    # An odd number of cache lines, so that a tile's points fall in different cache sets.
    point_step = ceil_div(block_size(tiles) * tile_step * sizeof(real), 64)
    point_step = elements((point_step | 1) * 64)
    return Spread(kernel.reserve((n * n + 1) * point_step * sizeof(real))
                  + point_step * sizeof(real), point_step, tile_step)


cdef inline Py_ssize_t tile_start(Py_ssize_t tile, Py_ssize_t m, Py_ssize_t apart) noexcept nogil:
    """Under dilation a tile's pixels lie `apart`, and as many tiles are interleaved."""
    return tile * m if apart == 1 else tile // apart * apart * m + tile % apart


cdef inline void spread_tiles(int n, int size, Image x, const Sweep* sweep, Py_ssize_t top,
                              Py_ssize_t left, Block block, real* to, Spread layout) noexcept nogil:
    """A tile that overlaps the padding, or the end of a row, is first copied among zeros."""
    cdef real[MAX_POINTS * MAX_POINTS * LANES] padded
    cdef Py_ssize_t m = sweep.down.stride, apart = sweep.down.dilation
    cdef Py_ssize_t image, row, column, v, r, c, row_step, pixel_step, last = (size - 1) * apart
    cdef Py_ssize_t beyond  # numbers in the row, which the unused lanes of a last vector may read
    cdef const real* source
    cdef bint inside
    cdef int lanes
    for image in range(block.images):
        for row in range(block.row, block.row + block.rows):
            r = top + tile_start(row, m, apart)
            for column in range(block.column, block.column + block.columns):
                c = left + tile_start(column, m, apart)
                inside = 0 <= r < x.height - last and 0 <= c < x.width - last
                beyond = max(x.width - 1 - c - last, 0) * x.pixel_step
                for v in range(0 if inside else size * size):
                    store(padded + v * LANES, splat(0))
                for v in range(ceil_div(x.channels, LANES)):
                    source = x.data + pixel_offset(&x, image, r, c) + v * LANES
                    row_step, pixel_step = apart * x.row_step, apart * x.pixel_step
                    lanes = min(x.channels - v * LANES, LANES)
                    if not inside or lanes + beyond < LANES:
                        copy_inside(padded, size, source, &x, r, c, apart, lanes)
                        source, row_step, pixel_step = padded, size * LANES, LANES
                    spread_tile(n, size, source, row_step, pixel_step, to + v * LANES,
                                layout.point_step)
                to += layout.tile_step


cdef inline void copy_inside(real* to, int size, const real* corner, const Image* x, Py_ssize_t top,
                             Py_ssize_t left, Py_ssize_t apart, int lanes) noexcept nogil:
    """Copy a vector of each pixel of a square that lies in the picture."""
    cdef Py_ssize_t r = 0
    cdef int c
    while r < size and top + r * apart < x.height:
        for c in range(size):
            if top + r * apart >= 0 and <size_t>(left + c * apart) < <size_t>x.width:
                store(to + (r * size + c) * LANES,
                      load_some(corner + pixel_offset(x, 0, r, c) * apart, lanes))
        r += 1


cdef real* spread(int n, const Sweep* sweep, Block block, Py_ssize_t channel, Py_ssize_t channels,
                  Spread layout, const Frame* frame) noexcept nogil:
    """Transform some channels of a block of input tiles, or of output-gradient tiles."""
    cdef real* to = <real*>(frame.scratch + layout.offset)
    cdef Py_ssize_t size = sweep.down.kernel, m = sweep.down.stride
    cdef Py_ssize_t top = -sweep.down.before, left = -sweep.across.before
    cdef Image x = sweep.source
    if x.channel_step == 1:
        x.data = locate(frame, x.data) + block.image * x.image_step + channel
        x.channels = channels
    else:
        x = input_under(sweep, block, channel, channels, frame)
        x.channels, top, left = round_up(channels, LANES), -block.row * m, -block.column * m
    if size == n == 4:
        spread_tiles(4, 4, x, sweep, top, left, block, to, layout)
    elif size == n == 6:
        spread_tiles(6, 6, x, sweep, top, left, block, to, layout)
    elif size == n:
        spread_tiles(8, 8, x, sweep, top, left, block, to, layout)
    elif n == 4:
        spread_tiles(4, 2, x, sweep, top, left, block, to, layout)
    elif n == 6 and m == 2:
        spread_tiles(6, 2, x, sweep, top, left, block, to, layout)
    elif n == 6:
        spread_tiles(6, 4, x, sweep, top, left, block, to, layout)
    elif m == 4:
        spread_tiles(8, 4, x, sweep, top, left, block, to, layout)
    else:
        spread_tiles(8, 6, x, sweep, top, left, block, to, layout)
    return to


cdef void gather(int n, int m, const real* sums, Py_ssize_t point_step, const Epilogue* epilogue,
                 const Py_ssize_t* targets, int lanes) noexcept nogil:
    if n == 4:
        gather_tile(4, 2, sums, point_step, epilogue, targets, lanes)
    elif n == 6 and m == 2:
        gather_tile(6, 2, sums, point_step, epilogue, targets, lanes)
    elif n == 6:
        gather_tile(6, 4, sums, point_step, epilogue, targets, lanes)
    elif m == 4:
        gather_tile(8, 4, sums, point_step, epilogue, targets, lanes)
    elif m == 5:
        gather_tile(8, 5, sums, point_step, epilogue, targets, lanes)
    else:
        gather_tile(8, 6, sums, point_step, epilogue, targets, lanes)


cdef Sweep tile_sweep(Kernel kernel, source, window, int m, int size, padding, Py_ssize_t height,
                      Py_ssize_t width, block, Py_ssize_t channels) except *:
    (r, _), _, (apart, _), _ = window
    require(window[:3] == ((r, r), (1, 1), (apart, apart)), "a square window at stride 1")
    require((r, m) in ((3, 2), (5, 2), (3, 4), (5, 4), (4, 5), (3, 6)), "a tile size that is built")
    require(apart == 1 or image_of(source).channel_step == 1, "channels last under dilation")
    down, across = [ceil_div(length, m * apart) * apart for length in (height, width)]
    return sweep_of(kernel, source, ((size, size), (m, m), (apart, apart), padding), down, across,
                    block, channels)


@cython.final
cdef class Winograd(Kernel):
    """Convolves in tiles of m x m outputs, with weights of [point, panel, channel, width].

    A task takes one `block` of tiles and one of `splits` shares of the panels.
    """

    cdef Sweep sweep
    cdef Image out, lattice  # which has the steps between a tile's pixels
    cdef Panels weights
    cdef Epilogue epilogue
    cdef Spread points
    cdef Py_ssize_t[::1] starts, taps
    cdef Py_ssize_t[MAX_SUMS] whole_tile
    cdef Py_ssize_t splits
    cdef int n, m, side  # `side` is a tile's, after any pooling

    def __init__(self, x, weights, out, epilogue, int m, window, block, splits):
        (r, _), _, _, padding = window
        self.epilogue = epilogue_of(out, epilogue)
        scale = 2 if self.epilogue.pooling else 1
        self.n, self.m, self.side = m + r - 1, m, m // scale
        self.out = channels_last(out)
        self.weights = panels_of(weights, x.shape[3], self.out.channels)
        require(self.weights.matrices == self.n * self.n and x.shape[0] == out.shape[0]
                and 0 < splits <= self.weights.count, "weights for each point")
        self.sweep = tile_sweep(self, x, window, m, self.n, padding, self.out.height * scale,
                                self.out.width * scale, block, x.shape[3])
        columns = min(ceil_div(self.weights.count, splits) * self.weights.width, self.out.channels)
        self.points = spread_of(self, &self.sweep.grid, self.n, max(x.shape[3], columns))
        self.starts = offsets([block_size(&self.sweep.grid)], [self.points.tile_step])
        self.taps = offsets([self.weights.depth], [self.weights.fold])
        require(scale == 1 or (self.sweep.down.dilation == 1 and m % 2 == 0),
                "pooling windows that lie in one tile")
        self.lattice = self.out
        self.lattice.row_step *= self.sweep.down.dilation
        self.lattice.pixel_step *= self.sweep.down.dilation
        self.list_tile(self.whole_tile, m, m)
        self.splits = splits
        self.tasks = self.sweep.grid.blocks * splits

    cdef void list_tile(self, Py_ssize_t* targets, Py_ssize_t rows,
                        Py_ssize_t columns) noexcept nogil:
        """An odd tile is listed as the next even one, with gaps."""
        cdef int even = round_up(self.m, 2)
        list_targets(targets, &self.lattice, even, even, self.epilogue.pooling, min(rows, self.m),
                     min(columns, self.m))

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.sweep.grid, task % self.sweep.grid.blocks)
        cdef Py_ssize_t split = task // self.sweep.grid.blocks
        cdef const real* weights = locate(frame, self.weights.data)
        cdef Py_ssize_t first = share(self.weights.count, split, self.splits)
        cdef Py_ssize_t count = share(self.weights.count, split + 1, self.splits) - first
        cdef Py_ssize_t width = self.weights.width, panel, index
        cdef real* inputs = spread(self.n, &self.sweep, block, 0, self.sweep.source.channels,
                                   self.points, frame)
        # Each point's sums replace the inputs of the one before, whose lines are still in L1.
        cdef real* sums = inputs - self.points.point_step
        cdef Lookahead ahead
        cdef Product product
        product.starts = product.targets = &self.starts[0]
        product.taps, product.rows = &self.taps[0], block.images * block.rows * block.columns
        product.epilogue = storing(sums, False)
        expect_nothing(&ahead)
        if self.splits == 1:
            expect_output(&ahead, &self.out, &self.epilogue, scaled(block, self.side, 1), frame)
            if task + 1 < self.tasks:
                expect_input(&ahead, &self.sweep, block_at(&self.sweep.grid, task + 1), frame)
        product.ahead = paced(&ahead, self.weights.matrices * count * tiles_in(product.rows))
        for index in range(self.weights.matrices):
            product.source = inputs + index * self.points.point_step
            for panel in range(count):
                take_panel(&product, &self.weights, weights, index, first + panel)
                if product.upcoming and panel == count - 1:
                    product.upcoming = self.weights.matrix_step - panel * self.weights.panel_step
                product.epilogue.out = sums + index * self.points.point_step + panel * width
                multiply(&product)
        self.finish(sums, block, shifted(located(self.epilogue, frame), 0, first * width),
                    min(count * width, self.out.channels - first * width))

    cdef void finish(self, const real* sums, Block block, Epilogue epilogue,
                     Py_ssize_t channels) noexcept nogil:
        cdef Py_ssize_t[MAX_SUMS] edge_tile
        cdef const Py_ssize_t* targets
        cdef Py_ssize_t apart = self.sweep.down.dilation, last = (self.side - 1) * apart
        cdef Py_ssize_t image, row, column, top, left, v
        cdef Epilogue here
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                for column in range(block.column, block.column + block.columns):
                    top, targets = tile_start(row, self.side, apart), self.whole_tile
                    left = tile_start(column, self.side, apart)
                    if top + last >= self.out.height or left + last >= self.out.width:
                        self.list_tile(edge_tile, ceil_div(self.out.height - top, apart),
                                       ceil_div(self.out.width - left, apart))
                        targets = edge_tile
                    for v in range(ceil_div(channels, LANES)
                                   if top < self.out.height and left < self.out.width else 0):
                        here = shifted(epilogue, pixel_offset(&self.out, image, top, left),
                                       v * LANES)
                        gather(self.n, self.m, sums + v * LANES, self.points.point_step, &here,
                               targets, min(channels - v * LANES, LANES))
                    sums += self.points.tile_step


@cython.final
cdef class WinogradGradient(Kernel):
    """The weight gradient before its last transform: partial sums of [chunk, point, input, output].

    A task sums one chunk of the blocks of tiles, for one of `splits` shares of the outputs.
    """

    cdef Sweep x, dy
    cdef Image out
    cdef Spread inputs, gradients
    cdef Py_ssize_t[::1] starts, taps, targets
    cdef Py_ssize_t width, splits
    cdef int n

    def __init__(self, x, dy, out, int m, width, window, block, splits):
        (r, _), _, _, padding = window
        require(width % LANES == 0 and 0 < width <= WIDEST * LANES, "panels one tile wide")
        require(m % 2 == 0, "an even tile")
        self.n, self.width, self.splits = m + r - 1, width, splits
        self.out = channels_last(out)
        self.x = tile_sweep(self, x, window, m, self.n, padding, dy.shape[1], dy.shape[2], block,
                            x.shape[3])
        self.dy = tile_sweep(self, dy, window, m, m, (0, 0), dy.shape[1], dy.shape[2], block, width)
        require(out.shape[1:] == (self.n * self.n, x.shape[3], dy.shape[3])
                and self.out.count <= self.x.grid.blocks, "partial sums of the right shape")
        require(x.shape[0] == dy.shape[0] and splits > 0, "equal batches")
        self.inputs = spread_of(self, &self.x.grid, self.n, x.shape[3])
        self.gradients = spread_of(self, &self.x.grid, self.n, width)
        self.starts = offsets([x.shape[3]], [1])
        self.taps = offsets([block_size(&self.x.grid)], [self.inputs.tile_step])
        self.targets = offsets([x.shape[3]], [self.out.pixel_step])
        self.tasks = self.out.count * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t chunk = task // self.splits, split = task % self.splits
        cdef Py_ssize_t first = share(self.x.grid.blocks, chunk, self.out.count)
        cdef Py_ssize_t panels = ceil_div(self.out.channels, self.width)
        cdef real* out = locate(frame, self.out.data) + chunk * self.out.image_step
        cdef const real* inputs
        cdef const real* gradients
        cdef bint distant = self.out.image_step * sizeof(real) > 2 * CACHED_BYTES
        cdef Py_ssize_t number, panel, index, channel
        cdef Lookahead ahead
        cdef Product product
        cdef Block block
        product.starts, product.taps = &self.starts[0], &self.taps[0]
        product.targets, product.rows = &self.targets[0], self.out.width
        product.weight_step, product.upcoming, product.fold = self.gradients.tile_step, 0, 1
        for number in range(first, share(self.x.grid.blocks, chunk + 1, self.out.count)):
            expect_nothing(&ahead)
            if number + 1 < self.x.grid.blocks:
                block = block_at(&self.x.grid, number + 1)
                expect_input(&ahead, &self.x, block, frame)
                expect_input(&ahead, &self.dy, block, frame)
            product.ahead = paced(&ahead, self.out.height * tiles_in(product.rows))
            block = block_at(&self.x.grid, number)
            product.depth = block.images * block.rows * block.columns
            inputs = spread(self.n, &self.x, block, 0, self.out.width, self.inputs, frame)
            for panel in range(share(panels, split, self.splits),
                               share(panels, split + 1, self.splits)):
                channel = panel * self.width
                product.columns = min(self.width, self.out.channels - channel)
                gradients = spread(self.n, &self.dy, block, channel, product.columns,
                                   self.gradients, frame)
                for index in range(self.out.height):
                    product.source = inputs + index * self.inputs.point_step
                    product.weights = gradients + index * self.gradients.point_step
                    product.epilogue = storing(out + index * self.out.row_step + channel,
                                               number > first)
                    if distant:
                        expect_nothing(&ahead)
                        expect(&ahead, product.epilogue.out + self.out.row_step, product.columns,
                               self.out.pixel_step, product.rows)
                        expect(&ahead, product.source + self.inputs.point_step,
                               self.inputs.point_step, 0, 1)
                        product.ahead = paced(&ahead, tiles_in(product.rows))
                    multiply(&product)
