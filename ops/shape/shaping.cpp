#include <spool/backends/kernels/triangle.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/reduce/sorting.h>
#include <spool/ops/shape/pieces.h>
#include <spool/ops/shape/shaping.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

int64_t multiply_sizes(const char* op, int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product))
    fail("{}: the size {} * {} overflows int64", op, a, b);
  return product;
}

// Repeating.

void check_count(const char* op, int64_t count) {
  if (count < 0) fail("{}: a count of {} is negative", op, count);
}

Tensor repeated(const char* op, const Tensor& x, const Shape& repeats) {
  const int64_t new_axes = repeats.size() - x.ndim();
  Shape shape;
  Shape spaced;  // each axis of x, behind one of size 1 that `spread` widens
  Shape spread;
  for (int64_t axis = 0; axis < repeats.size(); ++axis) {
    check_count(op, repeats[axis]);
    const int64_t size = axis < new_axes ? 1 : shape_of(x)[axis - new_axes];
    shape.push_back(multiply_sizes(op, size, repeats[axis]));
    if (repeats[axis] != 1) {
      spaced.push_back(1);
      spread.push_back(repeats[axis]);
    }
    if (size != 1) {
      spaced.push_back(size);
      spread.push_back(size);
    }
  }
  checked_numel(op, shape);
  return copy_as(op, expand(reshape(x, spaced), spread), shape);
}

// Rolling.

/// Each shifted axis from `axis` on cuts the copy into two blocks that change places.
void copy_rolled(const Tensor& target, const Tensor& source, const Shape& shifts, int64_t axis) {
  while (axis < shifts.size() && shifts[axis] == 0) ++axis;
  if (axis == shifts.size()) return launch_copy("roll", target, source);
  const int64_t shift = shifts[axis];
  const int64_t rest = shape_of(source)[axis] - shift;
  copy_rolled(strip(target, axis, 0, shift), strip(source, axis, rest, shift), shifts, axis + 1);
  copy_rolled(strip(target, axis, shift, rest), strip(source, axis, 0, rest), shifts, axis + 1);
}

/// `shifts` has one for every axis, from 0 up to its size.
Tensor rolled(const Tensor& x, const Shape& shifts) {
  const Tensor y = allocate("roll", shape_of(x), x.dtype(), x.device());
  copy_rolled(y, x, shifts, 0);
  return record("roll", y, {x}, saved(), [shifts](const Tensor& grad) {
    Shape back = shifts;
    for (int64_t axis = 0; axis < back.size(); ++axis) {
      if (back[axis] != 0) back[axis] = shape_of(grad)[axis] - back[axis];
    }
    return rolled(grad, back);
  });
}

// Triangles.

Tensor triangle(const char* op, const Tensor& x, int64_t diagonal, bool lower) {
  if (x.ndim() < 2) fail("{}: needs at least 2 axes, but the shape is {}", op, shape_of(x));
  if (x.numel() == 0) return clone(x);
  const int64_t rows = x.size(-2);
  const int64_t columns = x.size(-1);
  const int64_t first = std::clamp(diagonal, -rows, columns);
  if (has_kernel<kernel::Triangle>(x.device(), x.dtype())) {
    const Tensor y = allocate_like(x, x.dtype());
    launch(op, kernel::Triangle{first, lower}, {y}, {x});
    return record(op, y, {x}, saved(),
                  [=](const Tensor& grad) { return triangle(op, grad, first, lower); });
  }
  const TensorOptions options{rows + columns < INT32_MAX / 2 ? int32 : int64, x.device()};
  const Tensor column = arange(columns, options);
  const Tensor edge = unsqueeze(arange(first, first + rows, options), 1);
  return where(lower ? column <= edge : column >= edge, x, false);
}

}  // namespace

Tensor repeat(const Tensor& x, const Shape& repeats) {
  const CalledOp called("repeat");
  if (repeats.size() < x.ndim())
    fail("repeat: the counts {} are too few for shape {}; give one for each axis, or use tile",
         repeats, shape_of(x));
  return repeated("repeat", x, repeats);
}

Tensor tile(const Tensor& x, const Shape& repeats) {
  const CalledOp called("tile");
  Shape counts = repeats;
  while (counts.size() < x.ndim()) counts.insert(0, 1);
  return repeated("tile", x, counts);
}

Tensor repeat_interleave(const Tensor& x, int64_t repeats, std::optional<int64_t> dim) {
  const CalledOp called("repeat_interleave");
  constexpr const char* op = "repeat_interleave";
  if (!dim) return repeat_interleave(flatten(x), repeats, 0);
  check_count(op, repeats);
  const int64_t axis = wrap_axis(op, *dim, x.ndim());
  Shape shape = x.shape();
  shape[axis] = multiply_sizes(op, shape[axis], repeats);
  checked_numel(op, shape);
  Shape spread = x.shape();
  spread.insert(axis + 1, repeats);
  return copy_as(op, expand(unsqueeze(x, axis + 1), spread), shape);
}

Tensor repeat_interleave(const Tensor& x, const Tensor& repeats, std::optional<int64_t> dim) {
  const CalledOp called("repeat_interleave");
  constexpr const char* op = "repeat_interleave";
  if (!dim) return repeat_interleave(flatten(x), repeats, 0);
  const int64_t axis = wrap_axis(op, *dim, x.ndim());
  if (is_differentiable(repeats.dtype()) || repeats.dtype() == bool_)
    fail("{}: the counts are {}; convert them with to(int64)", op, repeats.dtype());
  if (repeats.ndim() > 1 || (repeats.numel() != 1 && repeats.numel() != shape_of(x)[axis]))
    fail("{}: the counts have shape {}; give one, or one for each of the {} positions of axis {}",
         op, shape_of(repeats), shape_of(x)[axis], axis);

  // The result's size depends on the counts, so the host has to read them.
  const std::vector<int64_t> counts = repeats.to_vector<int64_t>();
  if (counts.size() == 1) return repeat_interleave(x, counts[0], axis);
  int64_t total = 0;
  for (const int64_t count : counts) {
    check_count(op, count);
    total = add_sizes(op, total, count);
  }
  if (!x.device().is_cpu()) {
    // The positions may be far more than the counts, so they are found where they are used.
    const Tensor ends = cumsum(repeats.to(x.device(), int64), 0);
    return x.index_select(axis, searchsorted(ends, arange(total, ends.options()), true));
  }
  const Tensor positions = allocate(op, {total}, int64, Device::cpu());
  int64_t* next = wait_for(positions).as<int64_t>();
  for (size_t i = 0; i < counts.size(); ++i)
    next = std::fill_n(next, counts[i], static_cast<int64_t>(i));
  return x.index_select(axis, positions);
}

Tensor flip(const Tensor& x, const Dims& dims) {
  const CalledOp called("flip");
  const uint64_t flipped = axis_mask("flip", dims, x.ndim());
  Window backward{shape_of(x), impl_of(x).strides};
  for (int64_t axis = 0; axis < x.ndim() && x.numel() > 0; ++axis) {
    if ((flipped >> axis & 1) == 0) continue;
    backward.offset += (backward.shape[axis] - 1) * backward.strides[axis];
    backward.strides[axis] = -backward.strides[axis];
  }
  const Tensor y = allocate_like(x, x.dtype());
  launch_copy("flip", y, alias(x, backward));
  return record("flip", y, {x}, saved(), [dims](const Tensor& grad) { return flip(grad, dims); });
}

Tensor roll(const Tensor& x, const Shape& shifts, const Dims& dims) {
  const CalledOp called("roll");
  if (shifts.size() != dims.size())
    fail("roll: the shifts {} and the axes {} differ in number; give a shift for each axis", shifts,
         dims);
  Shape by_axis = Shape::filled(x.ndim(), 0);
  for (int64_t i = 0; i < dims.size(); ++i) {
    const int64_t axis = wrap_axis("roll", dims[i], x.ndim());
    const int64_t size = shape_of(x)[axis];
    if (x.numel() > 0) by_axis[axis] = (by_axis[axis] + shifts[i] % size + size) % size;
  }
  return rolled(x, by_axis);
}

Tensor roll(const Tensor& x, int64_t shift) {
  const CalledOp called("roll");
  return reshape(roll(flatten(x), shift, 0), shape_of(x));
}

Tensor tril(const Tensor& x, int64_t diagonal) {
  const CalledOp called("tril");
  return triangle("tril", x, diagonal, true);
}

Tensor triu(const Tensor& x, int64_t diagonal) {
  const CalledOp called("triu");
  return triangle("triu", x, diagonal, false);
}

Tensor diag(const Tensor& x, int64_t diagonal) {
  const CalledOp called("diag");
  if (x.ndim() == 2) return clone(spool::diagonal(x, diagonal));
  if (x.ndim() != 1)
    fail("diag: needs a vector or a matrix, but the shape is {}; for batches use diagonal",
         shape_of(x));
  const int64_t distance = multiply_sizes("diag", diagonal, diagonal < 0 ? -1 : 1);
  const int64_t size = add_sizes("diag", x.numel(), distance);
  const Tensor y = allocate("diag", {size, size}, x.dtype(), x.device());
  launch_fill("diag", y, 0);
  launch_copy("diag", alias(spool::diagonal(y, diagonal)), x);
  return record("diag", y, {x}, saved(),
                [diagonal](const Tensor& grad) { return spool::diagonal(grad, diagonal); });
}

Tensor trace(const Tensor& x) {
  const CalledOp called("trace");
  if (x.ndim() != 2)
    fail("trace: needs a matrix, but the shape is {}; for batches sum a diagonal", shape_of(x));
  return diagonal(x).sum();
}

std::vector<Tensor> meshgrid(TensorList vectors, MeshgridIndexing indexing) {
  const CalledOp called("meshgrid");
  check_not_empty("meshgrid", vectors);
  check_on_one_device("meshgrid", vectors);
  const bool swapped = indexing == MeshgridIndexing::xy && vectors.size() > 1;
  const auto axis_of = [&](size_t i) { return static_cast<int64_t>(swapped && i < 2 ? 1 - i : i); };
  Shape grid = Shape::filled(static_cast<int64_t>(vectors.size()), 1);
  for (size_t i = 0; i < vectors.size(); ++i) {
    if (vectors[i].ndim() > 1)
      fail("meshgrid: tensor {} has shape {}; flatten it", i, shape_of(vectors[i]));
    if (vectors[i].dtype() != vectors[0].dtype())
      fail("meshgrid: tensor 0 is {} and tensor {} is {}; convert one with to(dtype)",
           vectors[0].dtype(), i, vectors[i].dtype());
    grid[axis_of(i)] = vectors[i].numel();
  }
  std::vector<Tensor> grids;
  for (size_t i = 0; i < vectors.size(); ++i) {
    Shape line = Shape::filled(grid.size(), 1);
    line[axis_of(i)] = vectors[i].numel();
    grids.push_back(expand(reshape(vectors[i], line), grid));
  }
  return grids;
}

Tensor Tensor::repeat(const Shape& repeats) const { return spool::repeat(*this, repeats); }
Tensor Tensor::tile(const Shape& repeats) const { return spool::tile(*this, repeats); }
Tensor Tensor::flip(const Dims& dims) const { return spool::flip(*this, dims); }
Tensor Tensor::tril(int64_t diagonal) const { return spool::tril(*this, diagonal); }
Tensor Tensor::triu(int64_t diagonal) const { return spool::triu(*this, diagonal); }
Tensor Tensor::diag(int64_t diagonal) const { return spool::diag(*this, diagonal); }
Tensor Tensor::trace() const { return spool::trace(*this); }
Tensor Tensor::roll(const Shape& shifts, const Dims& dims) const {
  return spool::roll(*this, shifts, dims);
}
Tensor Tensor::roll(int64_t shift) const { return spool::roll(*this, shift); }
Tensor Tensor::repeat_interleave(int64_t repeats, std::optional<int64_t> dim) const {
  return spool::repeat_interleave(*this, repeats, dim);
}
Tensor Tensor::repeat_interleave(const Tensor& repeats, std::optional<int64_t> dim) const {
  return spool::repeat_interleave(*this, repeats, dim);
}

}  // namespace spool
