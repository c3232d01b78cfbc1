# Sliding a window over pictures, block by block. Kernels never test for an edge: the input under a
# block that touches the padding is first copied to a padded band, which then lies in cache.

cdef struct Axis:
    Py_ssize_t kernel, stride, dilation, before


cdef Axis axis_of(window, int axis) except *:
    """A window is (kernel, stride, dilation, padding before), each for rows and for columns."""
    kernel, stride, dilation, before = [setting[axis] for setting in window]
    require(min(kernel, stride, dilation) > 0, "a window of sizes above zero")
    return Axis(kernel, stride, dilation, before)


cdef inline Py_ssize_t reach(const Axis* axis, Py_ssize_t outputs) noexcept nogil:
    """How many input positions lie under so many windows."""
    return (outputs - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1


cdef enum:
    # How a kernel reads its input, unless it loads vectors of so many channels at a time.
    NUMBERS = 0
    PLANES = -1  # vectors along rows


cdef struct Sweep:
    Image source
    Image band  # the layout of a staged block
    Py_ssize_t band_offset  # in scratch
    Axis down, across
    Grid grid  # of window positions
    bint planar  # the band
    bint in_place  # whether the source's layout serves as it is
    Py_ssize_t spare_lanes  # the most that a row's last vector can have, if vectors run along rows


cdef Sweep sweep_of(Kernel kernel, source, window, Py_ssize_t height, Py_ssize_t width, block,
                    Py_ssize_t reads) except *:
    """Plan `height` x `width` positions of a window, and reserve a band if one is needed."""
    cdef Sweep sweep
    cdef Image* band = &sweep.band
    cdef Py_ssize_t size
    sweep.source = image_of(source)
    sweep.down, sweep.across = axis_of(window, 0), axis_of(window, 1)
    sweep.grid = grid_of(sweep.source.count, height, width, block)
    band.count, band.channels = sweep.grid.images, reads if reads > 0 else sweep.source.channels
    band.height = reach(&sweep.down, sweep.grid.rows)
    band.width = reach(&sweep.across, sweep.grid.columns)
    # A few planes, such as red, green and blue, are read faster than they are interleaved.
    sweep.planar = reads == PLANES or (
        reads == NUMBERS and sweep.source.pixel_step == 1 and band.channels <= 4)
    band.pixel_step = 1 if sweep.planar else round_up(band.channels, LANES if reads else 1)
    if band.pixel_step % 256 == 0:
        band.pixel_step += LANES  # or all pixels would fall in a few cache sets
    # Rows are filled and read in whole vectors, and have room for the excess.
    band.row_step = round_up(band.width * band.pixel_step, LANES) + LANES * (1 + (reads == PLANES))
    band.image_step = band.height * band.row_step
    size = band.count * band.image_step | LANES
    band.channel_step = size if sweep.planar else 1
    if sweep.planar:
        sweep.in_place = sweep.source.pixel_step == 1
    else:
        sweep.in_place = (sweep.source.channel_step == 1
                          and (reads == NUMBERS or sweep.source.channels % LANES == 0))
    sweep.band_offset, sweep.spare_lanes = 0, LANES - 1 if reads == PLANES else 0
    if reads == PLANES or is_staged(&sweep, Block(0, 1, 0, height, 0, width)):
        size = size * (band.channels if sweep.planar else 1) + LANES
        # It is the pixels after the padding that are copied, so they are the ones to align.
        sweep.band_offset = kernel.reserve(size * sizeof(real)) + sizeof(real) * (
            -max(sweep.across.before, 0) * band.pixel_step & LANES - 1)
    return sweep


cdef inline bint is_inside(const Axis* axis, Py_ssize_t first, Py_ssize_t count,
                           Py_ssize_t size) noexcept nogil:
    """Whether some windows are clear of the padding."""
    return 0 <= first * axis.stride - axis.before <= size - reach(axis, count)


cdef inline bint is_staged(const Sweep* sweep, Block block) noexcept nogil:
    return not (sweep.in_place and not block.columns & sweep.spare_lanes
                and is_inside(&sweep.down, block.row, block.rows, sweep.source.height)
                and is_inside(&sweep.across, block.column, block.columns, sweep.source.width))


cdef inline Block block_under(const Axis* down, const Axis* across, Block block) noexcept nogil:
    return Block(block.image, block.images,
                 block.row * down.stride - down.before, reach(down, block.rows),
                 block.column * across.stride - across.before, reach(across, block.columns))


cdef Image input_under(const Sweep* sweep, Block block, Py_ssize_t channel, Py_ssize_t channels,
                       const Frame* frame) noexcept nogil:
    """Some channels of the padded input, from the corner of a block's first window on."""
    cdef Image source = sweep.source, band = sweep.band
    cdef Block under = block_under(&sweep.down, &sweep.across, block)
    cdef Py_ssize_t top = under.row, left = under.column, height = under.rows, width = under.columns
    cdef Py_ssize_t first = min(max(-left, 0), width)
    cdef Py_ssize_t last = max(min(source.width - left, width), first)
    cdef Py_ssize_t planes = channels if sweep.planar else 1
    cdef Py_ssize_t plane, image, row
    cdef real* to
    cdef real* pixels
    source.data = locate(frame, source.data) + channel * source.channel_step
    if not is_staged(sweep, block):
        source.data += pixel_offset(&source, block.image, top, left)
        return source
    band.data = <real*>(frame.scratch + sweep.band_offset)
    width += -block.columns & sweep.spare_lanes  # so that those lanes read no stale numbers
    for image in range(block.images):
        for row in range(height):
            to = band.data + pixel_offset(&band, image, row, 0)
            if not 0 <= top + row < source.height or first == last:
                clear(to, width * band.pixel_step, planes, band.channel_step)
                continue
            pixels = source.data + pixel_offset(&source, block.image + image, top + row,
                                                left + first)
            clear(to, first * band.pixel_step, planes, band.channel_step)
            if not sweep.planar:
                copy_plane(Plane(to + first * band.pixel_step, band.pixel_step, 1),
                           Plane(pixels, source.pixel_step, source.channel_step), last - first,
                           channels)
            elif source.pixel_step == 1:
                for plane in range(planes):
                    copy_row(to + plane * band.channel_step + first,
                             pixels + plane * source.channel_step, last - first)
            else:
                copy_plane(Plane(to + first, band.channel_step, 1),
                           Plane(pixels, source.channel_step, source.pixel_step), planes,
                           last - first)
            clear(to + last * band.pixel_step, (width - last) * band.pixel_step, planes,
                  band.channel_step)
    return band


cdef void expect_input(Lookahead* ahead, const Sweep* sweep, Block block,
                       const Frame* frame) noexcept nogil:
    expect_block(ahead, &sweep.source, sweep.source.data,
                 block_under(&sweep.down, &sweep.across, block), frame)


cdef void expect_output(Lookahead* ahead, const Image* out, const Epilogue* epilogue, Block block,
                        const Frame* frame) noexcept nogil:
    expect_block(ahead, out, epilogue.out, block, frame)
    expect_block(ahead, out, epilogue.addend, block, frame)
    expect_block(ahead, out, epilogue.gate, block, frame)


cdef inline Block scaled(Block block, Py_ssize_t times, Py_ssize_t over) noexcept nogil:
    return Block(block.image, block.images, block.row * times // over, block.rows * times // over,
                 block.column * times // over, block.columns * times // over)


cdef inline void clear(real* to, Py_ssize_t count, Py_ssize_t planes,
                       Py_ssize_t plane_step) noexcept nogil:
    """Write zeros in whole vectors. A row fills from the left, so the excess does no harm."""
    cdef Py_ssize_t plane, i
    for i in range(ceil_div(count, LANES)):
        for plane in range(planes):
            store(to + plane * plane_step + i * LANES, splat(0))


cdef Py_ssize_t[::1] taps_of(const Sweep* sweep, Py_ssize_t channels, Py_ssize_t fold=1):
    """A window's offsets, by row, column and channel: in the source, then in the band."""
    shape = sweep.down.kernel, sweep.across.kernel, channels // fold
    require(fold == 1 or (channels % fold == 0 and not sweep.planar), "whole runs of channels")
    return np.concatenate([
        offsets(shape, (sweep.down.dilation * row, sweep.across.dilation * pixel, fold * channel))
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
