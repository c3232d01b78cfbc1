# Depthwise convolution, and the dense 3x3 one that a network begins with. With so few products for
# each number read, even one copy to a band would show, so tiles of two rows read the input in
# place, look for its edges themselves, and share each pixel among the windows that cover it.

cdef enum:
    MAX_COLUMNS = 8
    MAX_SPAN = 17  # input columns under a tile of the widest unrolled filter


cdef inline int tile_columns(bint dense) noexcept nogil:
    return 2 * TILE_VECTORS if dense else 4


cdef struct Patch:
    # The input under one tile, for one vector of channels.
    const real* corner  # which may lie in the padding
    const real* weights
    Py_ssize_t top, left


cdef inline vec pixel_at(int step, bint edge, const Image* x, const real* row, Py_ssize_t left,
                         Py_ssize_t column, int lanes) noexcept nogil:
    if edge and (row == NULL or <size_t>(left + column) >= <size_t>x.width):
        return splat(0)
    if step:
        return splat(row[column * step])
    return load_some(row + column * x.pixel_step, lanes if edge else LANES)


cdef inline void add_filter(int step, int width, int stride, bint edge, vec* sums, const Image* x,
                            const Axis* down, const Axis* across, Patch patch,
                            int lanes) noexcept nogil:
    """Add a tile's products, by window. With a constant `width`, each pixel is loaded once.

    `step` is 0 for a depthwise filter, and for a dense one it is the input's pixel step.
    """
    cdef vec[MAX_SPAN] pixels
    cdef const real* rows[2]
    cdef Py_ssize_t channel, tap_row, tap, below
    cdef int r, c, columns = tile_columns(step)
    for channel in range(x.channels if step else 1):
        for tap_row in range(width if step else down.kernel):
            for r in range(2):
                below = r * down.stride + tap_row * down.dilation
                rows[r] = patch.corner + channel * x.channel_step + below * x.row_step
                if edge and <size_t>(patch.top + below) >= <size_t>x.height:
                    rows[r] = NULL
            if width:
                for r in range(2):
                    for c in range((columns - 1) * stride + width):
                        pixels[c] = pixel_at(step, edge, x, rows[r], patch.left, c, lanes)
                    for tap in range(width):
                        for c in range(columns):
                            add_product(&sums[by_window(r, c, columns)], pixels[c * stride + tap],
                                        &patch, tap)
            else:
                for tap in range(across.kernel):
                    for c in range(2 * columns):
                        r = c // columns
                        add_product(&sums[by_window(r, c % columns, columns)], pixel_at(
                            step, edge, x, rows[r], patch.left,
                            c % columns * across.stride + tap * across.dilation, lanes
                        ), &patch, tap)
            patch.weights += (width or across.kernel) * LANES


cdef inline void add_product(vec* total, vec pixel, const Patch* patch,
                             Py_ssize_t tap) noexcept nogil:
    total[0] = madd(pixel, load(patch.weights + tap * LANES), total[0])


cdef inline void fetch_below(int step, int stride, const Image* x, const Axis* down,
                             const Patch* patch, const Epilogue* epilogue,
                             const Py_ssize_t* targets, Py_ssize_t below) noexcept nogil:
    """Ask for what the tile under this one will be the first to touch."""
    cdef const real* row
    cdef Py_ssize_t r, channel
    cdef int c, columns = tile_columns(step)
    for r in range(2 * down.stride):
        row = patch.corner + (reach(down, 2) + r) * x.row_step
        if step:
            for channel in range(x.channels):
                prefetch(row + channel * (x.channel_step if step == 1 else LANES), 0, 2)
        else:
            for c in range(columns * stride):
                prefetch(row + c * x.pixel_step, 0, 2)
    for c in range(columns // 2 if epilogue.pooling else 2 * columns):
        prefetch(epilogue.out + below + targets[c], 0, 2)
        if epilogue.gate:
            prefetch(epilogue.gate + below + targets[c], 0, 2)


@cython.final
cdef class Stencil(Kernel):
    """Takes weights of [1, vector, input channel if `dense`, filter row and column, LANES].

    A task takes one `block` of tiles and one of `splits` shares of the channels.
    """

    cdef Image x, out
    cdef Axis down, across
    cdef Panels weights
    cdef Epilogue epilogue
    cdef Grid grid
    cdef bint dense, distant
    cdef Py_ssize_t splits

    def __init__(self, x, weights, out, epilogue, bint dense, window, block, splits):
        self.x, self.out, self.dense = image_of(x), channels_last(out), dense
        self.weights, self.epilogue = panels_of(weights, out.shape[3]), epilogue_of(out, epilogue)
        self.down, self.across = axis_of(window, 0), axis_of(window, 1)
        require(x.shape[0] == out.shape[0] and splits > 0, "equal batches")
        if dense:
            self.x.pixel_step = self.x.pixel_step if self.x.width > 1 else 1
            require(window[0] == (3, 3) and self.across.dilation == 1 and self.across.stride <= 2
                    and self.x.pixel_step in (1, 3), "a 3x3 filter on planes or on RGB pixels")
        else:
            require(x.shape[3] == out.shape[3] and self.x.channel_step == 1, "equal channels, last")
        taps = self.down.kernel * self.across.kernel * (x.shape[3] if dense else 1)
        require(weights.shape[2:] == (taps, LANES) and weights.flags.c_contiguous,
                "a vector of weights for each tap")
        scale = 2 if self.epilogue.pooling else 1
        self.grid = grid_of(self.out.count, ceil_div(self.out.height * scale, 2),
                            ceil_div(self.out.width * scale, tile_columns(dense)), block)
        self.splits, self.distant = splits, x.nbytes + out.nbytes > 4 * CACHED_BYTES
        self.tasks = self.grid.blocks * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task // self.splits)
        cdef Py_ssize_t split = task % self.splits
        cdef int width = self.across.kernel if self.across.dilation == 1 else 0
        cdef int stride = self.across.stride
        if self.dense and self.x.pixel_step == 1 and stride == 1:
            self.run_block(1, 3, 1, block, split, frame)
        elif self.dense and self.x.pixel_step == 1:
            self.run_block(1, 3, 2, block, split, frame)
        elif self.dense and stride == 1:
            self.run_block(3, 3, 1, block, split, frame)
        elif self.dense:
            self.run_block(3, 3, 2, block, split, frame)
        elif width == 3 and stride == 1:
            self.run_block(0, 3, 1, block, split, frame)
        elif width == 3 and stride == 2:
            self.run_block(0, 3, 2, block, split, frame)
        elif width == 5 and stride == 1:
            self.run_block(0, 5, 1, block, split, frame)
        elif width == 5 and stride == 2:
            self.run_block(0, 5, 2, block, split, frame)
        elif width == 7 and stride == 1:
            self.run_block(0, 7, 1, block, split, frame)
        else:
            self.run_block(0, 0, 0, block, split, frame)

    cdef inline void run_block(self, int step, int width, int stride, Block block,
                               Py_ssize_t split, const Frame* frame) noexcept nogil:
        cdef Image x = self.x, out = self.out
        cdef Axis down = self.down, across = self.across
        cdef Epilogue epilogue = located(self.epilogue, frame), here
        cdef const real* weights = locate(frame, self.weights.data)
        cdef int shift = 1 if epilogue.pooling else 0
        cdef Py_ssize_t[2 * MAX_COLUMNS] whole, part
        cdef const Py_ssize_t* targets
        cdef vec[2 * MAX_COLUMNS] sums
        cdef Py_ssize_t first = share(self.weights.count, split, self.splits)
        cdef Py_ssize_t last = share(self.weights.count, split + 1, self.splits)
        cdef Py_ssize_t image, row, column, top, left, v
        cdef int lanes, i, columns = tile_columns(step)
        cdef bint inside
        cdef Patch patch
        cdef vec bias
        x.data = locate(frame, x.data)
        list_targets(whole, &out, 2, columns, epilogue.pooling, 2, columns)
        for image in range(block.image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                for column in range(block.column, block.column + block.columns):
                    top, left, targets = 2 * row >> shift, columns * column >> shift, whole
                    if top + (2 >> shift) > out.height or left + (columns >> shift) > out.width:
                        list_targets(part, &out, 2, columns, epilogue.pooling,
                                     out.height - top, out.width - left)
                        targets = part
                    patch.top = 2 * row * down.stride - down.before
                    patch.left = columns * column * across.stride - across.before
                    inside = is_inside(&down, 2 * row, 2, x.height) and is_inside(
                        &across, columns * column, columns, x.width)
                    for v in range(first, last):
                        lanes = min(out.channels - v * LANES, LANES)
                        here = shifted(epilogue, pixel_offset(&out, image, top, left), v * LANES)
                        patch.corner = x.data + pixel_offset(&x, image, patch.top, patch.left)
                        patch.corner += 0 if step else v * LANES
                        patch.weights = weights + v * self.weights.panel_step
                        if self.distant:
                            fetch_below(step, stride or across.stride, &x, &down, &patch, &here,
                                        whole, (2 >> shift) * out.row_step)
                        for i in range(2 * columns):
                            sums[i] = splat(0)
                        if inside and (step or lanes == LANES):
                            add_filter(step, width, stride, False, sums, &x, &down, &across, patch,
                                       lanes)
                        else:
                            add_filter(step, width, stride, True, sums, &x, &down, &across, patch,
                                       lanes)
                        bias = bias_at(&here, 0, lanes)
                        for i in range(2 * columns):
                            sums[i] = sums[i] + bias
                        emit(2 * columns, 1, True, sums, &here, targets, lanes)
