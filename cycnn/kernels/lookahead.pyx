# Asking for the next task's memory a little at a time, so that it arrives during this one's sums.

cdef extern from * nogil:
    void prefetch "__builtin_prefetch"(const void* address, int write, int locality)

cdef enum:
    MAX_STREAMS = 4
    CACHED_BYTES = 512 * 1024  # an array up to this size is taken to be in L2 already
    # An arena up to this size stays in L3, from which the hardware feeds 16 registers by itself.
    NEAR_ARENA_BYTES = 16 * 1024 * 1024 * (TILE_VECTORS == 2)

near_arena_bytes = NEAR_ARENA_BYTES


cdef struct Stream:
    # Equal runs of bytes, equally far apart.
    const char* start
    Py_ssize_t position, length, step, runs


cdef struct Lookahead:
    Stream[MAX_STREAMS] streams
    int count, current
    Py_ssize_t lines, pace  # in all, and for each call of `look_ahead`


cdef inline void expect_nothing(Lookahead* ahead) noexcept nogil:
    ahead.count = ahead.current = ahead.lines = ahead.pace = 0


cdef void expect(Lookahead* ahead, const real* start, Py_ssize_t length, Py_ssize_t step,
                 Py_ssize_t runs) noexcept nogil:
    if ahead.count < MAX_STREAMS and length > 0 and runs > 0:
        length, step = length * sizeof(real), step * sizeof(real)
        ahead.streams[ahead.count] = Stream(<const char*>start, 0, length, step, runs)
        ahead.count += 1
        ahead.lines += ceil_div(length, 64) * runs


cdef inline bint is_distant(const Image* image, const real* bound,
                            const Frame* frame) noexcept nogil:
    """Whether an array is out of the cache's reach, and not passed on in a chain's window."""
    cdef Py_ssize_t size = image.count * image.height * image.width * image.channels
    cdef const Frame* call = frame.outer or frame
    return (bound != NULL and size * <Py_ssize_t>sizeof(real) > CACHED_BYTES
            and max(call.regions[0].size, size * sizeof(real)) >= NEAR_ARENA_BYTES
            and not (frame.outer and region_of(frame, bound)))


cdef void expect_block(Lookahead* ahead, const Image* image, const real* bound, Block block,
                       const Frame* frame) noexcept nogil:
    """Expect the part of a block that lies in a distant image, if it is in long runs."""
    cdef Py_ssize_t top = max(block.row, 0), left = max(block.column, 0)
    cdef Py_ssize_t rows = min(block.row + block.rows, image.height) - top
    cdef Py_ssize_t columns = min(block.column + block.columns, image.width) - left
    cdef const real* data
    cdef Py_ssize_t length = ((block.images - 1) * image.image_step + (rows - 1) * image.row_step
                              + columns * image.pixel_step)
    if min(rows, columns) <= 0 or not is_distant(image, bound, frame):
        return
    data = locate(frame, bound) + pixel_offset(image, block.image, top, left)
    if image.channel_step != 1:
        if columns == image.width and block.images == 1:
            expect(ahead, data, length, image.channel_step, image.channels)
    elif image.pixel_step > image.channels:
        if rows == 1 or image.row_step == columns * image.pixel_step:
            expect(ahead, data, image.channels, image.pixel_step, length // image.pixel_step)
        else:
            for top in range(min(rows, 2)):
                expect(ahead, data + top * image.row_step, image.channels, image.pixel_step,
                       columns)
    elif columns == image.width:
        expect(ahead, data, length, 0, 1)
    else:
        expect(ahead, data, columns * image.pixel_step, image.row_step, rows)


cdef inline Lookahead* paced(Lookahead* ahead, Py_ssize_t calls) noexcept nogil:
    """Spread what is expected over so many calls. Gives NULL if there is nothing."""
    ahead.pace = ceil_div(ahead.lines, calls)
    return ahead if ahead.lines else NULL


cdef struct Lines:
    const char* first
    Py_ssize_t count


cdef Lines look_ahead(Lookahead* ahead, Py_ssize_t offered) noexcept nogil:
    """Ask for the next few lines, but for up to `offered`, which the caller will ask for itself.

    A long burst of requests stalls the core, so a loop with room for them spreads them better.
    """
    cdef Py_ssize_t left = ahead.pace, i
    cdef Lines lines, passed_on = Lines(NULL, 0)
    cdef Stream* stream
    while left and ahead.current < ahead.count:
        stream = &ahead.streams[ahead.current]
        lines.first = stream.start + stream.position
        lines.count = min(left, (stream.length - stream.position + 63) >> 6)
        left -= lines.count
        stream.position += 64 * lines.count
        if stream.position >= stream.length:
            stream.start += stream.step
            stream.position, stream.runs = 0, stream.runs - 1
            ahead.current += stream.runs == 0
        if min(lines.count, offered) > 2 * passed_on.count:
            lines, passed_on = passed_on, lines
            if passed_on.count > offered:
                for i in range(offered, passed_on.count):
                    prefetch(passed_on.first + 64 * i, 0, 2)
                passed_on.count = offered
        for i in range(lines.count):
            prefetch(lines.first + 64 * i, 0, 2)
    return passed_on
