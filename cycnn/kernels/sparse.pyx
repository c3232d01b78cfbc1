# Products that skip the zeros of their left matrix, which after a ReLU are often half of it.
#
# A tile of one row and many vectors skips every zero, but each of its products loads its own
# weights. Cores load about as fast as they multiply, but only from L1, so all rows pass over a
# short stretch of the depth before the next. Where neighbouring pixels have the same zeros, as in
# large pictures, tiles of four rows do better: they skip what is zero in all four.
#
# The products that remain are added in the dense tile's order, and give the same bits. Zero times
# an infinite weight is NaN, though, so the first tile skips nothing, and the others skip only if
# its sums are finite.

cdef extern from * nogil:
    int lowest_bit "__builtin_ctzll"(uint64_t bits)
    int count_bits "__builtin_popcountll"(uint64_t bits)

cdef enum:
    FEWEST_VECTORS = 5  # in a tile of one row. Fewer would wait for their own sums.
    MOST_VECTORS = 12
    MOST_PANELS = 3 + (WIDEST == 3)
    STRETCH = 64 >> (LANES == 16)  # a word of bits, and no more than 24 KB of weights
    SAMPLE_STEP = 44  # rows from one sample of four to the next


cdef struct Sparse:
    # What a `Product` lacks when its weights are many panels.
    Py_ssize_t run  # how many taps in a row lie side by side in the source
    Py_ssize_t width, panel_step
    real* partial  # scratch for the sums between stretches


cdef struct Stretch:
    const char* panels[MOST_PANELS]  # a pointer each, or GCC works them out at every step
    Py_ssize_t count, width
    real* partial
    bint opens, closes  # the sums


cdef struct Pass:
    # A tile's rows in one stretch.
    Py_ssize_t row
    const real* sources[4]
    uint64_t bits, unskipped  # the steps to take, and those that all later tiles must take
    real* partial


def skips_zeros(Py_ssize_t run, Py_ssize_t width):
    """Whether the tiles here are built for such runs of taps, and for panels of this width."""
    return sizeof(real) == 4 and run >= 32 and width >= 2 * LANES


cdef Py_ssize_t partial_bytes(Py_ssize_t rows) noexcept:
    return round_up(rows, 4) * MOST_VECTORS * sizeof(vec)


cdef inline void find_rows(int rows, const real** sources, const real* corner,
                           const Product* product, Py_ssize_t row) noexcept nogil:
    """The last row stands in for any after it."""
    cdef int r
    for r in range(rows):
        sources[r] = corner + product.starts[min(row + r, product.rows - 1)]


cdef inline uint64_t nonzeros(int rows, const real** sources, Py_ssize_t count) noexcept nogil:
    """A bit for each of up to a stretch of steps, set if any of some rows has a number there."""
    cdef uint64_t bits = 0
    cdef int r, v
    cdef vec joint
    if likely(count == STRETCH):
        for v in range(STRETCH // LANES):
            joint = load(sources[0] + v * LANES)
            for r in range(1, rows):
                joint = either(joint, load(sources[r] + v * LANES))
            bits |= nonzero_lanes(joint) << v * LANES
        return bits
    for v in range(ceil_div(count, LANES)):
        joint = splat(0)
        for r in range(rows):
            joint = either(joint, load_some(sources[r] + v * LANES, min(count - v * LANES, LANES)))
        bits |= nonzero_lanes(joint) << v * LANES
    return bits


cdef inline Py_ssize_t stretch_length(Py_ssize_t k, Py_ssize_t run) noexcept nogil:
    return min(<Py_ssize_t>STRETCH, run - k % run)


cdef int best_height(const Product* product, const Sparse* sparse, int most_rows) noexcept nogil:
    """The height of the tiles that a sample says are fastest, or 0 if those are the dense ones."""
    cdef Py_ssize_t row = min(<Py_ssize_t>SAMPLE_STEP, product.rows) // 8 * 4  # midway, on a tile
    cdef Py_ssize_t k, length
    cdef Py_ssize_t vectors = ceil_div(product.columns, LANES)
    cdef double seen = 0, stretches = 0, by_one = 0, by_four = 0, one, four
    cdef const real* sources[4]
    cdef uint64_t bits, joint
    cdef int r
    while row < product.rows and by_one <= 0.95 * seen:  # or it is plainly dense
        k = 0
        while k < product.depth:
            length, joint = stretch_length(k, sparse.run), 0
            find_rows(4, sources, product.source + product.taps[k], product, row)
            for r in range(4):
                bits = nonzeros(1, &sources[r], length)
                by_one, joint = by_one + 0.25 * count_bits(bits), joint | bits
            by_four, stretches, k = by_four + count_bits(joint), stretches + 1, k + length
        row, seen = row + SAMPLE_STEP, seen + product.depth
    # Times, in steps of the dense tiles. With 32 registers those are larger, and harder to beat.
    one = 10 * stretches + by_one * (1.15 if TILE_VECTORS == 2 else 1.7) * 7 / min(vectors, 7)
    four = 14 * stretches + by_four * (0.9 if TILE_VECTORS == 2 else 1.1)
    four = four * round_up(product.rows, 4) / product.rows if most_rows == 4 else seen
    if vectors >= FEWEST_VECTORS and sparse.width == WIDEST * LANES and one < min(four, seen):
        return 1
    return 4 if four < seen else 0


cdef inline bint is_finite(int vectors, const vec* sums, int last_lanes) noexcept nogil:
    cdef vec zeros = if_less(lane_numbers(), splat(last_lanes), sums[vectors - 1], splat(0))
    cdef int v
    zeros = zeros - zeros
    for v in range(vectors - 1):
        zeros = either(zeros, sums[v] - sums[v])
    return not nonzero_lanes(zeros)


cdef inline void add_tile(int rows, int vectors, const Product* product, const Stretch* stretch,
                          Pass* at, Py_ssize_t panel) noexcept nogil:
    """Add the steps that have a bit to the sums of a tile, which begins at some panel."""
    cdef vec[MAX_SUMS] sums, done
    cdef Py_ssize_t[4] targets
    cdef Py_ssize_t k, step = product.weight_step * sizeof(real), column = panel * stretch.width
    cdef int r, v, last_lanes = min(product.columns - column - (vectors - 1) * LANES, LANES)
    cdef real* partial = at.partial + rows * column
    cdef const real* weights
    cdef uint64_t bits = at.bits
    cdef vec number
    for v in range(rows * vectors):
        sums[v] = splat(0) if stretch.opens else load(partial + v * LANES)
    while bits:
        k, bits = lowest_bit(bits), bits & (bits - 1)
        for r in range(rows):
            number = splat(at.sources[r][k])
            for v in range(vectors):
                weights = <const real*>(stretch.panels[panel + v // WIDEST] + k * step)
                sums[r * vectors + v] = madd(number, load(weights + v % WIDEST * LANES),
                                             sums[r * vectors + v])
    if unlikely(at.row == 0) and not is_finite(vectors, sums, last_lanes):
        at.unskipped = at.bits
    if not stretch.closes:
        for v in range(rows * vectors):
            store(partial + v * LANES, sums[v])
        return
    for v in range(vectors):
        number = bias_at(&product.epilogue, <size_t>column // LANES + v,
                         last_lanes if v == vectors - 1 else LANES)
        for r in range(rows):
            done[r * vectors + v] = sums[r * vectors + v] + number
    for r in range(rows):
        targets[r] = product.targets[min(at.row + r, product.rows - 1)] + column
    emit(rows, vectors, False, done, &product.epilogue, targets, last_lanes)


cdef inline void add_panels(const Product* product, const Stretch* stretch,
                            Pass* at) noexcept nogil:
    """Tiles of four rows, a panel at a time."""
    cdef Py_ssize_t panel, columns
    for panel in range(stretch.count):
        columns = min(product.columns - panel * stretch.width, stretch.width)
        if columns <= LANES:
            add_tile(4, 1, product, stretch, at, panel)
        elif columns <= 2 * LANES:
            add_tile(4, 2, product, stretch, at, panel)
        elif columns <= 3 * LANES or WIDEST == 3:
            add_tile(4, 3, product, stretch, at, panel)
        else:
            add_tile(4, WIDEST, product, stretch, at, panel)


cdef inline void add_stretch(int rows, int vectors, const Product* product,
                             const Stretch* stretch) noexcept nogil:
    """Add a product that is one stretch deep to the sums of all rows."""
    cdef const real* corner = product.source + product.taps[0]
    cdef Py_ssize_t lines = STRETCH * stretch.width * sizeof(real) // 64  # in a panel's stretch
    cdef Py_ssize_t pace = ceil_div(lines, product.rows) if product.upcoming else 0, line, panel
    cdef Pass at, following
    following.row, following.partial = 0, stretch.partial
    find_rows(rows, following.sources, corner, product, 0)
    following.bits, at.unskipped = <uint64_t>-1 >> (64 - product.depth), 0
    while following.row < product.rows:
        following.unskipped, following.bits = at.unskipped, following.bits | at.unskipped
        at = following  # found a tile ahead, so that no sum waits for its bits
        following.row, following.partial = at.row + rows, at.partial + rows * vectors * LANES
        find_rows(rows, following.sources, corner, product, following.row)
        following.bits = nonzeros(rows, following.sources, product.depth)
        for line in range(at.row * pace, min(following.row * pace, lines)):
            for panel in range(stretch.count if rows > 1 else ceil_div(vectors, WIDEST)):
                prefetch(stretch.panels[panel] + product.upcoming * sizeof(real) + 64 * line, 0, 2)
        if product.ahead and stretch.closes:
            look_ahead(product.ahead, 0)
        if rows == 1:
            add_tile(1, vectors, product, stretch, &at, 0)
        else:
            add_panels(product, stretch, &at)


cdef void run_stretch(int rows, const Product* product, const Stretch* stretch) noexcept nogil:
    """Groups of panels are even, with the longer ones last, so none is under `FEWEST_VECTORS`."""
    cdef Py_ssize_t vectors = ceil_div(product.columns, LANES)
    if sizeof(real) == 8:  # never called, and so not compiled
        return
    elif rows == 4:
        add_stretch(4, vectors, product, stretch)
    elif vectors == 5:
        add_stretch(1, 5, product, stretch)
    elif vectors == 6:
        add_stretch(1, 6, product, stretch)
    elif vectors == 7:
        add_stretch(1, 7, product, stretch)
    elif vectors == 8:
        add_stretch(1, 8, product, stretch)
    elif vectors == 9:
        add_stretch(1, 9, product, stretch)
    elif vectors == 10:
        add_stretch(1, 10, product, stretch)
    elif vectors == 11:
        add_stretch(1, 11, product, stretch)
    else:
        add_stretch(1, 12, product, stretch)


cdef void multiply_sparse(int rows, const Product* product, const Sparse* sparse,
                          Py_ssize_t most=PANEL_DEPTH) noexcept nogil:
    """`multiply_deep`, with the same slices, for a few panels at a time."""
    cdef Py_ssize_t width = sparse.width, panels = ceil_div(product.columns, width)
    cdef Py_ssize_t groups = ceil_div(panels, MOST_PANELS), slices = ceil_div(product.depth, most)
    cdef Py_ssize_t group, first, i, k, end, panel
    cdef const real* weights
    cdef Product part = product[0]
    cdef Stretch stretch
    stretch.width, stretch.partial = width, sparse.partial
    if product.ahead:
        paced(product.ahead, groups * slices * ceil_div(product.rows, rows))
    for group in range(groups):
        first, k = share(panels, group, groups), 0
        stretch.count = share(panels, group + 1, groups) - first
        part.columns = min(stretch.count * width, product.columns - first * width)
        for i in range(slices):
            end, stretch.opens = share(product.depth, i + 1, slices), True
            part.epilogue = for_slice(shifted(product.epilogue, 0, first * width), i, slices)
            while k < end:
                part.taps = product.taps + k
                part.depth = min(stretch_length(k, sparse.run), end - k)
                weights = product.weights + first * sparse.panel_step + k * product.weight_step
                for panel in range(stretch.count):
                    stretch.panels[panel] = <const char*>(weights + panel * sparse.panel_step)
                if product.upcoming:  # the next stretch, or the first of the next group
                    part.upcoming = (part.depth * width if k + part.depth < product.depth
                                     else stretch.count * sparse.panel_step - k * width)
                k += part.depth
                stretch.closes = k == end
                run_stretch(rows, &part, &stretch)
                stretch.opens = False
