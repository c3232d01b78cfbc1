# Layers in a row, a band of rows at a time, so that the pictures between them stay in the cache.
# Those pictures are bound at their full size, but only a window that slides down each one exists.

from libc.string cimport memmove

cdef enum:
    MAX_LINKS = 8


cdef struct Band:
    # The bytes that it needs of the picture before, and those that it fills of its own.
    Py_ssize_t read_from, read_to, write_from, write_to


cdef struct Link:
    void* kernel
    const Band* bands
    Py_ssize_t count, tasks  # of bands, and for each
    Region picture  # that it fills, unless it is the last
    Py_ssize_t window  # in scratch


cdef struct Progress:
    Py_ssize_t band  # the next
    Py_ssize_t first, filled  # the bytes of the picture that are in the window


@cython.final
cdef class Chain(Kernel):
    """Each of the `kernels` is the only reader of the picture that the one before it fills.

    A task takes a share of the last kernel's `bands`. What it needs of the others it computes for
    itself, so neighbouring tasks repeat a little work and never wait for each other.
    """

    cdef Link[MAX_LINKS] links
    cdef int count
    cdef object owned

    def __init__(self, kernels, bands, pictures, Py_ssize_t tasks):
        cdef const Py_ssize_t[:, ::1] table
        cdef Kernel kernel
        cdef Link* link
        require(1 < len(kernels) == len(bands) == len(pictures) + 1 <= MAX_LINKS and tasks > 0,
                "a few kernels, with pictures between them")
        self.count, self.tasks, self.owned = len(kernels), tasks, (kernels, bands)
        self.reserve(max([kernel.scratch_bytes for kernel in kernels]))
        for i, (kernel, table) in enumerate(zip(kernels, bands)):
            require(table.shape[1] == 4 and kernel.tasks % table.shape[0] == 0, "whole bands")
            link = &self.links[i]
            link.kernel, link.bands = <void*>kernel, <const Band*>&table[0, 0]
            link.count, link.tasks = table.shape[0], kernel.tasks // table.shape[0]
        for i, picture in enumerate(pictures):
            (write_from, write_to), (read_from, read_to) = bands[i].T[2:], bands[i + 1].T[:2]
            require(write_from[0] == 0 and (write_from[1:] == write_to[:len(write_to) - 1]).all()
                    and read_to.max() <= write_to.max() == picture.nbytes
                    and (np.diff(read_from, prepend=0) >= 0).all(), "bands in order")
            # A stride can skip rows, and those pass through the window too.
            needed = read_to - np.minimum(read_from, np.append(0, read_to)[:len(read_to)])
            link = &self.links[i]
            link.picture = Region(picture.__array_interface__["data"][0], picture.nbytes, NULL)
            link.window = self.reserve(needed.max() + 2 * (write_to - write_from).max() + 64)

    cdef void run(self, Py_ssize_t task, const Frame* outer) noexcept nogil:
        cdef Region[MAX_LINKS] regions
        cdef Progress[MAX_LINKS] progress
        cdef Frame frame = Frame(&regions[0], self.count - 1, outer.scratch, outer.halted, outer)
        cdef int i, last = self.count - 1
        cdef Py_ssize_t band = share(self.links[last].count, task, self.tasks), needed
        cdef const Link* link
        progress[last].band = band
        for i in range(last - 1, -1, -1):
            link, needed, band = &self.links[i], self.links[i + 1].bands[band].read_from, 0
            while band + 1 < link.count and link.bands[band].write_to <= needed:
                band += 1
            progress[i] = Progress(band, link.bands[band].write_from, link.bands[band].write_from)
            progress[i].first &= ~63
            regions[i] = link.picture
            regions[i].actual = frame.scratch + link.window - progress[i].first
        while progress[last].band < share(self.links[last].count, task + 1, self.tasks):
            self.advance(last, progress, regions, &frame)

    cdef void advance(self, int index, Progress* progress, Region* regions,
                      const Frame* frame) noexcept nogil:
        """Run a link's next band, after those that it needs."""
        cdef const Link* link = &self.links[index]
        cdef const Band* band = &link.bands[progress[index].band]
        cdef Py_ssize_t task
        if index and progress[index - 1].filled < band.read_to:
            slide_window(&progress[index - 1], &regions[index - 1], band.read_from)
            while progress[index - 1].filled < band.read_to:
                self.advance(index - 1, progress, regions, frame)
        for task in range(link.tasks):
            (<Kernel>link.kernel).run(progress[index].band * link.tasks + task, frame)
        progress[index].band += 1
        progress[index].filled = band.write_to


cdef void slide_window(Progress* progress, Region* region, Py_ssize_t needed) noexcept nogil:
    """Move what is still needed to the window's start, by whole cache lines."""
    cdef Py_ssize_t first = min(needed, progress.filled) & ~63
    memmove(region.actual + progress.first, region.actual + first, progress.filled - first)
    region.actual -= first - progress.first
    progress.first = first
