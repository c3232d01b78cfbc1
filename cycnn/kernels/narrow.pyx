# Convolution to a few channels, which would leave most lanes idle. Here vectors run along the rows
# of planes instead, and it is the weights that are broadcast.

cdef inline void narrow_tile(int outputs, int count, vec* sums, const real* source,
                             const Py_ssize_t* starts, const Py_ssize_t* taps,
                             Py_ssize_t depth, const real* weights) noexcept nogil:
    cdef const real* pixels[MAX_ROWS]
    cdef vec row
    cdef Py_ssize_t k
    cdef int i, o
    for i in range(count):
        pixels[i] = source + starts[i]
    for k in range(depth):
        for i in range(count):
            row = load_once(pixels[i] + taps[k])
            for o in range(outputs):
                sums[i * outputs + o] = madd(row, splat(weights[k * outputs + o]),
                                             sums[i * outputs + o])


cdef bint has_dense_rows(const Image* image, const Sweep* sweep) noexcept:
    return (image.pixel_step == 1 or image.width == 1) and sweep.across.stride == 1


cdef inline Block in_vectors(Block block) noexcept nogil:
    block.columns = ceil_div(block.columns, LANES)
    return block


@cython.final
cdef class Narrow(Kernel):
    """Takes weights of [filter row, column and channel, 1 to 4 outputs], and writes planes."""

    cdef Sweep sweep
    cdef Image out
    cdef const real* weights
    cdef Epilogue epilogue
    cdef Py_ssize_t[::1] taps, planes
    cdef Py_ssize_t starts_offset, targets_offset

    def __init__(self, x, const real[:, ::1] weights, out, epilogue, window, block):
        self.out, self.epilogue = image_of(out), epilogue_of(out, epilogue)
        self.sweep = sweep_of(self, x, window, self.out.height, self.out.width, block, PLANES)
        self.taps, self.weights = taps_of(&self.sweep, x.shape[3]), &weights[0, 0]
        require(x.shape[0] == out.shape[0] and has_dense_rows(&self.out, &self.sweep)
                and not self.epilogue.pooling, "plain, dense rows")
        require(2 * weights.shape[0] == self.taps.shape[0]
                and weights.shape[1] == self.out.channels <= 4, "a few weights for each tap")
        self.planes = offsets([self.out.channels], [self.out.channel_step])
        self.starts_offset = self.reserve(table_bytes(&self.sweep.grid) + 64)
        self.targets_offset = self.reserve(table_bytes(&self.sweep.grid))
        self.tasks = self.sweep.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.sweep.grid, task)
        if self.out.channels == 1:
            self.run_block(1, 8, block, frame)
        elif self.out.channels == 2:
            self.run_block(2, 4, block, frame)
        elif self.out.channels == 3:
            self.run_block(3, TILE_VECTORS + 1, block, frame)
        else:
            self.run_block(4, TILE_VECTORS, block, frame)

    cdef inline void run_block(self, int outputs, int count, Block block,
                               const Frame* frame) noexcept nogil:
        cdef Py_ssize_t* starts = <Py_ssize_t*>(frame.scratch + self.starts_offset)
        cdef Py_ssize_t* targets = <Py_ssize_t*>(frame.scratch + self.targets_offset)
        cdef Image x = input_under(&self.sweep, block, 0, self.sweep.source.channels, frame)
        cdef Epilogue epilogue = shifted(
            located(self.epilogue, frame),
            pixel_offset(&self.out, block.image, block.row, block.column), 0), here
        cdef const real* weights = locate(frame, self.weights)
        cdef Py_ssize_t total = list_pixels(starts, in_vectors(block), &x, self.sweep.down.stride,
                                            LANES)
        cdef Py_ssize_t first = 0, left = block.columns, depth = self.taps.shape[0] // 2
        cdef vec[MAX_SUMS] sums, finished
        cdef int i
        list_pixels(targets, in_vectors(block), &self.out, 1, LANES)
        for i in range(count):
            starts[total + i] = 0  # for the last tile's spare rows
        while first < total:
            for i in range(count * outputs):
                sums[i] = splat(0)
            narrow_tile(outputs, count, sums, x.data, starts + first, &self.taps[depth], depth,
                        weights)
            for i in range(count * outputs):
                finished[i] = sums[i] + splat(epilogue.bias[i % outputs] if epilogue.bias else 0)
            for i in range(min(count, total - first)):
                here = shifted(epilogue, targets[first + i], 0)
                emit(outputs, 1, False, &finished[i * outputs], &here, &self.planes[0],
                     min(left, LANES))
                left = left - LANES if left > LANES else block.columns
            first += count


@cython.final
cdef class NarrowGradient(ConvGradient):
    """Leaves a sum in every lane: [chunk, 1, filter row, column and channel, output and lane]."""

    def __init__(self, x, dy, out, groups, width, window, block, splits):
        self.bind(x, dy, out, 1, LANES, window, block, splits, PLANES)
        require(has_dense_rows(&self.dy, &self.sweep) and splits == 1, "dense rows")

    cdef void add_block(self, Product* product, Epilogue epilogue, Block block, Py_ssize_t split,
                        const Frame* frame) noexcept nogil:
        cdef Image x = input_under(&self.sweep, block, 0, self.sweep.source.channels, frame)
        cdef real* panel = <real*>(frame.scratch + self.panel_offset)
        cdef const real* dy
        cdef Py_ssize_t output, image, row, v, k
        product.depth = list_pixels(<Py_ssize_t*>product.taps, in_vectors(block), &x,
                                    self.sweep.down.stride, LANES)
        product.source, product.weights = x.data, panel
        product.columns = product.weight_step = LANES
        for output in range(self.dy.channels):
            k = 0
            for image in range(block.image, block.image + block.images):
                for row in range(block.row, block.row + block.rows):
                    dy = locate(frame, self.dy.data) + output * self.dy.channel_step + pixel_offset(
                        &self.dy, image, row, block.column)
                    for v in range(ceil_div(block.columns, LANES)):
                        store(panel + k * LANES, load_some(
                            dy + v * LANES, min(block.columns - v * LANES, LANES)))
                        k += 1
            product.epilogue = shifted(epilogue, 0, output * LANES)
            multiply(product)
