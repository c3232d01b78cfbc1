# Convolution with vectors along the rows of planes, in which it is the weights that are broadcast.
# It suits a few output channels, which would leave most lanes idle, and work on a caller's planes
# that is too light to repay turning them to channels-last and back.

cdef enum:
    MAX_OUTPUTS = 4  # of a tile


cdef inline void narrow_tile(int outputs, int count, const Product* product, Py_ssize_t first,
                             Py_ssize_t plane_step) noexcept nogil:
    """Here a product's rows are vectors of `columns` pixels, and its weights [output, depth]."""
    cdef const real* pixels[MAX_ROWS]
    cdef vec[MAX_SUMS] sums, done
    cdef vec[MAX_ROWS] rows
    cdef Py_ssize_t[MAX_SUMS] targets
    cdef const real* bias = product.epilogue.bias
    cdef Py_ssize_t k
    cdef int n, i, o
    for n in range(count * outputs):
        sums[n] = splat(0)
    for i in range(count):
        pixels[i] = product.source + product.starts[first + i]
    for k in range(product.depth):
        for n in range(count * outputs):  # the tile's shorter side stays in registers
            i = n % count if count < outputs else n // outputs
            o = n // count if count < outputs else n % outputs
            if o == 0:
                rows[i] = load_once(pixels[i] + product.taps[k])
            sums[o * count + i] = madd(rows[i], splat(product.weights[o * product.depth + k]),
                                       sums[o * count + i])
    for n in range(count * outputs):
        done[n] = sums[n] + splat(bias[n // count] if bias else 0)
        targets[n] = product.targets[first + n % count] + n // count * plane_step
    finish_tile(count * outputs, 1, False, done, &product.epilogue, 0, targets, product.columns)
    store_tile(count * outputs, 1, False, done, product.epilogue.out, targets, product.columns)


cdef inline void narrow_rows(int outputs, int count, const Product* product,
                             Py_ssize_t plane_step) noexcept nogil:
    cdef Py_ssize_t tile
    for tile in range(ceil_div(product.rows, count)):
        narrow_tile(outputs, count, product, tile * count, plane_step)


cdef void multiply_narrow(int outputs, const Product* product,
                          Py_ssize_t plane_step) noexcept nogil:
    if outputs == 1:
        narrow_rows(1, MAX_ROWS, product, plane_step)
    elif outputs == 2:
        narrow_rows(2, 4, product, plane_step)
    elif outputs == 3:
        narrow_rows(3, 4, product, plane_step)
    else:
        narrow_rows(4, TILE_VECTORS + 1, product, plane_step)


cdef Py_ssize_t list_vectors(Py_ssize_t* table, Block block, const Image* image,
                             Py_ssize_t row_stride) noexcept nogil:
    """A row's last vector overlaps the one before. The last of all fills up the last tile."""
    cdef Py_ssize_t total = list_pixels(table, in_vectors(block), image, row_stride, LANES)
    cdef Py_ssize_t across = ceil_div(block.columns, LANES), i
    for i in range(block.images * block.rows if across > 1 else 0):
        table[(i + 1) * across - 1] -= across * LANES - block.columns
    for i in range(MAX_ROWS):
        table[total + i] = table[total - 1]
    return total


cdef bint has_dense_rows(const Image* image, const Sweep* sweep) noexcept:
    return (image.pixel_step == 1 or image.width == 1) and sweep.across.stride == 1


cdef inline Block in_vectors(Block block) noexcept nogil:
    block.columns = ceil_div(block.columns, LANES)
    return block


@cython.final
cdef class Narrow(Kernel):
    """Takes weights of [group, output, filter row, column and channel], and writes planes.

    A task takes one `block` of output pixels and one of `splits` shares of the outputs.
    """

    cdef Sweep sweep
    cdef Image out
    cdef const real[:, :, ::1] weights
    cdef Epilogue epilogue
    cdef Py_ssize_t[::1] taps
    cdef Py_ssize_t splits, starts_offset, targets_offset

    def __init__(self, x, weights, out, epilogue, window, block, splits):
        groups, outputs, depth = weights.shape
        inputs = x.shape[3] // groups
        self.weights, self.out, self.epilogue = weights, image_of(out), epilogue_of(out, epilogue)
        self.sweep = sweep_of(self, x[..., :inputs], window, self.out.height, self.out.width, block,
                              PLANES)
        self.sweep.source.channel_step = image_of(x).channel_step
        # Planes that are read again and again could fall in a few cache sets.
        self.sweep.in_place &= outputs <= MAX_OUTPUTS
        self.taps = taps_of(&self.sweep, inputs)
        require(x.shape[0] == out.shape[0] and has_dense_rows(&self.out, &self.sweep)
                and not self.epilogue.pooling and splits > 0, "plain, dense rows")
        require((2 * depth, groups * inputs, groups * outputs)
                == (self.taps.shape[0], x.shape[3], out.shape[3]), "weights for each tap")
        table_bytes = block_size(&self.sweep.grid) * sizeof(Py_ssize_t) + 64
        self.starts_offset = self.reserve(table_bytes)
        self.targets_offset = self.reserve(table_bytes)
        self.splits, self.tasks = splits, self.sweep.grid.blocks * splits

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.sweep.grid, task % self.sweep.grid.blocks)
        cdef Py_ssize_t split = task // self.sweep.grid.blocks
        cdef Py_ssize_t inputs = self.sweep.source.channels, outputs = self.weights.shape[1]
        cdef Py_ssize_t* starts = <Py_ssize_t*>(frame.scratch + self.starts_offset)
        cdef Py_ssize_t* targets = <Py_ssize_t*>(frame.scratch + self.targets_offset)
        cdef bint staged = is_staged(&self.sweep, block)
        cdef const real* weights = locate(frame, &self.weights[0, 0, 0])
        cdef Epilogue epilogue = shifted(
            located(self.epilogue, frame),
            pixel_offset(&self.out, block.image, block.row, block.column), 0)
        cdef Py_ssize_t output = share(self.out.channels, split, self.splits)
        cdef Py_ssize_t end = share(self.out.channels, split + 1, self.splits), group_end = 0, some
        cdef Product product
        product.depth, product.columns = self.weights.shape[2], min(block.columns, LANES)
        product.starts, product.targets = starts, targets
        product.taps = &self.taps[product.depth if staged else 0]
        product.rows = list_vectors(targets, block, &self.out, 1)
        list_vectors(starts, block, &self.sweep.band if staged else &self.sweep.source,
                     self.sweep.down.stride)
        while output < end:
            if output >= group_end:
                group_end = min((output // outputs + 1) * outputs, end)
                product.source = input_under(&self.sweep, block, output // outputs * inputs, inputs,
                                             frame).data
            some = min(group_end - output, MAX_OUTPUTS)
            product.weights = weights + output * product.depth
            product.epilogue = shifted(epilogue, output * (self.out.channel_step - 1), output)
            multiply_narrow(some, &product, self.out.channel_step)
            output += some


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
