# Depthwise convolution. With so few products for each number read, even one copy to a band would
# show. So a tile of neighbouring windows reads the input in place, through a table of pointers in
# which the padding points at zeros, and loads each pixel once for all the windows that cover it.

from cpython.pyport cimport PY_SSIZE_T_MAX as NOWHERE

cdef enum:
    MAX_SIDE = 7
    MAX_STRIP = 8  # output rows, and output columns
    MAX_UNDER = 24  # input rows, and input columns
    STRIP_CHANNELS = 64  # so that the rows that tiles share, and the weights, stay in L1


def depthwise_is_built(kernel, stride):
    """Tiles are unrolled across, and only the size of the table limits them downwards."""
    return ((kernel[1], stride[1]) in {(3, 1), (3, 2), (5, 1), (5, 2), (7, 1)}
            and kernel[0] <= MAX_SIDE and stride[0] <= 2)


ctypedef const real* Pointer


cdef struct Strip:
    # Tiles, one below the other. Under dilation their pixels lie as far apart as the filter's taps,
    # and then meet each other as they would without it.
    Pointer[MAX_UNDER * MAX_UNDER] under
    Py_ssize_t[MAX_STRIP] targets
    const real* weights
    Py_ssize_t rows, down, filter_rows, weight_step, out_row_step
    Py_ssize_t first, last  # channels at which a vector starts
    Epilogue epilogue


cdef inline void add_row(int side, int across, int columns, vec* sums, const Pointer* under,
                         Py_ssize_t channel, const real* weights, Py_ssize_t step) noexcept nogil:
    cdef vec[MAX_SIDE] taps
    cdef vec pixel
    cdef int c, tap
    for tap in range(side):
        taps[tap] = load(weights + tap * step)
    for c in range((columns - 1) * across + side):
        pixel = load(under[c] + channel)
        for tap in range(side):
            if (c - tap) % across == 0 and 0 <= c - tap < columns * across:
                sums[(c - tap) // across] = madd(pixel, taps[tap], sums[(c - tap) // across])


cdef inline void run_tiles(int side, int across, int columns, const Strip* strip) noexcept nogil:
    """Channels change fastest, so memory is read in order and each cache line is used at once."""
    cdef vec[MAX_STRIP] sums, done
    cdef const Epilogue* epilogue = &strip.epilogue
    cdef const Pointer* top = &strip.under[0]
    cdef const Pointer* under
    cdef const real* weights
    cdef Py_ssize_t _, channel, start = 0, step = strip.weight_step, last = strip.last
    cdef Py_ssize_t window = strip.filter_rows * MAX_UNDER
    cdef vec bias
    cdef int c
    for _ in range(strip.rows):
        channel = strip.first
        while True:
            for c in range(columns):
                sums[c] = splat(0)
            under, weights = top, strip.weights + channel
            while True:
                add_row(side, across, columns, sums, under, channel, weights, step)
                under, weights = under + MAX_UNDER, weights + side * step
                if under == top + window:
                    break
            bias = load(epilogue.bias + channel) if epilogue.bias else splat(0)
            for c in range(columns):
                done[c] = sums[c] + bias
            finish_tile(columns, 1, True, done, epilogue, start + channel, strip.targets, LANES)
            store_tile(columns, 1, True, done, epilogue.out + start + channel, strip.targets, LANES)
            if channel == last:
                break
            channel = min(channel + LANES, last)  # the last vector overlaps the one before
        top, start = top + strip.down * MAX_UNDER, start + strip.out_row_step


cdef inline int tile_width(Py_ssize_t left) noexcept nogil:
    """That of the next tile, among those that are built, so that few columns are wasted."""
    cdef Py_ssize_t even = ceil_div(left, ceil_div(left, MAX_STRIP))
    return 8 if even == 8 else 7 if even > 5 else 5 if even > 2 else 2


cdef inline void run_width(int side, int across, int columns, const Strip* strip) noexcept nogil:
    if columns == 8:
        run_tiles(side, across, 8, strip)
    elif columns == 7:
        run_tiles(side, across, 7, strip)
    elif columns == 5:
        run_tiles(side, across, 5, strip)
    else:
        run_tiles(side, across, 2, strip)


cdef void run_strip(int side, int across, int columns, const Strip* strip) noexcept nogil:
    if side == 3 and across == 1:
        run_width(3, 1, columns, strip)
    elif side == 3:
        run_width(3, 2, columns, strip)
    elif side == 5 and across == 1:
        run_width(5, 1, columns, strip)
    elif side == 5:
        run_width(5, 2, columns, strip)
    else:
        run_width(7, 1, columns, strip)


@cython.final
cdef class Depthwise(Kernel):
    """Takes weights of [filter row and column, channel], for at least a vector of channels.

    A task takes one `block` of output pixels and one of `splits` shares of the channels.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef const real* weights
    cdef real[::1] zeros  # a pixel of the padding
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t splits

    def __init__(self, x, const real[:, ::1] weights, out, epilogue, window, block, splits):
        self.x, self.out, self.weights = channels_last(x), channels_last(out), &weights[0, 0]
        self.epilogue = epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        require(depthwise_is_built(window[0], window[1]), "a window that is built")
        require(x.shape[::3] == out.shape[::3] and 0 < splits <= x.shape[3] // LANES
                and (weights.shape[0], weights.shape[1]) == (prod(window[0]), x.shape[3]),
                "a filter for each channel")
        require(not self.epilogue.pooling, "no pooling")
        self.zeros = np.zeros(self.x.channels, x.dtype)
        self.grid = grid_of(self.out.count, self.out.height, self.out.width, block)
        self.splits, self.tasks = splits, self.grid.blocks * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task % self.grid.blocks), part = block
        cdef Py_ssize_t split = task // self.grid.blocks, vectors = self.x.channels // LANES
        cdef Py_ssize_t first = share(vectors, split, self.splits) * LANES
        cdef Py_ssize_t end = (share(vectors, split + 1, self.splits) * LANES
                               if split + 1 < self.splits else self.x.channels)
        cdef Py_ssize_t apart = self.down.dilation, phase, left
        cdef const real* x = locate(frame, self.x.data)
        cdef Strip strip
        strip.weights, strip.weight_step = locate(frame, self.weights), self.x.channels
        strip.down, strip.filter_rows = self.down.stride, self.down.kernel
        strip.out_row_step = apart * self.out.row_step
        strip.epilogue = located(self.epilogue, frame)
        for part.image in range(block.image, block.image + block.images):
            for phase in range(min(apart, block.rows)):
                part.row, left = block.row + phase, ceil_div(block.rows - phase, apart)
                while left > 0:
                    strip.rows = min(left, MAX_STRIP)
                    self.run_rows(&strip, part, x + part.image * self.x.image_step, first, end)
                    part.row, left = part.row + MAX_STRIP * apart, left - MAX_STRIP

    cdef void run_rows(self, Strip* strip, Block block, const real* x, Py_ssize_t first,
                       Py_ssize_t end) noexcept nogil:
        """Run strips from the block's first row down, all the way across it, for some channels."""
        cdef Py_ssize_t apart = self.across.dilation, phase, column, left, c, chunk
        cdef int columns
        for phase in range(min(apart, block.columns)):
            column, left = block.column + phase, ceil_div(block.columns - phase, apart)
            while left > 0:
                columns = tile_width(left)
                for c in range(columns):
                    strip.targets[c] = (pixel_offset(&self.out, block.image, block.row,
                                                     column + c * apart) if c < left else -1)
                self.list_under(strip, x, block.row, column, columns)
                for chunk in range(ceil_div(end - first, STRIP_CHANNELS)):
                    strip.last = min(first + (chunk + 1) * STRIP_CHANNELS, end) - LANES
                    strip.first = min(first + chunk * STRIP_CHANNELS, strip.last)
                    run_strip(self.across.kernel, self.across.stride, columns, strip)
                column, left = column + columns * apart, left - columns

    cdef inline void list_under(self, Strip* strip, const real* x, Py_ssize_t row,
                                Py_ssize_t column, int columns) noexcept nogil:
        cdef Py_ssize_t width = (columns - 1) * self.across.stride + self.across.kernel, r, c
        cdef Py_ssize_t[MAX_UNDER] places
        cdef Pointer zeros = &self.zeros[0], start
        row = row * self.down.stride - self.down.before
        column = column * self.across.stride - self.across.before
        width = round_up(width, 4)  # so that the rows are filled in whole vectors
        for c in range(width):
            places[c] = column * self.x.pixel_step if 0 <= column < self.x.width else NOWHERE
            column += self.across.dilation
        for r in range((strip.rows - 1) * self.down.stride + self.down.kernel):
            start = x + row * self.x.row_step if 0 <= row < self.x.height else NULL
            for c in range(width):
                strip.under[r * MAX_UNDER + c] = (
                    start + places[c] if start != NULL and places[c] != NOWHERE else zeros)
            row += self.down.dilation
