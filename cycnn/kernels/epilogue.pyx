# What happens to finished sums while they are still in registers.

cpdef enum Pooling:
    NO_POOL, MAX_POOL, AVERAGE_POOL  # over 2x2 windows at stride 2

cdef enum:
    MAX_SUMS = 36  # vectors in the largest tile


cdef struct Epilogue:
    # out = pool(activation(sums + bias + addend)), and zero wherever `gate` is not positive.
    # The addend and the gate are laid out like `out`.
    real* out
    const real* bias
    const real* addend
    const real* gate
    Opcode activation
    real first, second  # the activation's other operands
    Pooling pooling


cdef Epilogue epilogue_of(out, settings) except *:
    """The settings are `(bias, addend, gate, activation, first, second, pooling)`."""
    cdef Epilogue epilogue = storing(image_of(out).data, False)
    cdef const real[::1] bias = settings[0]
    epilogue.activation, epilogue.first, epilogue.second, epilogue.pooling = settings[3:]
    if bias is not None:
        require(bias.shape[0] == out.shape[3], "a bias for each channel")
        epilogue.bias = &bias[0]
    epilogue.addend = laid_out_like(out, settings[1])
    epilogue.gate = laid_out_like(out, settings[2])
    require(not (epilogue.pooling and (epilogue.addend or epilogue.gate)), "no more with pooling")
    return epilogue


cdef const real* laid_out_like(out, array) except? NULL:
    if array is None:
        return NULL
    require((array.shape, array.strides) == (out.shape, out.strides), "the output's layout")
    return image_of(array).data


cdef inline Epilogue storing(real* out, bint accumulate) noexcept nogil:
    """The epilogue that only writes its sums, or adds them to what is there."""
    cdef const real* addend = out if accumulate else NULL
    return Epilogue(out, NULL, addend, NULL, NOTHING, 0, 0, NO_POOL)


cdef inline Epilogue located(Epilogue epilogue, const Frame* frame) noexcept nogil:
    epilogue.out = locate(frame, epilogue.out)
    epilogue.bias = locate(frame, epilogue.bias)
    epilogue.addend = locate(frame, epilogue.addend)
    epilogue.gate = locate(frame, epilogue.gate)
    return epilogue


cdef inline Epilogue shifted(Epilogue epilogue, Py_ssize_t offset,
                             Py_ssize_t channel) noexcept nogil:
    epilogue.out += offset + channel
    if epilogue.bias:
        epilogue.bias += channel
    if epilogue.addend:
        epilogue.addend += offset + channel
    if epilogue.gate:
        epilogue.gate += offset + channel
    return epilogue


cdef inline Epilogue for_slice(Epilogue epilogue, Py_ssize_t index,
                               Py_ssize_t slices) noexcept nogil:
    """The epilogue of one of several slices of the depth, whose sums meet in the output."""
    if index > 0:
        epilogue.bias, epilogue.addend = NULL, epilogue.out
    if index < slices - 1:
        epilogue.activation, epilogue.gate = NOTHING, NULL
    return epilogue


cdef inline vec bias_at(const Epilogue* epilogue, int vector, int some) noexcept nogil:
    return load_some(epilogue.bias + vector * LANES, some) if epilogue.bias else splat(0)


cdef void activate(const Epilogue* epilogue, real* values, int vectors) noexcept nogil:
    cdef vec first = splat(epilogue.first), second = splat(epilogue.second)
    operate(epilogue.activation, values, values, vectors,
            Operands(<real*>&first, <real*>&second, 0, 0))


cdef Epilogue postpone(Epilogue* epilogue) noexcept:
    """Take a slow activation out of an epilogue, for `activate_block`.

    A tile's next sums would wait for its long chain of operations, which a loop overlaps.
    """
    cdef Epilogue later = storing(epilogue.out, False)
    if epilogue.activation in (SILU, SIGMOID, GELU, TANH) and not (epilogue.gate
                                                                   or epilogue.pooling):
        later.activation, epilogue.activation = epilogue.activation, NOTHING
    return later


cdef void activate_block(const Epilogue* later, const Image* out, Block block, Py_ssize_t channel,
                         Py_ssize_t channels, const Frame* frame) noexcept nogil:
    cdef Py_ssize_t run = block.columns if channels == out.pixel_step else 1, image, row, i
    cdef real* first = locate(frame, later.out) + channel
    for image in range(block.image, block.image + block.images):
        for row in range(block.row, block.row + block.rows):
            for i in range(block.columns // run):
                activate(later, first + pixel_offset(out, image, row, block.column + i),
                         run * channels // LANES)


cdef inline bint activate_if(Opcode known, int count, vec* sums,
                             const Epilogue* epilogue) noexcept nogil:
    cdef int i
    if epilogue.activation != known:
        return False
    for i in range(count):
        sums[i] = evaluate(known, sums[i], splat(epilogue.first), splat(epilogue.second))
    return True


cdef inline void finish_tile(int rows, int vectors, bint gaps, vec* sums, const Epilogue* epilogue,
                             Py_ssize_t offset, const Py_ssize_t* targets,
                             int last_lanes) noexcept nogil:
    """Apply the addend, the activation and the gate."""
    cdef const real* addend = epilogue.addend
    cdef const real* gate = epilogue.gate
    cdef real[MAX_SUMS * LANES] spilled
    cdef int i, count = rows * vectors
    if unlikely(addend != NULL):
        for i in range(count):
            sums[i] = sums[i] + beside(addend + offset, i, vectors, gaps, targets, last_lanes)
    if likely(epilogue.activation == CLAMP):
        clamp_tile(count, sums, epilogue)
    elif epilogue.activation and not (sizeof(real) == 4 and (
            activate_if(SILU, count, sums, epilogue)
            or activate_if(HARD_SWISH, count, sums, epilogue)
            or activate_if(LEAKY_RELU, count, sums, epilogue))):
        # A copy goes to the shared loop: were `sums` passed, it could not live in registers.
        for i in range(count):
            store(spilled + i * LANES, sums[i])
        activate(epilogue, spilled, count)
        for i in range(count):
            sums[i] = load(spilled + i * LANES)
    if unlikely(gate != NULL):
        for i in range(count):
            sums[i] = if_less(splat(0), beside(gate + offset, i, vectors, gaps, targets,
                                               last_lanes), sums[i], splat(0))


cdef inline void emit(int rows, int vectors, bint gaps, vec* sums, const Epilogue* epilogue,
                      const Py_ssize_t* targets, int last_lanes) noexcept nogil:
    """Finish and store a tile of pixels whose sums hold their bias already.

    Under pooling each four rows are a window, with one target. Where there may be `gaps`, a
    negative target is a pixel outside the picture.
    """
    cdef real* out = epilogue.out
    if rows % 4 == 0 and epilogue.pooling == MAX_POOL and epilogue.activation in (CLAMP, NOTHING):
        # A clamp commutes with a maximum, and has a quarter of the work after it.
        pool_tile(rows, vectors, MAX_POOL, sums)
        if epilogue.activation:
            clamp_tile(rows // 4 * vectors, sums, epilogue)
        store_tile(rows // 4, vectors, gaps, sums, out, targets, last_lanes)
        return
    finish_tile(rows, vectors, gaps, sums, epilogue, 0, targets, last_lanes)
    if rows % 4 == 0 and epilogue.pooling:
        pool_tile(rows, vectors, epilogue.pooling, sums)
        store_tile(rows // 4, vectors, gaps, sums, out, targets, last_lanes)
    else:
        store_tile(rows, vectors, gaps, sums, out, targets, last_lanes)


cdef inline int by_window(int row, int column, int width) noexcept nogil:
    """A pixel's place in a tile that is listed by 2x2 windows, as pooling needs."""
    return (row >> 1) * 2 * width + (column >> 1) * 4 + (row & 1) * 2 + (column & 1)


cdef void list_targets(Py_ssize_t* table, const Image* out, int height, int width, Pooling pooling,
                       Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """The targets of such a tile, when so many rows and columns of the output are left."""
    cdef int r, c, shift = 1 if pooling else 0
    for r in range(height >> shift):
        for c in range(width >> shift):
            table[r * (width >> 1) + c if pooling else by_window(r, c, width)] = (
                pixel_offset(out, 0, r, c) if r < rows and c < columns else -1)


cdef inline vec beside(const real* array, int index, int vectors, bint gaps,
                       const Py_ssize_t* targets, int last_lanes) noexcept nogil:
    """The vector of an array that lies where one of a tile's sums will."""
    cdef Py_ssize_t target = targets[index // vectors]
    cdef int v = index % vectors
    return load_some(array + (max(target, 0) if gaps else target) + v * LANES,
                     last_lanes if v == vectors - 1 else LANES)


cdef inline void clamp_tile(int count, vec* sums, const Epilogue* epilogue) noexcept nogil:
    cdef vec low = splat(epilogue.first), high = splat(epilogue.second)
    cdef int i
    for i in range(count):
        sums[i] = at_least(sums[i], low)
    if epilogue.second < INFINITY:
        for i in range(count):
            sums[i] = at_most(sums[i], high)


cdef inline void pool_tile(int rows, int vectors, Pooling pooling, vec* sums) noexcept nogil:
    cdef int i
    for i in range(rows // 4 * vectors):
        sums[i] = pool_window(pooling, sums + i // vectors * 4 * vectors + i % vectors, vectors)


cdef inline vec pool_window(Pooling pooling, const vec* window, int step) noexcept nogil:
    if pooling == MAX_POOL:
        return larger(larger(window[0], window[step]), larger(window[2 * step], window[3 * step]))
    return ((window[0] + window[step]) + (window[2 * step] + window[3 * step])) * splat(0.25)


cdef inline void store_tile(int rows, int vectors, bint gaps, const vec* sums, real* out,
                            const Py_ssize_t* targets, int last_lanes) noexcept nogil:
    cdef int r, v
    cdef Py_ssize_t target
    for r in range(rows):
        target = targets[r]
        if gaps and target < 0:
            continue
        for v in range(vectors - 1):
            store(out + target + v * LANES, sums[r * vectors + v])
        store_some(out + target + (vectors - 1) * LANES, sums[r * vectors + vectors - 1],
                   last_lanes)
