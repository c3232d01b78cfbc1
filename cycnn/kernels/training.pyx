# The two steps of training that are not arithmetic.

from libc.stdint cimport uint32_t


@cython.final
cdef class Guard(Kernel):
    """Halts the program unless a number is finite."""

    cdef const real* value

    def __init__(self, const real[::1] value):
        require(value.shape[0] == 1, "one number")
        self.value, self.tasks = &value[0], 1

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        frame.halted[0] = not math.isfinite(locate(frame, self.value)[0])


cdef inline uint32_t scramble(uint32_t bits) noexcept nogil:
    """MurmurHash3's finaliser: each input bit flips about half of the output bits."""
    bits = (bits ^ bits >> 16) * 0x85ebca6bU
    bits = (bits ^ bits >> 13) * 0xc2b2ae35U
    return bits ^ bits >> 16


@cython.final
cdef class Uniform(Kernel):
    """Numbers in [0, 1) that are a hash of the seed, the stream and their position."""

    cdef const uint64_t* seed
    cdef real* out
    cdef Py_ssize_t size
    cdef uint32_t stream

    def __init__(self, const uint64_t[::1] seed, real[::1] out, uint32_t stream, Py_ssize_t tasks):
        require(seed.shape[0] == 1 and min(out.shape[0], tasks) > 0, "one seed")
        self.seed, self.out, self.size = &seed[0], &out[0], out.shape[0]
        self.stream, self.tasks = stream, tasks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef uint64_t seed = (<uint64_t*>locate(frame, self.seed))[0]
        cdef uint32_t inner = scramble(<uint32_t>seed + self.stream)
        cdef uint32_t outer = scramble(<uint32_t>(seed >> 32) ^ inner)
        cdef real* out = locate(frame, self.out)
        cdef real unit = 1.0 / (1 << 24)
        cdef Py_ssize_t i
        for i in range(share(self.size, task, self.tasks), share(self.size, task + 1, self.tasks)):
            out[i] = <int>(scramble(scramble(<uint32_t>i + inner) ^ outer) >> 8) * unit
