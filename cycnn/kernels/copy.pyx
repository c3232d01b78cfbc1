# Moving numbers between layouts: transposing, packing, padding and broadcasting are all one copy.

cdef struct Plane:
    real* data
    Py_ssize_t row_step, column_step


cdef inline void copy_row(real* to, const real* source, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    if count <= LANES:
        store_some(to, load_some(source, count), count)
        return
    for i in range((count - 1) // LANES):
        store(to + i * LANES, load(source + i * LANES))
    store(to + count - LANES, load(source + count - LANES))


cdef inline vec load_every_other(const real* source) noexcept nogil:
    """Nothing is read past the last number wanted."""
    return even_then_odd(load(source), load(source + LANES - 1))


cdef inline void copy_every_other(real* to, const real* source, Py_ssize_t count) noexcept nogil:
    """For a vector or more."""
    cdef Py_ssize_t v, i
    for v in range(ceil_div(count, LANES)):
        i = min(v * LANES, count - LANES)
        store(to + i, load_every_other(source + 2 * i))


cdef inline void fill_row(real* to, vec value, Py_ssize_t count) noexcept nogil:
    cdef Py_ssize_t i
    cdef int lanes = min(count, LANES)
    for i in range((count - 1) // LANES):
        store(to + i * LANES, value)
    store_some(to + count - lanes, value, lanes)


cdef inline void transpose_by_zips(bint groups, int count, int step, vec* square) noexcept nogil:
    """Zipping each of `count` vectors with the one half of them on, log2(count) times."""
    cdef vec[LANES] zipped
    cdef int i, merged = 1
    while merged < count:
        for i in range(count // 2):
            zipped[2 * i] = zip_low(groups, square[i * step], square[(i + count // 2) * step])
            zipped[2 * i + 1] = zip_high(groups, square[i * step], square[(i + count // 2) * step])
        for i in range(count):
            square[i * step] = zipped[i]
        merged *= 2


cdef inline void transpose_square(int rows, int columns, real* to, Py_ssize_t to_step,
                                  const real* source, Py_ssize_t source_step) noexcept nogil:
    """Each small square of groups is transposed where it is, and then they change places."""
    cdef vec[LANES] square
    cdef int i
    for i in range(LANES):
        square[i] = load_some(source + i * source_step, rows) if i < columns else splat(0)
    for i in range(LANES // GROUP):
        transpose_by_zips(False, GROUP, 1, square + i * GROUP)
    for i in range(GROUP):
        transpose_by_zips(True, LANES // GROUP, GROUP, square + i)
    for i in range(LANES):
        if i < rows:
            store_some(to + i * to_step, square[i], columns)


cdef void transpose_plane(real* to, Py_ssize_t to_step, const real* source, Py_ssize_t source_step,
                          Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """A cache line is read whole while it is there: a power-of-two step would soon evict it."""
    cdef int height = min(rows, LANES), width = min(columns, LANES), line = elements(64)
    cdef Py_ssize_t down, across, r, c, i, end
    for down in range(ceil_div(rows, line)):
        end = min((down + 1) * line, rows)
        for across in range(ceil_div(columns, LANES)):
            r, c = down * line, min(across * LANES, columns - width)  # the last squares overlap
            for i in range(width if columns > 32 else 0):  # the hardware follows only so many rows
                prefetch(source + (c + i) * source_step + r + 2 * line, 0, 2)
            while r < end:
                r = min(r, rows - height)
                if height == width == LANES:
                    transpose_square(LANES, LANES, to + r * to_step + c, to_step,
                                     source + c * source_step + r, source_step)
                else:
                    transpose_square(height, width, to + r * to_step + c, to_step,
                                     source + c * source_step + r, source_step)
                r += LANES


cdef inline void copy_numbers(Plane to, Plane source, Py_ssize_t rows,
                              Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t _, c
    for _ in range(rows):
        for c in range(columns):
            to.data[c * to.column_step] = source.data[c * source.column_step]
        to.data += to.row_step
        source.data += source.row_step


cdef void copy_plane(Plane to, Plane source, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    cdef Py_ssize_t r
    if (rows > 1 and to.row_step == columns * to.column_step
            and source.row_step == columns * source.column_step):
        rows, columns = 1, rows * columns
    if columns == 2:  # parts of vectors are slower to move than so few numbers
        copy_numbers(to, source, rows, 2)
    elif columns == 3:
        copy_numbers(to, source, rows, 3)
    elif to.column_step == 1 and source.column_step == 1:
        for r in range(rows):
            copy_row(to.data + r * to.row_step, source.data + r * source.row_step, columns)
    elif to.column_step == 1 and source.column_step == 0:
        for r in range(rows):
            fill_row(to.data + r * to.row_step, splat(source.data[r * source.row_step]), columns)
    elif to.column_step == 1 and source.column_step == 2 and columns >= LANES:
        for r in range(rows):
            copy_every_other(to.data + r * to.row_step, source.data + r * source.row_step, columns)
    elif to.column_step == 1 and source.row_step == 1 and min(rows, columns) > LANES // 4:
        transpose_plane(to.data, to.row_step, source.data, source.column_step, rows, columns)
    else:
        if rows > columns and columns < 8:  # the longer loop goes inside
            rows, columns = columns, rows
            to.row_step, to.column_step = to.column_step, to.row_step
            source.row_step, source.column_step = source.column_step, source.row_step
        copy_numbers(to, source, rows, columns)


cdef enum:
    RANK = 6


cdef struct Strided:
    # Four outer axes of planes.
    real* data
    Py_ssize_t[RANK] shape, steps


cdef Strided strided_of(const real[:, :, :, :, :, :] array) noexcept:
    cdef Strided strided
    cdef int axis
    strided.data = <real*>&array[0, 0, 0, 0, 0, 0]
    for axis in range(RANK):
        strided.shape[axis], strided.steps[axis] = array.shape[axis], elements(array.strides[axis])
    return strided


cdef Grid grid_of_planes(shape, block) except *:
    return grid_of(shape[0] * shape[1] * shape[2] * shape[3], shape[4], shape[5], block)


cdef inline Plane plane_at(const Strided* array, const Frame* frame, Py_ssize_t index,
                           Py_ssize_t row, Py_ssize_t column) noexcept nogil:
    cdef Plane plane = Plane(locate(frame, array.data), array.steps[4], array.steps[5])
    cdef int axis = 3
    plane.data += row * plane.row_step + column * plane.column_step
    while index:
        plane.data += index % array.shape[axis] * array.steps[axis]
        index //= array.shape[axis]
        axis -= 1
    return plane


@cython.final
cdef class Copy(Kernel):
    """Copies between any two layouts. A task takes one `block` of planes, rows and columns."""

    cdef Strided source, out
    cdef Grid grid

    def __init__(self, source, out, block):
        require(source.shape == out.shape, "equal shapes")
        self.grid = grid_of_planes(out.shape, block)
        self.source, self.out = strided_of(source), strided_of(out)
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Py_ssize_t plane
        for plane in range(block.image, block.image + block.images):
            copy_plane(plane_at(&self.out, frame, plane, block.row, block.column),
                       plane_at(&self.source, frame, plane, block.row, block.column),
                       block.rows, block.columns)


@cython.final
cdef class Widen(Kernel):
    """Turns bytes into numbers."""

    cdef const unsigned char* source
    cdef real* out
    cdef Py_ssize_t size

    def __init__(self, const unsigned char[::1] source, real[::1] out, Py_ssize_t tasks):
        require(source.shape[0] == out.shape[0] > 0 and tasks > 0, "equal sizes above zero")
        self.source, self.out, self.size, self.tasks = &source[0], &out[0], out.shape[0], tasks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef const unsigned char* source = <unsigned char*>locate(frame, self.source)
        cdef real* out = locate(frame, self.out)
        cdef Py_ssize_t i
        for i in range(share(self.size, task, self.tasks), share(self.size, task + 1, self.tasks)):
            out[i] = source[i]
