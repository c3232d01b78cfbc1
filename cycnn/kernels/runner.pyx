# Runs a list of kernels in one OpenMP region.

from cpython.buffer cimport PyBUF_SIMPLE, PyBUF_WRITABLE, PyBuffer_Release, PyObject_GetBuffer
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from cython.parallel cimport parallel, threadid
from libc.stdint cimport uint64_t
from libc.string cimport memset
from posix.time cimport CLOCK_MONOTONIC, clock_gettime, timespec

cdef extern from "<sched.h>" nogil:
    int sched_yield()

cdef extern from * nogil:
    enum: ACQUIRE "__ATOMIC_ACQUIRE", RELEASE "__ATOMIC_RELEASE", RELAXED "__ATOMIC_RELAXED"
    Py_ssize_t atomic_load "__atomic_load_n"(Py_ssize_t* counter, int order)
    Py_ssize_t atomic_add "__atomic_fetch_add"(Py_ssize_t* counter, Py_ssize_t amount, int order)

cdef enum:
    SPINS_BEFORE_YIELDING = 500  # the awaited thread may need this very core
    REST_MILLISECONDS = 30
    ASLEEP_MILLISECONDS = 20


# A region cannot end until every worker has had a turn on a core. When all cores are busy that
# takes longer than a small model, so calls run alone for a while after two without any help, or
# after one that took twice what the call before it would have taken on one thread.
cdef int calls_without_help = 0
cdef double alone_until = 0
# Workers that have gone to sleep wake too late for a short call, and then spin for nothing.
cdef double last_call_end = 0


cdef double now() noexcept nogil:
    cdef timespec time
    clock_gettime(CLOCK_MONOTONIC, &time)
    return time.tv_sec * 1e3 + time.tv_nsec * 1e-6


cdef struct Call:
    Frame frame
    Py_ssize_t first, last
    bint alone
    Py_ssize_t* finished  # tasks, over all steps


@cython.final
cdef class Program:
    """Kernels bound to placeholder arrays, the first of which is the arena.

    Each thread starts on its own share of a step, so it meets the rows that it wrote in the step
    before, then helps the others. A step begins when the tasks before it are done, whoever did
    them: a thread that wakes late or loses its core holds nobody up.
    """

    cdef tuple kernels
    cdef void** steps
    cdef Region* regions
    cdef Py_ssize_t region_count, read_only, threads, scratch_bytes, thread_bytes
    cdef double milliseconds  # of the last call
    cdef Py_ssize_t last_tasks
    cdef readonly Py_ssize_t workspace_bytes

    def __cinit__(self, kernels, placeholders, Py_ssize_t read_only, Py_ssize_t threads):
        """The `read_only` placeholders after the arena are the inputs."""
        cdef Kernel kernel
        cdef Py_ssize_t i
        require(threads > 0 and len(placeholders) > read_only, "a thread and an arena")
        self.kernels = tuple(kernels)
        self.region_count, self.read_only = len(placeholders), read_only
        self.steps = <void**>PyMem_Malloc(len(self.kernels) * sizeof(void*))
        self.regions = <Region*>PyMem_Malloc(self.region_count * sizeof(Region))
        if self.steps == NULL or self.regions == NULL:
            raise MemoryError
        self.threads = 1
        for i, kernel in enumerate(self.kernels):
            self.steps[i] = <void*>kernel
            self.scratch_bytes = max(self.scratch_bytes, kernel.scratch_bytes)
            self.threads = max(self.threads, min(threads, kernel.tasks))
        for i, array in enumerate(placeholders):
            self.regions[i] = Region(array.__array_interface__["data"][0], array.nbytes, NULL)
        self.thread_bytes = self.scratch_bytes + round_up(
            len(self.kernels) * sizeof(Py_ssize_t), 128)
        self.workspace_bytes = (
            round_up(self.regions[0].size, 128) + 128 + self.threads * self.thread_bytes)

    def __dealloc__(self):
        PyMem_Free(self.steps)
        PyMem_Free(self.regions)

    def run(self, Py_ssize_t first, Py_ssize_t last, *arrays):
        """Run a range of steps on a workspace and one contiguous array for each other placeholder.

        Returns whether they ran to the end, which they do unless a `Guard` halts them.
        """
        cdef Py_ssize_t i, held = 0
        cdef Py_buffer* views
        cdef Region* regions
        cdef bint halted = False
        cdef Call call
        require(len(arrays) == self.region_count, "one array for each placeholder")
        require(0 <= first <= last <= len(self.kernels), "steps that exist")
        views = <Py_buffer*>PyMem_Malloc(self.region_count * (sizeof(Py_buffer) + sizeof(Region)))
        if views == NULL:
            raise MemoryError
        regions = <Region*>(views + self.region_count)
        try:
            for i in range(self.region_count):
                PyObject_GetBuffer(arrays[i], &views[i],
                                   PyBUF_SIMPLE if 0 < i <= self.read_only else PyBUF_WRITABLE)
                held += 1
                require(views[i].len >= <Py_ssize_t>self.regions[i].size, "arrays of full size")
                regions[i] = self.regions[i]
                regions[i].actual = <char*>views[i].buf
            require(views[0].len >= self.workspace_bytes and <size_t>views[0].buf % 64 == 0,
                    "an aligned workspace of full size")
            call = Call(Frame(regions, self.region_count, NULL, &halted, NULL), first, last, False,
                        <Py_ssize_t*>(regions[0].actual + round_up(regions[0].size, 128)))
            with nogil:
                self.launch(&call)
        finally:
            for i in range(held):
                PyBuffer_Release(&views[i])
            PyMem_Free(views)
        return not halted

    cdef void launch(self, Call* call) noexcept nogil:
        global alone_until, last_call_end
        cdef Py_ssize_t step, tasks = 0
        cdef double start, taken
        for step in range(call.first, call.last):
            tasks += (<Kernel>self.steps[step]).tasks
        call.alone = self.threads == 1 or tasks <= call.last - call.first
        if call.alone:
            self.work(call, 0)
            return
        start = now()
        call.alone = start < alone_until or (
            start > last_call_end + ASLEEP_MILLISECONDS and 0 < self.milliseconds < 1)
        if call.alone:
            self.work(call, 0)
        else:
            self.work_together(call, tasks)
        last_call_end = now()
        taken = last_call_end - start
        if (not call.alone and tasks == self.last_tasks
                and taken > 2 * self.threads * self.milliseconds):
            alone_until = max(alone_until, last_call_end + min(8 * taken, REST_MILLISECONDS))
        self.milliseconds, self.last_tasks = taken, tasks

    cdef void work_together(self, Call* call, Py_ssize_t tasks) noexcept nogil:
        global calls_without_help, alone_until
        cdef Py_ssize_t thread, own_tasks = 0
        cdef Py_ssize_t* own = &own_tasks
        cdef Place caller = own_place()
        call.finished[0] = 0
        for thread in range(self.threads):
            memset(self.claims(call, thread) + call.first, 0,
                   (call.last - call.first) * sizeof(Py_ssize_t))
        with parallel(num_threads=self.threads):
            if threadid() == 0:
                own[0] = self.work(call, 0)
            else:
                keep_off(caller)  # Linux may wake a worker on the caller's core, with others idle
                self.work(call, threadid())
        calls_without_help = calls_without_help % 2 + 1 if own_tasks == tasks else 0
        if calls_without_help == 2:
            alone_until = now() + REST_MILLISECONDS

    cdef char* scratch(self, const Call* call, Py_ssize_t thread) noexcept nogil:
        return <char*>call.finished + 128 + thread * self.thread_bytes

    cdef Py_ssize_t* claims(self, const Call* call, Py_ssize_t thread) noexcept nogil:
        """For each step, how many tasks of this thread's share are taken."""
        return <Py_ssize_t*>(self.scratch(call, thread) + self.scratch_bytes)

    cdef Py_ssize_t work(self, const Call* call, Py_ssize_t thread) noexcept nogil:
        """Take part in each step, and count the tasks that this thread ran beside others."""
        cdef Frame frame = call.frame
        cdef Py_ssize_t step, task, tasks, helped, done = 0, before = 0, unreported = 0
        cdef uint64_t callers_mode = get_float_mode()
        set_float_mode(callers_mode | FLUSH_DENORMALS)
        frame.scratch = self.scratch(call, thread)
        for step in range(call.first, call.last):
            tasks = (<Kernel>self.steps[step]).tasks
            if call.alone:
                for task in range(0 if frame.halted[0] else tasks):
                    (<Kernel>self.steps[step]).run(task, &frame)
            elif tasks > 1:
                if unreported:
                    atomic_add(call.finished, unreported, RELEASE)
                    unreported = 0
                wait_for(call.finished, before)
                if frame.halted[0]:
                    break
                helped = self.help(call, step, thread, &frame)
                atomic_add(call.finished, helped, RELEASE)
                done += helped
            elif thread == 0:
                # A run of one-task steps stays on one thread, and is reported once.
                wait_for(call.finished, before - unreported)
                if not frame.halted[0]:
                    (<Kernel>self.steps[step]).run(0, &frame)
                unreported, done = unreported + 1, done + 1
            before += tasks
        set_float_mode(callers_mode)
        return done

    cdef Py_ssize_t help(self, const Call* call, Py_ssize_t step, Py_ssize_t thread,
                         const Frame* frame) noexcept nogil:
        """Run tasks of a step until none is left to take, and count them."""
        cdef Py_ssize_t tasks = (<Kernel>self.steps[step]).tasks
        cdef Py_ssize_t turn, owner, begin, end, task, done = 0
        cdef Py_ssize_t* taken
        for turn in range(self.threads):
            owner = (thread + turn) % self.threads
            begin, end = share(tasks, owner, self.threads), share(tasks, owner + 1, self.threads)
            taken = self.claims(call, owner) + step
            while begin + atomic_load(taken, RELAXED) < end:
                task = begin + atomic_add(taken, 1, RELAXED)
                if task < end:
                    (<Kernel>self.steps[step]).run(task, frame)
                    done += 1
        return done


cdef void wait_for(Py_ssize_t* counter, Py_ssize_t target) noexcept nogil:
    cdef Py_ssize_t spins = 0
    while atomic_load(counter, ACQUIRE) < target:
        spins += 1
        if spins < SPINS_BEFORE_YIELDING:
            relax()
        else:
            sched_yield()
