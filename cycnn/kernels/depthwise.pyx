# Depthwise convolution. With so few products for each number read, even one copy to a band would
# show. So a tile of neighbouring windows reads the input in place, and loads each pixel once for
# all the windows that cover it. It skips the padding's rows, and points at zeros for its columns.

cdef enum:
    MAX_SIDE = 7
    MAX_STRIP = 8  # output rows, and output columns
    STRIP_VECTORS = 64 // LANES  # so that the rows that tiles share, and the weights, stay in L1


def depthwise_is_built(kernel, stride):
    """Tiles are unrolled across, and only the size of a strip limits them downwards."""
    return ((kernel[1], stride[1]) in {(1, 1), (2, 1), (3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}
            and kernel[0] <= MAX_SIDE and stride[0] <= 2)


cdef struct Under:
    # An input row under a tile. From the first window's centre to the last one's, pixels are a
    # `step` apart. Those on either side may be padding, and each has a pointer.
    const real* pixels[MAX_SIDE]
    Py_ssize_t step  # in bytes, and for each row, or GCC keeps its multiples on the stack


cdef struct Strip:
    # Tiles, one below the other. Under dilation their pixels lie as far apart as the filter's taps,
    # and then meet each other as they would without it.
    Under[2 * MAX_STRIP + MAX_SIDE] under
    Py_ssize_t[MAX_STRIP] targets
    real* weights  # of the first vector, or the sums of their gradient
    bint gradient  # then the output's gradient is read where the output would be stored
    Py_ssize_t rows, down, filter_rows, out_row_step, out_step
    Py_ssize_t first_row, end_row  # those of `under` that lie in the picture
    Py_ssize_t first, last  # channels at which a vector starts
    Epilogue epilogue
    Lookahead* ahead  # advanced at each row of a strip, unless NULL


cdef inline void add_row(bint gradient, int side, int across, int columns, vec* outputs, vec* taps,
                         const Under* under, Py_ssize_t channel) noexcept nogil:
    """Add one input row's products to the outputs, or for the `gradient` to the taps."""
    cdef int c, tap, window, half = (side - 1) // 2, centres = (columns - 1) * across
    cdef const char* middle = <const char*>(under.pixels[half] + channel)
    cdef vec pixel
    for c in range(centres + side):
        if half <= c <= half + centres:
            pixel, middle = load_once(<const real*>middle), middle + under.step
        else:
            pixel = load(under.pixels[c if c < half else c - centres] + channel)
        for tap in range(side):
            window = (c - tap) // across
            if (c - tap) % across == 0 and 0 <= c - tap < columns * across:
                if gradient:
                    taps[tap] = madd(pixel, outputs[window], taps[tap])
                else:
                    outputs[window] = madd(pixel, taps[tap], outputs[window])


cdef inline void filter_row(bint gradient, int side, int across, int columns, vec* outputs,
                            real* weights, const Under* under, Py_ssize_t channel) noexcept nogil:
    cdef vec[MAX_SIDE] taps
    cdef int tap
    for tap in range(side):
        taps[tap] = splat(0) if gradient else load(weights + tap * LANES)
    add_row(gradient, side, across, columns, outputs, taps, under, channel)
    for tap in range(side if gradient else 0):
        store(weights + tap * LANES, load(weights + tap * LANES) + taps[tap])


cdef inline void store_maxima(int windows, real* out, Py_ssize_t step, const vec* row,
                              bint lower) noexcept nogil:
    """Pool a row by pairs. The `lower` of two finds the upper one's maxima in the output."""
    cdef int w
    cdef vec pair
    for w in range(windows):
        pair = larger(row[2 * w], row[2 * w + 1])
        store(out, larger(load(out), pair) if lower else pair)
        out += step


cdef inline void run_tiles(bint gradient, int side, int across, int columns,
                           const Strip* strip) noexcept nogil:
    """Channels change fastest, so memory is read in order and each cache line is used at once."""
    cdef vec[MAX_STRIP] sums, done
    cdef const Epilogue* epilogue = &strip.epilogue
    cdef const Under* under
    cdef real* weights
    cdef real* out
    cdef Py_ssize_t row, r, channel, first, end, top = 0, start = 0, pace = 0
    cdef Lines lines = Lines(NULL, 0)  # to ask for, a few at each vector
    cdef int c
    cdef bint pools = not gradient and columns % 2 == 0 and epilogue.pooling
    for row in range(strip.rows):
        if strip.ahead:
            lines = look_ahead(strip.ahead, strip.ahead.pace)
            pace = ceil_div(lines.count, ceil_div(strip.last - strip.first, LANES) + 1)
        under = &strip.under[top]
        channel, weights = strip.first, strip.weights
        first, end = max(strip.first_row - top, 0), min(strip.end_row - top, strip.filter_rows)
        while True:
            if unlikely(lines.count > 0):
                for r in range(pace):
                    prefetch(lines.first + 64 * r, 0, 2)
                lines = Lines(lines.first + 64 * pace, lines.count - pace)
            out = epilogue.out + start + strip.targets[0] + channel
            for c in range(columns):
                sums[c] = load(out + c * strip.out_step) if gradient else splat(0)
            if side == 3 and likely(first == 0 and end == 3):
                for r in range(3):
                    filter_row(gradient, side, across, columns, sums, weights + r * side * LANES,
                               under + r, channel)
            else:
                for r in range(first, end):
                    filter_row(gradient, side, across, columns, sums, weights + r * side * LANES,
                               under + r, channel)
            weights += strip.filter_rows * side * LANES
            if not gradient:
                for c in range(columns):
                    done[c] = sums[c] + load(epilogue.bias + channel)
                finish_tile(columns, 1, False, done, epilogue, start + channel, strip.targets,
                            LANES)
                if unlikely(pools):
                    store_maxima(columns // 2, out, strip.out_step, done, row % 2)
                else:
                    for c in range(columns):
                        store(out, done[c])
                        out += strip.out_step
            if channel == strip.last:
                break
            channel = min(channel + LANES, strip.last)  # the last vector overlaps the one before
        top, start = top + strip.down, start + (strip.out_row_step if row % 2 or not pools else 0)


cdef inline int tile_width(Py_ssize_t left, Py_ssize_t room) noexcept nogil:
    """That of the next tile, among those that are built, so that few columns are done twice."""
    cdef Py_ssize_t even = ceil_div(left, ceil_div(left, MAX_STRIP))
    if even == 8:
        return 8
    return 7 if even > 5 and room >= 7 else 5 if even > 2 and room >= 5 else min(even, 2)


cdef inline void run_width(bint gradient, int side, int across, int columns,
                           const Strip* strip) noexcept nogil:
    if columns == 8:
        run_tiles(gradient, side, across, 8, strip)
    elif columns == 7:
        run_tiles(gradient, side, across, 7, strip)
    elif columns == 5:
        run_tiles(gradient, side, across, 5, strip)
    elif columns == 2:
        run_tiles(gradient, side, across, 2, strip)
    else:
        run_tiles(gradient, side, across, 1, strip)


cdef inline void run_filter(bint gradient, int side, int across, int columns,
                            const Strip* strip) noexcept nogil:
    if side == 3 and across == 1:
        run_width(gradient, 3, 1, columns, strip)
    elif side == 3:
        run_width(gradient, 3, 2, columns, strip)
    elif side == 5 and across == 1:
        run_width(gradient, 5, 1, columns, strip)
    elif side == 5:
        run_width(gradient, 5, 2, columns, strip)
    elif side == 7:
        run_width(gradient, 7, 1, columns, strip)
    elif side == 2:
        run_width(gradient, 2, 1, columns, strip)
    else:
        run_width(gradient, 1, 1, columns, strip)


cdef void run_strip(int side, int across, int columns, const Strip* strip) noexcept nogil:
    run_filter(False, side, across, columns, strip)


cdef void sum_strip(int side, int across, int columns, const Strip* strip) noexcept nogil:
    run_filter(True, side, across, columns, strip)


cdef class Depthwise(Kernel):
    """Takes weights of [vector, filter row and column, LANES].

    The last vector ends at the last channel, so it may overlap the one before.
    A task takes one `block` of output pixels and one of `splits` shares of the channels.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef const real* weights
    cdef real[::1] zeros  # a pixel of the padding
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t splits
    cdef int shift  # 1 under pooling

    def __init__(self, x, const real[:, :, ::1] weights, out, epilogue, window, block, splits):
        self.x, self.out, self.weights = channels_last(x), channels_last(out), &weights[0, 0, 0]
        self.epilogue = epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        require(depthwise_is_built(window[0], window[1]), "a window that is built")
        require(x.shape[::3] == out.shape[::3] and 0 < splits <= x.shape[3] // LANES
                and (weights.shape[0], weights.shape[1], weights.shape[2])
                == (ceil_div(self.x.channels, LANES), prod(window[0]), LANES),
                "a filter for each channel")
        first = (self.across.kernel - 1) // 2 * self.across.dilation - self.across.before
        self.shift = self.epilogue.pooling != NO_POOL
        self.grid = grid_of(self.out.count, self.out.height << self.shift,
                            self.out.width << self.shift, block)
        require(0 <= first < self.x.width - (self.grid.width - 1) * self.across.stride,
                "windows centred in the picture")
        require(not self.shift or (self.epilogue.pooling, window[2], splits, block[1] % 2,
                                   block[2] % 2) == (MAX_POOL, (1, 1), 1, 0, 0),
                "plain max pooling, of whole windows and all channels")
        self.zeros = np.zeros(self.x.channels, x.dtype)
        self.epilogue.bias = self.epilogue.bias or &self.zeros[0]
        self.splits, self.tasks = splits, self.grid.blocks * splits

    cdef Lookahead* expect_next(self, Lookahead* ahead, Py_ssize_t index,
                                const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, (index + 1) % self.grid.blocks)
        expect_nothing(ahead)
        if self.splits == 1 and index + 1 < self.grid.blocks:
            expect_block(ahead, &self.x, self.x.data, block_under(&self.down, &self.across, block),
                         frame)
            expect_output(ahead, &self.out, &self.epilogue, scaled(block, 1, 1 << self.shift),
                          frame)
        return paced(ahead, block.images * block.rows * ceil_div(block.columns, MAX_STRIP)
                     * ceil_div(self.x.channels, STRIP_VECTORS * LANES))

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        self.run_block(False, task % self.grid.blocks, task // self.grid.blocks,
                       locate(frame, self.weights), frame)

    cdef void run_block(self, bint gradient, Py_ssize_t index, Py_ssize_t split, real* weights,
                        const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, index), part = block
        cdef Py_ssize_t vectors = ceil_div(self.x.channels, LANES)
        cdef Py_ssize_t first = share(vectors, split, self.splits)
        cdef Py_ssize_t end = share(vectors, split + 1, self.splits)
        cdef Py_ssize_t apart = self.down.dilation, phase, left
        cdef const real* x = locate(frame, self.x.data)
        cdef Lookahead ahead
        cdef Strip strip
        strip.gradient = gradient
        strip.down, strip.filter_rows = self.down.stride, self.down.kernel
        strip.out_row_step = apart * self.out.row_step
        strip.out_step = self.across.dilation * self.out.pixel_step
        strip.epilogue = located(self.epilogue, frame)
        strip.ahead = self.expect_next(&ahead, index, frame)
        for part.image in range(block.image, block.image + block.images):
            for phase in range(min(apart, block.rows)):
                part.row, left = block.row + phase, ceil_div(block.rows - phase, apart)
                while left > 0:
                    strip.rows = min(left, MAX_STRIP)
                    self.run_rows(&strip, part, x + part.image * self.x.image_step, weights, first,
                                  end)
                    part.row, left = part.row + MAX_STRIP * apart, left - MAX_STRIP

    cdef void run_rows(self, Strip* strip, Block block, const real* x, real* weights,
                       Py_ssize_t first, Py_ssize_t end) noexcept nogil:
        """Run strips from the block's first row down, all the way across it, for some vectors."""
        cdef Py_ssize_t apart = self.across.dilation, phase, column, count, done, c, v
        cdef Py_ssize_t final = self.x.channels - LANES
        cdef Py_ssize_t taps = self.down.kernel * self.across.kernel
        cdef int columns
        for phase in range(min(apart, block.columns)):
            count, done = ceil_div(block.columns - phase, apart), 0
            while done < count:
                columns = tile_width(count - done, count - done if strip.gradient else count)
                if self.shift:
                    columns = MAX_STRIP if count >= MAX_STRIP else 2
                done = min(done + columns, count)  # the last tile overlaps the one before
                column = block.column + phase + (done - columns) * apart
                for c in range(columns):
                    strip.targets[c] = pixel_offset(&self.out, block.image, block.row >> self.shift,
                                                    (column >> self.shift) + c * apart)
                self.list_under(strip, x, block.row, column, columns)
                for c in range(ceil_div(end - first, STRIP_VECTORS)):
                    v = first + c * STRIP_VECTORS
                    strip.weights = weights + v * taps * LANES
                    strip.first = min(v * LANES, final)
                    strip.last = min((min(v + STRIP_VECTORS, end) - 1) * LANES, final)
                    if strip.gradient:
                        sum_strip(self.across.kernel, self.across.stride, columns, strip)
                    else:
                        run_strip(self.across.kernel, self.across.stride, columns, strip)

    cdef inline void list_under(self, Strip* strip, const real* x, Py_ssize_t row,
                                Py_ssize_t column, int columns) noexcept nogil:
        cdef Axis down = self.down, across = self.across
        cdef Py_ssize_t top = row * down.stride - down.before, r, c, place, step
        cdef const real* pixel
        strip.first_row = ceil_div(max(-top, 0), down.dilation)
        strip.end_row = min(ceil_div(max(self.x.height - top, 0), down.dilation),
                            (strip.rows - 1) * down.stride + down.kernel)
        top += strip.first_row * down.dilation
        for r in range(strip.first_row, strip.end_row):
            strip.under[r].step = across.dilation * self.x.pixel_step * sizeof(real)
        for c in range(across.kernel):
            place = c + (columns - 1) * across.stride * (2 * c >= across.kernel)
            place = column * across.stride - across.before + place * across.dilation
            pixel, step = &self.zeros[0], 0
            if 0 <= place < self.x.width:
                pixel = x + pixel_offset(&self.x, 0, top, place)
                step = down.dilation * self.x.row_step
            for r in range(strip.first_row, strip.end_row):
                strip.under[r].pixels[c], pixel = pixel, pixel + step


@cython.final
cdef class DepthwiseGradient(Depthwise):
    """The weight gradient, as partial sums of [chunk, vector, filter row and column, LANES].

    A task sums one chunk of the blocks of `dy`, for one of `splits` shares of its channels.
    """

    cdef Image sums

    def __init__(self, x, dy, out, window, block, splits):
        Depthwise.__init__(self, x, out[0], dy, (None, None, None, NOTHING, 0, 0, NO_POOL), window,
                           block, splits)
        self.sums = image_of(out)
        self.tasks = self.sums.count * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Py_ssize_t chunk = task // self.splits, split = task % self.splits, index
        cdef Py_ssize_t first = share(self.sums.height, split, self.splits)
        cdef Py_ssize_t end = share(self.sums.height, split + 1, self.splits)
        cdef real* sums = locate(frame, self.sums.data) + chunk * self.sums.image_step
        fill_row(sums + first * self.sums.row_step, splat(0), (end - first) * self.sums.row_step)
        for index in range(share(self.grid.blocks, chunk, self.sums.count),
                           share(self.grid.blocks, chunk + 1, self.sums.count)):
            self.run_block(True, index, split, sums, frame)
