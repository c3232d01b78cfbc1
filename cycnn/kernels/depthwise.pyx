# Depthwise convolution. With so few products for each number read, even one copy to a band would
# show, so tiles of 2 x 4 pixels read the input in place and look for its edges themselves.

cdef enum:
    PATCH_COLUMNS = 4
    MAX_SPAN = 11  # input columns under a tile of the widest unrolled filter


cdef struct Patch:
    # The input under one tile, for one vector of channels.
    const real* corner  # which may lie in the padding
    const real* weights
    Py_ssize_t top, left


cdef inline vec pixel_or_zero(bint edge, const Image* x, const real* row, Py_ssize_t left,
                              Py_ssize_t column, int lanes) noexcept nogil:
    if not edge:
        return load(row + column * x.pixel_step)
    if row == NULL or <size_t>(left + column) >= <size_t>x.width:
        return splat(0)
    return load_some(row + column * x.pixel_step, lanes)


cdef inline void add_filter(int width, int stride, bint edge, vec* sums, const Image* x,
                            const Axis* down, const Axis* across, Patch patch,
                            int lanes) noexcept nogil:
    """Add a tile's products, by window. With a constant `width`, each pixel is loaded once."""
    cdef vec[MAX_SPAN] pixels
    cdef const real* row
    cdef Py_ssize_t tap_row, tap, below
    cdef int r, c
    for tap_row in range(down.kernel):
        for r in range(2):
            below = r * down.stride + tap_row * down.dilation
            row = patch.corner + below * x.row_step
            if edge and <size_t>(patch.top + below) >= <size_t>x.height:
                row = NULL
            if width:
                for c in range((PATCH_COLUMNS - 1) * stride + width):
                    pixels[c] = pixel_or_zero(edge, x, row, patch.left, c, lanes)
                for tap in range(width):
                    for c in range(PATCH_COLUMNS):
                        add_product(sums, r, c, pixels[c * stride + tap], &patch, tap)
            else:
                for tap in range(across.kernel):
                    for c in range(PATCH_COLUMNS):
                        add_product(sums, r, c, pixel_or_zero(
                            edge, x, row, patch.left, c * across.stride + tap * across.dilation,
                            lanes), &patch, tap)
        patch.weights += across.kernel * LANES


cdef inline void add_product(vec* sums, int r, int c, vec pixel, const Patch* patch,
                             Py_ssize_t tap) noexcept nogil:
    cdef int index = by_window(r, c, PATCH_COLUMNS)
    sums[index] = madd(pixel, load(patch.weights + tap * LANES), sums[index])


@cython.final
cdef class Depthwise(Kernel):
    """Takes weights in panels of [1, vector, filter row and column, LANES].

    A task takes one `block` of tiles and one of `splits` shares of the channels.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef Panels weights
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t splits

    def __init__(self, x, weights, out, epilogue, window, block, splits):
        self.x, self.out = channels_last(x), channels_last(out)
        self.weights, self.epilogue = panels_of(weights, out.shape[3]), epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        require(x.shape[::3] == out.shape[::3] and splits > 0, "equal batches and channels")
        require(weights.shape[2:] == (self.down.kernel * self.across.kernel, LANES)
                and weights.flags.c_contiguous, "a vector of weights for each tap")
        scale = 2 if self.epilogue.pooling else 1
        self.grid = grid_of(self.out.count, ceil_div(self.out.height * scale, 2),
                            ceil_div(self.out.width * scale, PATCH_COLUMNS), block)
        self.splits = splits
        self.tasks = self.grid.blocks * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task // self.splits)
        cdef Py_ssize_t split = task % self.splits
        cdef int width = self.across.kernel if self.across.dilation == 1 else 0
        cdef int stride = self.across.stride
        if width == 3 and stride == 1:
            self.run_block(3, 1, block, split, frame)
        elif width == 3 and stride == 2:
            self.run_block(3, 2, block, split, frame)
        elif width == 5 and stride == 1:
            self.run_block(5, 1, block, split, frame)
        elif width == 5 and stride == 2:
            self.run_block(5, 2, block, split, frame)
        elif width == 7 and stride == 1:
            self.run_block(7, 1, block, split, frame)
        else:
            self.run_block(0, 0, block, split, frame)

    cdef Lookahead* expect_next(self, Lookahead* ahead, const Image* x, Epilogue epilogue,
                                Py_ssize_t image, Py_ssize_t row, Py_ssize_t tiles) noexcept nogil:
        """Expect what the next row of tiles will be the first to touch."""
        cdef Py_ssize_t rows = 2 * self.down.stride, height = 1 if epilogue.pooling else 2
        cdef Py_ssize_t top = row * rows + reach(&self.down, 2) - self.down.before
        if row + 1 == self.grid.height:
            image, row, top, rows = image + 1, -1, 0, reach(&self.down, 2) - self.down.before
        expect_nothing(ahead)
        if image < x.count and self.splits == 1:
            expect_block(ahead, x, x.data, Block(image, 1, top, rows, 0, x.width))
            expect_output(ahead, &self.out, epilogue,
                          Block(image, 1, (row + 1) * height, height, 0, self.out.width))
        return paced(ahead, tiles)

    cdef inline void run_block(self, int width, int stride, Block block, Py_ssize_t split,
                               const Frame* frame) noexcept nogil:
        cdef Image x = self.x, out = self.out
        cdef Axis down = self.down, across = self.across
        cdef Epilogue epilogue = located(self.epilogue, frame), here
        cdef const real* weights = locate(frame, self.weights.data)
        cdef int shift = 1 if epilogue.pooling else 0
        cdef Py_ssize_t[2 * PATCH_COLUMNS] whole, part
        cdef const Py_ssize_t* targets
        cdef vec[2 * PATCH_COLUMNS] sums
        cdef Py_ssize_t first = share(self.weights.count, split, self.splits)
        cdef Py_ssize_t last = share(self.weights.count, split + 1, self.splits)
        cdef Py_ssize_t image, row, column, top, left, v
        cdef int lanes, i
        cdef bint inside
        cdef Patch patch
        cdef Lookahead lookahead
        cdef Lookahead* ahead
        x.data = locate(frame, x.data)
        list_targets(whole, &out, 2, PATCH_COLUMNS, epilogue.pooling, 2, PATCH_COLUMNS)
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                ahead = self.expect_next(&lookahead, &x, epilogue, image, row, block.columns)
                for column in range(block.column, block.column + block.columns):
                    top, left, targets = 2 * row >> shift, PATCH_COLUMNS * column >> shift, whole
                    if top + (2 >> shift) > out.height or left + (PATCH_COLUMNS >> shift) > out.width:
                        list_targets(part, &out, 2, PATCH_COLUMNS, epilogue.pooling,
                                     out.height - top, out.width - left)
                        targets = part
                    patch.top = 2 * row * down.stride - down.before
                    patch.left = PATCH_COLUMNS * column * across.stride - across.before
                    inside = (0 <= patch.top <= x.height - reach(&down, 2)
                              and 0 <= patch.left <= x.width - reach(&across, PATCH_COLUMNS))
                    if ahead:
                        look_ahead(ahead)
                    for v in range(first, last):
                        lanes = min(out.channels - v * LANES, LANES)
                        here = shifted(epilogue, pixel_offset(&out, image, top, left), v * LANES)
                        patch.corner = x.data + pixel_offset(&x, image, patch.top, patch.left)
                        patch.corner += v * LANES
                        patch.weights = weights + v * self.weights.panel_step
                        for i in range(2 * PATCH_COLUMNS):
                            sums[i] = bias_at(&here, 0, lanes)
                        if inside and lanes == LANES:
                            add_filter(width, stride, False, sums, &x, &down, &across, patch, lanes)
                        else:
                            add_filter(width, stride, True, sums, &x, &down, &across, patch, lanes)
                        emit(2 * PATCH_COLUMNS, 1, True, sums, &here, targets, lanes)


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
            multiply_lanewise(product)
