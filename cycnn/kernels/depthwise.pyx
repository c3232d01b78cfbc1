# Depthwise convolution with the usual square filters. With so few products for each number read,
# even one copy to a band would show. So a strip of a few output rows slides along the input itself:
# each column is loaded once and added to every window that covers it, and the oldest window leaves.

cdef enum:
    MAX_SIDE = 7
    MAX_STRIP = 4  # output rows
    MAX_UNDER = 11  # input rows

#: The filter's side and its strides, down and across.
depthwise_windows = {(3, 1, 1), (3, 2, 2), (3, 2, 1), (5, 1, 1), (5, 2, 2), (5, 2, 1), (7, 1, 1)}


cdef inline int tallest_strip(int side, int across) noexcept nogil:
    """Each row takes a register for each open window, and one for a pixel."""
    return min(MAX_STRIP, (8 * TILE_VECTORS - 2) // (ceil_div(side, across) + 1))


cdef struct Strip:
    # A few rows of one vector of channels. Under dilation they lie `apart`, as do the columns of
    # each pass, and then meet each other as they would without it.
    const real* under[MAX_UNDER]
    const real* weights
    Py_ssize_t left, columns, apart
    Py_ssize_t width, pixel_step, weight_step, out_row_step, out_pixel_step
    Epilogue epilogue


cdef inline void slide(int side, int down, int across, int rows, const Strip* strip) noexcept nogil:
    cdef vec[MAX_SIDE * MAX_STRIP] sums  # [age, row]
    cdef vec[MAX_SIDE * MAX_SIDE] weights
    cdef vec[MAX_STRIP] done
    cdef Py_ssize_t[MAX_STRIP] targets
    cdef Epilogue epilogue = strip.epilogue
    cdef vec bias = bias_at(&epilogue, 0, LANES)
    cdef int oldest = ceil_div(side, across) - 1, r, i
    cdef Py_ssize_t apart = strip.apart, phase, offset, leaving
    cdef Py_ssize_t step = apart * strip.pixel_step, out_step = apart * strip.out_pixel_step
    for phase in range(min(apart, strip.columns)):
        for i in range(side * side):
            weights[i] = load(strip.weights + i * strip.weight_step)
        for r in range(rows):
            targets[r] = r * strip.out_row_step + phase * strip.out_pixel_step
        for i in range((oldest + 1) * rows):
            sums[i] = splat(0)
        offset, leaving = (strip.left + phase) * strip.pixel_step, phase - oldest * apart
        while leaving < strip.columns:
            for i in range(oldest * rows):
                sums[(oldest + 1) * rows - 1 - i] = sums[oldest * rows - 1 - i]
            for r in range(rows):
                sums[r] = splat(0)
            add_column(side, down, across, rows, 0, sums, weights, strip, offset)
            if across == 2:
                add_column(side, down, across, rows, 1, sums, weights, strip, offset + step)
            if leaving >= 0:
                for r in range(rows):
                    done[r] = sums[oldest * rows + r] + bias
                finish_tile(rows, 1, False, True, done, &epilogue, targets, LANES)
                store_tile(rows, 1, False, done, epilogue.out, targets, LANES)
                for r in range(rows):
                    targets[r] += out_step
            offset, leaving = offset + across * step, leaving + apart


cdef inline void add_column(int side, int down, int across, int rows, int tap, vec* sums,
                            const vec* weights, const Strip* strip,
                            Py_ssize_t offset) noexcept nogil:
    """The column is the newest window's `tap`, and lies a stride further into each older one."""
    cdef vec[MAX_UNDER] pixels
    cdef const real* place
    cdef vec weight
    cdef int i, age, r
    if <size_t>offset >= <size_t>strip.width:  # in the padding
        return
    for i in range(side):
        for r in range(rows):
            if i < down or r == rows - 1:  # or else the row below has loaded it
                pixels[r * down + i] = load_once(strip.under[r * down + i] + offset)
        for age in range(ceil_div(side, across)):
            if age * across + tap >= side:
                continue
            place = <real*>&weights[i * side + age * across + tap]
            weight = load(place) if side == 3 else load_once(place)  # more would displace the sums
            for r in range(rows):
                sums[age * rows + r] = madd(pixels[r * down + i], weight, sums[age * rows + r])


cdef inline void slide_rows(int side, int down, int across, int rows,
                            const Strip* strip) noexcept nogil:
    if rows == 4 and tallest_strip(side, across) >= 4:
        slide(side, down, across, 4, strip)
    elif rows == 3 and tallest_strip(side, across) >= 3:
        slide(side, down, across, 3, strip)
    elif rows == 2 and tallest_strip(side, across) >= 2:
        slide(side, down, across, 2, strip)
    else:
        slide(side, down, across, 1, strip)


cdef void slide_any(int side, int down, int across, int rows, const Strip* strip) noexcept nogil:
    if side == 3 and down == 1:
        slide_rows(3, 1, 1, rows, strip)
    elif side == 3 and across == 2:
        slide_rows(3, 2, 2, rows, strip)
    elif side == 3:
        slide_rows(3, 2, 1, rows, strip)
    elif side == 5 and down == 1:
        slide_rows(5, 1, 1, rows, strip)
    elif side == 5 and across == 2:
        slide_rows(5, 2, 2, rows, strip)
    elif side == 5:
        slide_rows(5, 2, 1, rows, strip)
    else:
        slide_rows(7, 1, 1, rows, strip)


@cython.final
cdef class Depthwise(Kernel):
    """Takes weights of [filter row and column, channel], for at least a vector of channels.

    A task takes one `block` of output pixels and one of `splits` shares of the channels.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef const real* weights
    cdef real[::1] zeros  # a row of the padding
    cdef Epilogue epilogue
    cdef Grid grid
    cdef Py_ssize_t splits

    def __init__(self, x, const real[:, ::1] weights, out, epilogue, window, block, splits):
        self.x, self.out, self.weights = channels_last(x), channels_last(out), &weights[0, 0]
        self.epilogue = epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        (side, other_side), strides, dilation, _ = window
        require(side == other_side and (side, *strides) in depthwise_windows
                and (1, 1) in (strides, dilation), "a window that is built")
        require(x.shape[::3] == out.shape[::3] and 0 < splits <= x.shape[3] // LANES
                and (weights.shape[0], weights.shape[1]) == (side * side, x.shape[3]),
                "a filter for each channel")
        require(is_usual(self.epilogue.activation) and not self.epilogue.pooling, "less epilogue")
        self.x.pixel_step = self.x.pixel_step if self.x.width > 1 else 1
        require(self.x.pixel_step > 0, "columns in order")
        self.zeros = np.zeros(self.x.width * self.x.pixel_step + LANES, x.dtype)
        self.grid = grid_of(self.out.count, self.out.height, self.out.width, block)
        self.splits, self.tasks = splits, self.grid.blocks * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task % self.grid.blocks), part
        cdef Py_ssize_t tallest = tallest_strip(self.down.kernel, self.across.stride)
        cdef Py_ssize_t apart = self.down.dilation, phase, rows, strips, index, first
        part = block
        for part.image in range(block.image, block.image + block.images):
            for phase in range(min(apart, block.rows)):
                rows = ceil_div(block.rows - phase, apart)
                strips = ceil_div(rows, tallest)
                for index in range(strips):
                    first = share(rows, index, strips)
                    part.row = block.row + phase + first * apart
                    part.rows = share(rows, index + 1, strips) - first
                    self.run_strips(part, task // self.grid.blocks, frame)

    cdef void run_strips(self, Block block, Py_ssize_t split, const Frame* frame) noexcept nogil:
        """Slide along the rows of a block, which lie a dilation apart."""
        cdef const real* x = locate(frame, self.x.data) + block.image * self.x.image_step
        cdef const real* weights = locate(frame, self.weights)
        cdef Epilogue epilogue = shifted(
            located(self.epilogue, frame),
            pixel_offset(&self.out, block.image, block.row, block.column), 0)
        cdef Py_ssize_t channels = self.x.channels
        cdef Py_ssize_t top = block.row * self.down.stride - self.down.before
        cdef Py_ssize_t channel = share(channels // LANES, split, self.splits) * LANES
        cdef Py_ssize_t end = share(channels // LANES, split + 1, self.splits) * LANES
        cdef Py_ssize_t row, i
        cdef Strip strip
        strip.left = block.column * self.across.stride - self.across.before
        strip.columns, strip.apart = block.columns, self.across.dilation
        strip.pixel_step, strip.width = self.x.pixel_step, self.x.width * self.x.pixel_step
        strip.out_row_step = self.down.dilation * self.out.row_step
        strip.out_pixel_step, strip.weight_step = self.out.pixel_step, channels
        while channel < (end if split + 1 < self.splits else channels):
            channel = min(channel, channels - LANES)  # the last vector overlaps the one before
            for i in range((block.rows - 1) * self.down.stride + self.down.kernel):
                row = top + i * self.down.dilation
                strip.under[i] = (x + row * self.x.row_step + channel
                                  if 0 <= row < self.x.height else &self.zeros[0])
            strip.weights, strip.epilogue = weights + channel, shifted(epilogue, 0, channel)
            slide_any(self.down.kernel, self.down.stride, self.across.stride, block.rows, &strip)
            channel += LANES
