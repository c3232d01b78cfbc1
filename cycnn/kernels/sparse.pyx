# Products that skip the zeros of their left matrix, which after a ReLU are often half of it.
#
# A tile is one row of many vectors, so each product loads its own weights. Cores load about as
# fast as they multiply, but only from L1, so all rows pass over a short stretch of the depth before
# the next. The products that remain are added in the dense tile's order, and give the same bits.

cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int count_bits "__builtin_popcountll"(uint64_t bits)

cdef enum:
    FEWEST_VECTORS = 5  # in a tile. Fewer would wait for their own sums.
    MOST_VECTORS = 12
    MOST_PANELS = 3 + (WIDEST == 3)
    STRETCH = 64 >> (LANES == 16)  # a word of bits, and no more than 24 KB of weights
    SAMPLE_STEP = 11  # one row in so many is counted


cdef struct Sparse:
    # What a `Product` lacks when its weights are many of the widest panels.
    Py_ssize_t run  # how many taps in a row lie side by side in the source
    Py_ssize_t panel_step
    real* partial  # scratch for the sums between stretches: [row, vector]


cdef struct Stretch:
    const char* panels[MOST_PANELS]  # a pointer each, or GCC works them out at every step
    real* partial
    bint opens, closes  # the sums


def skips_zeros(Py_ssize_t run, Py_ssize_t columns, Py_ssize_t width):
    """Whether that is built for such runs of taps, and columns in panels of this width."""
    return (sizeof(real) == 4 and run >= 32 and width == WIDEST * LANES
            and ceil_div(columns, LANES) >= FEWEST_VECTORS)


cdef inline uint64_t nonzeros(const real* numbers, Py_ssize_t count) noexcept nogil:
    """A bit for each, among up to a stretch of numbers."""
    cdef uint64_t bits = 0
    cdef Py_ssize_t v
    if likely(count == STRETCH):
        for v in range(STRETCH // LANES):
            bits |= nonzero_lanes(load(numbers + v * LANES)) << v * LANES
        return bits
    for v in range(ceil_div(count, LANES)):
        bits |= nonzero_lanes(load_some(numbers + v * LANES,
                                        min(count - v * LANES, LANES))) << v * LANES
    return bits


cdef inline Py_ssize_t stretch_length(Py_ssize_t k, Py_ssize_t run) noexcept nogil:
    return min(<Py_ssize_t>STRETCH, run - k % run)


cdef bint skipping_pays(const Product* product, Py_ssize_t run) noexcept nogil:
    """Judge by a sample. Where 32 registers make dense tiles larger, it takes more zeros."""
    cdef Py_ssize_t vectors = ceil_div(product.columns, LANES), seen = 0, found = 0, k, length
    cdef Py_ssize_t row = min(<Py_ssize_t>SAMPLE_STEP, product.rows) // 2
    while row < product.rows and vectors >= FEWEST_VECTORS:
        k = 0
        while k < product.depth:
            length = stretch_length(k, run)
            found += count_bits(
                nonzeros(product.source + product.starts[row] + product.taps[k], length))
            k += length
        row, seen = row + SAMPLE_STEP, seen + product.depth
    return found < seen * (0.72 if TILE_VECTORS == 2 else 0.5) * min(vectors, 7) / 7


cdef inline void add_stretch(int vectors, const Product* product,
                             const Stretch* stretch) noexcept nogil:
    """Add a product that is one stretch deep to each row's sums."""
    cdef vec[MOST_VECTORS] sums, done
    cdef const real* corner = product.source + product.taps[0]
    cdef const real* source
    cdef const real* following = corner + product.starts[0]
    cdef real* partial = stretch.partial
    cdef int v, last_lanes = product.columns - (vectors - 1) * LANES
    cdef Py_ssize_t row, k, step = product.weight_step * sizeof(real)
    cdef Py_ssize_t lines = STRETCH * WIDEST * sizeof(vec) // 64  # of each panel's next stretch
    cdef Py_ssize_t pace = ceil_div(lines, product.rows) if product.upcoming else 0
    cdef uint64_t bits, following_bits = nonzeros(following, product.depth)
    cdef vec number
    for row in range(product.rows):
        source, bits = following, following_bits  # found a row ahead, so that no sum waits for them
        following = corner + product.starts[min(row + 1, product.rows - 1)]
        following_bits = nonzeros(following, product.depth)
        for k in range(row * pace, min((row + 1) * pace, lines)):
            for v in range(ceil_div(vectors, WIDEST)):
                prefetch(stretch.panels[v] + product.upcoming * sizeof(real) + 64 * k, 0, 2)
        for v in range(vectors):
            sums[v] = splat(0) if stretch.opens else load(partial + v * LANES)
        while bits:
            k, bits = lowest_bit(bits), bits & (bits - 1)
            number = splat(source[k])
            for v in range(vectors):
                sums[v] = madd(number, load(<const real*>(stretch.panels[v // WIDEST] + k * step)
                                            + v % WIDEST * LANES), sums[v])
        if stretch.closes:
            if product.ahead:
                look_ahead(product.ahead, 0)
            for v in range(vectors):
                done[v] = sums[v] + bias_at(&product.epilogue, v,
                                            last_lanes if v == vectors - 1 else LANES)
            emit(1, vectors, False, done, &product.epilogue, product.targets + row, last_lanes)
        else:
            for v in range(vectors):
                store(partial + v * LANES, sums[v])
        partial += vectors * LANES


cdef void run_stretch(const Product* product, const Stretch* stretch) noexcept nogil:
    cdef Py_ssize_t vectors = ceil_div(product.columns, LANES)
    if sizeof(real) == 8:
        return
    elif vectors == 5:
        add_stretch(5, product, stretch)
    elif vectors == 6:
        add_stretch(6, product, stretch)
    elif vectors == 7:
        add_stretch(7, product, stretch)
    elif vectors == 8:
        add_stretch(8, product, stretch)
    elif vectors == 9:
        add_stretch(9, product, stretch)
    elif vectors == 10:
        add_stretch(10, product, stretch)
    elif vectors == 11:
        add_stretch(11, product, stretch)
    else:
        add_stretch(12, product, stretch)


cdef void multiply_sparse(const Product* product, Sparse sparse,
                          Py_ssize_t most=PANEL_DEPTH) noexcept nogil:
    """`multiply_deep`, with the same slices, for a product that is a few tiles wide."""
    cdef Py_ssize_t width = WIDEST * LANES, panels = ceil_div(product.columns, width)
    cdef Py_ssize_t tiles = ceil_div(panels, MOST_PANELS)
    cdef Py_ssize_t slices = ceil_div(product.depth, most)
    cdef Py_ssize_t tile, first, count, i, k, end, panel
    cdef Product part = product[0]
    cdef Stretch stretch
    stretch.partial = sparse.partial
    if product.ahead:
        paced(product.ahead, tiles * slices * product.rows)
    for tile in range(tiles):
        first = share(panels, tile, tiles)
        count, k = share(panels, tile + 1, tiles) - first, 0
        part.columns = min(count * width, product.columns - first * width)
        for i in range(slices):
            end, stretch.opens = share(product.depth, i + 1, slices), True
            part.epilogue = for_slice(shifted(product.epilogue, 0, first * width), i, slices)
            while k < end:
                part.taps, part.depth = product.taps + k, min(stretch_length(k, sparse.run), end - k)
                for panel in range(count):
                    stretch.panels[panel] = <const char*>(
                        product.weights + (first + panel) * sparse.panel_step + k * part.weight_step)
                if product.upcoming:
                    part.upcoming = (part.depth * width if k + part.depth < product.depth
                                     else count * sparse.panel_step - k * width)
                k += part.depth
                stretch.closes = k == end
                run_stretch(&part, &stretch)
                stretch.opens = False
