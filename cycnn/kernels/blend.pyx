@cython.final
cdef class Blend(Kernel):
    """Makes each row of `out` a weighted sum of a few rows of `x`: resizing, and its gradient.

    Row i sums the terms from `starts[i]` to `starts[i + 1]`, each a row in `indices` times a number
    in `weights`. A task takes one `block` of output pixels.
    """

    cdef Image x, out
    cdef const Py_ssize_t[::1] starts, indices
    cdef const real[::1] weights
    cdef Grid grid

    def __init__(self, x, out, starts, indices, weights, block):
        self.x, self.out = channels_last(x), channels_last(out)
        self.starts, self.indices, self.weights = starts, indices, weights
        require(x.shape[0] == out.shape[0] and x.shape[2:] == out.shape[2:], "rows of one shape")
        require(len(starts) == self.out.height + 1 and len(indices) == len(weights)
                and (np.diff(starts, prepend=0, append=len(indices)) >= 0).all()
                and ((0 <= indices) & (indices < self.x.height)).all(), "terms that exist")
        self.grid = grid_of(self.out.count, self.out.height, self.out.width, block)
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef const real* x = locate(frame, self.x.data)
        cdef real* out = locate(frame, self.out.data)
        cdef Py_ssize_t image = block.image, row, column
        if self.out.width == self.out.channels == 1:
            while image + 4 <= block.image + block.images:
                self.blend_numbers(x, out, image, block)
                image += 4
        for image in range(image, block.image + block.images):
            for row in range(block.row, block.row + block.rows):
                for column in range(block.column, block.column + block.columns):
                    self.blend_pixel(x + pixel_offset(&self.x, image, 0, column),
                                     out + pixel_offset(&self.out, image, row, column), row)

    cdef inline void blend_numbers(self, const real* x, real* out, Py_ssize_t image,
                                   Block block) noexcept nogil:
        """Along the fastest axis a row is one number. Four images share each look at the tables."""
        cdef Py_ssize_t x_step = self.x.image_step, out_step = self.out.image_step, row, term
        cdef const real* source
        cdef vec[4] sums
        cdef int i
        x, out = x + image * x_step, out + pixel_offset(&self.out, image, block.row, 0)
        for row in range(block.row, block.row + block.rows):
            for i in range(4):
                sums[i] = splat(0)
            for term in range(self.starts[row], self.starts[row + 1]):
                source = x + self.indices[term] * self.x.row_step
                for i in range(4):
                    sums[i] = madd(splat(source[i * x_step]), splat(self.weights[term]), sums[i])
            for i in range(4):
                out[i * out_step] = first_lane(sums[i])
            out += self.out.row_step

    cdef inline void blend_pixel(self, const real* x, real* out, Py_ssize_t row) noexcept nogil:
        cdef Py_ssize_t done = 0, channels = self.out.channels
        if channels < LANES:
            self.blend_vectors(1, channels, x, out, row)
            return
        while done + 4 * LANES <= channels:
            self.blend_vectors(4, LANES, x + done, out + done, row)
            done += 4 * LANES
        while done < channels:
            done = min(done, channels - LANES)  # the last vector overlaps the one before
            self.blend_vectors(1, LANES, x + done, out + done, row)
            done += LANES

    cdef inline void blend_vectors(self, int vectors, int lanes, const real* x, real* out,
                                   Py_ssize_t row) noexcept nogil:
        cdef vec[4] sums
        cdef const real* source
        cdef Py_ssize_t term
        cdef int v
        for v in range(vectors):
            sums[v] = splat(0)
        for term in range(self.starts[row], self.starts[row + 1]):
            source = x + self.indices[term] * self.x.row_step
            for v in range(vectors):
                sums[v] = madd(load_some(source + v * LANES, lanes), splat(self.weights[term]),
                               sums[v])
        for v in range(vectors):
            store_some(out + v * LANES, sums[v], lanes)
