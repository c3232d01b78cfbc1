# What every kernel is, and the index arithmetic that they share.

cdef extern from * nogil:
    bint likely(bint condition)  # Cython defines it
    bint unlikely(bint condition)


cdef struct Region:
    # Kernels bind to placeholder arrays. Each call says where those really are, so one program
    # serves many threads at once and reads the caller's arrays without a copy.
    size_t start, size
    char* actual


cdef struct Frame:
    const Region* regions
    Py_ssize_t region_count
    char* scratch  # this thread's own
    bint* halted
    const Frame* outer  # the call's, if this one is a chain's


cdef real* locate(const Frame* frame, const void* bound) noexcept nogil:
    """Where an address that was bound at construction lies in this call."""
    cdef const Region* region
    while frame and bound:
        region = region_of(frame, bound)
        if region:
            return <real*>(region.actual + (<size_t>bound - region.start))
        frame = frame.outer
    return <real*>bound


cdef inline const Region* region_of(const Frame* frame, const void* bound) noexcept nogil:
    cdef Py_ssize_t i
    for i in range(frame.region_count):
        if <size_t>bound - frame.regions[i].start < frame.regions[i].size:
            return &frame.regions[i]
    return NULL


cdef class Kernel:
    """One step of a program, cut into tasks that may run in any order on any thread.

    A constructor checks every size. `run` never allocates, raises or starts threads.
    """

    cdef readonly Py_ssize_t tasks, scratch_bytes

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        pass

    cdef Py_ssize_t reserve(self, Py_ssize_t size) noexcept:
        """Set aside bytes of scratch, with a cache line for stores that round up to a vector."""
        cdef Py_ssize_t offset = self.scratch_bytes
        self.scratch_bytes += round_up(size, 64) + 64
        return offset


cdef int require(bint holds, str what) except -1:
    if not holds:
        raise ValueError(f"a kernel requires {what}")
    return 0


cdef inline Py_ssize_t ceil_div(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return (a + b - 1) // b


cdef inline Py_ssize_t round_up(Py_ssize_t a, Py_ssize_t b) noexcept nogil:
    return ceil_div(a, b) * b


cdef inline Py_ssize_t elements(Py_ssize_t stride) noexcept nogil:
    return stride // <Py_ssize_t>sizeof(real)


cdef inline Py_ssize_t share(Py_ssize_t total, Py_ssize_t part, Py_ssize_t parts) noexcept nogil:
    """Where one of several near-equal parts begins."""
    return total * part // parts


cdef Py_ssize_t[::1] offsets(shape, steps):
    """The offset of each element of a strided array, in row order."""
    cdef Py_ssize_t[::1] table = np.zeros(prod(shape), np.intp)
    cdef Py_ssize_t size, step, i, filled = 1
    for size, step in zip(shape[::-1], steps[::-1]):
        for i in range(filled, filled * size):
            table[i] = table[i - filled] + step
        filled *= size
    return table


cdef struct Block:
    Py_ssize_t image, images, row, rows, column, columns


cdef struct Grid:
    # A stack of planes, cut into blocks.
    Py_ssize_t count, height, width
    Py_ssize_t images, rows, columns  # of a whole block
    Py_ssize_t down, across, blocks


cdef Grid grid_of(Py_ssize_t count, Py_ssize_t height, Py_ssize_t width, block) except *:
    cdef Grid grid
    require(min(count, height, width) > 0 and min(block) > 0, "sizes above zero")
    grid.count, grid.height, grid.width = count, height, width
    grid.images, grid.rows, grid.columns = map(min, block, (count, height, width))
    grid.down, grid.across = ceil_div(height, grid.rows), ceil_div(width, grid.columns)
    grid.blocks = ceil_div(count, grid.images) * grid.down * grid.across
    return grid


cdef inline Py_ssize_t block_size(const Grid* grid) noexcept nogil:
    return grid.images * grid.rows * grid.columns


cdef inline Block block_at(const Grid* grid, Py_ssize_t index) noexcept nogil:
    cdef Block block
    block.column = index % grid.across * grid.columns
    block.row = index // grid.across % grid.down * grid.rows
    block.image = index // grid.across // grid.down * grid.images
    block.images = min(grid.images, grid.count - block.image)
    block.rows = min(grid.rows, grid.height - block.row)
    block.columns = min(grid.columns, grid.width - block.column)
    return block


cdef struct Image:
    # A batch of pictures in any layout. Steps count elements.
    real* data
    Py_ssize_t count, height, width, channels
    Py_ssize_t image_step, row_step, pixel_step, channel_step


cdef Image image_of(const real[:, :, :, :] array) except *:
    """Describe an array whose axes are image, row, column and channel."""
    cdef const Py_ssize_t* shape = array.shape
    require(min(shape[0], shape[1], shape[2], shape[3]) > 0, "sizes above zero")
    return Image(
        <real*>&array[0, 0, 0, 0], shape[0], shape[1], shape[2], shape[3],
        elements(array.strides[0]), elements(array.strides[1]), elements(array.strides[2]),
        elements(array.strides[3]) if shape[3] > 1 else 1)


cdef Image channels_last(const real[:, :, :, :] array) except *:
    cdef Image image = image_of(array)
    require(image.channel_step == 1, "channels that lie side by side")
    return image


cdef inline Py_ssize_t pixel_offset(const Image* image, Py_ssize_t index, Py_ssize_t row,
                                    Py_ssize_t column) noexcept nogil:
    return index * image.image_step + row * image.row_step + column * image.pixel_step
