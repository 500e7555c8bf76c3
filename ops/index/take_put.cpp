#include <spool/autograd/grad_mode.h>
#include <spool/autograd/gradient_math.h>
#include <spool/autograd/history.h>
#include <spool/autograd/parts.h>
#include <spool/autograd/write.h>
#include <spool/backends/kernels/indexing.h>
#include <spool/backends/kernels/scatter_gradient.h>
#include <spool/ops/copy.h>
#include <spool/ops/creation.h>
#include <spool/ops/elementwise/elementwise.h>
#include <spool/ops/index/take_put.h>
#include <spool/ops/reduce/reductions.h>
#include <spool/ops/shape/views.h>
#include <spool/ops/support.h>
#include <spool/tensor/real_view.h>

#include <algorithm>

namespace spool::detail {
namespace {

Shape indexed_shape(const char* op, const Tensor& table, TensorList indices) {
  Shape shape = table.shape();
  for (size_t k = 0; k < indices.size(); ++k) shape.erase(0);
  for (const Tensor& index : indices) shape = broadcast_shapes(op, shape, shape_of(index));
  return shape;
}

std::vector<TensorRef> joined(const Tensor& first, TensorList rest) {
  std::vector<TensorRef> all;
  all.reserve(1 + rest.size());
  all.emplace_back(first);
  for (const Tensor& each : rest) all.emplace_back(each);
  return all;
}

std::vector<Tensor> saved_indices(const Step& step, size_t count) {
  std::vector<Tensor> indices;
  for (size_t k = 0; k < count; ++k) indices.push_back(step.saved(k));
  return indices;
}

// No kernel runs without elements to write, so this must be checked here.
void check_axis_has_elements(const char* op, int64_t size, const Tensor& index) {
  if (size == 0 && index.numel() > 0) {
    fail("{}: every index is out of range for an axis of size 0; only an empty index fits it", op);
  }
}

/// `window` as a table whose first axis is `axis`, with the others cut to the sizes of `index`.
Window table_along(const Window& window, int64_t axis, const Tensor& index) {
  Window table = {index.shape(), window.strides, window.offset};
  table.shape[axis] = 1;
  table.shape.insert(0, window.shape[axis]);
  table.strides.insert(0, window.strides[axis]);
  return table;
}

Tensor table_along(const Tensor& x, int64_t axis, const Tensor& index) {
  return alias(x, table_along(Window{x.shape(), x.strides()}, axis, index));
}

/// `x` as the table of a Gather into `out`. Whole rows are picked so much faster where they are
/// packed that a copy pays if there are many of them.
Tensor table_for(const Tensor& out, const Tensor& x, int64_t axis, const Tensor& index) {
  constexpr int64_t large = 1 << 14;
  const int64_t last = x.ndim() - 1;
  const bool packs = x.numel() >= large && x.numel() <= 2 * out.numel() && axis != last &&
                     index.size(last) >= 16 && index.stride(last) == 0 && out.stride(last) == 1 &&
                     x.stride(last) > 1;
  return packs ? table_along(contiguous(detach(x)), axis, index) : table_along(x, axis, index);
}

/// Whether `index` varies along the axis that is `back` from its end.
bool moves_along(const Tensor& index, int64_t back) {
  return back <= index.ndim() && index.size(-back) > 1 && index.stride(-back) != 0;
}

/// The kernel takes only real numbers, so complex ones go through their real views.
void launch_scatter(const char* op, const kernel::Scatter& scatter, const Tensor& table,
                    const Tensor& values, TensorList indices) {
  if (!table.is_complex()) {
    if (indices.size() == 1) return launch(op, scatter, {table}, {values, indices[0]});
    const std::vector<TensorRef> inputs = joined(values, indices);
    return launch(op, scatter, {table}, {inputs.data(), inputs.size()});
  }
  const Tensor table_pairs = alias_as_real(table);
  const Tensor value_pairs = alias_as_real(values);
  bool picks_elements = false;
  std::vector<Tensor> of_pairs;
  for (const Tensor& index : indices) {
    picks_elements |= moves_along(index, 1);
    of_pairs.push_back(unsqueeze(index, -1));
  }
  if (!picks_elements) return launch_scatter(op, scatter, table_pairs, value_pairs, of_pairs);
  // Rows of two elements would be slower than a pass for each part.
  for (const int64_t part : {0, 1}) {
    launch_scatter(op, scatter, select(table_pairs, -1, part), select(value_pairs, -1, part),
                   indices);
  }
}

Tensor zero_for(const Tensor& x) { return zeros({}, x.options()); }

/// `grad`, the gradient of the elements that a write to `table` picked, with zeros for each value
/// that a later one replaced. The write is done again with the values' numbers, to see which stay.
Tensor without_replaced(const char* op, const Tensor& grad, const Tensor& table,
                        std::vector<Tensor> indices) {
  // Along an axis where only the table moves, one position stands for all.
  Shape shape = grad.shape();
  Shape table_shape = table.shape();
  bool may_repeat = false;
  for (int64_t back = 1; back <= shape.size(); ++back) {
    int64_t& size = shape[shape.size() - back];
    int64_t& table_size = table_shape[table_shape.size() - back];
    may_repeat |= size > table_size;
    const auto moves = [&](const Tensor& index) { return moves_along(index, back); };
    if (table_size <= 1 || std::any_of(indices.begin(), indices.end(), moves)) continue;
    size = table_size = 1;
    for (Tensor& index : indices) {
      if (back <= index.ndim()) index = narrow(index, -back, 0, 1);
    }
  }
  if (!may_repeat || grad.numel() == 0) return grad;
  const int64_t count = checked_numel(op, shape);
  const DType dtype = count <= INT32_MAX ? int32 : int64;
  const Tensor numbers = alias_as(arange(count, {dtype, grad.device()}), shape);
  const Tensor latest = allocate(op, table_shape, dtype, grad.device());
  put(op, latest, indices, numbers, false);
  return where(take(op, latest, indices) == numbers, grad, 0);
}

/// The rule of a write that does not accumulate in one pass, on the gradient as a `table`. Returns
/// false where ops do better: they can be differentiated again, and they move whole rows at once.
bool undo_in_one_pass(const char* op, Step& step, const Tensor& table, TensorList indices) {
  bool picks_elements = false;
  for (const Tensor& index : indices) picks_elements |= moves_along(index, 1);
  if (!picks_elements || !step.needs_grad(1) || is_grad_enabled() || table.is_complex() ||
      !has_kernel<kernel::ScatterGradient>(table.device(), table.dtype())) {
    return false;
  }
  Tensor picked = allocate(op, indexed_shape(op, table, indices), table.dtype(), table.device());
  launch(op, kernel::ScatterGradient{}, {picked, table}, indices);
  step.add_grad(1, std::move(picked));
  return true;
}

/// Records a write to some elements of `target`. `undo(step, grad)` passes on the gradient of input
/// 1, the values. Unless the write accumulates, it also turns the target's gradient into that of
/// its old values, in place.
template <class Undo>
void record_put(const char* op, const Tensor& target, const Tensor& values, TensorList indices,
                bool accumulate, const Undo& undo) {
  const Placement place = placement_of(target);
  const bool is_view = &impl_of(place.whole) != &impl_of(target);
  auto rule = [strides = place.strides, window = place.window, is_view, accumulate,
               undo](Step& step) {
    Tensor grad = step.take_grad();
    // Only a window depends on the gradient's layout.
    if (is_view || !accumulate) {
      const Shape layout = is_view ? strides : dense_strides_like(grad.shape(), grad.strides());
      grad = owned_with_strides(std::move(grad), layout);
    }
    undo(step, is_view ? view_window(grad, window) : grad);
    step.add_grad(0, std::move(grad));
  };
  record_write(op, place.whole, {place.whole, values}, indices, RuleRef(rule));
}

bool shares_elements(const Tensor& x) {
  return !x.is_contiguous() && overlaps_itself(shape_of(x), impl_of(x).strides);
}

/// Adds `values` to the picked elements of a `table` in `whole`, as `put` would if the table's
/// elements shared no memory. Each value goes to an offset in the memory that the table spans.
void add_by_offsets(const char* op, const Tensor& whole, const Window& table, TensorList indices,
                    const Tensor& values) {
  if (values.numel() == 0) return;
  const OffsetRange reach = offset_range_of(table.shape, table.strides);
  const TensorOptions integers = {int64, whole.device()};
  Tensor offsets = full({}, -reach.lowest, integers);
  for (int64_t axis = 0; axis < table.shape.size(); ++axis) {
    const int64_t size = table.shape[axis];
    Shape along_axis = Shape::filled(table.shape.size() - axis, 1);
    along_axis[0] = size;
    const Tensor positions = axis < std::ssize(indices) ? remainder(indices[axis], size)
                                                        : view(arange(size, integers), along_axis);
    offsets = offsets + positions * table.strides[axis];
  }
  const Shape ones = Shape::filled(1 + values.ndim(), 1);
  Window span = {ones, ones, table.offset + reach.lowest};
  span.shape[0] = reach.highest - reach.lowest + 1;
  put(op, view_window(whole, span), {offsets}, values, true);
}

/// Adds `grad` to the gradient of input 0, at the elements that were taken. `put_in(sums, values)`
/// does that for a plain tensor, and `table_in(window)` is the table that the `indices` select
/// from.
template <class Put, class Table>
void add_taken(const char* op, Step& step, TensorList indices, const Tensor& grad,
               const Put& put_in, const Table& table_in) {
  Tensor sums = gradient_so_far(step, 0);
  if (!shares_elements(sums)) return put_in(sums, to(grad, sums.dtype()));
  if (sums.numel() > 4 * grad.numel()) {
    const Placement place = placement_of(sums);
    return add_by_offsets(op, place.whole, table_in(place.window), indices, to(grad, sums.dtype()));
  }
  // With so many values, a gradient for the whole input costs less than an offset for each.
  sums = zeros(sums.shape(), {compute_type(sums.dtype()), sums.device()});
  put_in(sums, to(grad, sums.dtype()));
  step.add_grad(0, std::move(sums));
}

/// The rule of `take`.
void take_backward(const char* op, Step& step, TensorList indices, const Tensor& grad) {
  add_taken(
      op, step, indices, grad,
      [&](const Tensor& sums, const Tensor& values) { put(op, sums, indices, values, true); },
      [](const Window& window) { return window; });
}

}  // namespace

void take_along_backward(const char* op, Step& step, int64_t axis, const Tensor& index,
                         const Tensor& grad) {
  add_taken(
      op, step, {index}, grad,
      [&](const Tensor& sums, const Tensor& values) {
        put_along(op, sums, axis, index, values, true);
      },
      [&](const Window& window) { return table_along(window, axis, index); });
}

Tensor take(const char* op, const Tensor& table, TensorList indices, bool wrap_negative) {
  Tensor y = allocate(op, indexed_shape(op, table, indices), table.dtype(), table.device());
  const size_t count = indices.size();
  for (size_t k = 0; k < count && y.numel() > 0; ++k) {
    check_axis_has_elements(op, shape_of(table)[static_cast<int64_t>(k)], indices[k]);
  }
  const std::vector<TensorRef> inputs = joined(table, indices);
  launch(op, kernel::Gather{wrap_negative}, {y}, {inputs.data(), inputs.size()});

  auto rule = [op, count](Step& step) {
    take_backward(op, step, saved_indices(step, count), step.take_grad());
  };
  return record_one(op, y, {table}, indices, RuleRef(rule));
}

void put(const char* op, const Tensor& table, TensorList indices, const Tensor& values,
         bool accumulate, bool wrap_negative) {
  const Shape shape = indexed_shape(op, table, indices);
  if (!broadcasts_to(shape_of(values), shape)) {
    fail("{}: values of shape {} do not broadcast to {}, the shape that the indices select", op,
         shape_of(values), shape);
  }
  const Tensor spread = expand(detach(values), shape);
  const size_t count = indices.size();
  for (size_t k = 0; k < count && spread.numel() > 0; ++k) {
    check_axis_has_elements(op, shape_of(table)[static_cast<int64_t>(k)], indices[k]);
  }
  const bool is_recorded = begin_write(op, table, {values});
  launch_scatter(op, {wrap_negative, accumulate}, table, spread, indices);
  if (!is_recorded) return;

  record_put(op, table, values, indices, accumulate,
             [op, count, accumulate](Step& step, const Tensor& grad) {
               const std::vector<Tensor> places = saved_indices(step, count);
               if (!accumulate && undo_in_one_pass(op, step, grad, places)) return;
               if (step.needs_grad(1)) {
                 Tensor picked = take(op, grad, places);
                 if (!accumulate) picked = without_replaced(op, picked, grad, places);
                 step.add_grad(1, std::move(picked));
               }
               if (step.needs_grad(0) && !accumulate) put(op, grad, places, zero_for(grad), false);
             });
}

Tensor take_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index) {
  check_axis_has_elements(op, shape_of(x)[axis], index);
  const Tensor y = allocate(op, shape_of(index), x.dtype(), x.device());
  launch(op, kernel::Gather{.wrap_negative = false}, {y}, {table_for(y, x, axis, index), index});
  auto rule = [op, axis](Step& step) {
    take_along_backward(op, step, axis, step.saved(0), step.take_grad());
  };
  return record_one(op, y, {x}, {index}, RuleRef(rule));
}

Tensor take_along_into(const char* op, const Tensor& out, const Tensor& x, int64_t axis,
                       const Tensor& index) {
  check_out(op, out, shape_of(index), x.dtype());
  if (out.dtype() != x.dtype() || begin_write(op, out, {x})) {
    return write_out(op, out, take_along(op, x, axis, index));
  }
  check_axis_has_elements(op, shape_of(x)[axis], index);
  launch(op, kernel::Gather{.wrap_negative = false}, {out},
         {table_for(out, x, axis, index), index});
  return out;
}

void put_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index,
               const Tensor& values, bool accumulate) {
  check_axis_has_elements(op, shape_of(x)[axis], index);
  // The launch checks only the part that `index` spans, which may hide a broadcast axis.
  if (x.numel() > 0 && overlaps_itself(shape_of(x), impl_of(x).strides)) {
    fail(
        "{}: the target of shape {} and strides {} has elements that share memory, as after "
        "expand; write to a clone() of it",
        op, shape_of(x), x.strides());
  }
  const bool is_recorded = begin_write(op, x, {values});
  launch_scatter(op, {.wrap_negative = false, .accumulate = accumulate},
                 table_along(x, axis, index), values, {index});
  if (!is_recorded) return;

  record_put(
      op, x, values, {index}, accumulate, [op, axis, accumulate](Step& step, const Tensor& grad) {
        const Tensor& places = step.saved(0);
        if (!accumulate && undo_in_one_pass(op, step, table_along(grad, axis, places), {places}))
          return;
        if (step.needs_grad(1)) {
          Tensor picked = take_along(op, grad, axis, places);
          if (!accumulate) {
            picked = without_replaced(op, picked, table_along(grad, axis, places), {places});
          }
          step.add_grad(1, std::move(picked));
        }
        if (step.needs_grad(0) && !accumulate) {
          put_along(op, grad, axis, places, expand_as(zero_for(grad), places), false);
        }
      });
}

ValuesAndIndices take_one_along(const char* op, const Tensor& x, int64_t axis, const Tensor& index,
                                bool keepdim) {
  const Tensor values = take_along(op, x, axis, index);
  if (keepdim) return {values, index};
  return {squeeze(values, axis), squeeze(index, axis)};
}

Tensor true_positions(const Tensor& mask) {
  const Tensor packed = contiguous(mask);
  Tensor positions = allocate("nonzero", sum(packed).item<int64_t>(), int64, mask.device());
  launch("nonzero", kernel::Compact{}, {positions}, {packed});
  return positions;
}

}  // namespace spool::detail
