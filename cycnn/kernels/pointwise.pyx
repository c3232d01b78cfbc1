# Chains of broadcast arithmetic, with sums or maxima at their ends, in one pass over memory.
# Activations, batch norm, global pooling, losses and optimiser updates are all such chains.

cdef enum:
    RUN = 4 * TILE_VECTORS  # vectors that go through the program together, in registers
    SLAB = 1024  # numbers that are gathered at a time, when an operand is not dense
    TOTALS = 4  # vectors that a run's sums shrink to, if their period allows
    LONG_ROW = 24  # vectors
    MAX_REGISTERS = 64


cdef struct Register:
    # The numbers at a position are at data[position & mask]. A short mask repeats one run, and a
    # mask of 0 a run that holds one number.
    real* data
    Py_ssize_t mask


cdef struct Instruction:
    Opcode opcode
    unsigned int a, b, c
    bint loads_a  # or else it is the result of the instruction before
    int result  # the register that it is stored to, or -1
    int total  # the register that it is added to, or -1
    bint maximum  # in place of that sum


cdef inline bint step_if(Opcode known, int vectors, Opcode opcode, vec* values, const real* b,
                         const real* c, int lanes) noexcept nogil:
    cdef int v
    if opcode != known:
        return False
    for v in range(vectors):
        values[v] = evaluate(known, values[v], load_some(b + v * LANES, lanes),
                             load_some(c + v * LANES, lanes))
    return True


cdef inline real* at(const Register* registers, size_t index, Py_ssize_t position) noexcept nogil:
    return registers[index].data + (position & registers[index].mask)


cdef inline void interpret(int vectors, int lanes, const Instruction* code, const Instruction* end,
                           const Register* registers, Py_ssize_t position) noexcept nogil:
    cdef vec[RUN] values
    cdef real[(RUN + 2) * LANES] spilled
    cdef real* a
    cdef real* b
    cdef real* c
    cdef Opcode op
    cdef vec total
    cdef int v, other
    for v in range(vectors):
        values[v] = splat(0)
    while True:
        if code.loads_a:
            a = at(registers, code.a, position)
            for v in range(vectors):
                values[v] = load_some(a + v * LANES, lanes)
        op, b, c = code.opcode, at(registers, code.b, position), at(registers, code.c, position)
        if op and not (step_if(MULTIPLY_ADD, vectors, op, values, b, c, lanes)
                       or step_if(MULTIPLY, vectors, op, values, b, c, lanes)
                       or step_if(SUBTRACT, vectors, op, values, b, c, lanes)
                       or step_if(ADD, vectors, op, values, b, c, lanes)
                       or step_if(CLAMP, vectors, op, values, b, c, lanes)
                       or step_if(IF_POSITIVE, vectors, op, values, b, c, lanes)
                       or step_if(IF_BETWEEN, vectors, op, values, b, c, lanes)
                       or step_if(LEAKY_RELU, vectors, op, values, b, c, lanes)
                       or step_if(HARD_SIGMOID, vectors, op, values, b, c, lanes)
                       or step_if(HARD_SWISH, vectors, op, values, b, c, lanes)):
            # The rest are slow enough to bear a call.
            for v in range(vectors):
                store(spilled + v * LANES, values[v])
            if vectors == 1:
                store(spilled + LANES, load_some(b, lanes))
                store(spilled + 2 * LANES, load_some(c, lanes))
                b, c = spilled + LANES, spilled + 2 * LANES
            operate(op, spilled, spilled, vectors, Operands(b, c, LANES, LANES))
            for v in range(vectors):
                values[v] = load(spilled + v * LANES)
        if code.result >= 0:
            a = at(registers, code.result, position)
            for v in range(vectors):
                store_some(a + v * LANES, values[v], lanes)
        if code.total >= 0:
            a = at(registers, code.total, position)
            if code.maximum:
                for v in range(vectors):
                    store_some(a + v * LANES, larger(load(a + v * LANES), values[v]), lanes)
            elif vectors > TOTALS and registers[code.total].mask == TOTALS * LANES - 1:
                for v in range(TOTALS):
                    total = values[v]
                    for other in range(1, vectors // TOTALS):
                        total = total + values[other * TOTALS + v]
                    store(a + v * LANES, load(a + v * LANES) + total)
            else:
                for v in range(vectors):
                    store_some(a + v * LANES, load(a + v * LANES) + values[v], lanes)
        code += 1
        if code == end:
            return


cdef inline Py_ssize_t run_alone(const Instruction* code, const Register* registers,
                                 Py_ssize_t size) noexcept nogil:
    """A single operation on plain arrays needs no interpreter. Says how far it got."""
    cdef const Register* a = &registers[code.a]
    cdef const Register* b = &registers[code.b]
    cdef const Register* c = &registers[code.c]
    if (not code.opcode or code.total >= 0 or a.mask != -1 or max(b.mask, c.mask) > 0
            or registers[code.result].mask != -1):
        return 0
    operate(code.opcode, registers[code.result].data, a.data, size // LANES,
            Operands(b.data, c.data, LANES & b.mask, LANES & c.mask))
    return size // LANES * LANES


cdef void run_slab(const Instruction* code, const Instruction* end, const Register* registers,
                   Py_ssize_t size) noexcept nogil:
    cdef Py_ssize_t position = run_alone(code, registers, size) if code + 1 == end else 0
    while position + RUN * LANES <= size:
        interpret(RUN, LANES, code, end, registers, position)
        position += RUN * LANES
    while position + TOTALS * LANES <= size:
        interpret(TOTALS, LANES, code, end, registers, position)
        position += TOTALS * LANES
    while position < size:
        interpret(1, min(size - position, LANES), code, end, registers, position)
        position += LANES


cdef void fold(bint maximum, Plane totals, const real* slab, Py_ssize_t row_step, Py_ssize_t rows,
               Py_ssize_t columns) noexcept nogil:
    """Combine a slab into totals whose step is 0 along each reduced axis."""
    cdef Py_ssize_t r, v
    cdef real* total
    cdef const real* row
    cdef vec whole
    cdef int some
    for r in range(rows):
        total = totals.data + r * totals.row_step
        if totals.column_step == 0:
            row = slab + r * row_step
            whole = reduce_row(True, row, columns) if maximum else reduce_row(False, row, columns)
            store_some(total, combine(maximum, splat(total[0]), whole), 1)
            continue
        for v in range(ceil_div(columns, LANES)):
            some = min(columns - v * LANES, LANES)
            store_some(total + v * LANES, combine(
                maximum, load_some(total + v * LANES, some),
                load_some(slab + r * row_step + v * LANES, some)), some)


cdef struct Port:
    # An array that a register is read from or written to.
    Strided array
    Opcode reduction  # NOTHING, ADD or MAXIMUM


@cython.final
cdef class Pointwise(Kernel):
    """Interprets a straight-line program on an accumulator of several vectors.

    Registers number the `inputs`, then the `outputs`, then temporaries. An output is
    `(array, reduction)`. One that reduces rows or columns has an entry for each block along that
    axis, so the order of its sums depends on `block` and never on the threads. An instruction is
    `(opcode, a, b, c, result, total)`, with -1 for an `a` that is in the accumulator, and for a
    `result` or `total` that is not wanted.
    """

    cdef Port[MAX_REGISTERS] ports
    cdef Instruction[2 * MAX_REGISTERS] code
    cdef int input_count, port_count, register_count, code_count
    cdef bint reduce_rows, reduce_columns, only_folds
    cdef Grid grid
    cdef Py_ssize_t slab_rows, slab_columns, period, total_period

    def __init__(self, inputs, outputs, code, bint reduce_rows, bint reduce_columns, block):
        cdef int i
        self.input_count, self.port_count = len(inputs), len(inputs) + len(outputs)
        self.code_count = len(code)
        self.register_count = max(self.port_count, 1 + max([max(line[1:]) for line in code]))
        require(self.register_count <= MAX_REGISTERS and len(code) <= 2 * MAX_REGISTERS,
                "a shorter program")
        self.reduce_rows, self.reduce_columns = reduce_rows, reduce_columns
        shape = inputs[0].shape
        self.grid = grid_of_planes(shape, block)
        reduced = (*shape[:4], self.grid.down if reduce_rows else shape[4],
                   self.grid.across if reduce_columns else shape[5])
        for i, (array, reduction) in enumerate([(x, NOTHING) for x in inputs] + list(outputs)):
            require(array.shape == (reduced if reduction else shape), "arrays of one shape")
            require(not reduction or reduced[5] == 1 or array.strides[5] == sizeof(real),
                    "dense totals")
            self.ports[i] = Port(strided_of(array), reduction)
        for i, (opcode, a, b, c, result, total) in enumerate(code):
            require(min(b, c) >= 0 and not 0 <= result < len(inputs)
                    and (total < 0 or len(inputs) <= total < self.port_count), "valid registers")
            self.code[i] = Instruction(opcode, max(a, 0), b, c, a >= 0, result, total,
                                       total >= 0 and self.ports[total].reduction == MAXIMUM)
        self.only_folds = (self.port_count == 2 and len(code) == 1 and not code[0][0]
                           and self.ports[1].reduction and reduce_columns
                           and self.ports[0].array.steps[5] == 1)
        self.choose_slabs()
        self.reserve(self.register_count * (SLAB + RUN * LANES) * sizeof(real))
        self.tasks = self.grid.blocks

    cdef choose_slabs(self):
        """If all that is not dense repeats with a short period, a whole block is one slab.

        Failing that, long rows go one at a time, and see what varies only by row as plain numbers.
        """
        cdef Py_ssize_t width = self.grid.width, rows
        cdef bint periodic = width == self.grid.columns and SLAB % width == 0
        cdef bint by_row = self.grid.height == 1 or width >= LONG_ROW * LANES
        cdef bint sums_only = True, gathers = self.reduce_columns
        cdef int i
        for i in range(self.port_count):
            row_step, column_step = self.ports[i].array.steps[4], self.ports[i].array.steps[5]
            if self.ports[i].reduction:
                periodic &= self.reduce_rows
                by_row &= self.reduce_columns
                sums_only &= self.ports[i].reduction == ADD
            else:
                periodic &= row_step == 0 or (row_step == width and column_step == 1)
                by_row &= column_step == 1 or (column_step == 0 and i < self.input_count)
                gathers |= row_step != 0 and (row_step != width or column_step != 1)
        periodic &= self.grid.height > 1
        by_row &= gathers or self.grid.height == 1 or 2 * width > SLAB
        if periodic or by_row:
            width = width if periodic else 1
            self.period = self.total_period = max(width, RUN * LANES)
            if sums_only and width <= TOTALS * LANES:
                self.total_period = TOTALS * LANES
            self.slab_rows, self.slab_columns = self.grid.rows if periodic else 1, self.grid.columns
            return
        self.slab_columns = min(self.grid.columns, SLAB)
        self.slab_rows = SLAB // self.slab_columns
        for whole in (RUN * LANES, LANES):
            rows = whole // np.gcd(self.slab_columns, whole)
            if rows <= self.slab_rows:
                self.slab_rows -= self.slab_rows % rows
                return

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Plane[MAX_REGISTERS] planes
        cdef Py_ssize_t plane, strip, column, columns
        cdef int i
        for plane in range(block.image, block.image + block.images):
            for strip in range(ceil_div(block.columns, self.slab_columns)):
                column = block.column + strip * self.slab_columns
                for i in range(self.port_count):
                    planes[i] = self.strip_of(&self.ports[i], frame, plane, &block, column)
                columns = min(self.slab_columns, block.column + block.columns - column)
                if self.only_folds:
                    fold(self.ports[1].reduction == MAXIMUM, planes[1], planes[0].data,
                         planes[0].row_step, block.rows, columns)
                else:
                    self.run_strip(<real*>frame.scratch, planes, block.rows, columns)

    cdef Plane strip_of(self, const Port* port, const Frame* frame, Py_ssize_t plane,
                        const Block* block, Py_ssize_t column) noexcept nogil:
        """Where a strip of columns lies in an array. A block's first strip clears its totals."""
        cdef real start = -INFINITY if port.reduction == MAXIMUM else 0
        cdef Plane totals
        if not port.reduction:
            return plane_at(&port.array, frame, plane, block.row, column)
        totals = plane_at(&port.array, frame, plane,
                          block.row // self.grid.rows if self.reduce_rows else block.row,
                          column // self.grid.columns if self.reduce_columns else column)
        totals.column_step = 1
        if column == block.column:
            copy_plane(totals, Plane(&start, 0, 0), 1 if self.reduce_rows else block.rows,
                       1 if self.reduce_columns else block.columns)
        return Plane(totals.data, 0 if self.reduce_rows else totals.row_step,
                     0 if self.reduce_columns else 1)

    cdef void run_strip(self, real* slabs, Plane* planes, Py_ssize_t height,
                        Py_ssize_t columns) noexcept nogil:
        cdef Register[MAX_REGISTERS] registers
        cdef bint[MAX_REGISTERS] moves  # whether each slab must be gathered or scattered
        cdef Py_ssize_t rows = min(self.slab_rows, height)
        cdef Py_ssize_t held_columns = min(columns, self.total_period or columns)
        cdef Py_ssize_t held_rows = min(rows, self.total_period // held_columns or rows)
        cdef bint maximum
        cdef Plane* plane
        cdef int i
        for i in range(self.register_count):
            registers[i] = Register(slabs + i * (SLAB + RUN * LANES), RUN * LANES - 1)
        for i in range(self.port_count):
            plane, moves[i] = &planes[i], False
            if self.ports[i].reduction:
                registers[i].mask = self.total_period - 1
                fill_row(registers[i].data, neutral(self.ports[i].reduction == MAXIMUM),
                         held_rows * held_columns)
            elif (i < self.input_count and plane.column_step == 0
                  and (rows == 1 or plane.row_step == 0)):
                registers[i].mask = 0
                fill_row(registers[i].data, splat(plane.data[0]), RUN * LANES)
            elif plane.column_step == 1 and (rows == 1 or plane.row_step == columns):
                registers[i] = Register(plane.data, -1)
            else:
                registers[i].mask = self.period - 1
                moves[i] = i >= self.input_count or plane.row_step != 0
                if not moves[i]:
                    copy_plane(Plane(registers[i].data, columns, 1), plane[0],
                               min(rows, self.period // columns or rows), columns)
        while height:
            rows = min(rows, height)
            height -= rows
            for i in range(self.input_count):
                if not registers[i].mask and planes[i].row_step:
                    fill_row(registers[i].data, splat(planes[i].data[0]), RUN * LANES)
                elif moves[i]:
                    copy_plane(Plane(registers[i].data, columns, 1), planes[i], rows, columns)
            run_slab(self.code, self.code + self.code_count, registers, rows * columns)
            for i in range(self.port_count):
                plane, maximum = &planes[i], self.ports[i].reduction == MAXIMUM
                if self.ports[i].reduction and not (height and self.reduce_rows):
                    fold(maximum, plane[0], registers[i].data, held_columns,
                         held_rows if self.reduce_rows else rows, held_columns)
                    if height:
                        fill_row(registers[i].data, neutral(maximum), rows * held_columns)
                elif moves[i] and i >= self.input_count:
                    copy_plane(plane[0], Plane(registers[i].data, columns, 1), rows, columns)
                elif registers[i].data == plane.data:
                    registers[i].data += rows * plane.row_step
                plane.data += rows * plane.row_step
