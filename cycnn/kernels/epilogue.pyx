# What happens to finished sums while they are still in registers.

cpdef enum Pooling:
    NO_POOL, MAX_POOL, AVERAGE_POOL  # over 2x2 windows at stride 2

cdef enum:
    MAX_SUMS = 36  # vectors in the largest tile


cdef struct Epilogue:
    # out = pool(activation(sums + bias + addend)); the addend is laid out like `out`.
    real* out
    const real* bias
    const real* addend
    Opcode activation
    real first, second  # the activation's other operands
    Pooling pooling


cdef Epilogue epilogue_of(const real[:, :, :, :] out, const real[::1] bias,
                          const real[:, :, :, :] addend, activation, Pooling pooling) except *:
    cdef Epilogue epilogue = storing(<real*>&out[0, 0, 0, 0], False)
    cdef int axis
    epilogue.activation, epilogue.first, epilogue.second = activation
    epilogue.pooling = pooling
    if bias is not None:
        require(bias.shape[0] == out.shape[3], "a bias for each channel")
        epilogue.bias = &bias[0]
    if addend is not None:
        require(not pooling, "either an addend or pooling")
        for axis in range(4):
            require(addend.shape[axis] == out.shape[axis]
                    and (out.shape[axis] == 1 or addend.strides[axis] == out.strides[axis]),
                    "an addend that is laid out like the output")
        epilogue.addend = &addend[0, 0, 0, 0]
    return epilogue


cdef inline Epilogue storing(real* out, bint accumulate) noexcept nogil:
    """The epilogue that only writes its sums, or adds them to what is there."""
    cdef const real* addend = out if accumulate else NULL
    return Epilogue(out, NULL, addend, NOTHING, 0, 0, NO_POOL)


cdef inline Epilogue located(Epilogue epilogue, const Frame* frame) noexcept nogil:
    epilogue.out = locate(frame, epilogue.out)
    epilogue.bias = locate(frame, epilogue.bias)
    epilogue.addend = locate(frame, epilogue.addend)
    return epilogue


cdef inline Epilogue shifted(Epilogue epilogue, Py_ssize_t offset,
                             Py_ssize_t channel) noexcept nogil:
    epilogue.out += offset + channel
    if epilogue.bias:
        epilogue.bias += channel
    if epilogue.addend:
        epilogue.addend += offset + channel
    return epilogue


cdef inline vec bias_at(const Epilogue* epilogue, int vector, int some) noexcept nogil:
    return load_some(epilogue.bias + vector * LANES, some) if epilogue.bias else splat(0)


cdef void activate(const Epilogue* epilogue, real* values, int count) noexcept nogil:
    cdef vec first = splat(epilogue.first), second = splat(epilogue.second)
    operate(epilogue.activation, values, count, Operand(values, LANES),
            Operand(<real*>&first, 0), Operand(<real*>&second, 0))


cdef inline void emit(int rows, int vectors, bint gaps, vec* sums, const Epilogue* epilogue,
                      const Py_ssize_t* targets, int last_lanes) noexcept nogil:
    """Finish and store a tile of pixels whose sums hold their bias already.

    Under pooling each four rows are a window, with one target. Where there may be `gaps`, a
    negative target is a pixel outside the picture.
    """
    cdef real* out = epilogue.out
    cdef const real* addend = epilogue.addend
    cdef real[MAX_SUMS * LANES] spilled
    cdef vec low, high
    cdef int r, v, i
    if addend:
        for r in range(rows):
            for v in range(vectors if not gaps or targets[r] >= 0 else 0):
                sums[r * vectors + v] = sums[r * vectors + v] + load_some(
                    addend + targets[r] + v * LANES, last_lanes if v == vectors - 1 else LANES)
    if epilogue.activation == CLAMP:
        low, high = splat(epilogue.first), splat(epilogue.second)
        for i in range(rows * vectors):
            sums[i] = at_least(sums[i], low)
        if epilogue.second < INFINITY:
            for i in range(rows * vectors):
                sums[i] = at_most(sums[i], high)
    elif epilogue.activation:
        # A copy goes to the shared loop: were `sums` passed, it could not live in registers.
        for i in range(rows * vectors):
            store(spilled + i * LANES, sums[i])
        activate(epilogue, spilled, rows * vectors * LANES)
        for i in range(rows * vectors):
            sums[i] = load(spilled + i * LANES)
    if rows % 4 == 0 and epilogue.pooling:
        for r in range(rows // 4):
            for v in range(vectors):
                sums[r * vectors + v] = pool_window(epilogue.pooling, sums + 4 * r * vectors + v,
                                                    vectors)
        store_tile(rows // 4, vectors, gaps, sums, out, targets, last_lanes)
    else:
        store_tile(rows, vectors, gaps, sums, out, targets, last_lanes)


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
