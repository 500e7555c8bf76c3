#include <spool/backends/kernels/indexing.h>
#include <spool/ops/autocast_hook.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/index/indexing.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/runtime/nan_guard.h>
#include <spool/tensor/errors/called_op.h>

#include <algorithm>

namespace spool {

using namespace detail;

namespace {

Tensor as_index(const char* op, const Tensor& index) {
  if (index.numel() > 0 && (is_differentiable(index.dtype()) || index.dtype() == bool_)) {
    fail("{}: indices must be integers, not {}; convert them with to(int64)", op, index.dtype());
  }
  return to(index, int64);
}

/// A vector of positions along `axis`, repeated over the other axes of `x` without a copy.
Tensor spread_index(const char* op, const Tensor& x, int64_t axis, const Tensor& index) {
  if (index.ndim() > 1) {
    fail("{}: the index must be a vector, but has shape {}; flatten it", op, shape_of(index));
  }
  const Tensor positions = as_index(op, index);
  Window window = {x.shape(), Shape::filled(x.ndim(), 0)};
  window.shape[axis] = index.numel();
  window.strides[axis] = index.ndim() == 0 ? 0 : positions.stride(0);
  return alias(positions, window);
}

/// Throws unless `index` is no larger than `x` on each axis but `free_axis`.
void check_spans(const char* op, const Tensor& index, const char* role, const Tensor& x,
                 int64_t free_axis) {
  if (index.ndim() != x.ndim()) {
    fail("{}: the index has shape {} and the {} {}; they need the same number of axes", op,
         shape_of(index), role, shape_of(x));
  }
  for (int64_t axis = 0; axis < x.ndim() && index.numel() > 0; ++axis) {
    if (axis != free_axis && shape_of(index)[axis] > shape_of(x)[axis]) {
      fail("{}: the index has shape {} and the {} {}; the index may not be larger on axis {}", op,
           shape_of(index), role, shape_of(x), axis);
    }
  }
}

void check_same_dtype(const char* op, const Tensor& x, const Tensor& source) {
  if (source.dtype() != x.dtype()) {
    fail("{}: the source is {} and the target {}; convert one with to()", op, source.dtype(),
         x.dtype());
  }
}

/// The part of `source` that `index` places.
Tensor scattered_values(const char* op, const Tensor& x, const Tensor& index,
                        const Operand& source) {
  if (!source.is_tensor()) {
    const Tensor value = allocate(op, {}, x.dtype(), x.device());
    launch_fill(op, value, source.scalar());
    return expand_as(value, index);
  }
  Tensor values = source.tensor();
  check_same_dtype(op, x, values);
  check_spans(op, index, "source", values, -1);
  if (index.numel() == 0) return view(narrow(flatten(values), 0, 0, 0), index.shape());
  for (int64_t axis = 0; axis < index.ndim(); ++axis) {
    if (values.size(axis) != index.size(axis)) values = narrow(values, axis, 0, index.size(axis));
  }
  return values;
}

Tensor scatter_into(const char* op, const Tensor& x, int64_t dim, const Tensor& index,
                    const Operand& source, bool accumulate) {
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  check_spans(op, index, "target", x, axis);
  put_along(op, x, axis, as_index(op, index), scattered_values(op, x, index, source), accumulate);
  // The launch has checked only the part that `index` spans.
  if (launches_refuse_nan && contains_nan({x})) refuse_nan_input(op);
  return x;
}

Tensor put_slices(const char* op, const Tensor& x, int64_t dim, const Tensor& index,
                  const Tensor& source, bool accumulate) {
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  const Tensor places = spread_index(op, x, axis, index);
  check_same_dtype(op, x, source);
  if (shape_of(source) != shape_of(places)) {
    fail("{}: the source has shape {}, but {} indices on axis {} of shape {} need {}", op,
         shape_of(source), index.numel(), axis, shape_of(x), shape_of(places));
  }
  put_along(op, x, axis, places, source, accumulate);
  return x;
}

Tensor fill_slices(const char* op, const Tensor& x, int64_t dim, const Tensor& index,
                   const Operand& value) {
  if (value.is_tensor() && value.tensor().ndim() != 0) {
    fail("{}: the value has shape {}; give a number, or use index_copy", op,
         shape_of(value.tensor()));
  }
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  const int64_t size = x.size(axis);
  const Tensor ids = as_index(op, index);
  const Tensor places =
      spread_index(op, x, axis, where((ids < 0) & (ids >= -size), ids + size, ids));
  const Tensor filler = value.is_tensor() ? to(value.tensor(), x.device(), x.dtype())
                                          : full({}, value.scalar(), x.options());
  put_along(op, x, axis, places, expand_as(filler, places), false);
  return x;
}

}  // namespace

Tensor index_select(const Tensor& x, int64_t dim, const Tensor& index) {
  const CalledOp called("index_select");
  const int64_t axis = wrap_axis("index_select", dim, x.ndim());
  return take_along("index_select", x, axis, spread_index("index_select", x, axis, index));
}
Tensor index_select_out(const Tensor& out, const Tensor& x, int64_t dim, const Tensor& index) {
  const CalledOp called("index_select_out");
  constexpr const char* op = "index_select_out";
  const int64_t axis = wrap_axis(op, dim, x.ndim());
  return take_along_into(op, out, x, axis, spread_index(op, x, axis, index));
}

Tensor index_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("index_add");
  if (autocasts()) return autocast("index_add", index_add, x, dim, index, source);
  return put_slices("index_add", clone(x), dim, index, source, true);
}
Tensor index_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("index_add_");
  return put_slices("index_add_", x, dim, index, source, true);
}

Tensor index_copy(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("index_copy");
  if (autocasts()) return autocast("index_copy", index_copy, x, dim, index, source);
  return put_slices("index_copy", clone(x), dim, index, source, false);
}
Tensor index_copy_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("index_copy_");
  return put_slices("index_copy_", x, dim, index, source, false);
}

Tensor index_fill(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  const CalledOp called("index_fill");
  return fill_slices("index_fill", clone(x), dim, index, value);
}
Tensor index_fill_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& value) {
  const CalledOp called("index_fill_");
  return fill_slices("index_fill_", x, dim, index, value);
}

Tensor gather(const Tensor& x, int64_t dim, const Tensor& index) {
  const CalledOp called("gather");
  const int64_t axis = wrap_axis("gather", dim, x.ndim());
  check_spans("gather", index, "input", x, axis);
  return take_along("gather", x, axis, as_index("gather", index));
}

Tensor scatter(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  const CalledOp called("scatter");
  if (autocasts() && source.is_tensor())
    return autocast("scatter", scatter, x, dim, index, source.tensor());
  return scatter_into("scatter", clone(x), dim, index, source, false);
}
Tensor scatter_(const Tensor& x, int64_t dim, const Tensor& index, const Operand& source) {
  const CalledOp called("scatter_");
  return scatter_into("scatter_", x, dim, index, source, false);
}
Tensor scatter_add(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("scatter_add");
  if (autocasts()) return autocast("scatter_add", scatter_add, x, dim, index, source);
  return scatter_into("scatter_add", clone(x), dim, index, source, true);
}
Tensor scatter_add_(const Tensor& x, int64_t dim, const Tensor& index, const Tensor& source) {
  const CalledOp called("scatter_add_");
  return scatter_into("scatter_add_", x, dim, index, source, true);
}

Tensor masked_select(const Tensor& x, const Tensor& mask) {
  const CalledOp called("masked_select");
  constexpr const char* op = "masked_select";
  if (mask.dtype() != bool_) {
    fail("{}: the mask must be bool, not {}; make one with a comparison", op, mask.dtype());
  }
  const Shape shape = broadcast_shapes(op, shape_of(x), shape_of(mask));
  const Tensor chosen = contiguous(expand(mask, shape));
  const Tensor y = allocate(op, sum(chosen).item<int64_t>(), x.dtype(), x.device());
  launch(op, kernel::Compact{}, {y}, {chosen, contiguous(expand(detach(x), shape))});
  return record(op, y, {x}, saved(chosen), [](const Tensor& grad, const Tensor& chosen) {
    const Tensor flat = zeros(chosen.numel(), grad.options());
    put_along(op, flat, 0, true_positions(chosen), grad, false);
    return view(flat, chosen.shape());
  });
}

Tensor nonzero(const Tensor& x) {
  const CalledOp called("nonzero");
  const Tensor mask = to(x, bool_);
  Tensor positions = true_positions(mask);
  if (x.ndim() == 1) return unsqueeze(positions, 1);
  Tensor coordinates = allocate("nonzero", {positions.numel(), x.ndim()}, int64, x.device());
  if (coordinates.numel() == 0) return coordinates;
  if (has_kernel<kernel::Unravel>(x.device(), int64)) {
    launch("nonzero", kernel::Unravel{}, {coordinates}, {positions, mask});
    return coordinates;
  }
  for (int64_t axis = x.ndim() - 1; axis > 0; --axis) {
    const Tensor outer = floor_divide(positions, x.size(axis));
    sub_out(select(coordinates, 1, axis), positions, outer * x.size(axis));
    positions = outer;
  }
  copy_(select(coordinates, 1, 0), positions);
  return coordinates;
}

Tensor one_hot(const Tensor& labels, int64_t num_classes) {
  const CalledOp called("one_hot");
  const Tensor places = as_index("one_hot", labels);
  if (num_classes == -1 && labels.numel() > 0) {
    num_classes = std::clamp<int64_t>(max(places).item<int64_t>(), 0, INT64_MAX - 1) + 1;
  }
  if (num_classes <= 0) {
    fail("one_hot: num_classes is {}; give a positive one, or -1 and at least one label",
         num_classes);
  }
  Shape shape = labels.shape();
  shape.push_back(num_classes);
  const Tensor y = allocate("one_hot", shape, int64, labels.device());
  return scatter_into("one_hot", zero_(y), -1, unsqueeze(places, -1), 1, false);
}

Tensor embedding(const Tensor& ids, const Tensor& weight, std::optional<int64_t> padding_idx) {
  const CalledOp called("embedding");
  constexpr const char* op = "embedding";
  if (weight.ndim() != 2) {
    fail("{}: the weight must be a matrix with a row for each id, but has shape {}", op,
         shape_of(weight));
  }
  const int64_t rows = weight.size(0);
  if (padding_idx && (*padding_idx < -rows || *padding_idx >= rows)) {
    fail("{}: padding_idx {} is not one of the weight's {} rows", op, *padding_idx, rows);
  }
  const Tensor places = spread_index(op, weight, 0, flatten(ids));
  Shape shape = ids.shape();
  shape.push_back(weight.size(1));
  const Tensor y = alias_as(take_along(op, detach(weight), 0, places), shape);
  if (padding_idx && *padding_idx < 0) *padding_idx += rows;
  auto rule = [padding_idx](Step& step) {
    const Tensor& places = step.saved(0);
    Tensor grad = reshape(step.take_grad(), places.shape());
    if (padding_idx) grad = masked_fill(grad, places == *padding_idx, 0);
    take_along_backward(op, step, 0, places, grad);
  };
  return record_one(op, y, {weight}, {places}, RuleRef(rule));
}

Tensor Tensor::gather(int64_t dim, const Tensor& index) const {
  return spool::gather(*this, dim, index);
}
Tensor Tensor::index_select(int64_t dim, const Tensor& index) const {
  return spool::index_select(*this, dim, index);
}
Tensor Tensor::index_add_(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_add_(*this, dim, index, source);
}
Tensor Tensor::scatter_(int64_t dim, const Tensor& index, const Operand& source) const {
  return spool::scatter_(*this, dim, index, source);
}
Tensor Tensor::scatter_add_(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::scatter_add_(*this, dim, index, source);
}
Tensor Tensor::index_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_add(*this, dim, index, source);
}
Tensor Tensor::index_copy(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_copy(*this, dim, index, source);
}
Tensor Tensor::index_copy_(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::index_copy_(*this, dim, index, source);
}
Tensor Tensor::index_fill(int64_t dim, const Tensor& index, const Operand& value) const {
  return spool::index_fill(*this, dim, index, value);
}
Tensor Tensor::index_fill_(int64_t dim, const Tensor& index, const Operand& value) const {
  return spool::index_fill_(*this, dim, index, value);
}
Tensor Tensor::scatter(int64_t dim, const Tensor& index, const Operand& source) const {
  return spool::scatter(*this, dim, index, source);
}
Tensor Tensor::scatter_add(int64_t dim, const Tensor& index, const Tensor& source) const {
  return spool::scatter_add(*this, dim, index, source);
}
Tensor Tensor::masked_select(const Tensor& mask) const { return spool::masked_select(*this, mask); }
Tensor Tensor::nonzero() const { return spool::nonzero(*this); }

}  // namespace spool
