#include <spool/backends/kernels/matmul.h>
#include <spool/ops/complex/product.h>
#include <spool/ops/linalg/launch_product.h>
#include <spool/ops/support.h>
#include <spool/runtime/tf32.h>

#include <algorithm>
#include <utility>

namespace spool::detail {
namespace {

using kernel::MatrixLayout;

/// A copy of an operand may always have this many elements.
constexpr int64_t least_budget = 1 << 18;

/// The last two axes of a factor.
struct Grid {
  /// The op has checked the shape of `x`.
  explicit Grid(const Factor& x) {
    const View& view = known_impl(x.tensor);
    const int64_t* sizes = view.shape.end() - 2;
    const int64_t* strides = view.strides.end() - 2;
    const int first = x.transposed ? 1 : 0;
    rows = sizes[first];
    columns = sizes[1 - first];
    down = strides[first];
    along = strides[1 - first];
  }

  bool has_packed_rows() const {
    return (columns == 1 || along == 1) && (rows == 1 || down >= columns);
  }
  /// Whether a BLAS could read one such matrix without a copy.
  bool is_usable() const {
    return has_packed_rows() || ((rows == 1 || down == 1) && columns > 1 && along >= rows);
  }
  MatrixLayout layout() const {
    return has_packed_rows() ? MatrixLayout{false, rows == 1 ? columns : down}
                             : MatrixLayout{true, along};
  }

  int64_t rows, columns, down, along;
};

Shape batch_shape(const Tensor& x) {
  Shape batch;
  for (int64_t axis = 0; axis + 2 < x.ndim(); ++axis) batch.push_back(shape_of(x)[axis]);
  return batch;
}

/// The one stride that walks the matrices of `x` as broadcast to `batch`, or -1 if there is none.
int64_t batch_stride(const View& x, const Shape& batch) {
  int64_t stride = 0;
  int64_t count = 1;
  for (int64_t back = 1; back <= batch.size(); ++back) {
    const int64_t size = batch[batch.size() - back];
    if (size == 1) continue;
    const int64_t axis = x.ndim() - 2 - back;
    const int64_t here = axis >= 0 && x.shape[axis] != 1 ? x.strides[axis] : 0;
    if (count == 1) stride = here;
    if (here != stride * count) return -1;
    count *= size;
  }
  return stride;
}

/// Fills `layout` if a BLAS could read `x` without a copy.
bool find_layout(const Factor& x, const Shape& batch, MatrixLayout& layout) {
  const Grid grid(x);
  layout = grid.layout();
  layout.batch_stride = batch_stride(impl_of(x.tensor), batch);
  return grid.is_usable() && layout.batch_stride >= 0;
}

/// The elements of a copy of `x` that repeats its matrices for `batch`, or 0 if none is needed.
int64_t repeated_size(const char* op, const Tensor& x, const Shape& batch) {
  const int64_t own = checked_numel(op, batch_shape(x));
  const int64_t count = checked_numel(op, batch);
  return own == 1 || own == count ? 0 : checked_numel(op, {count, x.size(-2), x.size(-1)});
}

/// A copy of `x` in a layout that a BLAS can read. It repeats matrices only if the batch needs
/// that.
Tensor packed(const char* op, const Factor& x, const Shape& batch, MatrixLayout& layout) {
  const Tensor& source = x.tensor;
  Shape shape = shape_of(source);
  if (repeated_size(op, source, batch) > 0) {
    shape = batch;
    shape.push_back(source.size(-2));
    shape.push_back(source.size(-1));
  }
  Tensor copy = allocate(op, shape, source.dtype(), source.device());
  launch_copy(op, copy, source);
  find_layout({copy, x.transposed}, batch, layout);
  return copy;
}

/// Where the batch shares one b and its rows are evenly strided, the batch is one tall product.
void fold_batch(kernel::Matmul& kernel) {
  MatrixLayout& a = kernel.a;
  if (kernel.b.batch_stride != 0 || a.transposed) return;
  if (kernel.m == 1 && a.batch_stride >= kernel.k) a.leading = a.batch_stride;
  if (a.batch_stride != kernel.m * a.leading) return;
  kernel.m *= std::exchange(kernel.batch, 1);
  a.batch_stride = 0;
}

/// The positions of `x` on `axis`, which counts from the end, unless it is broadcast along that.
Tensor piece_of(const Tensor& x, int64_t axis, int64_t start, int64_t length) {
  if (x.ndim() < -axis || x.size(axis) == 1) return x;
  Window window{x.shape(), x.strides(), start * x.stride(axis)};
  window.shape[x.ndim() + axis] = length;
  return alias(x, window);
}

/// The kernel walks a batch by one stride, so an operand that is broadcast along only some axes is
/// repeated in a copy. The batch is cut into pieces that keep such copies within `budget` elements.
void launch_pieces(const char* op, kernel::Matmul kernel, const Tensor& out, const Factor& a,
                   const Factor& b, const Tensor& bias, int64_t budget) {
  const Shape batch = batch_shape(out);
  const bool has_a = find_layout(a, batch, kernel.a);
  const bool has_b = find_layout(b, batch, kernel.b);
  const int64_t repeated = (has_a ? 0 : repeated_size(op, a.tensor, batch)) +
                           (has_b ? 0 : repeated_size(op, b.tensor, batch));
  if (repeated > budget) {
    int64_t axis = -out.ndim();
    while (out.size(axis) == 1) ++axis;
    const int64_t size = out.size(axis);
    const int64_t step = std::max<int64_t>(budget / (repeated / size), 1);
    for (int64_t start = 0; start < size; start += step) {
      const auto piece = [&](const Tensor& x) {
        return piece_of(x, axis, start, std::min(step, size - start));
      };
      launch_pieces(op, kernel, piece(out), {piece(a.tensor), a.transposed},
                    {piece(b.tensor), b.transposed}, bias, budget);
    }
    return;
  }
  const Tensor left = has_a ? a.tensor : packed(op, a, batch, kernel.a);
  const Tensor right = has_b ? b.tensor : packed(op, b, batch, kernel.b);
  kernel.batch = checked_numel(op, batch);
  if (kernel.batch > 1) fold_batch(kernel);
  launch(op, kernel, {out}, {left, right, bias});
}

/// How much of `axis` to pack at a time. A copy of an `x` whose elements share memory, as after
/// `unfold`, could be far larger than the product's operands.
int64_t packing_step(const Tensor& x, int64_t axis, const Tensor& out) {
  const int64_t size = x.size(axis);
  if (has_blas_layout(x) || !overlaps_itself(shape_of(x), impl_of(x).strides)) return size;
  // Each piece reads all of the other operand, so thinner ones would be slow.
  constexpr int64_t least_step = 64;
  return std::max(least_step, std::max(least_budget, out.numel()) / (x.numel() / size));
}

/// Fills `out` by blocks of rows or of columns and returns true, if an operand needs that.
bool launch_blocks(const char* op, const Tensor& out, const Factor& a, const Factor& b,
                   const Tensor& bias) {
  for (const bool by_rows : {true, false}) {
    const Factor& x = by_rows ? a : b;
    const int64_t axis = by_rows != x.transposed ? -2 : -1;
    const int64_t size = x.tensor.size(axis);
    const int64_t step = packing_step(x.tensor, axis, out);
    if (step >= size) continue;
    for (int64_t start = 0; start < size; start += step) {
      const auto piece = [&](const Tensor& whole, int64_t along) {
        return whole.defined() ? piece_of(whole, along, start, std::min(step, size - start))
                               : whole;
      };
      const Factor part = {piece(x.tensor, axis), x.transposed};
      launch_copy(op, piece(out, by_rows ? -2 : -1),
                  by_rows ? launch_product(op, part, b, bias)
                          : launch_product(op, a, part, piece(bias, -1)));
    }
    return true;
  }
  return false;
}

[[gnu::noinline]] Tensor launch_batch(const char* op, const kernel::Matmul& kernel, const Factor& a,
                                      const Factor& b, const Tensor& bias) {
  Shape shape = broadcast_shapes(op, batch_shape(a.tensor), batch_shape(b.tensor));
  shape.push_back(kernel.m);
  shape.push_back(kernel.n);
  Tensor out = allocate(op, shape, a.tensor.dtype(), a.tensor.device());
  if (out.numel() == 0) return out;
  if (kernel.k == 0) {
    bias.defined() ? launch_copy(op, out, bias) : launch_fill(op, out, 0);
    return out;
  }
  const Tensor left = unexpanded(a.tensor);
  const Tensor right = unexpanded(b.tensor);
  if (checked_numel(op, broadcast_shapes(op, batch_shape(left), batch_shape(right))) <
      checked_numel(op, batch_shape(out))) {
    // Along some axis both operands repeat, and so does their product.
    launch_copy(op, out, launch_product(op, {left, a.transposed}, {right, b.transposed}, bias));
    return out;
  }
  if (launch_blocks(op, out, {left, a.transposed}, {right, b.transposed}, bias)) return out;
  launch_pieces(op, kernel, out, {left, a.transposed}, {right, b.transposed}, bias,
                std::max(least_budget, out.numel() + left.numel() + right.numel()));
  return out;
}

}  // namespace

kernel::Matmul kernel_for(const Factor& a, const Factor& b) {
  const Grid left(a);
  const Grid right(b);
  return {.m = left.rows,
          .n = right.columns,
          .k = left.columns,
          .a = left.layout(),
          .b = right.layout(),
          .tf32 = allow_tf32()};
}

bool is_plain(const Factor& x) {
  const View& view = impl_of(x.tensor);
  return view.ndim() == 2 && view.numel != 0 && Grid(x).is_usable();
}

bool has_blas_layout(const Tensor& x) { return x.ndim() >= 2 && Grid(Factor{x}).is_usable(); }

Tensor unexpanded(const Tensor& x) {
  const View& view = impl_of(x);
  Tensor result = x;
  for (int64_t axis = 0; axis + 2 < view.ndim(); ++axis) {
    if (view.strides[axis] == 0 && view.shape[axis] > 1) {
      result = piece_of(result, axis - view.ndim(), 0, 1);
    }
  }
  return result;
}

Tensor launch_product(const char* op, const Factor& a, const Factor& b, const Tensor& bias) {
  if (a.tensor.is_complex()) [[unlikely]]
    return launch_complex_product(op, a, b, bias);
  const kernel::Matmul kernel = kernel_for(a, b);
  // Two plain matrices skip the work on batch shapes, which would outweigh a small product.
  if (!is_plain(a) || !is_plain(b)) return launch_batch(op, kernel, a, b, bias);
  const View& left = known_impl(a.tensor);
  Tensor out = allocate(op, {kernel.m, kernel.n}, left.dtype, left.device);
  launch(op, kernel, {out}, {a.tensor, b.tensor, bias});
  return out;
}

bool launch_product_into(const char* op, const Factor& total, const Factor& a, const Factor& b) {
  const DType dtype = total.tensor.dtype();
  if (!FloatAndDouble::contains(dtype) || dtype != a.tensor.dtype()) return false;
  if (!is_plain(a) || !is_plain(b) || !is_plain(total) || !Grid(total).has_packed_rows()) {
    return false;
  }
  kernel::Matmul kernel = kernel_for(a, b);
  kernel.accumulates = true;
  launch(op, kernel, {total.tensor}, {a.tensor, b.tensor});
  return true;
}

}  // namespace spool::detail
