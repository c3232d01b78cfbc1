# Chains of broadcast arithmetic, with sums or maxima at their ends, in one pass over memory.
# Activations, batch norm, global pooling, losses and optimiser updates are all such chains.

cdef enum:
    SLAB = 512  # numbers in a register: enough to hide the dispatch, few enough to stay in L1
    MAX_REGISTERS = 64


cdef struct Instruction:
    Opcode opcode
    int a, b, c
    int output  # that the result may be written straight to, or -1


cdef struct Output:
    Strided array
    int register
    Opcode reduction  # NOTHING, ADD or MAXIMUM


cdef inline bint is_dense(Plane plane, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    """Whether whole vectors can be read or written in place."""
    return (plane.column_step == 1 and (rows == 1 or plane.row_step == columns)
            and rows * columns % LANES == 0)


cdef inline Plane moved(Plane plane, Py_ssize_t rows, Py_ssize_t columns) noexcept nogil:
    plane.data += rows * plane.row_step + columns * plane.column_step
    return plane


cdef void fold(bint maximum, Plane totals, const real* slab, Py_ssize_t rows,
               Py_ssize_t columns) noexcept nogil:
    """Combine a slab into totals whose step is 0 along each reduced axis."""
    cdef Py_ssize_t r, v
    cdef real* total
    cdef int some
    for r in range(rows):
        total = totals.data + r * totals.row_step
        if totals.column_step == 0:
            store_some(total, combine(maximum, splat(total[0]),
                                      reduce_row(maximum, slab + r * columns, columns)), 1)
            continue
        for v in range(ceil_div(columns, LANES)):
            some = min(columns - v * LANES, LANES)
            store_some(total + v * LANES, combine(
                maximum, load_some(total + v * LANES, some),
                load_some(slab + r * columns + v * LANES, some)), some)


@cython.final
cdef class Pointwise(Kernel):
    """Interprets a straight-line program over slabs of rows, one operation at a time.

    Registers number the inputs, then the instructions, which are `(opcode, a, b, c)`. An output is
    `(array, register, reduction)`. One that reduces rows or columns has an entry for each block
    along that axis, so the order of its sums depends on `block` and never on the threads.
    """

    cdef Strided[MAX_REGISTERS] inputs
    cdef Instruction[MAX_REGISTERS] code
    cdef Output[MAX_REGISTERS] outputs
    cdef int input_count, code_count, output_count
    cdef bint reduce_rows, reduce_columns
    cdef Grid grid
    cdef Py_ssize_t slab_rows, slab_columns

    def __init__(self, inputs, code, outputs, bint reduce_rows, bint reduce_columns, block):
        cdef int i
        self.input_count, self.code_count, self.output_count = len(inputs), len(code), len(outputs)
        require(max(len(inputs) + len(code), len(outputs)) <= MAX_REGISTERS, "a shorter program")
        self.reduce_rows, self.reduce_columns = reduce_rows, reduce_columns
        shape = inputs[0].shape
        self.grid = grid_of_planes(shape, block)
        reduced = (*shape[:4], self.grid.down if reduce_rows else shape[4],
                   self.grid.across if reduce_columns else shape[5])
        for i, array in enumerate(inputs):
            require(array.shape == shape, "inputs of one shape")
            self.inputs[i] = strided_of(array)
        for i, (opcode, a, b, c) in enumerate(code):
            require(0 <= min(a, b, c) and max(a, b, c) < len(inputs) + i, "defined registers")
            self.code[i] = Instruction(opcode, a, b, c, -1)
        for i, (array, register, reduction) in enumerate(outputs):
            require(array.shape == (reduced if reduction else shape), "outputs of the right shape")
            require(0 <= register < len(inputs) + len(code), "defined registers")
            self.outputs[i] = Output(strided_of(array), register, reduction)
            if reduction:
                require(reduced[5] == 1 or self.outputs[i].array.steps[5] == 1, "dense totals")
            elif register >= len(inputs):
                self.code[register - len(inputs)].output = i
        self.slab_columns = min(self.grid.columns, SLAB)
        self.slab_rows = SLAB // self.slab_columns
        whole_vectors = LANES // np.gcd(self.slab_columns, LANES)
        if self.slab_rows > whole_vectors:
            self.slab_rows -= self.slab_rows % whole_vectors
        self.reserve((len(inputs) + len(code) + len(outputs)) * (SLAB + LANES) * sizeof(real))
        self.tasks = self.grid.blocks

    cdef void run(self, Py_ssize_t task, const Frame* frame) noexcept nogil:
        cdef Block block = block_at(&self.grid, task)
        cdef Plane[MAX_REGISTERS] sources, targets
        cdef Py_ssize_t plane, strip, column
        cdef int i
        for plane in range(block.image, block.image + block.images):
            for strip in range(ceil_div(block.columns, self.slab_columns)):
                column = block.column + strip * self.slab_columns
                for i in range(self.input_count):
                    sources[i] = plane_at(&self.inputs[i], frame, plane, block.row, column)
                for i in range(self.output_count):
                    targets[i] = self.target(&self.outputs[i], frame, plane, &block, column)
                self.run_strip(<real*>frame.scratch, sources, targets, block.rows,
                               min(self.slab_columns, block.column + block.columns - column))

    cdef Plane target(self, const Output* output, const Frame* frame, Py_ssize_t plane,
                      const Block* block, Py_ssize_t column) noexcept nogil:
        """Where a strip's results go. A block's first strip clears its totals."""
        cdef real start = -INFINITY if output.reduction == MAXIMUM else 0
        cdef Plane totals
        if not output.reduction:
            return plane_at(&output.array, frame, plane, block.row, column)
        totals = plane_at(&output.array, frame, plane,
                          block.row // self.grid.rows if self.reduce_rows else block.row,
                          column // self.grid.columns if self.reduce_columns else column)
        totals.column_step = 1
        if column == block.column:
            copy_plane(totals, Plane(&start, 0, 0), 1 if self.reduce_rows else block.rows,
                       1 if self.reduce_columns else block.columns)
        return Plane(totals.data, 0 if self.reduce_rows else totals.row_step,
                     0 if self.reduce_columns else 1)

    cdef void run_strip(self, real* slabs, const Plane* sources, const Plane* targets,
                        Py_ssize_t height, Py_ssize_t columns) noexcept nogil:
        cdef Operand[MAX_REGISTERS] registers
        cdef Py_ssize_t row = 0, rows, size
        cdef const Instruction* instruction
        cdef const Output* output
        cdef real* slab
        cdef real* totals = slabs + (self.input_count + self.code_count) * (SLAB + LANES)
        cdef Operand result
        cdef Plane plane
        cdef int i
        while row < height:
            rows = min(self.slab_rows, height - row)
            size = rows * columns
            for i in range(self.input_count):
                plane, slab = moved(sources[i], row, 0), slabs + i * (SLAB + LANES)
                if row and plane.row_step == 0:
                    continue  # the first slab holds these rows too
                if plane.column_step == 0 and (height == 1 or plane.row_step == 0):
                    store(slab, splat(plane.data[0]))
                    registers[i] = Operand(slab, 0)
                elif is_dense(plane, rows, columns):
                    registers[i] = Operand(plane.data, LANES)
                else:
                    copy_plane(Plane(slab, columns, 1), plane, rows, columns)
                    registers[i] = Operand(slab, LANES)
            for i in range(self.code_count):
                instruction = &self.code[i]
                slab = slabs + (self.input_count + i) * (SLAB + LANES)
                if instruction.output >= 0 and is_dense(targets[instruction.output], rows, columns):
                    slab = moved(targets[instruction.output], row, 0).data
                operate(instruction.opcode, slab, size, registers[instruction.a],
                        registers[instruction.b], registers[instruction.c])
                registers[self.input_count + i] = Operand(slab, LANES)
            for i in range(self.output_count):
                output, plane = &self.outputs[i], moved(targets[i], row, 0)
                result, slab = registers[output.register], totals + i * (SLAB + LANES)
                if result.step == 0:
                    fill_row(slabs + output.register * (SLAB + LANES), load(result.data), size)
                if not output.reduction:
                    if result.data != plane.data:
                        copy_plane(plane, Plane(<real*>result.data, columns, 1), rows, columns)
                elif not self.reduce_rows or rows < self.slab_rows or size % LANES:
                    fold(output.reduction == MAXIMUM, plane, result.data, rows, columns)
                else:
                    # Whole slabs add up lane by lane, and are folded once.
                    if row == 0:
                        copy_row(slab, result.data, size)
                    else:
                        operate(output.reduction, slab, size, Operand(slab, LANES), result, result)
                    if row + 2 * rows > height:
                        fold(output.reduction == MAXIMUM, plane, slab, rows, columns)
            row += rows
