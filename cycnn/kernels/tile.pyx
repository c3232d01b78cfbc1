# The one micro-kernel under every dense operation.

cdef enum:
    WIDEST = TILE_VECTORS + (TILE_VECTORS == 2)  # vectors; 16 registers also hold 4 rows of 3
    MAX_ROWS = 8  # each row's pointer needs a general register, and x86 has 15
    LANEWISE = 0  # the fold that gives each column of sums a source column of its own
    PANEL_DEPTH = 512  # of weights that stay in L2 while rows pass over them


cdef struct Product:
    # sums[r, c] = sum over k of source[starts[r] + taps[k]] * weights[k, c]
    #
    # The two tables make the left matrix virtual. With pixels for `starts` and a filter's offsets
    # for `taps` this is a convolution; with the two swapped it is its weight gradient.
    #
    # Few columns would leave lanes idle. With a `fold` of 2 or 4, each tap starts a run of so many
    # numbers, and each column has as many neighbouring lanes, which are added up at the end.
    const real* source
    const Py_ssize_t* starts
    const Py_ssize_t* taps
    const Py_ssize_t* targets  # where each row of sums goes
    const real* weights
    Py_ssize_t rows, depth, columns, weight_step
    Py_ssize_t upcoming  # how far on the next weights lie, if they are far away in memory
    int fold
    Epilogue epilogue
    Lookahead* ahead  # advanced at each tile, unless NULL


cdef inline int prefetches(int vectors, int fold) noexcept nogil:
    """How many lines a tile can ask for at each step. A narrow one has no load slot to spare."""
    if fold == LANEWISE or vectors < max(2, TILE_VECTORS - 1):
        return 0
    return 2 if vectors * sizeof(vec) > 128 else 1


cdef inline void sum_tile(int rows, int vectors, int fold, int requests, vec* done,
                          const Product* product, const Py_ssize_t* starts, int last_lanes,
                          const char* upcoming, Py_ssize_t pace) noexcept nogil:
    """Work out a tile's sums with their bias, and make some `requests` for memory at each step."""
    cdef vec[MAX_SUMS] sums  # apart from `done`, or GCC keeps them in memory for the epilogue
    cdef vec[WIDEST] weights
    cdef const real* pixels[MAX_ROWS]
    cdef const real* panel = product.weights
    cdef const Py_ssize_t* tap = product.taps
    cdef const Py_ssize_t* end = tap + product.depth
    cdef Py_ssize_t weight_step = product.weight_step
    cdef int width = ceil_div(vectors, fold or 1)  # of the finished sums
    cdef int r, v
    cdef vec pixel
    for r in range(rows * vectors):
        sums[r] = splat(0)
    for r in range(rows):
        pixels[r] = product.source + starts[r]
    while True:
        for v in range(vectors):
            weights[v] = load(panel + v * LANES)
        for r in range(rows):
            for v in range(vectors):
                pixel = (splat_run(pixels[r] + tap[0], fold) if fold
                         else load(pixels[r] + tap[0] + v * LANES))
                sums[r * vectors + v] = madd(pixel, weights[v], sums[r * vectors + v])
        for r in range(requests):
            prefetch(upcoming + r * (pace >> 1), 0, 2)
        upcoming += pace
        panel += weight_step
        tap += 1
        if tap == end:
            break
    for r in range(rows):
        for v in range(width):
            pixel = sums[r * vectors + (2 * v if fold > 1 else v)]
            if fold > 1:
                pixel = sum_pairs(pixel, sums[r * vectors + min(2 * v + 1, vectors - 1)])
            done[r * width + v] = sum_pairs(pixel, pixel) if fold == 4 else pixel
    # The bias comes last. A large one, added first, would round every product to its own scale.
    if product.epilogue.bias:
        for v in range(width):
            pixel = bias_at(&product.epilogue, v, last_lanes if v == width - 1 else LANES)
            for r in range(rows):
                done[r * width + v] = done[r * width + v] + pixel


cdef inline void tile(int rows, int vectors, int fold, const Product* product,
                      const Py_ssize_t* starts, const Py_ssize_t* targets,
                      const char* upcoming, Py_ssize_t pace) noexcept nogil:
    cdef vec[MAX_SUMS] sums
    cdef int width = ceil_div(vectors, fold or 1)
    cdef int last_lanes = product.columns - (width - 1) * LANES
    cdef int requests = prefetches(vectors, fold) + (rows == 1 and vectors > TILE_VECTORS)
    sum_tile(rows, vectors, fold, requests, sums, product, starts, last_lanes, upcoming, pace)
    emit(rows, width, False, sums, &product.epilogue, targets, last_lanes)


cdef inline int tallest(int vectors) noexcept nogil:
    return 4 if vectors > TILE_VECTORS else 6 if prefetches(vectors, 1) else MAX_ROWS


cdef inline Py_ssize_t plain_rows(int rows, int vectors, bint pools,
                                  const Product* product) noexcept nogil:
    cdef vec[MAX_SUMS] sums
    cdef int shift = 2 if pools else 0
    # One or two rows left over go better with those of the last tile.
    cdef Py_ssize_t row = 0, end = product.rows - rows * (0 < product.rows % rows < rows - 3)
    while row + rows <= end:
        sum_tile(rows, vectors, 1, 0, sums, product, product.starts + row, LANES, NULL, 0)
        if pools:
            pool_tile(rows, vectors, MAX_POOL, sums)
        if product.epilogue.activation:
            clamp_tile((rows >> shift) * vectors, sums, &product.epilogue)
        store_tile(rows >> shift, vectors, False, sums, product.epilogue.out,
                   product.targets + (row >> shift), LANES)
        row += rows
    return row


cdef Py_ssize_t multiply_plain(const Product* product) noexcept nogil:
    """Most tiles ask for no memory, fill their vectors, and end in no more than a clamp or a pool.

    Loops for those alone are a twentieth faster at small depths. Says how many rows they covered.
    """
    cdef const Epilogue* epilogue = &product.epilogue
    if (product.ahead or product.upcoming or epilogue.addend or epilogue.gate
            or epilogue.activation not in (NOTHING, CLAMP) or epilogue.pooling == AVERAGE_POOL):
        return 0
    if product.columns == 2 * LANES and epilogue.pooling:
        return plain_rows(tallest(2) & ~3, 2, True, product)
    if product.columns == 2 * LANES:
        return plain_rows(tallest(2), 2, False, product)
    if product.columns == WIDEST * LANES and not epilogue.pooling:
        return plain_rows(tallest(WIDEST), WIDEST, False, product)
    return 0


cdef inline void tile_rows(int vectors, int fold, const Product* product) noexcept nogil:
    """Cover all rows with the tallest tiles that the registers hold, and the rest with one more."""
    cdef int tall = tallest(vectors)
    cdef int shift = 2 if product.epilogue.pooling else 0
    cdef Py_ssize_t[MAX_ROWS] last_starts, last_targets
    cdef Py_ssize_t row = multiply_plain(product) if fold == 1 and vectors > 1 else 0
    cdef Py_ssize_t left = product.rows - row
    cdef const Py_ssize_t* starts
    cdef const Py_ssize_t* targets
    cdef const char* upcoming = <const char*>(product.weights + product.upcoming)
    cdef Py_ssize_t pace = 0  # bytes of them to ask for at each step, so that the tiles share them
    cdef Lines lines
    cdef int rows, r
    if product.upcoming:
        pace = min(ceil_div(vectors * sizeof(vec), ceil_div(left, tall)), 128)
    while left > 0:
        starts, targets = product.starts + row, product.targets + (row >> shift)
        # Two tiles of 4 beat one of 6 and one of 2, whose few sums cannot hide their latency.
        rows = 4 if left <= 4 or (tall == 6 and (shift or 6 < left <= 8)) else tall
        if left < rows:
            # The last row stands in for the missing ones, and is stored more than once.
            for r in range(rows):
                last_starts[r] = starts[min(r, left - 1)]
                last_targets[r] = targets[min(r, left - 1)]
            starts, targets = last_starts, last_targets
        if product.ahead != NULL and (product.upcoming or not prefetches(vectors, fold)):
            look_ahead(product.ahead, 0)
        elif product.ahead:
            lines = look_ahead(product.ahead, product.depth * prefetches(vectors, fold))
            upcoming = lines.first if lines.count else <const char*>product.weights
            pace = ceil_div(64 * lines.count, product.depth)
        if left == 1 and fold == 1:
            tile(1, vectors, fold, product, starts, targets, upcoming, pace)
        elif rows == 4:
            tile(4, vectors, fold, product, starts, targets, upcoming, pace)
        else:
            tile(tall, vectors, fold, product, starts, targets, upcoming, pace)
        row, left, upcoming = row + rows, left - rows, upcoming + pace * product.depth


cdef inline Py_ssize_t tiles_in(Py_ssize_t rows) noexcept nogil:
    """At least how many tiles a product of so many rows takes."""
    return ceil_div(rows, MAX_ROWS)


cdef void multiply(const Product* product) noexcept nogil:
    """Compute a product that is at most one tile wide."""
    if product.fold != 1:
        multiply_folded(product)
    elif product.columns <= LANES:
        tile_rows(1, 1, product)
    elif product.columns <= 2 * LANES:
        tile_rows(2, 1, product)
    elif product.columns <= 3 * LANES:
        tile_rows(3, 1, product)
    else:
        tile_rows(WIDEST, 1, product)


#: For each fold that is built, the most vectors in a panel.
folds = {1: WIDEST} | ({2: max(2, TILE_VECTORS - 1), 4: 1} if sizeof(real) == 4 else {})


cdef void multiply_folded(const Product* product) noexcept nogil:
    if product.fold == LANEWISE and product.columns <= LANES:
        tile_rows(1, LANEWISE, product)
    elif product.fold == LANEWISE or sizeof(real) == 8:
        tile_rows(2, LANEWISE, product)
    elif product.fold == 4:
        tile_rows(1, 4, product)
    elif 2 * product.columns <= LANES:
        tile_rows(1, 2, product)
    elif product.columns <= LANES or TILE_VECTORS == 2:
        tile_rows(2, 2, product)
    else:
        tile_rows(TILE_VECTORS - 1, 2, product)


cdef void multiply_deep(const Product* product, Py_ssize_t most=PANEL_DEPTH) noexcept nogil:
    """`multiply` in slices whose weights stay in cache, with partial sums in the output."""
    cdef Py_ssize_t slices = ceil_div(product.depth, most)
    cdef Py_ssize_t i, first
    cdef Product part
    if slices == 1 or product.epilogue.pooling:
        multiply(product)
        return
    part = product[0]
    for i in range(slices):
        first = share(product.depth, i, slices)
        part.depth = share(product.depth, i + 1, slices) - first
        part.upcoming = part.depth * part.weight_step if product.upcoming else 0
        part.taps = product.taps + first
        part.weights = product.weights + first * product.weight_step
        part.epilogue = for_slice(product.epilogue, i, slices)
        multiply(&part)
