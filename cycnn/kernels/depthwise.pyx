# Depthwise convolution: the same tables and tiles, with each lane reading a channel of its own.

cdef void multiply_lanewise(const Product* product) noexcept nogil:
    if product.columns <= LANES:
        tile_rows(1, True, product)
    else:
        tile_rows(2, True, product)


@cython.final
cdef class Depthwise(Conv):
    """Takes weights in panels of [1, panel, filter row and column, one or two vectors]."""

    def __init__(self, x, weights, out, epilogue, window, block, splits):
        self.weights = panels_of(weights, out.shape[3])
        require(x.shape[3] == out.shape[3] and self.weights.width <= 2 * LANES, "narrow panels")
        self.bind(x, out, epilogue, window, block, splits,
                  self.weights.width)
        self.taps = taps_of(&self.sweep, 1)
        require(self.taps.shape[0] == 2 * self.weights.depth, "a weight for each tap")

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.sweep.grid, task % self.sweep.grid.blocks)
        cdef Py_ssize_t split = task // self.sweep.grid.blocks
        cdef const real* weights = locate(frame, self.weights.data)
        cdef Product product
        cdef Epilogue epilogue = self.tabulate(&product, block, frame)
        cdef Py_ssize_t panel, channel
        cdef Lookahead ahead
        product.ahead = self.expect_next(&ahead, task, self.weights.count * tiles_in(product.rows),
                                         frame)
        for panel in range(share(self.weights.count, split, self.splits),
                           share(self.weights.count, split + 1, self.splits)):
            channel = panel * self.weights.width
            take_panel(&product, &self.weights, weights, 0, panel)
            product.source = input_under(&self.sweep, block, channel, product.columns, frame).data
            product.epilogue = shifted(epilogue, 0, channel)
            multiply_lanewise(&product)


@cython.final
cdef class DepthwiseGradient(ConvGradient):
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
