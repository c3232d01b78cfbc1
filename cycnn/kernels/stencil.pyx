# The dense 3x3 convolution that a network begins with. With so few products for each number read,
# even one copy to a band would show, so tiles of two rows read the input in place, look for its
# edges themselves, and share each pixel among the windows that cover it.

cdef enum:
    COLUMNS = 2 * TILE_VECTORS  # of a tile


cdef real[6 * COLUMNS + 3] ZEROS  # a row of the padding under a tile


cdef struct Patch:
    # The input under one tile, and the weights for one vector of outputs.
    const real* corner  # which may lie in the padding
    const real* weights
    Py_ssize_t top
    Py_ssize_t padded_left, padded_right  # 1 if that column is in the padding, or else 0


cdef inline vec zero_if(vec flag, vec value) noexcept nogil:
    """A branch in its place would cost a tile its registers."""
    return if_equal(flag, splat(0), value, splat(0))


cdef inline void add_filter(int step, int stride, vec* sums, const Image* x, const Axis* down,
                            Patch patch) noexcept nogil:
    """Add a tile's products, by window. `step` is the input's pixel step."""
    cdef int r, c, tap, place, last = (COLUMNS - 1) * stride + 2
    cdef vec pixel, left = splat(patch.padded_left), right = splat(patch.padded_right)
    cdef const real* row
    cdef Py_ssize_t channel, tap_row, below
    for channel in range(x.channels):
        for tap_row in range(3):
            for r in range(2):
                below = r * down.stride + tap_row * down.dilation
                row = patch.corner + channel * x.channel_step + below * x.row_step
                row = row if <size_t>(patch.top + below) < <size_t>x.height else &ZEROS[0]
                for c in range(last + 1):
                    if c == 0:
                        pixel = zero_if(left, splat(row[patch.padded_left * step]))
                    elif c == last:
                        pixel = zero_if(right, splat(row[(last - patch.padded_right) * step]))
                    else:
                        pixel = splat(row[c * step])
                    for tap in range(3):
                        if (c - tap) % stride == 0 and 0 <= c - tap < COLUMNS * stride:
                            place = by_window(r, (c - tap) // stride, COLUMNS)
                            sums[place] = madd(pixel, load(patch.weights + tap * LANES),
                                               sums[place])
            patch.weights += 3 * LANES


cdef inline void fetch_below(int step, const Image* x, const Axis* down,
                             const Patch* patch) noexcept nogil:
    """Ask for the input that the tile under this one will be the first to touch."""
    cdef const real* row
    cdef Py_ssize_t r, channel
    for r in range(2 * down.stride):
        row = patch.corner + (reach(down, 2) + r) * x.row_step
        for channel in range(x.channels):
            prefetch(row + channel * (x.channel_step if step == 1 else LANES), 0, 2)


cdef inline void fetch_targets(const Epilogue* epilogue, const Py_ssize_t* targets,
                               Py_ssize_t below) noexcept nogil:
    cdef int c
    for c in range(COLUMNS // 2 if epilogue.pooling else 2 * COLUMNS):
        prefetch(epilogue.out + below + targets[c], 0, 2)
        if epilogue.gate:
            prefetch(epilogue.gate + below + targets[c], 0, 2)


@cython.final
cdef class Stencil(Kernel):
    """Takes weights of [1, vector, input channel, filter row and column, LANES].

    A task takes one `block` of tiles.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef Panels weights
    cdef Epilogue epilogue
    cdef Grid grid

    def __init__(self, x, weights, out, epilogue, window, block):
        self.x, self.out = image_of(x), channels_last(out)
        self.weights = panels_of(weights, 9 * self.x.channels, self.out.channels)
        self.epilogue = epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        self.x.pixel_step = self.x.pixel_step if self.x.width > 1 else 1
        require(x.shape[0] == out.shape[0], "equal batches")
        require(window[0] == (3, 3) and self.across.dilation == 1 and self.across.stride <= 2
                and self.x.pixel_step in (1, 3), "a 3x3 filter on planes or on RGB pixels")
        require(self.weights.width == LANES and self.weights.fold == 1
                and weights.flags.c_contiguous, "a vector of weights for each tap")
        scale = 2 if self.epilogue.pooling else 1
        after = reach(&self.across, self.out.width * scale) - self.across.before - self.x.width
        require(self.out.width * scale >= COLUMNS and max(self.across.before, after) <= 1,
                "a whole tile, and no more than a column of padding")
        self.grid = grid_of(self.out.count, ceil_div(self.out.height * scale, 2),
                            ceil_div(self.out.width * scale, COLUMNS), block)
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        if self.x.pixel_step == 1 and self.across.stride == 1:
            self.run_block(1, 1, block, frame)
        elif self.x.pixel_step == 1:
            self.run_block(1, 2, block, frame)
        elif self.across.stride == 1:
            self.run_block(3, 1, block, frame)
        else:
            self.run_block(3, 2, block, frame)

    cdef inline void run_block(self, int step, int stride, Block block,
                               const Frame* frame) noexcept nogil:
        cdef Image x = self.x, out = self.out
        cdef Axis down = self.down, across = self.across
        cdef Epilogue epilogue = located(self.epilogue, frame), here
        cdef const real* weights = locate(frame, self.weights.data)
        cdef int shift = 1 if epilogue.pooling else 0
        cdef Py_ssize_t[2 * COLUMNS] whole, part
        cdef const Py_ssize_t* targets
        cdef vec[2 * COLUMNS] sums, done
        cdef Py_ssize_t image, row, column, top, left, first, v
        cdef int lanes, i
        cdef bint distant_x = is_distant(&x, x.data, frame)
        cdef bint distant_out = is_distant(&out, out.data, frame)
        cdef Patch patch
        cdef vec bias
        x.data = locate(frame, x.data)
        list_targets(whole, &out, 2, COLUMNS, epilogue.pooling, 2, COLUMNS)
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                top, targets = 2 * row >> shift, whole
                if top + (2 >> shift) > out.height:
                    list_targets(part, &out, 2, COLUMNS, epilogue.pooling, 1, COLUMNS)
                    targets = part
                patch.top = 2 * row * down.stride - down.before
                for column in range(block.column, block.column + block.columns):
                    # The last tile overlaps the one before.
                    left = min(COLUMNS * column >> shift, out.width - (COLUMNS >> shift))
                    first = (left << shift) * stride - across.before
                    patch.corner = x.data + pixel_offset(&x, image, patch.top, first)
                    patch.padded_left = first < 0
                    patch.padded_right = first + (COLUMNS - 1) * stride + 3 > x.width
                    if distant_x:
                        fetch_below(step, &x, &down, &patch)
                    for v in range(self.weights.count):
                        lanes = min(out.channels - v * LANES, LANES)
                        here = shifted(epilogue, pixel_offset(&out, image, top, left), v * LANES)
                        patch.weights = weights + v * self.weights.panel_step
                        if distant_out:
                            fetch_targets(&here, whole, (2 >> shift) * out.row_step)
                        for i in range(2 * COLUMNS):
                            sums[i] = splat(0)
                        add_filter(step, stride, sums, &x, &down, patch)
                        bias = bias_at(&here, 0, lanes)
                        for i in range(2 * COLUMNS):
                            done[i] = sums[i] + bias
                        emit(2 * COLUMNS, 1, True, done, &here, targets, lanes)
