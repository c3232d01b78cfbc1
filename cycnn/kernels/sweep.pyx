# Sliding a window over pictures, block by block. Kernels never test for an edge: the input under a
# block that touches the padding is first copied to a padded band, which then lies in cache.

cdef struct Axis:
    Py_ssize_t kernel, stride, dilation, before


cdef inline Py_ssize_t reach(const Axis* axis, Py_ssize_t outputs) noexcept nogil:
    """How many input positions lie under so many windows."""
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


cdef struct Sweep:
    Image source
    Image band  # the layout of a staged block
    Py_ssize_t band_offset  # in scratch
    Axis down, across
    Grid grid  # of window positions
    bint in_place  # whether the source's layout serves as it is


cdef Sweep sweep_of(Kernel kernel, source, window, Py_ssize_t height, Py_ssize_t width, block,
                    Py_ssize_t vector_channels) except *:
    """Plan `height` x `width` positions of a window: (kernel, stride, dilation, padding before).

    A kernel that loads whole vectors says of how many channels at a time. One that reads single
    numbers says 0.
    """
    cdef Sweep sweep
    cdef Image* band = &sweep.band
    cdef bint planar
    sweep.source = image_of(source)
    sweep.down, sweep.across = [Axis(k, s, d, p) for k, s, d, p in zip(*window)]
    require(min(min(setting) for setting in window[:3]) > 0, "a window of sizes above zero")
    sweep.grid = grid_of(sweep.source.count, height, width, block)
    band.count, band.channels = sweep.grid.images, vector_channels or sweep.source.channels
    band.height = reach(&sweep.down, sweep.grid.rows)
    band.width = reach(&sweep.across, sweep.grid.columns)
    # A few planes, such as red, green and blue, are read faster than they are interleaved.
    planar = not vector_channels and sweep.source.pixel_step == 1 and band.channels <= 4
    band.pixel_step = 1 if planar else round_up(band.channels, LANES if vector_channels else 1)
    if band.pixel_step % 256 == 0:
        band.pixel_step += LANES  # or all pixels would fall in a few cache sets
    band.row_step = round_up(band.width * band.pixel_step, LANES)
    band.image_step = band.height * band.row_step
    band.channel_step = band.count * band.image_step if planar else 1
    sweep.in_place = planar or (sweep.source.channel_step == 1
                                and not (vector_channels and sweep.source.channels % LANES))
    sweep.band_offset = 0
    if not (sweep.in_place and is_inside(&sweep, Block(0, 1, 0, height, 0, width))):
        sweep.band_offset = kernel.reserve(
            (band.count * band.image_step * (band.channels if planar else 1) + LANES) * sizeof(real))
        # It is the pixels after the padding that are copied, so they are the ones to align.
        sweep.band_offset += (-max(sweep.across.before, 0) * band.pixel_step & LANES - 1) * sizeof(real)
    return sweep


cdef inline bint is_inside(const Sweep* sweep, Block block) noexcept nogil:
    cdef Py_ssize_t top = block.row * sweep.down.stride - sweep.down.before
    cdef Py_ssize_t left = block.column * sweep.across.stride - sweep.across.before
    return (top >= 0 and top + reach(&sweep.down, block.rows) <= sweep.source.height
            and left >= 0 and left + reach(&sweep.across, block.columns) <= sweep.source.width)


cdef inline bint is_staged(const Sweep* sweep, Block block) noexcept nogil:
    return not (sweep.in_place and is_inside(sweep, block))


cdef Image input_under(const Sweep* sweep, Block block, Py_ssize_t channel, Py_ssize_t channels,
                       const Frame* frame) noexcept nogil:
    """Some channels of the padded input, from the corner of a block's first window on."""
    cdef Image source = sweep.source, band = sweep.band
    cdef Py_ssize_t top = block.row * sweep.down.stride - sweep.down.before
    cdef Py_ssize_t left = block.column * sweep.across.stride - sweep.across.before
    cdef Py_ssize_t height = reach(&sweep.down, block.rows)
    cdef Py_ssize_t width = reach(&sweep.across, block.columns)
    cdef Py_ssize_t first = min(max(-left, 0), width)
    cdef Py_ssize_t last = max(min(source.width - left, width), first)
    cdef Py_ssize_t planes = 1 if band.channel_step == 1 else channels
    cdef Py_ssize_t plane, image, row
    cdef real* to
    cdef real* pixels
    source.data = locate(frame, source.data) + channel * source.channel_step
    if not is_staged(sweep, block):
        source.data += pixel_offset(&source, block.image, top, left)
        return source
    band.data = <real*>(frame.scratch + sweep.band_offset)
    for plane in range(planes):
        for image in range(block.images):
            for row in range(height):
                to = band.data + plane * band.channel_step + pixel_offset(&band, image, row, 0)
                if not 0 <= top + row < source.height or first == last:
                    clear(to, width * band.pixel_step)
                    continue
                pixels = source.data + plane * source.channel_step + pixel_offset(
                    &source, block.image + image, top + row, left + first)
                clear(to, first * band.pixel_step)
                if band.pixel_step == source.pixel_step == 1 and planes == channels:
                    copy_row(to + first, pixels, last - first)
                else:
                    copy_plane(Plane(to + first * band.pixel_step, band.pixel_step, 1),
                               Plane(pixels, source.pixel_step, source.channel_step),
                               last - first, channels)
                clear(to + last * band.pixel_step, (width - last) * band.pixel_step)
    return band


cdef void expect_input(Lookahead* ahead, const Sweep* sweep, Block block,
                       const Frame* frame) noexcept nogil:
    block = Block(block.image, block.images,
                  block.row * sweep.down.stride - sweep.down.before, reach(&sweep.down, block.rows),
                  block.column * sweep.across.stride - sweep.across.before,
                  reach(&sweep.across, block.columns))
    expect_block(ahead, &sweep.source, locate(frame, sweep.source.data), block)


cdef void expect_output(Lookahead* ahead, const Image* out, Epilogue epilogue,
                        Block block) noexcept nogil:
    expect_block(ahead, out, epilogue.out, block)
    expect_block(ahead, out, epilogue.addend, block)
    expect_block(ahead, out, epilogue.gate, block)


cdef inline Block scaled(Block block, Py_ssize_t times, Py_ssize_t over) noexcept nogil:
    return Block(block.image, block.images, block.row * times // over, block.rows * times // over,
                 block.column * times // over, block.columns * times // over)


cdef inline void clear(real* to, Py_ssize_t count) noexcept nogil:
    """Write zeros in whole vectors. A band fills in order, so the excess is overwritten."""
    cdef Py_ssize_t i
    for i in range(ceil_div(count, LANES)):
        store(to + i * LANES, splat(0))


cdef Py_ssize_t[::1] taps_of(const Sweep* sweep, Py_ssize_t channels):
    """The offsets of a window's numbers, by row, column and channel: in the source, then the band."""
    shape = sweep.down.kernel, sweep.across.kernel, channels
    return np.concatenate([
        offsets(shape, (sweep.down.dilation * row, sweep.across.dilation * pixel, channel))
        for row, pixel, channel in (
            (sweep.source.row_step, sweep.source.pixel_step, sweep.source.channel_step),
            (sweep.band.row_step, sweep.band.pixel_step, sweep.band.channel_step))])


cdef Py_ssize_t list_pixels(Py_ssize_t* table, Block block, const Image* image,
                            Py_ssize_t row_stride, Py_ssize_t column_stride) noexcept nogil:
    """Write the offset of each position of a block from its first, and count them."""
    cdef Py_ssize_t step = column_stride * image.pixel_step
    cdef Py_ssize_t index, row, column, offset
    for index in range(block.images):
        for row in range(block.rows):
            offset = pixel_offset(image, index, row * row_stride, 0)
            for column in range(block.columns):
                table[column] = offset
                offset += step
            table += block.columns
    return block.images * block.rows * block.columns
