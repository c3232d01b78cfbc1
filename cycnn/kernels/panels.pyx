# The layout of a product's right-hand matrices.

cdef struct Panels:
    # Right-hand matrices, each cut into panels one tile wide: [matrix, panel, depth, width].
    # With a fold that is [matrix, panel, depth / fold, width and fold].
    const real* data
    Py_ssize_t matrices, count, depth, width, columns
    Py_ssize_t matrix_step, panel_step, depth_step
    int fold
    bint distant


cdef Panels panels_of(const real[:, :, :, :] array, Py_ssize_t depth, Py_ssize_t columns) except *:
    cdef Image view = channels_last(array)
    cdef Py_ssize_t fold = depth // view.width
    require(depth == fold * view.width and view.channels <= folds.get(fold, 0) * LANES,
            "panels of the product's depth, one tile wide")
    require(view.channels % LANES == 0 and view.height == ceil_div(columns * fold, view.channels),
            "panels of whole vectors")
    return Panels(view.data, view.count, view.height, view.width, view.channels // fold, columns,
                  view.image_step, view.row_step, view.pixel_step, fold,
                  array.is_c_contig() and array.nbytes > CACHED_BYTES // 2)


cdef inline void take_panel(Product* product, const Panels* panels, const real* data,
                            Py_ssize_t matrix, Py_ssize_t panel) noexcept nogil:
    product.weights = data + matrix * panels.matrix_step + panel * panels.panel_step
    product.depth, product.weight_step, product.fold = panels.depth, panels.depth_step, panels.fold
    product.upcoming = panels.panel_step if panels.distant else 0
    product.columns = min(panels.width, panels.columns - panel * panels.width)
